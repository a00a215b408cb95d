//! Names as parts of keys. A dot, a wildcard or a space in a name must not reach a subject.

use std::fmt::Write;

/// Keeps letters, digits and dashes, and writes any other byte as `=` and two hex digits. The empty name is `=`.
pub(crate) fn encode(name: &str) -> String {
    if name.is_empty() {
        return "=".into();
    }
    let mut token = String::with_capacity(name.len());
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || byte == b'-' {
            token.push(byte.into());
        } else {
            let _ = write!(token, "={byte:02X}");
        }
    }
    token
}

/// `None` for anything that [`encode`] does not produce.
pub(crate) fn decode(token: &str) -> Option<String> {
    if token == "=" {
        return Some(String::new());
    }
    let mut parts = token.split('=');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (hex, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    String::from_utf8(bytes).ok().filter(|name| encode(name) == token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_one_token_and_comes_back() {
        assert_eq!(encode("ip-10.ec2.internal"), "ip-10=2Eec2=2Einternal");
        for name in ["", "a", "a.b", "*", ">", "a b\r\nPUB x", "=2E", "_complete", "vg/thin", "é✓"] {
            let token = encode(name);
            assert!(token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-=".contains(&byte)), "{token}");
            assert_eq!(decode(&token).as_deref(), Some(name));
        }
    }

    #[test]
    fn foreign_keys_are_not_names() {
        for token in ["", "_complete", "a.b", "a=", "a=2", "=GG", "=FF", "=61", "=é"] {
            assert_eq!(decode(token), None, "{token}");
        }
    }
}
