//! One candidacy, and the time for which it may then write.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Instant};

use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Term {
    /// `None` before it is won, and without an election.
    deadline: Arc<Mutex<Option<Instant>>>,
    won: CancellationToken,
    over: CancellationToken,
    /// What must be gone before the next term begins.
    pub tasks: TaskTracker,
}

impl Term {
    pub fn unopposed() -> Self {
        let term = Self::default();
        term.won.cancel();
        term
    }

    /// It reads the clock, so that nothing is taken up after a pause, whichever task wakes first.
    pub fn is_over(&self) -> bool {
        if self.deadline.lock().is_some_and(|deadline| Instant::now() >= deadline) {
            self.end();
        }
        self.over.is_cancelled()
    }

    pub fn may_write(&self) -> bool {
        self.won.is_cancelled() && !self.is_over()
    }

    pub async fn won(&self) {
        self.won.cancelled().await;
    }

    /// A term that is over stays so.
    pub(super) fn extend(&self, deadline: Instant) {
        if !self.is_over() {
            *self.deadline.lock() = Some(deadline);
            self.won.cancel();
        }
    }

    pub(super) fn end(&self) {
        self.over.cancel();
    }

    /// Whoever awaits this ends the term on time.
    pub(super) async fn expiry(&self) {
        while !self.is_over() {
            let Some(deadline) = *self.deadline.lock() else { return std::future::pending().await };
            tokio::time::sleep_until(deadline.into()).await;
        }
    }

    /// `None` if the term ended first. `work` is then not polled again.
    pub async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut ended) = (pin!(work), pin!(self.over.cancelled()));
        poll_fn(|context| match self.is_over() || ended.as_mut().poll(context).is_ready() {
            true => Poll::Ready(None),
            false => work.as_mut().poll(context).map(Some),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn past_its_deadline_nothing_runs_or_writes_and_a_late_renewal_does_not_revive_it() {
        let (term, later) = (Term::default(), Instant::now() + Duration::from_secs(3600));
        assert_eq!((term.may_write(), term.bound(async {}).await), (false, Some(())));
        term.extend(later);
        assert!(term.may_write());
        term.extend(Instant::now());
        term.extend(later);
        assert_eq!((term.may_write(), term.bound(async {}).await), (false, None));
    }
}
