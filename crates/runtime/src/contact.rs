//! A watch is silent both when nothing changes and when it is cut off. This tells the two apart.

use std::time::Duration;

use futures::{StreamExt, stream, stream::BoxStream};
use tokio::time::{sleep, timeout};

use crate::{Service, watches_stale_since};

const PERIOD: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);
/// A watch that stays broken for longer has trouble of its own, which must not make all else count as stale.
const RELIST: Duration = Duration::from_secs(60);

impl Service {
    /// Yields every 2 s while the API server answers and no watch is listing again. The first answer after a failure is passed
    /// over, which gives watches time to notice. The stream never ends, and dropping a pending `next()` loses nothing.
    pub fn api_contacts(&self) -> BoxStream<'static, ()> {
        let contacts = stream::unfold(self.kube(), |client| async move {
            let mut answered_before = true;
            loop {
                sleep(PERIOD).await;
                let answered = matches!(timeout(PATIENCE, client.apiserver_version()).await, Ok(Ok(_)));
                if answered && answered_before && watches_stale_since().is_none_or(|since| since.elapsed() > RELIST) {
                    return Some(((), client));
                }
                answered_before = answered;
            }
        });
        contacts.boxed()
    }
}
