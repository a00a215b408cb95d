//! The list of node names as kube-scheduler writes it: last in the request, with no spaces and no escapes.
//!
//! At 5,000 nodes, reading it as JSON takes longer than all the rest of an answer. In this form it can be checked in
//! one pass that the compiler vectorises, split at commas, and copied into the reply in runs.

use memchr::{memchr_iter, memrchr};
use wide::u8x16;

/// `"a","b","c"`: at least one name, each of printable ASCII without quotes, commas or backslashes.
#[derive(Clone, Copy)]
pub struct PlainNames<'a>(&'a [u8]);

impl<'a> PlainNames<'a> {
    /// Takes such a list out of a request, and returns the request with an empty one.
    pub fn cut_from(body: &'a [u8]) -> Option<(Vec<u8>, Self)> {
        let open = body.trim_ascii_end().strip_suffix(b"]}")?;
        let (head, list) = open.split_at(memrchr(b'[', open)? + 1);
        let list = (head.ends_with(br#","NodeNames":["#) && is_plain(list)).then_some(list)?;
        Some(([head, b"]}"].concat(), Self(list)))
    }

    pub fn text(self) -> &'a [u8] {
        self.0
    }

    pub fn split<T>(self, name: impl Fn(&'a str) -> T) -> Vec<T> {
        // It is ASCII.
        let text = str::from_utf8(self.0).unwrap_or_default();
        let (mut names, mut start) = (Vec::with_capacity(memchr_iter(b',', self.0).count() + 1), 0);
        let mut end_at = |comma: usize| {
            names.push(name(&text[start + 1..comma - 1]));
            start = comma + 1;
        };
        // Names are short, so starting a search anew for each one is slower.
        let (blocks, rest) = self.0.as_chunks();
        for (index, block) in blocks.iter().enumerate() {
            let mut commas = commas_in(block);
            while commas != 0 {
                end_at(index * block.len() + commas.trailing_zeros() as usize);
                commas &= commas - 1;
            }
        }
        memchr_iter(b',', rest).chain([rest.len()]).for_each(|comma| end_at(text.len() - rest.len() + comma));
        names
    }
}

/// A bit for each byte.
#[inline]
fn commas_in(block: &[u8; 64]) -> u64 {
    let bits = |lanes: &[u8; 16]| u8x16::from_array(*lanes).simd_eq(u8x16::splat(b',')).to_bitmask();
    block.as_chunks().0.iter().rev().fold(0, |commas, lanes| commas << 16 | u64::from(bits(lanes)))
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
    fn names_of_any_length_are_split_wherever_they_fall_in_a_block() {
        for count in 1..140 {
            let names: Vec<String> = (0..count).map(|length| "n".repeat(length * 7 % 131)).collect();
            let body = format!(r#"{{"Pod":{{}},"NodeNames":{}}}"#, serde_json::json!(names));
            assert_eq!(PlainNames::cut_from(body.as_bytes()).unwrap().1.split(String::from), names);
        }
    }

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
                    assert_eq!(PlainNames(list.as_bytes()).split(String::from), as_json);
                    taken += 1;
                }
            }
        }
        // One name of 0 to 6 letters, two names with 3 letters or fewer between them, or three empty ones.
        assert_eq!(taken, 7 + 10 + 1);
    }
}
