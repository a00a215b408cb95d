//! The time until which this process may write. Past it the process exits, with no drain.

use std::{process, thread, time::Instant};

use parking_lot::{Mutex, MutexGuard};
use tracing::error;

#[derive(Default)]
pub struct Term(Mutex<Option<Instant>>);

impl Term {
    /// Exits if the term is over. A thread calls this as it wakes, so that none takes up new work after a pause.
    pub fn enforce(&self) {
        drop(self.unexpired());
    }

    pub(super) fn extend(&self, until: Instant) {
        *self.unexpired() = Some(until);
        // The answer may have come too late already.
        self.enforce();
    }

    pub(super) fn end(&self, cause: &str) -> ! {
        let _others_wait = self.unexpired();
        exit(cause)
    }

    pub(super) fn resign(&self) {
        *self.unexpired() = None;
    }

    /// Needs a thread of its own, so that busy tasks cannot delay the exit.
    pub(super) fn guard(&self) {
        while let Some(until) = { *self.unexpired() } {
            thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }

    fn unexpired(&self) -> MutexGuard<'_, Option<Instant>> {
        let until = self.0.lock();
        if until.is_some_and(|until| Instant::now() >= until) {
            exit("the Lease was not renewed in time");
        }
        until
    }
}

fn exit(cause: &str) -> ! {
    error!(cause, "no longer the leader; exiting");
    process::exit(1)
}
