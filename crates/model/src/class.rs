//! StorageClasses, as far as they decide where a volume may go.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};

use crate::{ClassName, ClassUid, Driver, Pool, PoolKind, keys};

const LOCAL_PARAMETERS: [&str; 3] = ["pools", "poolPattern", "poolKind"];
/// Kubernetes keeps parameters under this prefix for itself.
const RESERVED_PREFIX: &str = "csi.storage.k8s.io/";
const MAX_COMPILED_PATTERN: usize = 1 << 20;

/// The fields of a StorageClass that [`Class::parse`] reads.
#[derive(Clone, Copy, Debug)]
pub struct ClassSource<'a> {
    pub name: &'a str,
    pub uid: &'a str,
    pub provisioner: &'a str,
    pub parameters: &'a BTreeMap<String, String>,
    pub annotations: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Class {
    pub name: ClassName,
    pub uid: ClassUid,
    pub driver: Driver,
    /// False if the class has opted out of the extender. Its volumes still take room from other classes.
    pub managed: bool,
    pub policy: Policy,
    pub pools: PoolSelector,
    /// Annotations that could not be read and took their default, for the caller to report.
    pub warnings: Vec<ClassError>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Prefer the most room left.
    #[default]
    Spread,
    /// Prefer the least room left.
    Binpack,
}

/// The pools that a class names. Whatever is not given does not narrow the choice.
#[derive(Clone, Debug, Default)]
pub struct PoolSelector {
    pub names: Vec<String>,
    pub pattern: Option<Regex>,
    pub kind: Option<PoolKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClassError {
    #[error("unknown parameter {0:?}; the valid ones are {valid}", valid = LOCAL_PARAMETERS.join(", "))]
    UnknownParameter(String),
    #[error("parameter {0:?} is given twice, with different values")]
    RepeatedParameter(String),
    #[error("{key} {value:?} is not a regular expression: {cause}")]
    BadPattern { key: &'static str, value: String, cause: String },
    #[error("{key} {value:?} is not one of {valid}")]
    BadChoice { key: &'static str, value: String, valid: String },
}

impl Class {
    /// `None` if the class is no concern of Berth's: an unknown driver, or an unreadable class that opted out.
    pub fn parse(source: ClassSource<'_>) -> Result<Option<Self>, ClassError> {
        let Some(driver) = Driver::named(source.provisioner) else { return Ok(None) };
        let mut warnings = Vec::new();
        let yes_or_no = [("true", true), ("false", false), ("yes", true), ("no", false)];
        let managed = annotation(&source, keys::MANAGED, &yes_or_no, &mut warnings).unwrap_or(true);
        let policies = [("spread", Policy::Spread), ("binpack", Policy::Binpack)];
        let policy = annotation(&source, keys::POLICY, &policies, &mut warnings).unwrap_or_default();
        let pools = match driver {
            Driver::Local => local_selector(source.parameters)?,
            Driver::OpenEbsLvm if managed => openebs_selector(source.parameters)?,
            Driver::OpenEbsLvm => match openebs_selector(source.parameters) {
                Ok(pools) => pools,
                Err(_) => return Ok(None),
            },
        };
        Ok(Some(Self { name: source.name.into(), uid: source.uid.into(), driver, managed, policy, pools, warnings }))
    }

    /// Whether the class names this pool. OpenEBS classes name volume groups, whichever kind they then make.
    pub fn names(&self, pool: &Pool) -> bool {
        let PoolSelector { names, pattern, kind } = &self.pools;
        let name = if self.driver == Driver::OpenEbsLvm { pool.group() } else { pool.name.as_str() };
        pool.driver == self.driver
            && kind.is_none_or(|kind| kind == pool.kind)
            && (names.is_empty() || names.iter().any(|wanted| wanted == name))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }
}

fn local_selector(parameters: &BTreeMap<String, String>) -> Result<PoolSelector, ClassError> {
    let is_valid = |key: &str| {
        key.starts_with(RESERVED_PREFIX) || LOCAL_PARAMETERS.iter().any(|valid| valid.eq_ignore_ascii_case(key.trim()))
    };
    if let Some(unknown) = parameters.keys().find(|key| !is_valid(key)) {
        return Err(ClassError::UnknownParameter(unknown.clone()));
    }
    let given = |key| Ok(parameter(parameters, key)?.map(str::trim).filter(|value| !value.is_empty()));
    let names = given("pools")?.unwrap_or_default().split(|letter: char| letter == ',' || letter.is_whitespace());
    let kinds = PoolKind::ALL.map(|kind| (kind.as_str(), kind));
    Ok(PoolSelector {
        names: names.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
        pattern: given("poolPattern")?.map(|value| pattern("poolPattern", value, "^(?:", ")$")).transpose()?,
        kind: given("poolKind")?.map(|value| choice("poolKind", value, &kinds)).transpose()?,
    })
}

/// Reads values exactly as OpenEBS does, since it is the one that acts on them.
fn openebs_selector(parameters: &BTreeMap<String, String>) -> Result<PoolSelector, ClassError> {
    let groups = match parameter(parameters, "volgroup")? {
        Some(group) => pattern("volgroup", group, "^", "$")?,
        None => pattern("vgpattern", parameter(parameters, "vgpattern")?.unwrap_or_default(), "", "")?,
    };
    let thin = parameter(parameters, "thinProvision")? == Some("yes");
    let kind = if thin { PoolKind::Thin } else { PoolKind::Thick };
    Ok(PoolSelector { names: Vec::new(), pattern: Some(groups), kind: Some(kind) })
}

fn parameter<'a>(parameters: &'a BTreeMap<String, String>, key: &str) -> Result<Option<&'a str>, ClassError> {
    let mut values = parameters.iter().filter(|(given, _)| given.trim().eq_ignore_ascii_case(key));
    let first = values.next().map(|(_, value)| value.as_str());
    if values.any(|(_, value)| Some(value.as_str()) != first) {
        return Err(ClassError::RepeatedParameter(key.into()));
    }
    Ok(first)
}

fn pattern(key: &'static str, value: &str, before: &str, after: &str) -> Result<Regex, ClassError> {
    RegexBuilder::new(&format!("{before}{value}{after}")).size_limit(MAX_COMPILED_PATTERN).build().map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        ClassError::BadPattern { key, value: value.into(), cause }
    })
}

