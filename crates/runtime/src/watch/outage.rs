//! Which of this process's watches have broken and not yet listed again.

use std::time::Instant;

use parking_lot::Mutex;

/// When each outage began, oldest first.
static OUTAGES: Mutex<Vec<Instant>> = Mutex::new(Vec::new());

/// Since when some watch of this process has been showing a state that may be out of date, or that etcd has lost.
pub fn watches_stale_since() -> Option<Instant> {
    OUTAGES.lock().first().copied()
}

/// Lasts until it is dropped.
pub struct Outage(Instant);

impl Outage {
    pub fn begin() -> Self {
        let mut outages = OUTAGES.lock();
        let now = Instant::now();
        outages.push(now);
        Self(now)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let mut outages = OUTAGES.lock();
        if let Some(position) = outages.iter().position(|began| *began == self.0) {
            outages.remove(position);
        }
    }
}
