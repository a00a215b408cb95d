use std::{fmt, str::FromStr};

use crate::Bytes;

/// How many times its size a thin pool may promise: 1 to 1,000, to three decimal places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ratio(u32);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an overcommit ratio; write a number from 1 to 1000, such as 2.5")]
pub struct RatioError(String);

impl Ratio {
    pub const ONE: Self = Self(1000);

    pub fn from_thousandths(thousandths: u32) -> Option<Self> {
        (1000..=1_000_000).contains(&thousandths).then_some(Self(thousandths))
    }

    /// For a number that another program has accepted, and that may be out of range.
    pub fn nearest(number: f64) -> Self {
        Self(((number * 1000.0).round() as u32).clamp(1000, 1_000_000))
    }

    pub fn thousandths(self) -> u32 {
        self.0
    }

    pub fn of(self, size: Bytes) -> Bytes {
        u64::try_from(u128::from(size.get()) * u128::from(self.0) / 1000).map_or(Bytes::MAX, Bytes::new)
    }
}

impl FromStr for Ratio {
    type Err = RatioError;

    fn from_str(text: &str) -> Result<Self, RatioError> {
        let number = text.trim().trim_end_matches(['x', 'X']).parse::<f64>().ok();
        number
            .and_then(|number| Self::from_thousandths((number * 1000.0).round() as u32))
            .ok_or_else(|| RatioError(text.into()))
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f64::from(self.0) / 1000.0).fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_scale_sizes_and_refuse_nonsense() {
        assert_eq!(" 2.5x".parse::<Ratio>().unwrap().of(Bytes::gib(10)), Bytes::gib(25));
        assert_eq!("1000".parse::<Ratio>().unwrap().of(Bytes::MAX), Bytes::MAX);
        for text in ["", "0.5", "-2", "NaN", "inf", "1001", "2,5"] {
            assert_eq!(text.parse::<Ratio>(), Err(RatioError(text.into())));
        }
    }
}
