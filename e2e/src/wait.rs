//! Waiting for conditions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for a crowded machine. Only a failing test waits this long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(90);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(100))
    .without_max_times();

/// Repeats `attempt` until it succeeds. On giving up, the error names `what` and the last failure.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(TIMEOUT, what, attempt).await
}

/// As [`eventually`], for when the time limit is part of what is promised.
pub async fn within<T>(limit: Duration, what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pauses = PAUSES.build();
    let mut last_failure = anyhow!("no attempt finished");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(failure)) => last_failure = failure,
            Err(_) => break,
        }
        sleep(pauses.next().unwrap_or_default()).await;
    }
    Err(last_failure).context(format!("waited {limit:?} for {what}"))
}
