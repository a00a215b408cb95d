//! Fills a device with zeros, on a thread of its own.

use std::{
    fs::File,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use berth_model::Bytes;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::Notify;

/// Stopping waits for one step.
const STEP: Bytes = Bytes::mib(32);
/// At most this much is done again after a crash, beyond what was not yet recorded.
const SYNC_EVERY: Bytes = Bytes::mib(512);

/// It stops when it is dropped, and then writes no more.
pub struct Zeroing {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

#[derive(Default)]
struct Shared {
    durable: AtomicU64,
    has_ended: AtomicBool,
}

impl Zeroing {
    /// `wake` is notified when it ends.
    pub fn start(node: &Path, from: Bytes, to: Bytes, wake: Arc<Notify>) -> io::Result<Self> {
        let device = File::options().write(true).open(node)?;
        let shared = Arc::new(Shared { durable: from.get().into(), ..Shared::default() });
        let progress = shared.clone();
        let thread = thread::spawn(move || {
            let outcome = zero(&device, from, to, &progress);
            progress.has_ended.store(true, SeqCst);
            wake.notify_one();
            outcome
        });
        Ok(Self { shared, thread: Some(thread) })
    }

    /// The offset up to which the zeros would outlast a loss of power.
    pub fn reached(&self) -> Bytes {
        Bytes::new(self.shared.durable.load(SeqCst))
    }

    pub fn has_ended(&self) -> bool {
        self.shared.has_ended.load(SeqCst)
    }

    /// Returns how far it came.
    pub fn stop(&mut self) -> io::Result<Bytes> {
        self.shared.has_ended.store(true, SeqCst);
        if let Some(thread) = self.thread.take() {
            thread.join().map_err(|_| io::Error::other("the thread panicked"))??;
        }
        Ok(self.reached())
    }
}

impl Drop for Zeroing {
    fn drop(&mut self) {
        self.stop().ok();
    }
}

fn zero(device: &File, mut at: Bytes, to: Bytes, progress: &Shared) -> io::Result<()> {
    while at < to && !progress.has_ended.load(SeqCst) {
        let length = STEP.min(to - at);
        // The kernel uses the disk's own command for this where there is one, and otherwise writes the zeros.
        fallocate(device, FallocateFlags::ZERO_RANGE, at.get(), length.get())?;
        at += length;
        if at == to || at - Bytes::new(progress.durable.load(SeqCst)) >= SYNC_EVERY {
            device.sync_data()?;
            progress.durable.store(at.get(), SeqCst);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn exactly_the_range_is_zeroed() {
        // The temporary directory may be in memory, where there is no such call.
        let file = tempfile::NamedTempFile::new_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        fs::write(&file, vec![1; 40 << 20]).unwrap();
        let wake = Arc::new(Notify::new());
        let mut zeroing = Zeroing::start(file.path(), Bytes::mib(1), Bytes::mib(38), wake.clone()).unwrap();
        wake.notified().await;
        assert!(zeroing.has_ended());
        assert_eq!(zeroing.stop().unwrap(), Bytes::mib(38));
        assert!(fs::read(&file).unwrap() == [vec![1; 1 << 20], vec![0; 37 << 20], vec![1; 2 << 20]].concat());
    }
}
