//! Guests, containers and compilers starve each other, so heavy tests share out two processors.

use tokio::sync::{Semaphore, SemaphorePermit};

static PROCESSORS: Semaphore = Semaphore::const_new(2);

/// Waits until no other heavy test of this program runs.
pub async fn take_turn() -> SemaphorePermit<'static> {
    PROCESSORS.acquire_many(2).await.expect("it is never closed")
}

/// For a test that keeps one processor busy, and so can run beside another such.
pub async fn share_turn() -> SemaphorePermit<'static> {
    PROCESSORS.acquire().await.expect("it is never closed")
}
