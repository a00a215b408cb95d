//! Values that Helm must refuse, with their path, and the spellings that it must not.

use std::fs;

use anyhow::{Context, Result, ensure};
use berth_e2e::Program;
use berth_model::Driver;
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};
use tokio::process::Command;

use super::release;

/// Each entry of these is on a node of its own.
const SOUND_POOLS: [&str; 9] = [
    "{name: a, directory: /mnt//a/, layout: Image, budget: 1.5 GiB, keepFree: 5.0 %, reserve: 0}",
    "{name: 1, directory: /a, budget: 1610612736, keepFree: 0, reserve: 2gb}, {name: b, directory: /ab, budget: 1Mi}",
    "{volumeGroup: /dev/a/, reserve: 12.5%, devices: [/dev/drbd0]}, {volumeGroup: 7, reserve: 1073741824}",
    "{thinPool: /dev/a/b, overcommit: 2.5x, dataThreshold: 85 %, metadataThreshold: 100}",
    "{thinPoolPattern: 'a.*/b', overcommit: 2}, {volumeGroupPattern: '(a|b)[0-9]+'}",
    "{name: a, directory: /a, nodeSelector: {disk: ssd}}, {name: a, directory: /a/b, nodeSelector: {disk: hdd}}",
    "{volumeGroup: a, nodeSelector: {example.com/disk: ''}}, {volumeGroup: a, nodeSelector: {rack: '1'}}",
    "{volumeGroup: a}",
    "{volumeGroup: a}",
];

const MISTAKEN_POOLS: [(&str, &str); 27] = [
    ("{volumeGroup: data, keepFree: 10%}", "agent.pools[0].keepFree"),
    ("{volumeGroup: a}, {thinPool: a/b, budget: 1Gi}", "agent.pools[1].budget"),
    ("{volumeGroup: a, name: a}", "[0].name"),
    ("{volumeGroup: a, layout: image}", "layout"),
    ("{volumeGroup: a, overcommit: 2}", "[0].overcommit"),
    ("{volumeGroup: 'a b'}", "[0].volumeGroup"),
    ("{volumeGroup: a, reserve: 10}", "[0].reserve"),
    ("{volumeGroup: a, reserve: 100%}", "[0].reserve"),
    ("{volumeGroup: a, reserve: -1Gi}", "[0].reserve"),
    ("{volumeGroup: a, nodes: []}", "/0/nodes"),
    ("{volumeGroup: a, nodes: ['x,y']}", "/0/nodes"),
    ("{volumeGroup: a, nodeSelector: {disk: 'a b'}}", "/0/nodeSelector"),
    ("{volumeGroupPattern: 'a)|(b'}", "[0].volumeGroupPattern"),
    ("{volumeGroupPattern: '*'}", "[0].volumeGroupPattern"),
    ("{thinPool: a}", "[0].thinPool"),
    ("{thinPool: a/b, overcommit: 0.5}", "[0].overcommit"),
    ("{thinPool: a/b, dataThreshold: 0.9}", "[0].dataThreshold"),
    ("{name: .a, directory: /a}", "/0/name"),
    ("{name: a, directory: /}", "[0].directory"),
    ("{name: a, directory: /a/../b}", "[0].directory"),
    ("{name: a, directory: /a, budget: 100}", "[0].budget"),
    ("{name: a, directory: /a, budget: '1,5Gi'}", "[0].budget"),
    ("{name: a, directory: /a, keepFree: 0.15}", "[0].keepFree"),
    ("{name: a, directory: /a, devices: [/dev/a]}", "[0].devices"),
    ("{name: a, directory: /a}, {name: b, directory: /a/b, nodes: [x]}", "agent.pools[0] and agent.pools[1] overlap"),
    ("{name: a, directory: /a, nodes: [X]}, {volumeGroup: a, nodes: [x, z]}", "two pools named a"),
    ("{volumeGroup: a}, {volumeGroup: /dev/a, nodeSelector: {disk: ssd}}", "two pools named a"),
];

async fn is_refused(values: Value, words: &str) -> Result<()> {
    let refusal =
        release().values(values.clone()).template().await.err().with_context(|| format!("{values} passed"))?;
    ensure!(refusal.to_string().contains(words), "{values} gave no {words:?} in {refusal}");
    Ok(())
}

