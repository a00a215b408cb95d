//! Sets of a volume's chunks, in memory that has a bound whatever the volume's size.

use std::{fs::File, io, ops::Range};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};
use serde::{Deserialize, Serialize};

/// The smallest block that a thin pool has.
pub const CHUNK: u64 = 64 << 10;
/// 8 MiB, which tells single chunks apart up to 4 TiB. In a larger volume, a bit stands for several.
const MOST_BITS: u64 = 1 << 26;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regions {
    size: u64,
    bits: Vec<u64>,
}

impl Regions {
    /// Of a volume of this size.
    pub fn none(size: u64) -> Self {
        Self { size, bits: vec![0; size.div_ceil(unit(size)).div_ceil(64) as usize] }
    }

    pub fn all(size: u64) -> Self {
        let mut all = Self::none(size);
        all.add(0..size);
        all
    }

    /// Where the file is not a hole.
    pub fn of_file(file: &File, size: u64) -> io::Result<Self> {
        let mut regions = Self::none(size);
        extents(file, size).try_for_each(|extent| extent.map(|extent| regions.add(extent)))?;
        Ok(regions)
    }

    pub fn add(&mut self, bytes: Range<u64>) {
        let unit = unit(self.size);
        if bytes.start < bytes.end.min(self.size) {
            for bit in bytes.start / unit..bytes.end.min(self.size).div_ceil(unit) {
                self.bits[(bit / 64) as usize] |= 1 << (bit % 64);
            }
        }
    }

    /// `other` is of the same volume.
    pub fn add_all(&mut self, other: &Self) {
        self.bits.iter_mut().zip(&other.bits).for_each(|(own, other)| *own |= other);
    }

    pub fn has(&self, offset: u64) -> bool {
        let bit = offset / unit(self.size);
        self.bits.get((bit / 64) as usize).is_some_and(|word| word & (1 << (bit % 64)) != 0)
    }

    pub fn bytes(&self) -> u64 {
        let bits: u64 = self.bits.iter().map(|word| u64::from(word.count_ones())).sum();
        bits.saturating_mul(unit(self.size)).min(self.size)
    }

    /// Where each of its chunks begins.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        let (unit, words) = (unit(self.size), (0_u64..).zip(&self.bits).filter(|(_, word)| **word != 0));
        let bits = words
            .flat_map(|(at, word)| (0..64).filter(move |bit| word & (1 << bit) != 0).map(move |bit| at * 64 + bit));
        bits.flat_map(move |bit| (bit * unit..((bit + 1) * unit).min(self.size)).step_by(CHUNK as usize))
    }
}

fn unit(size: u64) -> u64 {
    size.div_ceil(MOST_BITS).next_power_of_two().max(CHUNK)
}

/// The parts of a file that are not holes.
pub fn extents(file: &File, size: u64) -> impl Iterator<Item = io::Result<Range<u64>>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let find = |at| seek(file, SeekFrom::Data(at)).and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?));
        match (at < size).then(|| find(at))? {
            Err(Errno::NXIO) => None,
            Err(error) => Some(Err(error.into())),
            Ok(extent) => {
                // A hole may have been punched between the two calls.
                at = extent.end.max(extent.start + 1);
                Some(Ok(extent.start.min(size)..extent.end.min(size)))
            }
        }
    })
}
