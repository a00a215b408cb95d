//! Whether the benchmarks run at their full size, or only to show that they still give right answers.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_TINY: AtomicBool = AtomicBool::new(false);

pub fn set_tiny(is_tiny: bool) {
    IS_TINY.store(is_tiny, Ordering::Relaxed);
}

pub fn sized<T>(full: T, tiny: T) -> T {
    if IS_TINY.load(Ordering::Relaxed) { tiny } else { full }
}

/// A row is the median of so many.
pub fn rounds() -> usize {
    sized(3, 1)
}
