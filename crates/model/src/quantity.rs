//! Sizes as text: Kubernetes quantities, and the looser spellings that people type into flags and settings.

use std::str::FromStr;

use crate::Bytes;

/// Far more than any real size needs; it bounds the work spent on one.
const MAX_LENGTH: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SizeError {
    #[error("{0:?} is not a size; write a number and a unit, such as 500Mi, 20Gi or 1.5Ti")]
    Malformed(String),
    #[error("the size {0:?} is negative")]
    Negative(String),
    #[error("the size {0:?} is 8Ei or more")]
    TooLarge(String),
    #[error("a size may be {MAX_LENGTH} characters long at most")]
    TooLong,
}

#[derive(Clone, Copy)]
enum Unit {
    PowerOfTen(i32),
    PowerOf1024(u32),
}

impl Bytes {
    /// Reads a Kubernetes quantity exactly. A fraction of a byte rounds up, as it does in Kubernetes.
    pub fn from_quantity(text: &str) -> Result<Self, SizeError> {
        parse(text, quantity_unit)
    }
}

/// Takes a quantity, or another usual spelling: `20 GiB`, `20gi`, `20GB`. Here `m` means mega, not milli.
impl FromStr for Bytes {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        parse(text.trim(), typed_unit)
    }
}

fn quantity_unit(suffix: &str) -> Option<Unit> {
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|unit| *unit == suffix);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|unit| *unit == suffix);
    match (decimal, binary) {
        (Some(index), _) => Some(Unit::PowerOfTen(3 * index as i32 - 9)),
        (_, Some(index)) => Some(Unit::PowerOf1024(index as u32 + 1)),
        _ => suffix.strip_prefix(['e', 'E'])?.parse().ok().map(Unit::PowerOfTen),
    }
}

fn typed_unit(suffix: &str) -> Option<Unit> {
    let upper = suffix.trim_start().to_ascii_uppercase();
    match upper.strip_suffix('B').unwrap_or(&upper) {
        "K" => quantity_unit("k"),
        unit => quantity_unit(&unit.replace('I', "i")),
    }
}

fn parse(text: &str, unit: fn(&str) -> Option<Unit>) -> Result<Bytes, SizeError> {
    if text.len() > MAX_LENGTH {
        return Err(SizeError::TooLong);
    }
    let malformed = || SizeError::Malformed(text.into());
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_ends = unsigned.find(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let (number, suffix) = unsigned.split_at(number_ends.unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(malformed());
    }
    let digits = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
    match scale(digits, fraction.len() as i64, unit(suffix).ok_or_else(malformed)?) {
        Some(0) => Ok(Bytes::ZERO),
        _ if text.starts_with('-') => Err(SizeError::Negative(text.into())),
        Some(bytes) if bytes <= Bytes::MAX.get() => Ok(Bytes::new(bytes)),
        _ => Err(SizeError::TooLarge(text.into())),
    }
}

/// Long multiplication on decimal digits, lowest first, so that no precision is lost. `None` on overflow.
fn scale(mut digits: Vec<u8>, mut decimals: i64, unit: Unit) -> Option<u64> {
    match unit {
        Unit::PowerOfTen(exponent) => decimals -= i64::from(exponent),
        Unit::PowerOf1024(exponent) => {
            let mut carry = 0u128;
            for digit in &mut digits {
                carry += u128::from(*digit) << (10 * exponent);
                *digit = (carry % 10) as u8;
                carry /= 10;
            }
            digits.extend(carry.to_string().bytes().rev().map(|digit| digit - b'0'));
        }
    }
    let (fraction, whole) = digits.split_at(decimals.clamp(0, digits.len() as i64) as usize);
    let mut bytes =
        whole.iter().rev().try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((*digit).into()))?;
    if decimals < 0 && bytes > 0 {
        bytes = bytes.checked_mul(10u64.checked_pow(u32::try_from(-decimals).ok()?)?)?;
    }
    bytes.checked_add(fraction.iter().any(|digit| *digit != 0).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quantities_are_exact_and_fractions_round_up() {
        for (text, bytes) in [
            ("1.5Gi", 3 << 29),
            ("1.1Gi", 1_181_116_007),
            ("1181116006400m", 1_181_116_007),
            (".5", 1),
            ("5.", 5),
            ("+1", 1),
            ("-0", 0),
            ("1e3", 1000),
            ("1E3", 1000),
            ("15e-1", 2),
            ("1e-2000000000", 1),
            ("0e2000000000", 0),
            ("1k", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("7Ei", 7 << 60),
            ("9223372036854775807", i64::MAX as u64),
            ("1.000000000000000000000000000000000000000000001Ki", 1025),
        ] {
            assert_eq!(Bytes::from_quantity(text), Ok(Bytes::new(bytes)), "{text}");
        }
    }

    #[test]
    fn bad_quantities_name_their_fault() {
        for text in ["", ".", "Gi", "1K", "1gi", "1 Gi", "1.2.3", "1e", "1e1.5", "--1", "1,5Gi", "１"] {
            assert_eq!(Bytes::from_quantity(text), Err(SizeError::Malformed(text.into())));
        }
        for text in ["8Ei", "9223372036854775808", "1e2000000000"] {
            assert_eq!(Bytes::from_quantity(text), Err(SizeError::TooLarge(text.into())));
        }
        assert_eq!(Bytes::from_quantity("-1Gi"), Err(SizeError::Negative("-1Gi".into())));
        assert_eq!(Bytes::from_quantity(&"0".repeat(129)), Err(SizeError::TooLong));
    }

    #[test]
    fn people_may_spell_sizes_their_way() {
        for text in ["20Gi", "20GiB", " 20 gib\r\n", "20gi", "20480 MiB", "21474836480 B"] {
            assert_eq!(text.parse(), Ok(Bytes::gib(20)), "{text}");
        }
        for text in ["2M", "2m", "2 MB", "2000K", "2000kb", "2e6"] {
            assert_eq!(text.parse(), Ok(Bytes::new(2_000_000)), "{text}");
        }
        assert_eq!("1,5Gi".parse::<Bytes>(), Err(SizeError::Malformed("1,5Gi".into())));
    }

    proptest! {
        #[test]
        fn a_written_quantity_reads_back(count: u64, shift in 0..64u32) {
            let size = Bytes::new(count << shift);
            prop_assert_eq!(Bytes::from_quantity(&size.to_quantity()), Ok(size));
        }

        #[test]
        fn fractions_agree_with_integer_arithmetic(thousandths in 0..1u128 << 30, unit in 0..4usize) {
            let text = format!("{}.{:03}{}", thousandths / 1000, thousandths % 1000, ["Ki", "Mi", "Gi", "Ti"][unit]);
            let expected = (thousandths << (10 * (unit + 1))).div_ceil(1000);
            prop_assert_eq!(Bytes::from_quantity(&text), Ok(Bytes::new(expected as u64)));
        }
    }
}
