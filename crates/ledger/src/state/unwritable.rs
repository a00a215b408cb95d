//! Claims that the gateway has failed to write to.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct WriteFailure {
    pub cause: Arc<str>,
    /// The API server said no. Otherwise it gave no answer, and may be out of the scheduler's reach too.
    pub is_refusal: bool,
    /// The write with which the scheduler would give the claim a node fails too.
    pub stops_scheduler: bool,
}

#[derive(Clone)]
pub struct Unwritable {
    pub failure: WriteFailure,
    pub since: Instant,
    pub next_write: Instant,
    pause: Duration,
}

impl Unwritable {
    /// The first cause stays, because a refusal whose text changes makes the scheduler retry the pod in a loop.
    pub fn after(earlier: Option<Self>, failure: WriteFailure, now: Instant) -> Self {
        let (cause, since, pause) = match earlier {
            Some(earlier) => (earlier.failure.cause, earlier.since, LONGEST_PAUSE.min(earlier.pause * 2)),
            None => (failure.cause, now, FIRST_PAUSE),
        };
        Self { failure: WriteFailure { cause, ..failure }, since, next_write: now + pause, pause }
    }

    /// Whether to try a write now. They go one at a time, so that hanging ones crowd out no other claim's.
    pub fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = self.next_write <= now;
        if is_due {
            self.next_write = now + LONGEST_PAUSE * 2;
        }
        is_due
    }
}
