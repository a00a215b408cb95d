use std::{fmt, iter::Sum, ops};

use serde::{Deserialize, Serialize};

/// A size. Sums stop at [`Bytes::MAX`] and differences at zero, so arithmetic never wraps.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
pub struct Bytes(u64);

impl Bytes {
    pub const ZERO: Self = Self(0);
    /// The most that Kubernetes, CSI and Postgres can all hold.
    pub const MAX: Self = Self(i64::MAX as u64);

    pub const fn new(bytes: u64) -> Self {
        if bytes > Self::MAX.0 { Self::MAX } else { Self(bytes) }
    }

    pub const fn kib(count: u64) -> Self {
        Self::new(count.saturating_mul(1 << 10))
    }

    pub const fn mib(count: u64) -> Self {
        Self::new(count.saturating_mul(1 << 20))
    }

    pub const fn gib(count: u64) -> Self {
        Self::new(count.saturating_mul(1 << 30))
    }

    pub const fn get(self) -> u64 {
        self.0
    }

    pub const fn as_i64(self) -> i64 {
        self.0 as i64
    }

    /// A step of zero leaves the size as it is.
    pub fn round_up_to(self, step: Self) -> Self {
        if step.0 <= 1 { self } else { Self::new(self.0.next_multiple_of(step.0)) }
    }

    pub fn round_down_to(self, step: Self) -> Self {
        Self(self.0 - self.0 % step.0.max(1))
    }

    /// For people, and never more than it is: a claim of the size shown fits in this much room.
    pub fn shown_as_room(self) -> String {
        self.shown(|bytes, unit| bytes / unit)
    }

    /// For people, and never less than it is: room of the size shown meets this need.
    pub fn shown_as_need(self) -> String {
        self.shown(u128::div_ceil)
    }

    /// To two decimals. It is a valid quantity.
    fn shown(self, divide: fn(u128, u128) -> u128) -> String {
        let unit = self.0.max(1).ilog2() / 10;
        let hundredths = divide(u128::from(self.0) * 100, 1 << (10 * unit));
        let number = format!("{}.{:02}", hundredths / 100, hundredths % 100);
        format!("{}{}", number.trim_end_matches('0').trim_end_matches('.'), UNITS[unit as usize])
    }

    /// The exact size as a Kubernetes quantity. `Display` is for people, and rounds.
    pub fn to_quantity(self) -> String {
        let unit = if self.0 == 0 { 0 } else { self.0.trailing_zeros() / 10 };
        format!("{}{}", self.0 >> (10 * unit), UNITS[unit as usize])
    }
}

const UNITS: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.shown(|bytes, unit| (bytes + unit / 2) / unit))
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.to_quantity())
    }
}

impl From<u64> for Bytes {
    fn from(bytes: u64) -> Self {
        Self::new(bytes)
    }
}

impl From<Bytes> for u64 {
    fn from(bytes: Bytes) -> Self {
        bytes.0
    }
}

impl ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.0 + other.0)
    }
}

impl ops::Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ops::Mul<u64> for Bytes {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self::new(self.0.saturating_mul(times))
    }
}

impl ops::AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::SubAssign for Bytes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, ops::Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_never_wraps() {
        assert_eq!(Bytes::MAX + Bytes::MAX, Bytes::MAX);
        assert_eq!(Bytes::gib(1) - Bytes::gib(2), Bytes::ZERO);
        assert_eq!(Bytes::gib(u64::MAX), Bytes::MAX);
        assert_eq!(Bytes::MAX * 3, Bytes::MAX);
        assert_eq!(Bytes::MAX.round_up_to(Bytes::gib(1)), Bytes::MAX);
    }

    #[test]
    fn room_rounds_down_and_need_rounds_up() {
        let (short, over) = (Bytes::gib(123) - Bytes::mib(1), Bytes::mib(488_449));
        assert_eq!([short.shown_as_room(), short.shown_as_need()], ["122.99Gi", "123Gi"]);
        assert_eq!([over.shown_as_room(), over.shown_as_need()], ["477Gi", "477.01Gi"]);
    }

    #[test]
    fn people_see_rounded_sizes_and_kubernetes_exact_ones() {
        let shown = [0, 100, 1024, 3 << 29, 1_136_234_735, 100 << 30].map(|bytes| Bytes::new(bytes).to_string());
        assert_eq!(shown, ["0", "100", "1Ki", "1.5Gi", "1.06Gi", "100Gi"]);
        let exact = [0, 3 << 29, 1_136_234_735, 1 << 62].map(|bytes| Bytes::new(bytes).to_quantity());
        assert_eq!(exact, ["0", "1536Mi", "1136234735", "4Ei"]);
    }
}
