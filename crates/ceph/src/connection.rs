//! The admin's three files, in the forms that Ceph and Rook print them.

use std::{fs, path::Path};

use serde::Deserialize;

use crate::{Error, Result};

pub struct Connection {
    pub monitors: String,
    pub user: String,
    pub key: String,
}

impl Connection {
    pub fn read(directory: &Path) -> Result<Self> {
        let read = |file, parse: fn(&str) -> Option<String>, wanted| {
            let refuse = |fault| Error::Config { file, fault };
            let text = fs::read_to_string(directory.join(file));
            let text = text.map_err(|error| refuse(format!("cannot be read: {error}")))?;
            // The text is never quoted: the key may have been put in any of the files.
            parse(text.trim_start_matches('\u{feff}').trim()).ok_or_else(|| refuse(format!("must hold {wanted}")))
        };
        Ok(Self {
            monitors: read("monitors", monitors, "the addresses of one cluster's monitors, such as 10.0.0.1:6789")?,
            user: read("user", user, "the name of one Ceph user")?,
            key: read("key", key, "one key, as `ceph auth get-key` prints it")?,
        })
    }

    /// A key begins with its type in two bytes, the lower first. That of aes256k is 2.
    pub fn has_aes256k_key(&self) -> bool {
        self.key.starts_with("Ag")
    }

    /// The kernel speaks the older protocol unless it is told otherwise.
    pub fn lacks_older_protocol(&self) -> bool {
        self.monitors.split(',').all(|monitor| monitor.contains("v2:") || monitor.ends_with(":3300"))
    }
}

fn monitors(text: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct CsiCluster {
        monitors: Vec<String>,
    }
    if let Ok(clusters) = serde_json::from_str::<Vec<CsiCluster>>(text) {
        let (first, others) = clusters.split_first()?;
        let is_one_cluster = others.iter().all(|other| other.monitors == first.monitors);
        return monitors(&first.monitors.join(",")).filter(|_| is_one_cluster);
    }
    let entries = text.split(|letter: char| ",;".contains(letter) || letter.is_whitespace());
    // Rook puts each monitor's name before its address.
    let addresses =
        entries.filter(|entry| !entry.is_empty()).map(|entry| entry.split_once('=').map_or(entry, |it| it.1));
    let addresses = Vec::from_iter(addresses);
    let is_valid = !addresses.is_empty() && addresses.iter().all(|address| is_made_of(address, ".:-_/[]"));
    is_valid.then(|| addresses.join(","))
}

fn user(text: &str) -> Option<String> {
    let name = text.strip_prefix("client.").unwrap_or(text);
    is_made_of(name, ".-_@").then(|| name.into())
}

/// A bare key, or a keyring of one. Ceph prints a key that it cannot decode, so it is given nothing doubtful.
fn key(text: &str) -> Option<String> {
    let settings = text.lines().filter_map(|line| line.split_once('='));
    let keys = Vec::from_iter(settings.filter(|(name, _)| name.trim() == "key").map(|(_, key)| key.trim()));
    let key = match keys[..] {
        [] => text,
        [key] => key,
        _ => return None,
    };
    // The first letter is of the key's type, a small number.
    (key.starts_with('A') && key.len() >= 40 && key.len().is_multiple_of(4) && is_made_of(key, "+/="))
        .then(|| key.into())
}

pub fn is_made_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAA==";

    #[test]
    fn monitors_are_read_as_ceph_and_rook_write_them() {
        let csi = r#"[{"clusterID":"rook-ceph","monitors":["a:6789","[::1]:6789"]}]"#;
        for text in ["a:6789,[::1]:6789", "a:6789, \r\n\r\n[::1]:6789;", "b=a:6789,c=[::1]:6789", csi] {
            assert_eq!(monitors(text).as_deref(), Some("a:6789,[::1]:6789"), "{text}");
        }
        assert_eq!(monitors("[v2:a:3300/0,v1:a:6789/0] b").unwrap(), "[v2:a:3300/0,v1:a:6789/0],b");
        for text in ["", KEY, r#"[{"monitors":["a"]},{"monitors":["b"]}]"#] {
            assert_eq!(monitors(text), None, "{text}");
        }
    }

    #[test]
    fn a_key_is_bare_or_in_a_keyring_and_is_never_taken_for_a_user() {
        let keyring = format!("[client.berth]\r\n\tkey = {KEY}\r\n\tcaps mon = \"profile rbd\"\r\n");
        assert_eq!([key(KEY), key(&keyring)].map(Option::unwrap), [KEY, KEY]);
        assert_eq!([key(&keyring.repeat(2)), key(&KEY[..39]), user(KEY)], [None, None, None]);
        assert_eq!(user("client.berth").unwrap(), "berth");
    }
}
