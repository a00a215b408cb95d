//! On real reports of LVM 2.03.16. The commands that change disks are tested in the VM.

use std::fs;

use berth_crds::{LimitStatus, PoolStatus};
use berth_model::{Health, PoolKind};
use serde_json::json;

use super::*;
use crate::{backend::Stage, config::ThinLimits};

fn sample(name: &str) -> String {
    fs::read_to_string(format!("{}/src/lvm/samples/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn report(state: &str) -> Report {
    Report::parse(&sample(&format!("{state}.vgs-wide")), &sample(&format!("{state}.lvs-wide"))).unwrap()
}

fn lv<'a>(report: &'a mut Report, name: &str) -> &'a mut Lv {
    report.lvs.iter_mut().find(|lv| lv.name == name).unwrap()
}

fn tag(report: &mut Report, name: &str, more: &str) {
    lv(report, name).tags = format!("backup,{}pvc-{name},{more}", tags::VOLUME);
}

/// The group `thick`, and every thin pool of `thin` at an overcommit of 10.
fn rules() -> Rules {
    let limits = ThinLimits::read(Some("10"), None, None).unwrap();
    let thick = LvmConfig::named(PoolKind::Thick, "thick", limits).unwrap();
    let thin = LvmConfig::matching(PoolKind::Thin, "thin/.*", limits).unwrap();
    Rules { config: vec![thick, thin], max_pools: 64, policy: NodeStorageSpec::default() }
}

fn statuses(rules: &Rules, report: &Report) -> [PoolStatus; 2] {
    Vec::from_iter(rules.scan(report, None).into_iter().map(|pool| pool.status)).try_into().unwrap()
}

#[test]
fn every_sample_is_read_and_hidden_volumes_are_left_out() {
    for (state, groups, lvs) in [("no-vg", 0, 0), ("thick", 1, 2), ("thick-and-thin", 2, 7), ("missing-pv", 2, 6)] {
        let plain = Report::parse(&sample(&format!("{state}.vgs")), &sample(&format!("{state}.lvs"))).unwrap();
        for report in [plain, report(state)] {
            assert_eq!((report.groups.len(), report.lvs.len()), (groups, lvs), "{state}");
        }
    }
    assert_eq!(Report::parse(&sample("unknown-vg.vgs"), &sample("no-vg.lvs")).unwrap(), Report::default());
}

#[test]
fn quirks_change_nothing() {
    let (vgs, lvs) = (sample("thick-and-thin.vgs-wide"), sample("thick-and-thin.lvs-wide"));
    let hint = "\"lv\": [\n  Consider pruning thin VG archive with more then 8 MiB in 8200 files (check archiving is needed in lvm.conf).";
    let log = ",\n\"log\": [\n{\"log_seq_num\":\"1\", \"log_message\":\"x\"},\n]\n}";
    for quirky in [
        lvs.replace("\"lv\": [", hint),
        lvs.lines().map(|line| format!("lvs[7]  {line}\n")).collect(),
        lvs.replace("26.34", "26,34"),
        format!("{}{log}", lvs.trim_end().trim_end_matches('}')),
        lvs.replace("/dev/vdb(0)", "naa.6\\0\\0"),
    ] {
        assert_ne!(quirky, lvs);
        assert_eq!(Report::parse(&vgs, &quirky).unwrap(), report("thick-and-thin"));
    }
}

#[test]
fn a_percentage_that_is_no_number_is_unknown() {
    let lvs = sample("thick-and-thin.lvs-wide");
    let with = |percent| Report::parse(&sample("thick-and-thin.vgs-wide"), &lvs.replace("26.34", percent)).unwrap();
    assert_eq!(with("NaN"), with(""));
}

#[test]
fn a_damaged_report_is_never_taken_for_fewer_volumes() {
    let (vgs, lvs) = (sample("thick.vgs-wide"), sample("thick.lvs-wide"));
    for damaged in ["", &lvs[..lvs.find("{\"lv_name\":\"xfs").unwrap()], &lvs.replace("2147483648", "1020.00m")] {
        assert!(Report::parse(&vgs, damaged).is_err(), "{damaged}");
    }
}

