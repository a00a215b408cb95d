//! Takes the place of the `tryhard` crate, through `[patch]` in the workspace's manifest.
//!
//! async-nats depends on tryhard, which turns on tokio's `test-util`, and so a clock that can be paused, in every
//! program. This crate has only the call that async-nats makes. Delete it when either drops that dependency.

use std::time::Duration;

pub struct Retry<F> {
    attempt: F,
    retries: u32,
}

pub fn retry_fn<F>(attempt: F) -> Retry<F> {
    Retry { attempt, retries: 0 }
}

impl<F> Retry<F> {
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Tries until it succeeds or has no retry left. `delay` is given the number of failures so far, and the last.
    pub async fn custom_backoff<T, E, Attempt>(mut self, delay: impl Fn(u32, &E) -> Duration) -> Result<T, E>
    where
        F: FnMut() -> Attempt,
        Attempt: Future<Output = Result<T, E>>,
    {
        for failures in 1..=self.retries {
            let pause = match (self.attempt)().await {
                Ok(value) => return Ok(value),
                Err(error) => delay(failures, &error),
            };
            tokio::time::sleep(pause).await;
        }
        (self.attempt)().await
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, future::ready};

    use super::*;

    async fn play(retries: u32, outcomes: &[Result<u8, u8>]) -> (Result<u8, u8>, Vec<(u32, u8)>) {
        let (mut outcomes, pauses) = (outcomes.iter(), RefCell::new(Vec::new()));
        let delay = |failures, error: &u8| {
            pauses.borrow_mut().push((failures, *error));
            Duration::ZERO
        };
        let outcome = retry_fn(|| ready(*outcomes.next().unwrap())).retries(retries).custom_backoff(delay).await;
        (outcome, pauses.take())
    }

    #[tokio::test]
    async fn it_pauses_after_each_failure_but_the_last() {
        assert_eq!(play(u32::MAX, &[Err(7), Err(8), Ok(9)]).await, (Ok(9), vec![(1, 7), (2, 8)]));
        assert_eq!(play(1, &[Err(7), Err(8), Ok(9)]).await, (Err(8), vec![(1, 7)]));
    }
}
