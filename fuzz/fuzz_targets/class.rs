//! StorageClass parameters and annotations. The first byte picks the driver, and each line is a key's byte and a value.

#![no_main]

use std::collections::BTreeMap;

use berth_model::{Bytes, Class, ClassError, ClassSource, Driver, Pool, PoolKind, keys};

const PARAMETERS: [&str; 15] = [
    "pool",
    "pools",
    "Pools",
    "poolPattern",
    "poolKind",
    "volgroup",
    "vgpattern",
    "thinProvision",
    "storagePool",
    "resourceGroup",
    "layerList",
    "allowRemoteVolumeAccess",
    "linstor.csi.linbit.com/storagePool",
    "topolvm.io/device-class",
    "csi.storage.k8s.io/fstype",
];
const ANNOTATIONS: [&str; 2] = [keys::MANAGED, keys::POLICY];

type Map = BTreeMap<String, String>;

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let driver = Driver::ALL[usize::from(input.0) % Driver::ALL.len()];
    let (mut parameters, mut annotations) = (Map::new(), Map::new());
    for line in input.1.split('\n') {
        let mut letters = line.chars();
        let key = letters.next().map_or(0, |key| key as usize) % (PARAMETERS.len() + ANNOTATIONS.len());
        match key.checked_sub(PARAMETERS.len()) {
            None => parameters.insert(PARAMETERS[key].into(), letters.collect()),
            Some(key) => annotations.insert(ANNOTATIONS[key].into(), letters.collect()),
        };
    }
    match parse(driver, &parameters, &annotations) {
        Ok(Some(class)) => check(&class),
        Ok(None) => assert!(!driver.rules().is_own, "Berth's own classes are never passed over"),
        Err(_) => assert!(parse(driver, &parameters, &Map::new()).is_err(), "an annotation spoils no class"),
    }
});

fn parse(driver: Driver, parameters: &Map, annotations: &Map) -> Result<Option<Class>, ClassError> {
    Class::parse(ClassSource { name: "class", uid: "uid", provisioner: driver.name(), parameters, annotations })
}

fn check(class: &Class) {
    for request in [Bytes::new(1), Bytes::gib(1) + Bytes::new(1), Bytes::MAX] {
        assert!(class.volume_size(request) >= request);
    }
    let pool = |name: &str, driver| {
        let kind = class.pools.kind.unwrap_or(PoolKind::Thick);
        Pool::new(name.into(), name.into(), driver, kind, Bytes::ZERO, Bytes::ZERO)
    };
    for name in &class.pools.names {
        assert!(!name.is_empty());
        assert!(class.pools.pattern.is_some() || class.names(&pool(name, class.driver)));
        assert!(Driver::ALL.iter().all(|driver| *driver == class.driver || !class.names(&pool(name, *driver))));
    }
    if let (Driver::Local, Some(pattern)) = (class.driver, &class.pools.pattern) {
        let name = "fast-ssd.0";
        assert!(pattern.find(name).is_none_or(|found| found.as_str() == name), "{pattern} matches part of a name");
    }
}
