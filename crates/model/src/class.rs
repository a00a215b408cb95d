//! StorageClasses, as far as they decide where a volume may go.

pub(crate) mod parameters;

use std::collections::BTreeMap;

use regex::Regex;

use self::parameters::choice;
use crate::{Bytes, ClassName, ClassUid, Driver, Pool, PoolKind, Ratio, RemoteAccess, RemoteAccessError, keys};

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
    pub footprint: Footprint,
    /// In lower case. Without one, the driver chooses.
    pub filesystem: Option<String>,
    /// Annotations that could not be read and took their default, for the caller to report.
    pub warnings: Vec<ClassError>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum Policy {
    /// Spread until the cluster is a third full, and then pack.
    #[default]
    Balanced,
    /// Prefer the most room left.
    Spread,
    /// Prefer the least room left.
    Binpack,
}

/// What a driver's module reads from a class.
pub struct Parameters {
    pub pools: PoolSelector,
    pub remote_access: RemoteAccess,
    pub footprint: Footprint,
}

impl Parameters {
    /// For volumes that have one copy, and take only their size.
    pub(crate) fn plain(pools: PoolSelector, remote_access: RemoteAccess) -> Self {
        Self { pools, remote_access, footprint: Footprint { replicas: 1, metadata: |_| Bytes::ZERO, overcommit: None } }
    }
}

/// What a class's volumes take besides their size.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Each is on a node of its own.
    pub replicas: usize,
    /// What each replica of a volume of this size takes beside it.
    pub metadata: fn(Bytes) -> Bytes,
    /// How many times its size a thin pool may promise, if the class says.
    pub overcommit: Option<Ratio>,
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
    #[error("{key} {value:?} is not a number")]
    NotANumber { key: &'static str, value: String },
    #[error("allowRemoteVolumeAccess {0}")]
    BadRemoteAccess(#[from] RemoteAccessError),
}

impl Class {
    /// `None` if the class is no concern of Berth's: one of an unknown driver that has not opted in, or an
    /// unreadable one of another driver that has opted out.
    pub fn parse(source: ClassSource<'_>) -> Result<Option<Self>, ClassError> {
        let driver = Driver::of(source.provisioner);
        let mut warnings = Vec::new();
        let yes_or_no = [("true", true), ("false", false), ("yes", true), ("no", false)];
        let managed = annotation(&source, keys::MANAGED, &yes_or_no, &mut warnings).unwrap_or(driver != Driver::Other);
        if driver == Driver::Other && !managed {
            return Ok(None);
        }
        let policies = [Policy::Balanced, Policy::Spread, Policy::Binpack].map(|policy| (policy.into_str(), policy));
        let policy = annotation(&source, keys::POLICY, &policies, &mut warnings).unwrap_or_default();
        let Parameters { pools, remote_access, footprint } = match (driver.rules().parameters)(&source) {
            Err(_) if !managed && !driver.rules().is_own => return Ok(None),
            read => read?,
        };
        let (name, uid) = (source.name.into(), source.uid.into());
        let filesystem = filesystem(source.parameters);
        Ok(Some(Self { name, uid, driver, managed, policy, pools, remote_access, footprint, filesystem, warnings }))
    }

    /// The positions of those of a node's pools in which the class may put a volume.
    pub fn serving<'a>(&'a self, pools: &'a [Pool]) -> impl Iterator<Item = usize> + 'a {
        let serves = self.driver.rules().serves;
        (0..pools.len()).filter(move |at| pools[*at].driver == self.driver && serves(&self.pools, pools, *at))
    }

    /// Whether it could use the pool if the node had no other.
    pub fn names(&self, pool: &Pool) -> bool {
        self.serving(std::slice::from_ref(pool)).next().is_some()
    }
}

/// The filesystem that a class's parameters name, in lower case.
pub fn filesystem(parameters: &BTreeMap<String, String>) -> Option<String> {
    let named = parameters.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(keys::FS_TYPE));
    named.map(|(_, name)| name.trim().to_ascii_lowercase())
}

impl PoolSelector {
    pub(crate) fn named<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { names: names.into_iter().map(str::to_owned).collect(), ..Self::default() }
    }

    /// For a driver with no rule of its own.
    pub(crate) fn selects(&self, pools: &[Pool], position: usize) -> bool {
        let pool = &pools[position];
        self.calls(pool, str::eq)
            && self.kind.is_none_or(|kind| kind == pool.kind)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(pool.name.as_str()))
    }

    pub(crate) fn calls(&self, pool: &Pool, is_same: fn(&str, &str) -> bool) -> bool {
        let mut own = pool.aliases.iter().chain([&pool.name]);
        self.names.is_empty() || own.any(|own| self.names.iter().any(|name| is_same(name, own.as_str())))
    }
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
            let aliases = if name == "os-ssd" {
                vec![crate::drivers::topolvm::DEFAULT_POOL.into(), "rg".into()]
            } else {
                Vec::new()
            };
            Pool { aliases, ..Pool::new(name.into(), name.into(), driver, kind, Bytes::ZERO, Bytes::ZERO) }
        };
        let names = ["ssd", "ssd2", "os-ssd", "ssd/ssd_thinpool"];
        class.serving(&names.map(pool)).map(|position| names[position]).collect()
    }

    #[test]
    fn openebs_patterns_are_unanchored_and_volgroup_overrides_them() {
        assert_eq!(named(Driver::OpenEbsLvm, &[]), ["ssd", "ssd2", "os-ssd"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("VGPattern", "sd$")]), ["ssd", "os-ssd"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("vgpattern", "os"), ("volgroup", "ssd")]), ["ssd"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("volgroup", "ssd"), ("thinprovision", "yes")]), ["ssd/ssd_thinpool"]);
        assert_eq!(named(Driver::OpenEbsLvm, &[("volgroup", "ssd"), ("thinProvision", "true")]), ["ssd"]);
    }

    #[test]
    fn local_classes_name_pools_by_list_pattern_or_kind() {
        assert_eq!(named(Driver::Local, &[("Pools", " ssd,\r\n ssd/ssd_thinpool, ")]), ["ssd", "ssd/ssd_thinpool"]);
        assert_eq!(named(Driver::Local, &[("poolPattern", "ssd.?")]), ["ssd", "ssd2"]);
        assert_eq!(
            named(Driver::Local, &[("poolkind", "Thin"), ("csi.storage.k8s.io/fstype", "xfs")]),
            ["ssd/ssd_thinpool"]
        );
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
        assert_eq!(policy("dense").policy, Policy::Balanced);
        assert_eq!(
            policy("dense").warnings[0].to_string(),
            r#"berth.storage/policy "dense" is not one of balanced, spread, binpack"#
        );
        assert!(parse(Driver::OpenEbsLvm, &[("vgpattern", "(")], &[(keys::MANAGED, "False")]).unwrap().is_none());
    }
}
