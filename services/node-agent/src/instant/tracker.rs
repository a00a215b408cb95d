//! Follows the writes to a loop device through the kernel's block tracepoint, in a trace instance of its own.
//!
//! Nothing can be put between a loop device and a filesystem that is mounted on it, and this slows no write.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::fs::OFlags;

use super::activity::Counters;
use crate::{block_device::in_sys, copy::Regions, unseen_mount::UnseenMount};

const SECTOR: u64 = 512;
/// A write is logged once it is in the image, and before the device's counters show it.
const EVENT: &str = "block_rq_complete";
/// For each processor. It holds some 10,000 writes.
const BUFFER_KIB: &str = "512";
const DRAIN_EVERY: Duration = Duration::from_millis(20);

pub struct Tracker {
    number: String,
    log: Arc<Mutex<Log>>,
}

struct Log {
    pipe: Option<BufReader<File>>,
    /// The start of a line that has not all come.
    line: String,
    size: u64,
    /// `None` once an event may have been missed.
    changed: Option<Regions>,
    /// What the device's counter would show, were every write logged.
    sectors: u64,
}

fn instance(tracefs: &UnseenMount, number: &str) -> PathBuf {
    tracefs.path().join("instances").join(format!("berth-{}", number.replace(':', "-")))
}

pub fn remove(number: &str) {
    UnseenMount::new("tracefs", None, &[]).and_then(|tracefs| fs::remove_dir(instance(&tracefs, number))).ok();
}

impl Tracker {
    pub fn start(number: &str) -> Result<Self> {
        let size = fs::read_to_string(in_sys(number).join("size"))?.trim().parse::<u64>()? * SECTOR;
        let log = Log { pipe: None, line: String::new(), size, changed: Some(Regions::none(size)), sectors: 0 };
        // It clears up, should the rest fail.
        let tracker = Self { number: number.into(), log: Arc::new(Mutex::new(log)) };
        let tracefs = UnseenMount::new("tracefs", None, &[]).context("cannot mount tracefs")?;
        let (instance, (major, minor)) = (instance(&tracefs, number), number.split_once(':').context("no minor")?);
        fs::create_dir_all(&instance).context("cannot make a trace instance")?;
        let filter = format!("dev == {}", major.parse::<u64>()? << 20 | minor.parse::<u64>()?);
        // The context has the name of a tenant's process.
        for (file, value) in [
            ("buffer_size_kb".into(), BUFFER_KIB),
            ("options/context-info".into(), "0"),
            (format!("events/block/{EVENT}/filter"), &filter),
            (format!("events/block/{EVENT}/enable"), "1"),
        ] {
            fs::write(instance.join(&file), value).with_context(|| format!("cannot set {file}"))?;
        }
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        let pipe = File::options().read(true).custom_flags(flags).open(instance.join("trace_pipe"))?;
        let mut log = tracker.log.lock();
        (log.pipe, log.sectors) = (Some(BufReader::new(pipe)), Counters::of(number)?.written_sectors);
        drop(log);
        let log = Arc::downgrade(&tracker.log);
        thread::spawn(move || keep_draining(&log));
        Ok(tracker)
    }

    /// The device's own count of sectors must bear the log out.
    pub fn take(&self, size: u64) -> Option<Regions> {
        let log = &mut *self.log.lock();
        let counted = Counters::of(&self.number).map_or(u64::MAX, |counters| counters.written_sectors);
        log.drain();
        let changed = log.changed.replace(Regions::none(log.size));
        let is_complete = log.sectors >= counted && log.size == size;
        log.sectors = log.sectors.max(counted);
        changed.filter(|_| is_complete && counted != u64::MAX)
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        // An instance that is being read cannot be removed.
        self.log.lock().pipe = None;
        remove(&self.number);
    }
}

fn keep_draining(log: &Weak<Mutex<Log>>) {
    while let Some(log) = log.upgrade() {
        log.lock().drain();
        thread::sleep(DRAIN_EVERY);
    }
}

impl Log {
    fn drain(&mut self) {
        while let Some(pipe) = &mut self.pipe {
            match pipe.read_line(&mut self.line) {
                Ok(1..) if self.line.ends_with('\n') => self.record(),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return self.changed = None,
                _ => return,
            }
        }
    }

    fn record(&mut self) {
        match written(&std::mem::take(&mut self.line)) {
            Some(sectors) => {
                self.sectors += sectors.end - sectors.start;
                self.changed.iter_mut().for_each(|changed| changed.add(sectors.start * SECTOR..sectors.end * SECTOR));
            }
            None => self.changed = None,
        }
    }
}

/// The sectors that an event changed. `None` for any other line, such as the one that tells of lost events.
fn written(line: &str) -> Option<Range<u64>> {
    let (head, tail) = line.strip_prefix(EVENT)?.split_once(" + ")?;
    let (operation, start) = (head.split(' ').nth(2)?, head.rsplit(' ').next()?.parse::<u64>().ok()?);
    let count: u64 = tail.split(' ').next()?.parse().ok()?;
    // A flush has no sectors, and the largest number for its start.
    Some(if operation.starts_with('R') || count == 0 { 0..0 } else { start..start.checked_add(count)? })
}

#[cfg(test)]
mod tests {
    use super::written;

    #[test]
    fn whatever_is_not_a_read_is_a_change_and_whatever_is_not_understood_is_a_gap() {
        let event = |rest| written(&format!("block_rq_complete: 7,0 {rest}\n"));
        assert_eq!(event("WS () 2048 + 8 [0]"), Some(2048..2056));
        assert_eq!(event("NS () 16 + 8 be,0,4 [0]"), Some(16..24));
        assert_eq!([event("RA () 16 + 8 [0]"), event("FF () 18446744073709551615 + 0 [0]")], [Some(0..0), Some(0..0)]);
        assert_eq!([written("CPU:1 [LOST 12 EVENTS]\n"), event("W () many + 8 [0]")], [None, None]);
    }
}
