//! Sizes and ratios, as Kubernetes and people write them.

#![no_main]

use berth_model::{Bytes, Ratio, SizeError};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (strict, typed) = (Bytes::from_quantity(text), text.parse::<Bytes>());
    for size in [&strict, &typed].into_iter().flatten() {
        assert!(*size <= Bytes::MAX);
        assert_eq!(Bytes::from_quantity(&size.to_quantity()), Ok(*size));
    }
    let respelled = format!(" {}\r\n", text.to_ascii_lowercase());
    assert_eq!(respelled.parse().ok(), typed.ok(), "letter case and blanks change nothing");

    match (&strict, estimate(text)) {
        (Ok(size), Some(estimate)) => assert!((size.get() as f64 - estimate).abs() <= 1.0 + estimate * 1e-12),
        (Ok(_), None) => panic!("it is no quantity"),
        (Err(SizeError::TooLarge(_)), estimate) => assert!(estimate >= Some(9.2e18)),
        (Err(_), _) => {}
    }
    if let Ok(ratio) = text.parse::<Ratio>() {
        assert_eq!(ratio.to_string().parse(), Ok(ratio));
        assert!(strict.iter().all(|size| ratio.of(*size) >= *size));
    }
});

/// A second opinion, in floating point.
fn estimate(text: &str) -> Option<f64> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024f64.powi(n)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut units = binary.chain(decimal.map(|(unit, n)| (unit, 1000f64.powi(n))));
    units.find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
}