#[test]
fn foreign_volumes_count_but_only_tagged_ones_are_listed() {
    let mut report = report("thick-and-thin");
    tag(&mut report, "ext", tags::RESERVED);
    tag(&mut report, "v1", "");
    report.groups[0].max_lv = 3;
    let [thick, thin] = statuses(&rules(), &report);
    assert_eq!(thick.id, Some("7U5WPu-oypd-Jtft-UL41-XfkD-FtU0-uKfgsK".into()));
    assert_eq!((thick.free_bytes, thick.granularity_bytes), (Bytes::new(4_286_578_688), Bytes::mib(4)));
    assert_eq!(thick.volume_limit, Some(LimitStatus { max: 3, used: 2 }));
    assert_eq!((thin.name.as_str(), thin.id), ("thin/pool", Some("DJohti-XUa5-UnOf-Smaq-C6eJ-wnp7-y9CnB1".into())));
    assert_eq!((thin.size_bytes, thin.free_bytes), (Bytes::gib(10), Bytes::gib(2)));
    let volumes = rules().scan(&report, None).into_iter().flat_map(|pool| pool.volumes);
    assert_eq!(
        Vec::from_iter(volumes.map(|(name, stored)| (name, stored.stage, stored.has_data))),
        [("pvc-ext".into(), Some(Stage::Reserved), false), ("pvc-v1".into(), Some(Stage::Made), true)]
    );
}

/// topolvm/topolvm#961
#[test]
fn the_admins_ratio_wins_and_a_pool_beyond_it_has_nothing_free() {
    for (ratio, size, free) in [(json!(2), 2, 0), (json!("20x"), 20, 12), (json!("lots"), 10, 2)] {
        let policy = serde_json::from_value(json!({"pools": {"thin/pool": {"overcommit": ratio}}})).unwrap();
        let [_, thin] = statuses(&Rules { policy, ..rules() }, &report("thick-and-thin"));
        assert_eq!((thin.size_bytes, thin.free_bytes), (Bytes::gib(size), Bytes::gib(free)));
        assert_eq!(thin.physical_bytes, Some(Bytes::gib(1)));
    }
}

#[test]
fn a_thin_pool_that_is_full_unmeasured_or_broken_takes_nothing() {
    for (attributes, data, metadata, cause) in [
        ("twi-aotz--", Some(90.0), Some(1.0), "'s data is at least 90%"),
        ("twi-aotz--", Some(1.0), Some(80.0), "metadata is at least 80%"),
        ("twi---tz--", None, None, "unknown"),
        ("twi---tz--", Some(0.0), Some(0.0), "unknown"),
        ("twi-cotzM-", Some(1.0), Some(1.0), "needs a check"),
    ] {
        let mut report = report("thick-and-thin");
        let pool = lv(&mut report, "pool");
        (pool.attributes, pool.data_percent, pool.metadata_percent) = (attributes.into(), data, metadata);
        let [_, thin] = statuses(&rules(), &report);
        assert!(thin.health() == Health::Unavailable && thin.message.unwrap().contains(cause), "{cause}");
    }
}

#[test]
fn a_thin_pool_offers_no_room_that_lvm_would_refuse() {
    for (data, metadata, metadata_size, cause) in [
        (75.0, 1.0, "", Some("thin_pool_autoextend_threshold of 70%")),
        (1.0, 71.0, "", Some("thin_pool_autoextend_threshold of 70%")),
        (1.0, 76.0, "8388608", Some("metadata is too full")),
        (69.0, 69.0, "8388608", None),
    ] {
        let mut report = report("thick-and-thin");
        let pool = lv(&mut report, "pool");
        (pool.data_percent, pool.metadata_percent, pool.autoextend_threshold) =
            (Some(data), Some(metadata), Some(70.0));
        pool.metadata_size = metadata_size.into();
        let [_, thin] = statuses(&rules(), &report);
        assert_eq!(thin.health() == Health::Healthy, cause.is_none(), "{thin:?}");
        assert!(cause.is_none_or(|cause| thin.message.unwrap().contains(cause)), "{cause:?}");
    }
}

#[test]
fn a_thin_pool_warns_only_if_it_can_fail_its_writers() {
    for (size, data, metadata, cause) in
        [(1, 84.9, 1.0, None), (1, 85.0, 1.0, Some("'s data")), (8, 99.0, 1.0, None), (8, 1.0, 85.0, Some("metadata"))]
    {
        let mut report = report("thick-and-thin");
        let pool = lv(&mut report, "pool");
        (pool.size, pool.data_percent, pool.metadata_percent) = (Bytes::gib(size), Some(data), Some(metadata));
        let [_, thin] = statuses(&rules(), &report);
        assert_eq!(thin.warning.is_some(), cause.is_some(), "{thin:?}");
        assert!(cause.is_none_or(|cause| thin.warning.unwrap().contains(cause)), "{cause:?}");
        assert_eq!((thin.written_bytes.unwrap().get() as f64 / (size << 30) as f64 * 100.0).round(), data.floor());
    }
}