fn choice<T: Copy>(key: &'static str, value: &str, choices: &[(&str, T)]) -> Result<T, ClassError> {
    let word = value.trim().replace(['-', '_'], "");
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)).map(|(_, choice)| *choice).ok_or_else(|| {
        let valid = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        ClassError::BadChoice { key, value: value.into(), valid }
    })
}

fn annotation<T: Copy>(
    source: &ClassSource<'_>,
    key: &'static str,
    choices: &[(&str, T)],
    warnings: &mut Vec<ClassError>,
) -> Option<T> {
    choice(key, source.annotations.get(key)?, choices).map_err(|error| warnings.push(error)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bytes;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn parse(driver: Driver, parameters: Pairs, annotations: Pairs) -> Result<Option<Class>, ClassError> {
        let map = |pairs: Pairs| pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let (parameters, annotations) = (&map(parameters), &map(annotations));
        Class::parse(ClassSource { name: "c", uid: "u", provisioner: driver.name(), parameters, annotations })
    }

    fn named(driver: Driver, parameters: Pairs) -> Vec<&'static str> {
        let class = parse(driver, parameters, &[]).unwrap().unwrap();
        let pool = |name: &str| {
            let kind = if name.contains('/') { PoolKind::Thin } else { PoolKind::Thick };
            Pool::new(name.into(), name.into(), driver, kind, Bytes::ZERO, Bytes::ZERO)
        };
        ["ssd", "ssd2", "os-ssd", "ssd/thin"].into_iter().filter(|name| class.names(&pool(name))).collect()
    }

    #[test]
    fn openebs_patterns_are_unanchored_and_volgroup_overrides_them() {
        assert_eq!(named(Driver::OpenEbsLvm, &[]), ["ssd", "ssd2", "os-ssd"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("VGPattern", "sd$")]), ["ssd", "os-ssd"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("vgpattern", "os"), ("volgroup", "ssd")]), ["ssd"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("volgroup", "ssd"), ("thinprovision", "yes")]), ["ssd/thin"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("volgroup", "ssd"), ("thinProvision", "true")]), ["ssd"]);
    }

    #[test]
    fn local_classes_name_pools_by_list_pattern_or_kind() {
        assert_eq!(named(Driver::Local, &[("Pools", " ssd,\r\n ssd/thin, ")]), ["ssd", "ssd/thin"]);
        assert_eq!(named(Driver::Local, &[("poolPattern", "ssd.?")]), ["ssd", "ssd2"]);
        assert_eq!(named(Driver::Local, &[("poolkind", "Thin"), ("csi.storage.k8s.io/fstype", "xfs")]), ["ssd/thin"]);
    }

    #[test]
    fn errors_name_the_cause() {
        let error = |driver, parameters| parse(driver, parameters, &[]).unwrap_err().to_string();
        assert!(
            error(Driver::Local, &[("pol", "x")]).starts_with(r#"unknown parameter "pol"; the valid ones are pools,"#)
        );
        assert_eq!(
            error(Driver::OpenEbsLvm, &[("vgpattern", "(")]),
            r#"vgpattern "(" is not a regular expression: unclosed group"#
        );
        assert!(error(Driver::Local, &[("pools", "a"), ("Pools", "b")]).contains("given twice"));
    }

    #[test]
    fn annotations_are_lenient_and_a_bad_one_only_warns() {
        let policy = |value| parse(Driver::Local, &[], &[(keys::POLICY, value)]).unwrap().unwrap();
        assert_eq!(policy(" Bin-Pack\n").policy, Policy::Binpack);
        assert_eq!(policy("dense").policy, Policy::Spread);
        assert_eq!(
            policy("dense").warnings[0].to_string(),
            r#"berth.storage/policy "dense" is not one of spread, binpack"#
        );
        assert!(parse(Driver::OpenEbsLvm, &[("vgpattern", "(")], &[(keys::MANAGED, "False")]).unwrap().is_none());
    }
}
