use tokio::sync::{Mutex, MutexGuard};

/// Waits until no other heavy test of this program runs. Guests, containers and compilers starve each other.
pub async fn take_turn() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::const_new(());
    MACHINE.lock().await
}
