//! For how long a source that is polled has failed to answer.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use opentelemetry::{KeyValue, metrics::Meter};

#[derive(Clone)]
pub struct Silence(Arc<Mutex<Option<Instant>>>);

impl Silence {
    /// It lasts from now until the first answer.
    pub fn new(meter: &Meter, source: &'static str) -> Self {
        let silence = Self(Arc::new(Mutex::new(Some(Instant::now()))));
        let (observed, labels) = (silence.clone(), [KeyValue::new("source", source)]);
        meter
            .u64_observable_gauge("berth.collector.source_stale_seconds")
            .with_description("How long a source has failed to answer; 0 while it does")
            .with_callback(move |observer| observer.observe(observed.seconds(), &labels))
            .build();
        silence
    }

    pub fn begin(&self) {
        self.since().get_or_insert_with(Instant::now);
    }

    pub fn end(&self) {
        *self.since() = None;
    }

    fn seconds(&self) -> u64 {
        self.since().map_or(0, |since| since.elapsed().as_secs().max(1))
    }

    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
