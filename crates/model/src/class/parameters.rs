//! Reads a class's parameters for its driver's module. Keys are matched whatever their case.

use regex::{Regex, RegexBuilder};

use super::{ClassError, ClassSource};

const MAX_COMPILED_PATTERN: usize = 1 << 20;
/// Kubernetes keeps parameters under this prefix for itself.
const RESERVED_PREFIX: &str = "csi.storage.k8s.io/";

pub fn parameter<'a>(class: &ClassSource<'a>, key: &str) -> Result<Option<&'a str>, ClassError> {
    let mut values = class.parameters.iter().filter(|(given, _)| given.trim().eq_ignore_ascii_case(key));
    let first = values.next().map(|(_, value)| value.as_str());
    if values.any(|(_, value)| Some(value.as_str()) != first) {
        return Err(ClassError::RepeatedParameter(key.into()));
    }
    Ok(first)
}

pub fn pattern(key: &'static str, value: &str, before: &str, after: &str) -> Result<Regex, ClassError> {
    RegexBuilder::new(&format!("{before}{value}{after}")).size_limit(MAX_COMPILED_PATTERN).build().map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        ClassError::BadPattern { key, value: value.into(), cause }
    })
}

pub fn choice<T: Copy>(key: &'static str, value: &str, choices: &[(&str, T)]) -> Result<T, ClassError> {
    let word = value.trim().replace(['-', '_'], "");
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)).map(|(_, choice)| *choice).ok_or_else(|| {
        let valid = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        ClassError::BadChoice { key, value: value.into(), valid }
    })
}

/// Trimmed, and `None` if it is blank.
pub fn given<'a>(class: &ClassSource<'a>, key: &str) -> Result<Option<&'a str>, ClassError> {
    Ok(parameter(class, key)?.map(str::trim).filter(|value| !value.is_empty()))
}

pub fn refuse_unknown(class: &ClassSource<'_>, valid: &'static [&'static str]) -> Result<(), ClassError> {
    let is_valid = |key: &str| {
        key.starts_with(RESERVED_PREFIX) || valid.iter().any(|valid| valid.eq_ignore_ascii_case(key.trim()))
    };
    let unknown = class.parameters.keys().find(|key| !is_valid(key));
    unknown.map_or(Ok(()), |key| Err(ClassError::UnknownParameter { key: key.clone(), valid }))
}
