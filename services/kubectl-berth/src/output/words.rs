//! Numbers, lists and times in words.

use std::{fmt::Display, time::Duration};

use jiff::Timestamp;

/// `1 node`, `2 nodes`, `2 classes`
pub fn count(number: usize, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// `a, b and 4 more`
pub fn some_of(names: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(most).map(|name| name.to_string())).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `90s`, `5m`, `3h12m`, `4d`
pub fn age(span: Duration) -> String {
    let (seconds, minutes, hours) = (span.as_secs(), span.as_secs() / 60, span.as_secs() / 3600);
    match hours {
        _ if seconds < 120 => format!("{seconds}s"),
        0..2 => format!("{minutes}m"),
        2..8 if minutes % 60 > 0 => format!("{hours}h{}m", minutes % 60),
        2..48 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}

/// In UTC, to the second, as Kubernetes writes it.
pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_naturally() {
        assert_eq!([count(1, "class"), count(2, "class"), count(0, "node")], ["1 class", "2 classes", "0 nodes"]);
        assert_eq!([some_of(["a", "b"], 2), some_of(["a", "b", "c"], 1)], ["a, b", "a and 2 more"]);
        let ages = [119, 7199, 7200, 7260, 30_000, 200_000].map(|seconds| age(Duration::from_secs(seconds)));
        assert_eq!(ages, ["119s", "119m", "2h", "2h1m", "8h", "2d"]);
    }
}
