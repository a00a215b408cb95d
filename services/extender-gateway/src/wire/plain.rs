//! The list of node names as kube-scheduler writes it: last in the request, with no spaces and no escapes.
//!
//! At 5,000 nodes, reading it as JSON takes longer than all the rest of an answer. In this form it can be checked in
//! one pass that the compiler vectorises, split at commas, and copied into the reply in runs.

use memchr::{memchr_iter, memrchr};

/// `"a","b","c"`: at least one name, each of printable ASCII without quotes, commas or backslashes.
#[derive(Clone, Copy)]
pub struct PlainNames<'a>(&'a str);

impl<'a> PlainNames<'a> {
    /// Takes such a list out of a request, and returns the request with an empty one.
    pub fn cut_from(body: &'a [u8]) -> Option<(Vec<u8>, Self)> {
        let open = body.trim_ascii_end().strip_suffix(b"]}")?;
        let (head, list) = open.split_at(memrchr(b'[', open)? + 1);
        let list = (head.ends_with(br#","NodeNames":["#) && is_plain(list)).then_some(list)?;
        Some(([head, b"]}"].concat(), Self(str::from_utf8(list).ok()?)))
    }

    pub fn text(self) -> &'a [u8] {
        self.0.as_bytes()
    }

    pub fn split<T>(self, name: impl Fn(&'a str) -> T) -> Vec<T> {
        let mut names = Vec::with_capacity(memchr_iter(b',', self.text()).count() + 1);
        let mut start = 0;
        for comma in memchr_iter(b',', self.text()).chain([self.0.len()]) {
            names.push(name(&self.0[start + 1..comma - 1]));
            start = comma + 1;
        }
        names
    }
}

/// A byte is a quote if and only if it has a comma, or an end of the list, on exactly one side.
fn is_plain(list: &[u8]) -> bool {
    let is_right = |before: u8, byte: u8, after: u8| {
        let (opens, closes) = (before == b',', after == b',');
        (byte.wrapping_sub(b' ') < 0x5f) & (byte != b'\\') & ((byte == b'"') == (opens | closes)) & !(opens & closes)
    };
    let ([first, second, ..], [.., before_last, last]) = (list, list) else { return false };
    let inner = list.iter().zip(&list[1..]).zip(&list[2..]);
    // No early exit, which would keep the loop from being vectorised.
    let wrong = inner.fold(0, |wrong, ((before, byte), after)| wrong | u8::from(!is_right(*before, *byte, *after)));
    wrong == 0 && is_right(b',', *first, *second) && is_right(*before_last, *last, b',')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_that_is_taken_as_plain_reads_the_same_as_json() {
        const BYTES: &[u8] = b"\",a\\\n";
        let mut taken = 0;
        for length in 0..=8 {
            for number in 0..BYTES.len().pow(length) {
                let list: Vec<u8> = (0..length).map(|at| BYTES[number / BYTES.len().pow(at) % BYTES.len()]).collect();
                if is_plain(&list) {
                    let list = str::from_utf8(&list).unwrap();
                    let as_json: Vec<String> = serde_json::from_str(&format!("[{list}]")).expect(list);
                    assert_eq!(PlainNames(list).split(String::from), as_json);
                    taken += 1;
                }
            }
        }
        // One name of 0 to 6 letters, two names with 3 letters or fewer between them, or three empty ones.
        assert_eq!(taken, 7 + 10 + 1);
    }
}