#[test]
fn room_that_is_being_zeroed_counts_as_its_volumes() {
    let mut report = report("thick");
    tag(&mut report, "ext", tags::RAW);
    lv(&mut report, "xfs").tags = format!("{}pvc-ext", tags::GROWTH_OF);
    let (size, growth) = (lv(&mut report, "ext").size, lv(&mut report, "xfs").size);
    let pool = rules().scan(&report, None).remove(0);
    assert_eq!((pool.volumes["pvc-ext"].bytes, pool.volumes["pvc-ext"].is_growing), (size, true));
    assert_eq!(Vec::from_iter(pool.status.volumes.iter().map(|volume| volume.bytes)), [size + growth]);
}

#[test]
fn a_missing_disk_closes_its_group_and_loses_only_the_volumes_on_it() {
    let mut report = report("missing-pv");
    ["ext", "xfs"].into_iter().for_each(|name| tag(&mut report, name, ""));
    let [thick, thin] = statuses(&rules(), &report);
    assert_eq!((thick.health(), thick.free_bytes, thin.health()), (Health::MissingDisk, Bytes::ZERO, Health::Healthy));
    assert_eq!(Vec::from_iter(thick.volumes.iter().map(|volume| volume.missing)), [false, true]);
}

#[test]
fn an_absent_pool_is_named_and_a_pattern_matches_whole_names() {
    let [thick, thin] = statuses(&rules(), &report("no-vg"));
    assert_eq!(
        thick.message.unwrap(),
        "the node has no volume group named thick on a device that is its own, and Berth makes none"
    );
    assert_eq!((thin.health(), thin.id), (Health::Unavailable, None));
    let part = LvmConfig::matching(PoolKind::Thick, "thi|x", rules().config[0].thin).unwrap();
    assert_eq!(Rules { config: vec![part], ..rules() }.places(&report("thick-and-thin")).count(), 0);
}

#[test]
fn a_failed_scan_closes_the_pools_and_loses_no_volume() {
    let mut lvm = Lvm {
        program: Program::new("false", Vec::new(), None),
        report: report("thick"),
        ..Lvm::new(rules().config, 64, None, Arc::default())
    };
    tag(&mut lvm.report, "ext", "");
    let pool = lvm.scan(Depth::Full).remove(0);
    assert!(pool.status.health() == Health::Unavailable && pool.volumes["pvc-ext"].has_data);
    assert!(
        lvm.erase(&pool.status.id.unwrap(), &"pvc-ext".into()).unwrap_err().to_string().contains("lvmconfig failed")
    );
}

#[test]
fn wiping_clears_both_ends_of_a_device_of_any_size() {
    for (mib, left) in [(1, 0), (12, 2)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, vec![1; mib << 20]).unwrap();
        device::wipe(file.path()).unwrap();
        let bytes = fs::read(&file).unwrap();
        assert_eq!((bytes.len(), bytes[0], bytes[bytes.len() - 1]), (mib << 20, 0, 0));
        assert_eq!(bytes.iter().filter(|byte| **byte == 1).count(), left << 20);
    }
}

#[test]
fn a_device_is_known_by_its_uuids_and_a_stale_node_is_removed() {
    let lv = Lv { group_uuid: "gg-g".into(), uuid: "ll-l".into(), ..report("thick").lvs.remove(0) };
    let sys = tempfile::tempdir().unwrap();
    for (minor, uuid) in ["LVM-gggother", "LVM-ggglll-real", "LVM-ggglll"].iter().enumerate() {
        let device = sys.path().join(format!("dm-{minor}"));
        assert_eq!(device::number_of(sys.path(), &lv.dm_uuid()).unwrap(), None);
        fs::create_dir_all(device.join("dm")).unwrap();
        fs::write(device.join("dm/uuid"), format!("{uuid}\n")).unwrap();
        fs::write(device.join("dev"), format!("253:{minor}\n")).unwrap();
    }
    assert_eq!(device::number_of(sys.path(), &lv.dm_uuid()).unwrap(), Some("253:2".into()));
    let node = sys.path().join("node");
    fs::write(&node, "readable, but another's").unwrap();
    device::remove_if_stale(&node, &lv.dm_uuid()).unwrap();
    assert!(!node.exists());
}

#[test]
fn a_change_of_tag_needs_no_new_report() {
    let (program, report) = (Program::on_plain_host("true"), report("thick"));
    let mut lvm = Lvm { program, report, state: State::Current, ..Lvm::new(rules().config, 64, None, Arc::default()) };
    tag(&mut lvm.report, "ext", tags::BLANK);
    let (pool, name) = (lvm.scan(Depth::Quick).remove(0).status.id.unwrap(), "pvc-ext".into());
    lvm.mark_used(&pool, &name, VolumeMode::Filesystem).unwrap();
    assert!(!lvm.is_blank(&pool, &name).unwrap());
    let refusal = lvm.prepare(&pool, &name, VolumeMode::Block).unwrap_err().to_string();
    assert!(refusal.contains("formatted without being zeroed"), "{refusal}");
}
