//! Has every watch of this process connect again. One whose server has vanished is silent, and may seem well for minutes.

use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

static OPEN: LazyLock<Mutex<(CancellationToken, TaskTracker)>> = LazyLock::new(Mutex::default);

/// Returns when each watch that is open has resumed on a new request, or has broken and so counts as stale.
pub async fn reopen_watches() {
    let (order, watches) = std::mem::take(&mut *OPEN.lock());
    order.cancel();
    watches.close();
    watches.wait().await;
}

/// Held by a watch from when it opens until it opens again or breaks.
pub struct Opening {
    pub outdated: CancellationToken,
    _counted: TaskTrackerToken,
}

impl Opening {
    pub fn new() -> Self {
        let (order, watches) = &*OPEN.lock();
        Self { outdated: order.clone(), _counted: watches.token() }
    }
}