async fn agent_accepts(pools: &[Value]) -> Result<bool> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({"pools": pools}).to_string())?;
    let mut agent = Command::new(Program::Agent.path()?);
    Ok(agent.args(["--check-config", "--config"]).arg(file.path()).output().await?.status.success())
}

#[tokio::test]
async fn helm_refuses_the_pools_that_the_agent_would() -> Result<()> {
    let read = |pools| serde_saphyr::from_str::<Vec<Value>>(&format!("[{pools}]"));
    let mut sound = Vec::new();
    for (index, pools) in SOUND_POOLS.into_iter().enumerate() {
        for mut pool in read(pools)? {
            pool["nodes"] = json!([format!("node-{index}")]);
            sound.push(pool);
        }
    }
    assert!(agent_accepts(&sound).await?);
    release().values(json!({"agent": {"pools": sound}})).template().await?;
    for (pools, words) in MISTAKEN_POOLS {
        assert!(!agent_accepts(&read(pools)?).await?, "{pools}");
        is_refused(json!({"agent": {"pools": read(pools)?}}), words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn helm_refuses_the_classes_that_berth_would() -> Result<()> {
    let xfs = json!({"Pools": "a, b", "poolKind": "Thin", "poolpattern": "a|b", "csi.storage.k8s.io/fsType": "XFS"});
    for (driver, parameters, mistake) in [
        (Driver::Local, xfs, None),
        (Driver::Rbd, json!({"pool": "a", "csi.storage.k8s.io/fstype": "ext4"}), None),
        (Driver::Local, json!({"fsType": "xfs"}), Some("fsType is unknown")),
        (Driver::Local, json!({"pool": "a"}), Some("pool is unknown")),
        (Driver::Local, json!({"poolKind": "lvm"}), Some("poolKind is lvm")),
        (Driver::Local, json!({"poolPattern": "("}), Some("poolPattern is (")),
        (Driver::Rbd, json!({"pool": "a", "pools": "a"}), Some("pools is unknown")),
    ] {
        let class: StorageClass = serde_json::from_value(berth_e2e::fixtures::class("a", driver, parameters.clone()))?;
        assert_eq!(berth_k8s::class::parse(&class).is_err(), mistake.is_some(), "{parameters}");
        let class = json!({"driver": driver.name().trim_end_matches(".berth.storage"), "parameters": parameters});
        let values = json!({"ceph": {"enabled": true}, "storageClasses": {"a": class}});
        match mistake {
            Some(words) => is_refused(values, &format!("storageClasses.a.parameters.{words}")).await?,
            None => drop(release().values(values).template().await?),
        }
    }
    Ok(())
}

#[tokio::test]
async fn other_mistakes_are_named() -> Result<()> {
    let (default, btrfs) = (json!({"default": true}), json!({"parameters": {"csi.storage.k8s.io/fstype": "btrfs"}}));
    let annotated = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let on_host = |port| json!({"hostNetwork": true, "port": port});
    for (values, words) in [
        (json!({"storageClasses": {"a": default, "b": default}}), "storageClasses.a and storageClasses.b"),
        (json!({"storageClasses": {"a": default, "b": annotated}}), "only one class can be the default"),
        (json!({"storageClasses": {"a": btrfs}}), "fstype is btrfs"),
        (json!({"image": {"digest": "abc"}}), "/image/digest"),
        (json!({"commonLabels": {"team": "a b"}}), "/commonLabels/team"),
        (json!({"commonLabels": {"app.kubernetes.io/name": "other"}}), "commonLabels may not have"),
        (json!({"webhook": {"port": 443}}), "/webhook/port"),
        (json!({"webhook": {"port": 8080}}), "webhook.port cannot be 8080"),
        (json!({"webhook": on_host(10250)}), "the kubelet has 10250"),
        (json!({"webhook": on_host(9848), "agent": {"hostNetwork": true}}), "agent.copyPort has 9848"),
    ] {
        is_refused(values, words).await?;
    }
    let one = json!({"a": default, "b": {"default": true, "enabled": false}});
    release().values(json!({"storageClasses": one})).template().await.map(drop)
}
