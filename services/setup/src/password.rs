//! Passwords that need no quoting in a URL, a shell, SQL or NATS's configuration.

use anyhow::{Result, anyhow};

const LENGTH: usize = 32;
const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

pub fn generate() -> Result<String> {
    let mut password = String::new();
    while password.len() < LENGTH {
        let mut random = [0; LENGTH];
        getrandom::fill(&mut random).map_err(|error| anyhow!("the system gives no random bytes: {error}"))?;
        extend(&mut password, &random);
    }
    Ok(password)
}

/// Bytes beyond the alphabet are dropped, since wrapping them around would favour its start.
fn extend(password: &mut String, random: &[u8]) {
    for byte in random {
        let Some(&symbol) = ALPHABET.get(usize::from(*byte) % ALPHABET.len().next_power_of_two()) else { continue };
        // NATS reads a variable that begins with a digit as a number.
        if password.len() < LENGTH && (symbol.is_ascii_alphabetic() || !password.is_empty()) {
            password.push(symbol.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn passwords_differ_and_begin_with_a_letter() {
        let passwords: HashSet<_> = (0..1000).map(|_| generate().unwrap()).collect();
        assert_eq!(passwords.len(), 1000);
        for password in passwords {
            assert_eq!(password.len(), LENGTH);
            assert!(password.starts_with(|first: char| first.is_ascii_alphabetic()), "{password}");
            assert!(password.chars().all(|symbol| symbol.is_ascii_alphanumeric()), "{password}");
        }
    }

    #[test]
    fn every_symbol_is_as_likely_as_any_other() {
        let symbol_of = |byte| {
            let mut password = "A".to_owned();
            extend(&mut password, &[byte]);
            password.as_bytes().get(1).copied()
        };
        let symbols: Vec<_> = (0..=u8::MAX).filter_map(symbol_of).collect();
        for wanted in ALPHABET {
            assert_eq!(symbols.iter().filter(|symbol| *symbol == wanted).count(), 4);
        }
    }
}
