//! What it takes to copy one instant of a device that is in use and has no snapshots: to learn what is written to it,
//! to pause its filesystem, and to prove that nothing was written.

mod activity;
mod tracker;

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    process::{self, Command},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use tracing::{info, warn};

pub use self::activity::Activity;
use self::tracker::Tracker;
use crate::{block_device, copy::Regions, directory::Image, mount_table::MountTable, tool};

/// What `fsfreeze` says of EBUSY and EINVAL.
const FROZEN_ALREADY: &str = "busy";
const NOT_FROZEN: &str = "Invalid argument";

/// Once it is true, the agent is ending and freezes nothing.
static HAS_ENDED: RwLock<bool> = RwLock::new(false);

/// A directory with a file for each device that is held, by its number. It tells the next agent what to let go of.
/// `None` in an agent that mounts nothing.
#[derive(Clone)]
pub struct Holds(pub Option<PathBuf>);

pub struct Hold {
    mount: Option<Mounted>,
    tracker: Option<Tracker>,
    /// The image, and which attachment of it is followed. A raw volume's next pod may get another loop device.
    followed: (PathBuf, Option<Attachment>),
    record: PathBuf,
}

/// A device's number, and the count by which Linux 5.15 and later tell its uses apart.
type Attachment = (String, Option<String>);

/// A filesystem's root. While that is open it cannot be unmounted, after which it could not be thawed.
struct Mounted(File);

/// It thaws when this is dropped, or at its limit.
pub struct Frozen(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

/// The number of the device through which this device or image is written to, if it has one.
fn device_of(path: &Path) -> Result<Option<String>> {
    Ok(match block_device::number(path) {
        Some(number) => Some(number),
        None => Image(path.into()).device()?.and_then(|device| block_device::number(device.path)),
    })
}

fn attachment_of(path: &Path) -> Option<Attachment> {
    let number = device_of(path).ok()??;
    let sequence = fs::read_to_string(block_device::in_sys(&number).join("diskseq")).ok();
    Some((number, sequence))
}

impl Holds {
    /// `None` if it has neither a filesystem to pause nor writes that can be followed.
    pub fn take(&self, path: &Path) -> Result<Option<Hold>> {
        let Some((directory, number)) = self.0.as_ref().zip(device_of(path)?) else { return Ok(None) };
        // No sync: a reboot thaws.
        let record = directory.join(&number);
        fs::create_dir_all(directory).and_then(|()| fs::write(&record, "")).context("cannot record a hold")?;
        let mut hold = Hold { mount: None, tracker: None, followed: (path.into(), attachment_of(path)), record };
        hold.mount = Mounted::of(&number)?;
        let can_tell =
            |(followed, sequence): &Attachment| *followed == number && (sequence.is_some() || hold.is_mounted());
        if path.is_file() && hold.followed.1.as_ref().is_some_and(can_tell) {
            let tracker = Tracker::start(&number);
            hold.tracker = tracker.inspect_err(|error| warn!("cannot follow an image's writes: {error:#}")).ok();
        }
        Ok(Some(hold).filter(|hold| hold.is_mounted() || hold.is_tracked()))
    }

    /// Thaws what an earlier agent, or this one as it ends, has left frozen.
    pub fn release_all(&self) {
        for record in self.0.iter().flat_map(fs::read_dir).flatten().flatten() {
            let number = record.file_name().to_string_lossy().into_owned();
            tracker::remove(&number);
            match Mounted::of(&number).and_then(|mount| mount.iter().try_for_each(Mounted::thaw)) {
                Ok(()) => drop(fs::remove_file(record.path())),
                Err(error) => warn!(device = number, "a filesystem may be left frozen: {error:#}"),
            }
        }
    }

    pub fn end(&self) {
        *HAS_ENDED.write() = true;
        self.release_all();
    }
}

impl Hold {
    pub fn is_mounted(&self) -> bool {
        self.mount.is_some()
    }

    pub fn is_tracked(&self) -> bool {
        self.tracker.is_some()
    }

    /// What has been written since the last call. `None` if that is not known.
    pub fn changes(&self, size: u64) -> Option<Regions> {
        self.tracker.as_ref()?.take(size).filter(|_| attachment_of(&self.followed.0) == self.followed.1)
    }

    /// So that a freeze has little to write out.
    pub fn sync(&self) -> Result<()> {
        Ok(self.mount.iter().try_for_each(|mount| rustix::fs::syncfs(&mount.0))?)
    }

    /// `None` if it cannot be, as when a backup's hook has frozen it already.
    pub fn freeze(&self, limit: Duration) -> Option<Frozen> {
        let (mount, has_ended) = (Mounted(self.mount.as_ref()?.0.try_clone().ok()?), HAS_ENDED.read());
        let frozen = (!*has_ended).then(|| mount.fsfreeze("--freeze"))?.inspect_err(|error| warn!("{error:#}"));
        if frozen.as_ref().is_err_and(|error| format!("{error:#}").contains(FROZEN_ALREADY)) {
            return None;
        }
        let (wanted, unwanted) = mpsc::channel();
        let thaw = thread::spawn(move || {
            let began = Instant::now();
            unwanted.recv_timeout(limit).ok();
            // A program may fail to start for want of memory, which passes.
            while mount.thaw().inspect_err(|error| warn!("cannot thaw yet: {error:#}")).is_err() {
                thread::sleep(Duration::from_secs(1));
            }
            info!(millis = began.elapsed().as_millis() as u64, "ended a freeze");
        });
        // One that ran out of time may have taken effect, and is undone here.
        Some(Frozen(Some((wanted, thaw)))).filter(|_| frozen.is_ok())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.tracker = None;
        fs::remove_file(&self.record).ok();
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        if let Some((wanted, thaw)) = self.0.take() {
            drop(wanted);
            thaw.join().ok();
        }
    }
}

impl Mounted {
    fn of(number: &str) -> Result<Option<Self>> {
        let table = MountTable::read()?;
        let Some(mount) = table.iter().find(|it| it.device == number && it.root == Path::new("/")) else {
            return Ok(None);
        };
        let root = File::open(&mount.point).with_context(|| format!("cannot open {}", mount.point.display()))?;
        // Had it just been unmounted, this would be the node's own filesystem.
        ensure!(block_device::written(root.metadata()?.dev()) == number, "the volume is being unmounted");
        Ok(Some(Self(root)))
    }

    fn thaw(&self) -> Result<()> {
        self.fsfreeze("--unfreeze")
            .or_else(|error| if format!("{error:#}").contains(NOT_FROZEN) { Ok(()) } else { Err(error) })
    }

    fn fsfreeze(&self, flag: &str) -> Result<()> {
        let root = format!("/proc/{}/fd/{}/.", process::id(), self.0.as_raw_fd());
        tool::run(Command::new("fsfreeze").args([flag, &root])).map(drop)
    }
}
