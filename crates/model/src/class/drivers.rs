//! Each driver's class parameters.

use std::collections::BTreeMap;

use super::{ClassError, ClassSource, PoolSelector, choice, parameter, pattern};
use crate::{Bytes, Driver, Pool, PoolKind, RemoteAccess};

/// Kubernetes keeps parameters under this prefix for itself.
const RESERVED_PREFIX: &str = "csi.storage.k8s.io/";

pub fn selector(driver: Driver, source: &ClassSource<'_>) -> Result<PoolSelector, ClassError> {
    let named =
        |names: Vec<&str>| PoolSelector { names: names.into_iter().map(str::to_owned).collect(), ..Default::default() };
    match driver {
        Driver::Local => local_selector(source.parameters),
        Driver::Rbd => {
            refuse_unknown(source.parameters, &["pool"])?;
            let pool = parameter(source.parameters, "pool")?.map(str::trim).filter(|name| !name.is_empty());
            Ok(named(vec![pool.ok_or(ClassError::MissingParameter("pool"))?]))
        }
        Driver::OpenEbsLvm => openebs_selector(source.parameters),
        Driver::TopoLvm => {
            let device_class = source.parameters.get(&format!("{}/device-class", source.provisioner));
            Ok(named(vec![device_class.map(String::as_str).filter(|name| !name.is_empty()).unwrap_or(Pool::DEFAULT)]))
        }
        Driver::Linstor => {
            // A class's own list of pools overwrites that of its resource group.
            let names = linstor(source.parameters, "storagePool")?.or(linstor(source.parameters, "resourceGroup")?);
            Ok(named(names.unwrap_or_default().split_whitespace().collect()))
        }
        Driver::Other => Ok(named(vec![source.name])),
    }
}

/// mkfs.xfs refuses a smaller device.
pub const XFS_MINIMUM: Bytes = Bytes::mib(300);

/// Filesystems have a smallest size, to which drivers raise a request.
pub fn smallest_volume(driver: Driver, parameters: &BTreeMap<String, String>) -> Bytes {
    let filesystem = parameters.get("csi.storage.k8s.io/fstype").map(|name| name.trim().to_ascii_lowercase());
    match (driver, filesystem.as_deref()) {
        (Driver::Local | Driver::Rbd | Driver::TopoLvm | Driver::Linstor, Some("xfs")) => XFS_MINIMUM,
        (Driver::TopoLvm, Some("btrfs")) => Bytes::mib(200),
        (Driver::TopoLvm, _) => Bytes::mib(32),
        (Driver::Linstor, _) => Bytes::mib(2),
        _ => Bytes::ZERO,
    }
}

pub fn remote_access(driver: Driver, parameters: &BTreeMap<String, String>) -> Result<RemoteAccess, ClassError> {
    if driver == Driver::Rbd {
        return Ok(RemoteAccess::Anywhere);
    }
    if driver != Driver::Linstor {
        return Ok(RemoteAccess::Never);
    }
    let is_networked = |layer: &str| ["drbd", "nvme"].iter().any(|name| name.eq_ignore_ascii_case(layer));
    match (linstor(parameters, "allowRemoteVolumeAccess")?, linstor(parameters, "layerList")?) {
        (Some(policy), _) => Ok(policy.parse()?),
        (None, Some(layers)) if !layers.split_whitespace().any(is_networked) => Ok(RemoteAccess::Never),
        (None, _) => Ok(RemoteAccess::Anywhere),
    }
}

fn linstor<'a>(parameters: &'a BTreeMap<String, String>, key: &str) -> Result<Option<&'a str>, ClassError> {
    let prefixed = parameter(parameters, &format!("{}/{key}", Driver::Linstor))?;
    Ok(prefixed.or(parameter(parameters, key)?).filter(|value| !value.trim().is_empty()))
}

fn refuse_unknown(parameters: &BTreeMap<String, String>, valid: &'static [&'static str]) -> Result<(), ClassError> {
    let is_valid = |key: &str| {
        key.starts_with(RESERVED_PREFIX) || valid.iter().any(|valid| valid.eq_ignore_ascii_case(key.trim()))
    };
    let unknown = parameters.keys().find(|key| !is_valid(key));
    unknown.map_or(Ok(()), |key| Err(ClassError::UnknownParameter { key: key.clone(), valid }))
}

fn local_selector(parameters: &BTreeMap<String, String>) -> Result<PoolSelector, ClassError> {
    refuse_unknown(parameters, &["pools", "poolPattern", "poolKind"])?;
    let given = |key| Ok::<_, ClassError>(parameter(parameters, key)?.map(str::trim).filter(|value| !value.is_empty()));
    let names = given("pools")?.unwrap_or_default().split(|letter: char| letter == ',' || letter.is_whitespace());
    let kinds = PoolKind::ALL.map(|kind| (kind.as_str(), kind));
    // Alone first, or one such as `a)|(b` would escape the anchors.
    let whole = |value| pattern("poolPattern", value, "", "").and_then(|_| pattern("poolPattern", value, "^(?:", ")$"));
    Ok(PoolSelector {
        names: names.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
        pattern: given("poolPattern")?.map(whole).transpose()?,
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
