//! StorageClasses, as far as they decide where a volume may go.

mod drivers;

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};

pub use self::drivers::XFS_MINIMUM;
use crate::{Bytes, ClassName, ClassUid, Driver, Pool, PoolKind, RemoteAccess, RemoteAccessError, keys};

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
    /// Unless it is `Never`, a pod can use a volume on another node, and so needs no room on its own.
    pub remote_access: RemoteAccess,
    smallest_volume: Bytes,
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
    #[error("unknown parameter {key:?}; the valid ones are {}", valid.join(", "))]
    UnknownParameter { key: String, valid: &'static [&'static str] },
    #[error("parameter {0:?} is required")]
    MissingParameter(&'static str),
    #[error("parameter {0:?} is given twice, with different values")]
    RepeatedParameter(String),
    #[error("{key} {value:?} is not a regular expression: {cause}")]
    BadPattern { key: &'static str, value: String, cause: String },
    #[error("{key} {value:?} is not one of {valid}")]
    BadChoice { key: &'static str, value: String, valid: String },
    #[error("allowRemoteVolumeAccess {0}")]
    BadRemoteAccess(#[from] RemoteAccessError),
}

impl Class {
    /// `None` if the class is no concern of Berth's: one of an unknown driver that has not opted in, or an
    /// unreadable one of another driver that has opted out.
    pub fn parse(source: ClassSource<'_>) -> Result<Option<Self>, ClassError> {
        let driver = Driver::named(source.provisioner).unwrap_or(Driver::Other);
        let mut warnings = Vec::new();
        let yes_or_no = [("true", true), ("false", false), ("yes", true), ("no", false)];
        let managed = annotation(&source, keys::MANAGED, &yes_or_no, &mut warnings).unwrap_or(driver != Driver::Other);
        if driver == Driver::Other && !managed {
            return Ok(None);
        }
        let policies = [("spread", Policy::Spread), ("binpack", Policy::Binpack)];
        let policy = annotation(&source, keys::POLICY, &policies, &mut warnings).unwrap_or_default();
        let read = || {
            Ok::<_, ClassError>((
                drivers::selector(driver, &source)?,
                drivers::remote_access(driver, source.parameters)?,
            ))
        };
        let (pools, remote_access) = match read() {
            Err(_) if !managed && !driver.is_own() => return Ok(None),
            read => read?,
        };
        let (name, uid) = (source.name.into(), source.uid.into());
        let smallest_volume = drivers::smallest_volume(driver, source.parameters);
        Ok(Some(Self { name, uid, driver, managed, policy, pools, remote_access, smallest_volume, warnings }))
    }

    /// What the driver asks of a pool for a claim of this class.
    pub fn round(&self, request: Bytes) -> Bytes {
        self.driver.round(request.max(self.smallest_volume))
    }

    /// Whether the class names this pool. OpenEBS classes name volume groups, whichever kind they then make.
    pub fn names(&self, pool: &Pool) -> bool {
        let PoolSelector { names, pattern, kind } = &self.pools;
        let name = if self.driver == Driver::OpenEbsLvm { pool.group() } else { pool.name.as_str() };
        let is_same = |one: &str, other: &str| {
            one == other || (self.driver == Driver::Linstor && one.eq_ignore_ascii_case(other))
        };
        let is_called =
            |wanted: &String| is_same(wanted, name) || pool.aliases.iter().any(|alias| is_same(wanted, alias.as_str()));
        pool.driver == self.driver
            && kind.is_none_or(|kind| kind == pool.kind)
            && (names.is_empty() || names.iter().any(is_called))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }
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

    #[test]
    fn an_rbd_class_names_one_pool_and_nothing_else() {
        let class = parse(Driver::Rbd, &[("Pool", " replicapool\r\n")], &[]).unwrap().unwrap();
        assert_eq!(class.pools.names, ["replicapool"]);
        let error = |parameters| parse(Driver::Rbd, parameters, &[]).unwrap_err().to_string();
        assert_eq!(error(&[("pool", " ")]), r#"parameter "pool" is required"#);
        assert_eq!(
            error(&[("pool", "a"), ("monitors", "b")]),
            r#"unknown parameter "monitors"; the valid ones are pool"#
        );
    }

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
            let aliases = if name == "os-ssd" { vec![Pool::DEFAULT.into(), "rg".into()] } else { Vec::new() };
            Pool { aliases, ..Pool::new(name.into(), name.into(), driver, kind, Bytes::ZERO, Bytes::ZERO) }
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
    fn other_drivers_classes_name_pools_their_own_way() {
        assert_eq!(named(Driver::TopoLvm, &[("topolvm.io/device-class", "ssd2")]), ["ssd2"]);
        assert_eq!(named(Driver::TopoLvm, &[]), ["os-ssd"]);
        assert_eq!(
            named(Driver::Linstor, &[("linstor.csi.linbit.com/STORAGEPOOL", "SSD  ssd2"), ("resourceGroup", "rg")]),
            ["ssd", "ssd2"]
        );
        assert_eq!(named(Driver::Linstor, &[("resourceGroup", "rg")]), ["os-ssd"]);
        assert!(parse(Driver::Other, &[], &[]).unwrap().is_none());
        assert_eq!(parse(Driver::Other, &[], &[(keys::MANAGED, "true")]).unwrap().unwrap().pools.names, ["c"]);
    }

    #[test]
    fn linstor_volumes_are_remote_unless_the_class_says_otherwise() {
        let access = |parameters| parse(Driver::Linstor, parameters, &[]).unwrap().unwrap().remote_access;
        assert_eq!(access(&[]), RemoteAccess::Anywhere);
        assert_eq!(access(&[("layerList", "storage")]), RemoteAccess::Never);
        assert_eq!(access(&[("layerList", "DRBD storage"), ("allowRemoteVolumeAccess", "false")]), RemoteAccess::Never);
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
        assert!(error(Driver::Local, &[("poolPattern", "a)|(b")]).contains("unopened group"));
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
