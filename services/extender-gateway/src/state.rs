//! The ledger, shared between the watches, the requests and the writes.

use std::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use berth_ledger::Ledger;
use tokio::sync::{Notify, futures::Notified};

use crate::traces::Traces;

#[derive(Default)]
pub struct State {
    inner: Mutex<Inner>,
    changed: Notify,
    pub traces: Traces,
}

#[derive(Default)]
pub struct Inner {
    pub ledger: Ledger,
    synced: bool,
    scheduler_leads: bool,
}

impl State {
    /// Nothing may await while it holds this.
    #[expect(clippy::expect_used, reason = "a ledger that a panic left half changed must not answer")]
    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("the ledger is poisoned")
    }

    /// Changes the state and tells everything that waits for a change.
    pub fn update(&self, change: impl FnOnce(&mut Inner)) {
        change(&mut self.lock());
        self.changed.notify_waiters();
    }

    /// Completes at the first update after this call, even if it is polled only later.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }
}

impl Inner {
    /// Whether this gateway may make offers and write to claims.
    pub fn is_in_charge(&self) -> bool {
        self.synced && self.scheduler_leads
    }

    pub fn is_synced(&self) -> bool {
        self.synced
    }

    pub fn mark_synced(&mut self) {
        self.ledger.caches_synced();
        self.take_charge_after(|inner| inner.synced = true);
    }

    pub fn set_scheduler_leads(&mut self, leads: bool) {
        self.take_charge_after(|inner| inner.scheduler_leads = leads);
    }

    fn take_charge_after(&mut self, change: impl FnOnce(&mut Self)) {
        let was_in_charge = self.is_in_charge();
        change(self);
        if self.is_in_charge() && !was_in_charge {
            self.ledger.assume_offers(Instant::now());
        }
    }
}
