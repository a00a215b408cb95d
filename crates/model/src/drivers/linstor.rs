//! LINSTOR. Its volumes have replicas on several nodes, and its names ignore letter case.

use std::str::FromStr;

use super::{Attributes, EVERY_ACCESS_MODE, PoolChoice, Reach, Reporting, Rules};
use crate::{
    Bytes, ClassError, ClassSource, Footprint, Parameters, PoolSelector, Ratio, RemoteAccess, Replicated, VolumeKey,
    class::parameters::parameter, cost,
};

const NAME: &str = "linstor.csi.linbit.com";
/// Among a PV's attributes: its [`RemoteAccess`].
pub const REMOTE_ACCESS: &str = "linstor.csi.linbit.com/remote-access-policy";

pub(super) const RULES: Rules = Rules {
    names: &[NAME],
    is_own: false,
    access_modes: EVERY_ACCESS_MODE,
    reach: Reach::Replicas(replicated),
    reporting: Reporting::Heartbeat,
    reports_sizes: true,
    pool_choice: PoolChoice::Any,
    volume_size: |request, fs| request.max(Bytes::mib(2)).max(cost::smallest(fs)).round_up_to(Bytes::kib(1)),
    parameters,
    serves: |selector, pools, position| selector.calls(&pools[position], str::eq_ignore_ascii_case),
    snapshots: None,
};

/// A handle is a resource's name, and in a consistency group also a volume number.
pub fn volume_key(handle: &str) -> VolumeKey {
    format!("linstor/{}", handle.split('/').next().unwrap_or_default().to_ascii_lowercase()).into()
}

/// A volume from before LINSTOR recorded its policy is left to its node affinity.
fn replicated(handle: &str, attributes: &Attributes) -> Replicated {
    let access = attributes.get(REMOTE_ACCESS).and_then(|text| text.parse().ok());
    Replicated { key: volume_key(handle), access: access.unwrap_or(RemoteAccess::Anywhere) }
}

fn parameters(class: &ClassSource<'_>) -> Result<Parameters, ClassError> {
    let get = |key: &str| {
        let value = parameter(class, &format!("{NAME}/{key}"))?.or(parameter(class, key)?);
        Ok::<_, ClassError>(value.filter(|value| !value.trim().is_empty()))
    };
    // A class's own list of pools overwrites that of its resource group.
    let names = get("storagePool")?.or(get("resourceGroup")?).unwrap_or_default();
    let layers = get("layerList")?.unwrap_or("drbd storage");
    let has_layer = |name| layers.split_whitespace().any(|layer| layer.eq_ignore_ascii_case(name));
    let remote_access = match get("allowRemoteVolumeAccess")? {
        Some(policy) => policy.parse()?,
        None if has_layer("drbd") || has_layer("nvme") => RemoteAccess::Anywhere,
        None => RemoteAccess::Never,
    };
    let replicas = match get("nodeList")? {
        Some(nodes) => nodes.split_whitespace().count(),
        None => number("placementCount", get("placementCount")?.or(get("autoPlace")?))?.unwrap_or(1),
    };
    let ratio = number::<f64>("overProvision", get("overProvision")?)?;
    let footprint = Footprint {
        replicas,
        metadata: if has_layer("drbd") { drbd_metadata } else { |_| Bytes::ZERO },
        overcommit: ratio.map(Ratio::nearest),
    };
    Ok(Parameters { pools: PoolSelector::named(names.split_whitespace()), remote_access, footprint })
}

fn number<T: FromStr>(key: &'static str, value: Option<&str>) -> Result<Option<T>, ClassError> {
    value.map(|value| value.trim().parse().map_err(|_| ClassError::NotANumber { key, value: value.into() })).transpose()
}

/// A bitmap with a bit for each 4Ki of data and metadata, for each of LINSTOR's 7 peer slots; a 32Ki activity log; a
/// superblock; and their alignment. It is rounded up so that sizes stay readable.
fn drbd_metadata(size: Bytes) -> Bytes {
    (Bytes::new(size.get() / 4680) + Bytes::kib(44)).round_up_to(Bytes::mib(1))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{Class, Driver, Pool, PoolKind};

    fn class(parameters: &[(&str, &str)]) -> Result<Class, ClassError> {
        let parameters = &parameters.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let source = ClassSource { name: "c", uid: "c", provisioner: NAME, parameters, annotations: &BTreeMap::new() };
        Class::parse(source).map(Option::unwrap)
    }

    #[test]
    fn drbds_metadata_takes_a_further_extent() {
        let pool = Pool::new("p".into(), "p".into(), Driver::Linstor, PoolKind::Thick, Bytes::ZERO, Bytes::ZERO);
        let pool = Pool { granularity: Bytes::mib(4), ..pool };
        let cost = |parameters, gib| class(parameters).unwrap().cost(Bytes::gib(gib), &pool).get() >> 20;
        assert_eq!([cost(&[], 1), cost(&[], 100), cost(&[("layerList", "STORAGE")], 1)], [1028, 102_424, 1024]);
    }

    #[test]
    fn replicas_and_the_ratio_are_read_under_each_of_their_names() {
        let replicas = |parameters| class(parameters).unwrap().footprint.replicas;
        assert_eq!(replicas(&[]), 1);
        assert_eq!(replicas(&[("linstor.csi.linbit.com/placementCount", "2")]), 2);
        assert_eq!(replicas(&[("autoplace", " 3\n")]), 3);
        assert_eq!(replicas(&[("nodeList", "a b"), ("autoPlace", "3")]), 2);
        assert_eq!(class(&[("overProvision", "2.5")]).unwrap().footprint.overcommit, "2.5".parse().ok());
        let error = class(&[("placementCount", "two")]).unwrap_err();
        assert_eq!(error.to_string(), r#"placementCount "two" is not a number"#);
    }
}
