//! The kernel's count of what is written to a device.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Context, Result};

use crate::block_device::in_sys;

#[derive(PartialEq)]
pub struct Activity {
    /// Of an image, which a pod may attach, write to and detach between two readings.
    modified: Option<SystemTime>,
    device: Option<(String, Counters)>,
}

#[derive(PartialEq)]
pub(super) struct Counters {
    pub written_sectors: u64,
    discarded_sectors: u64,
    writes_in_flight: u64,
}

impl Activity {
    /// Of a device or an image.
    pub fn of(path: &Path) -> Result<Self> {
        let status = path.metadata()?;
        let device = super::device_of(path)?.map(|number| Counters::of(&number).map(|counters| (number, counters)));
        Ok(Self { modified: status.is_file().then(|| status.modified()).transpose()?, device: device.transpose()? })
    }

    pub fn is_quiet_since(&self, before: &Self) -> bool {
        self == before && self.device.as_ref().is_none_or(|(_, counters)| counters.writes_in_flight == 0)
    }
}

impl Counters {
    pub fn of(number: &str) -> Result<Self> {
        let read = |file| {
            let text = fs::read_to_string(in_sys(number).join(file))?;
            anyhow::Ok(text.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?)
        };
        // A tuned host may have turned the counting off.
        if read("queue/iostats")? == [0] {
            fs::write(in_sys(number).join("queue/iostats"), "1").context("the device's writes are not counted")?;
        }
        // In this order, a write that ends meanwhile is in one or the other.
        let (in_flight, stat) = (read("inflight")?, read("stat")?);
        let (writes_in_flight, written_sectors) =
            in_flight.get(1).zip(stat.get(6)).context("the device has no counters")?;
        let discarded_sectors = stat.get(13).copied().unwrap_or_default();
        Ok(Self { written_sectors: *written_sectors, discarded_sectors, writes_in_flight: *writes_in_flight })
    }
}
