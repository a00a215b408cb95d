//! Objects' names as kubectl takes them: `NAME`, `KIND/NAME` or `KIND NAME`.

const LONGEST_NAME: usize = 253;

/// The ways to write a kind. The first is the one to suggest.
pub type Spellings = &'static [&'static str];

pub const POD: Spellings = &["pod", "pods", "po"];
pub const SET: Spellings = &["sts", "statefulset", "statefulsets", "statefulset.apps", "statefulsets.apps"];
pub const NODE: Spellings = &["node", "nodes", "no"];
pub const CLAIM: Spellings = &["pvc", "pvcs", "claim", "claims", "persistentvolumeclaim", "persistentvolumeclaims"];
pub const VOLUME: Spellings = &["pv", "pvs", "volume", "volumes", "persistentvolume", "persistentvolumes"];
pub const CLASS: Spellings = &["sc", "class", "storageclass", "storageclasses", "storageclass.storage.k8s.io"];

pub fn node(text: &str) -> Result<String, String> {
    of_kind(NODE, text)
}

pub fn class(text: &str) -> Result<String, String> {
    of_kind(CLASS, text)
}

pub fn namespace(text: &str) -> Result<String, String> {
    of_kind(&["namespace", "namespaces", "ns"], text)
}

pub fn is_spelling(kind: Spellings, word: &str) -> bool {
    kind.iter().any(|spelling| spelling.eq_ignore_ascii_case(word))
}

fn of_kind(kind: Spellings, text: &str) -> Result<String, String> {
    match text.trim().split_once('/') {
        None => object(text),
        Some((word, name)) if is_spelling(kind, word) => object(name),
        Some(_) => Err(format!("expected NAME or {}/NAME; a namespace goes after -n", kind[0])),
    }
}

/// A name becomes part of a URL, so it must be one that Kubernetes allows.
pub fn object(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_valid = name.len() <= LONGEST_NAME
        && name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '.'));
    is_valid.then(|| name.to_owned()).ok_or_else(|| "a name has only lower-case letters, digits, `-` and `.`".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_bring_its_own_kind_and_no_other() {
        for text in ["db-0", " pod/db-0\r\n", "Pods/db-0", "po/db-0"] {
            assert_eq!(of_kind(POD, text).unwrap(), "db-0");
        }
        for text in ["", "pod/", "node/db-0", "pod/a/b", "..", "db?watch=1"] {
            assert!(of_kind(POD, text).is_err(), "{text}");
        }
    }
}
