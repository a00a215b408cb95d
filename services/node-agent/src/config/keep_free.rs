use std::{fmt, str::FromStr};

use anyhow::{Context, ensure};
use berth_model::Bytes;

/// The part of a filesystem that is never promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepFree {
    Size(Bytes),
    HundredthsOfPercent(u16),
}

impl KeepFree {
    /// By default the kubelet evicts below 10% free, and below 15% where the filesystem also holds images.
    pub const EVICTION_THRESHOLD: Self = Self::HundredthsOfPercent(1500);

    pub fn of(self, total: Bytes) -> Bytes {
        match self {
            Self::Size(size) => size,
            Self::HundredthsOfPercent(share) => {
                Bytes::new((u128::from(total.get()) * u128::from(share)).div_ceil(10_000) as u64)
            }
        }
    }
}

impl FromStr for KeepFree {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let Some(number) = text.trim().strip_suffix('%') else {
            let size: Bytes = text.parse()?;
            // "15" and "0.15" are far likelier to mean a share than a few bytes.
            ensure!(size == Bytes::ZERO || size > Bytes::new(100), "{text:?} needs a unit, as in 20Gi or 15%");
            return Ok(Self::Size(size));
        };
        let percent = number.trim().parse::<f64>().ok().filter(|percent| (0.0..100.0).contains(percent));
        let percent = percent.with_context(|| format!("{text:?} is not a percentage from 0 to below 100"))?;
        Ok(Self::HundredthsOfPercent((percent * 100.0).round() as u16))
    }
}

impl fmt::Display for KeepFree {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => out.write_str(&size.to_quantity()),
            Self::HundredthsOfPercent(share) => write!(out, "{}%", f64::from(*share) / 100.0),
        }
    }
}
