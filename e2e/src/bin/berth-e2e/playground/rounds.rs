use std::{fs, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// The container's health check looks at the age of this file.
const LAST_SUCCESS: &str = "/tmp/last-round";
const LONGEST_ROUND: Duration = Duration::from_secs(30);

/// Runs numbered rounds for ever. One that fails is reported, and the next makes up for it.
pub async fn repeat(pause: Duration, round: impl AsyncFn(u64) -> Result<()>) -> Result<()> {
    for number in 0.. {
        match timeout(LONGEST_ROUND, round(number)).await.context("the API server is slow").flatten() {
            Ok(()) => fs::write(LAST_SUCCESS, number.to_string())?,
            Err(failure) => eprintln!("{failure:#}"),
        }
        sleep(pause).await;
    }
    Ok(())
}
