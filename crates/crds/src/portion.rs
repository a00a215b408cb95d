use std::{fmt, str::FromStr};

use berth_model::{Bytes, SizeError};

/// A part of a pool or a filesystem, written as `20Gi` or `15%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    Size(Bytes),
    HundredthsOfPercent(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PortionError {
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error("{0:?} is not a percentage from 0 to below 100")]
    Percentage(String),
}

impl Portion {
    pub fn of(self, total: Bytes) -> Bytes {
        match self {
            Self::Size(size) => size,
            Self::HundredthsOfPercent(share) => {
                Bytes::new((u128::from(total.get()) * u128::from(share)).div_ceil(10_000) as u64)
            }
        }
    }
}

impl FromStr for Portion {
    type Err = PortionError;

    fn from_str(text: &str) -> Result<Self, PortionError> {
        let Some(number) = text.trim().strip_suffix('%') else { return Ok(Self::Size(text.parse()?)) };
        let percent = number.trim().parse::<f64>().ok().filter(|percent| (0.0..100.0).contains(percent));
        let percent = percent.ok_or_else(|| PortionError::Percentage(text.into()))?;
        Ok(Self::HundredthsOfPercent((percent * 100.0).round() as u16))
    }
}

impl fmt::Display for Portion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => out.write_str(&size.to_quantity()),
            Self::HundredthsOfPercent(share) => write!(out, "{}%", f64::from(*share) / 100.0),
        }
    }
}
