use std::{
    fs,
    os::unix::fs::PermissionsExt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::json;

use super::*;
use crate::{backend::Source, directory::Directories, fixtures::Node};

/// Pools a and b, of 10Gi each.
fn node() -> Node {
    let mut node = Node::new(Bytes::gib(100), &["1/a", "2/b"]);
    node.config.iter_mut().for_each(|pool| pool.budget = Some(Bytes::gib(10)));
    node.restart();
    node
}

fn node_with_data() -> Node {
    let mut node = node();
    node.create("v", "a", Bytes::gib(4));
    fs::write(node.path("1/a/volumes/v/data"), "precious").unwrap();
    node
}

fn data(node: &Node) -> Option<String> {
    fs::read_to_string(node.path("1/a/volumes/v/data")).ok()
}

#[test]
fn a_volume_is_rounded_listed_and_writable_by_any_pod() {
    let mut node = node();
    assert_eq!(node.create("v", "a", Bytes::kib(1025)), Phase::Ready);
    assert_eq!(node.volumes["v"].status.as_ref().unwrap().bytes, Some(Bytes::mib(2)));
    assert_eq!((node.listed("a"), node.pool("a").free_bytes), (vec!["v"], Bytes::gib(10) - Bytes::mib(2)));
    let mode = |path| node.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("1/a/volumes"), mode("1/a/volumes/v")), (0o700, 0o777));
    let before = (node.volumes["v"].status.clone(), node.pools.clone());
    node.restart();
    assert_eq!((node.volumes["v"].status.clone(), node.pools), before);
}

#[test]
fn a_batch_waits_for_all_its_members_and_is_refused_whole() {
    let mut node = node();
    node.ask(&[("x", "a", Bytes::gib(6)), ("y", "b", Bytes::gib(1)), ("z", "a", Bytes::gib(5))]);
    let late = node.volumes.remove("z").unwrap();
    node.pass();
    assert_eq!([node.phase("x"), node.phase("y")], [Phase::Pending; 2]);
    node.volumes.insert("z".into(), late);
    node.pass();
    assert_eq!(["x", "y", "z"].map(|name| node.phase(name)), [Phase::Refused; 3]);
    assert_eq!(node.volumes["y"].message(), "11Gi is needed in pool a, which has 10Gi to give");
    assert!(node.pools.iter().all(|pool| pool.volumes.is_empty()));
}

#[test]
fn a_refusal_stands_though_room_appears_before_it_is_all_written() {
    let mut node = node();
    node.policy.cordon = true;
    node.ask(&[("x", "a", Bytes::gib(1)), ("y", "b", Bytes::gib(1))]);
    node.pass();
    node.policy.cordon = false;
    ["x", "y"].into_iter().for_each(|name| node.edit(name, |volume| volume.status = None));
    node.pass();
    node.edit("y", |volume| volume.status = None);
    node.restart();
    assert_eq!([node.phase("x"), node.phase("y")], [Phase::Refused; 2]);
    assert!(node.pools.iter().all(|pool| pool.volumes.is_empty()));
}

#[test]
fn cordon_and_reserve_hold_back_new_volumes_only() {
    let mut node = node_with_data();
    node.policy = serde_json::from_value(json!({"pools": {"a": {"cordon": true}, "b": {"reserve": "3Gi"}}})).unwrap();
    assert_eq!(node.create("closed", "a", Bytes::gib(1)), Phase::Refused);
    assert_eq!(node.create("over", "b", Bytes::gib(7) + Bytes::new(1)), Phase::Refused);
    assert_eq!([node.create("within", "b", Bytes::gib(7)), node.phase("v")], [Phase::Ready; 2]);
}

/// Dies in place of its nth change to a disk, and cannot make a volume named `unmakeable`.
struct Mortal(Directories, usize);

impl Mortal {
    fn step(&mut self) -> &mut Directories {
        self.1 = self.1.checked_sub(1).unwrap_or_else(|| resume_unwind(Box::new(())));
        &mut self.0
    }
}

impl Backend for Mortal {
    fn scan(&mut self, depth: Depth) -> Vec<ScannedPool> {
        self.0.scan(depth)
    }
    fn reserve(&mut self, pool: &PoolId, name: &VolumeName, record: &Record) -> Result<()> {
        self.step().reserve(pool, name, record)
    }
    fn release(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        self.step().release(pool, name)
    }
    fn make(&mut self, pool: &PoolId, name: &VolumeName, layout: Option<berth_crds::Layout>) -> Result<()> {
        anyhow::ensure!(name.as_str() != "unmakeable", "the disk says no");
        self.step().make(pool, name, layout)
    }
    fn grow(&mut self, pool: &PoolId, name: &VolumeName, bytes: Bytes) -> Result<Bytes> {
        self.step().grow(pool, name, bytes)
    }
    fn is_blank(&mut self, pool: &PoolId, name: &VolumeName) -> Result<bool> {
        self.0.is_blank(pool, name)
    }
    fn open(&mut self, pool: &PoolId, name: &VolumeName) -> Result<Source> {
        self.0.open(pool, name)
    }
    fn erase(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        self.step().erase(pool, name)
    }
    fn seal(&mut self, pool: &PoolId, name: &VolumeName, seal: Option<Seal>) -> Result<()> {
        self.step().seal(pool, name, seal)
    }
    fn find_foreign(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> Result<Option<Bytes>> {
        self.0.find_foreign(pool, name, origin)
    }
    fn ensure_foreign_unused(&mut self, pool: &PoolId, name: &VolumeName, origin: &str) -> Result<()> {
        self.0.ensure_foreign_unused(pool, name, origin)
    }
    fn take_over(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        origin: &str,
        mode: crate::backend::VolumeMode,
    ) -> Result<()> {
        self.step().take_over(pool, name, origin, mode)
    }
    fn ensure_unused(&mut self, pool: &PoolId, name: &VolumeName) -> Result<()> {
        self.0.ensure_unused(pool, name)
    }
    fn contents(&mut self, pool: &PoolId, name: &VolumeName) -> Result<crate::backend::Contents> {
        self.0.contents(pool, name)
    }
    fn fit_sectors(
        &mut self,
        pool: &PoolId,
        name: &VolumeName,
        size: u32,
        mode: crate::backend::VolumeMode,
    ) -> Result<()> {
        self.step().fit_sectors(pool, name, size, mode)
    }
}

/// A node that died after so many of the four steps of a batch of x in a and y in b.
fn crashed_after(steps: usize) -> Node {
    let mut node = node();
    node.ask(&[("x", "a", Bytes::gib(6)), ("y", "b", Bytes::gib(6))]);
    node.stop();
    let mut doomed = Allocator::new(vec![Box::new(Mortal(node.directories(), steps))]);
    let ended = catch_unwind(AssertUnwindSafe(|| doomed.reconcile(&node.volumes, &node.policy, Depth::Full)));
    assert_eq!(ended.is_ok(), steps == 4);
    node
}

#[test]
fn a_batch_stays_whole_across_a_crash_at_any_step() {
    for steps in 0..=4 {
        for has_rival in [false, true] {
            let mut node = crashed_after(steps);
            if has_rival {
                node.ask(&[("rival", "b", Bytes::gib(6))]);
            }
            node.restart();
            let is_made = !has_rival || steps >= 2;
            let phase = if is_made { Phase::Ready } else { Phase::Refused };
            assert_eq!([node.phase("x"), node.phase("y")], [phase; 2], "after {steps} steps");
            assert_eq!([node.path("1/a/volumes/x").exists(), node.path("2/b/volumes/y").exists()], [is_made; 2]);
            assert_eq!((node.listed("a").len(), node.listed("b").len()), (is_made.into(), 1));
        }
    }
}

#[test]
fn a_reservation_that_nobody_wants_is_released() {
    let mut node = crashed_after(2);
    fs::create_dir(node.path("1/a/volumes/x")).unwrap();
    node.volumes.clear();
    node.restart();
    assert!(node.pools.iter().all(|pool| pool.volumes.is_empty()) && !node.path("1/a/volumes/x").exists());
}

#[test]
fn a_partial_copy_is_never_ready_whatever_etcd_has_forgotten() {
    let begin = || {
        let mut node = node();
        node.ask(&[("copy", "a", Bytes::mib(4))]);
        let source = berth_crds::LocalSource { volume: "far".into(), block: false, filesystem: None };
        node.edit("copy", |copy| copy.spec.source = Some(source.into()));
        node.pass();
        fs::write(node.path("1/a/volumes/copy/half"), "of it").unwrap();
        node.restart();
        node.pass();
        assert!(node.phase("copy") == Phase::Pending && node.pool("a").volumes[0].unmade);
        node
    };
    let mut node = begin();
    node.edit("copy", |copy| (copy.spec.intent, copy.spec.source) = (Intent::Keep, None));
    node.pass();
    assert_eq!(node.phase("copy"), Phase::Lost);
    assert!(node.allocator.open_to_mount(&"copy".into()).is_err());

    let mut node = begin();
    node.volumes.clear();
    node.pass_until(|node| node.listed("a").is_empty());

    let mut node = begin();
    node.allocator.finish_copy(&"copy".into()).unwrap();
    node.pass();
    assert!(node.volumes["copy"].is_copied() && node.allocator.open_to_mount(&"copy".into()).is_err());
    node.intend("copy", Intent::Keep);
    node.pass();
    assert!(node.allocator.open_to_mount(&"copy".into()).is_ok());
}

#[test]
fn a_missing_volume_is_lost_and_never_remade() {
    for (intent, keeps_status) in [(Intent::Keep, true), (Intent::Keep, false), (Intent::Create, false)] {
        let mut node = node_with_data();
        fs::rename(node.path("1/a/volumes/v"), node.path("1/away")).unwrap();
        node.edit("v", |volume| {
            (volume.spec.intent, volume.status) = (intent, volume.status.take().filter(|_| keeps_status))
        });
        node.pass();
        assert_eq!((node.phase("v"), node.path("1/a/volumes/v").exists()), (Phase::Lost, false));
        assert!(node.pool("a").volumes[0].missing && node.pool("a").free_bytes == Bytes::gib(6));
        fs::rename(node.path("1/away"), node.path("1/a/volumes/v")).unwrap();
        node.pass();
        assert_eq!(node.phase("v"), Phase::Ready);
    }
}

#[test]
fn data_outlives_its_object_and_is_adopted() {
    let mut node = node_with_data();
    node.edit("v", |volume| volume.metadata.deletion_timestamp = Some(Time(Timestamp::now())));
    node.pass();
    node.volumes.clear();
    node.policy.cordon = true;
    node.restart();
    assert_eq!((node.listed("a"), node.pool("a").free_bytes), (vec!["v"], Bytes::gib(6)));
    assert_eq!(node.create("v", "a", Bytes::gib(4)), Phase::Ready);
    assert_eq!((data(&node).as_deref(), node.pool("a").free_bytes), (Some("precious"), Bytes::gib(6)));
}

#[test]
fn a_damaged_record_is_rewritten_before_anything_new_is_promised() {
    let mut node = node_with_data();
    fs::write(node.path("1/a/records/v.json"), "{").unwrap();
    assert_eq!([node.create("another", "a", Bytes::gib(7)), node.phase("v")], [Phase::Refused, Phase::Ready]);
    assert_eq!((data(&node).as_deref(), node.pool("a").free_bytes), (Some("precious"), Bytes::gib(6)));
}

#[test]
fn a_name_that_is_taken_is_refused_and_its_data_left_alone() {
    for pool in ["a", "b"] {
        let mut node = node_with_data();
        if pool == "a" {
            fs::remove_file(node.path("1/a/records/v.json")).unwrap();
        }
        assert_eq!(node.create("v", pool, Bytes::gib(1)), Phase::Refused);
        node.intend("v", Intent::Erase);
        node.pass();
        assert_eq!((node.phase("v"), data(&node).as_deref()), (Phase::Erased, Some("precious")));
    }
}

#[test]
fn erasing_frees_the_room_only_when_the_data_has_gone() {
    let mut node = node_with_data();
    node.intend("v", Intent::Erase);
    node.pass_until(|node| {
        assert!(data(node).is_none() || node.listed("a") == ["v"]);
        node.phase("v") == Phase::Erased
    });
    assert_eq!((node.path("1/a/volumes/v").exists(), node.pool("a").free_bytes), (false, Bytes::gib(10)));
    assert_eq!(fs::read_dir(node.path("1/a/records")).unwrap().count(), 0);
}

#[test]
fn an_interrupted_erasure_is_finished_before_the_name_is_used_again() {
    let mut node = node_with_data();
    fs::rename(node.path("1/a/records/v.json"), node.path("1/a/records/v.erasing")).unwrap();
    node.ask(&[("v", "a", Bytes::gib(1))]);
    node.restart();
    node.pass_until(|node| node.phase("v") == Phase::Ready);
    assert_eq!((data(&node), node.pool("a").free_bytes), (None, Bytes::gib(9)));
}

#[test]
fn an_erasure_that_fails_says_why_stalls_nothing_and_is_retried() {
    let mut node = node();
    node.create("v", "a", Bytes::gib(4));
    let path = node.path("1/a/records/v.project");
    fs::create_dir(&path).unwrap();
    node.intend("v", Intent::Erase);
    node.pass_until(|node| node.volumes["v"].message().contains("Is a directory"));
    assert_eq!((node.create("w", "a", Bytes::gib(1)), node.listed("a")), (Phase::Ready, vec!["v", "w"]));
    fs::remove_dir(&path).unwrap();
    node.pass_until(|node| node.phase("v") == Phase::Erased);
}

fn resized(node: &Node) -> Option<(String, String, Option<i64>)> {
    let conditions = &node.volumes["v"].status.as_ref()?.conditions;
    let found = conditions.iter().find(|condition| condition.type_ == LocalVolume::RESIZED)?.clone();
    Some((found.reason, found.message, found.observed_generation))
}

#[test]
fn growth_is_refused_with_figures_until_there_is_room() {
    let mut node = node_with_data();
    node.create("other", "a", Bytes::gib(4));
    node.edit("v", |volume| (volume.spec.bytes, volume.metadata.generation) = (Bytes::gib(7), Some(2)));
    node.pass();
    let message = "cannot grow from 4Gi to 7Gi: 3Gi is needed in pool a, which has 2Gi to give";
    assert_eq!((node.phase("v"), resized(&node)), (Phase::Ready, Some(("NoRoom".into(), message.into(), Some(2)))));
    node.policy.cordon = true;
    node.intend("other", Intent::Erase);
    node.pass_until(|node| resized(node).is_none());
    node.restart();
    assert_eq!(node.volumes["v"].status.as_ref().unwrap().bytes, Some(Bytes::gib(7)));
    assert_eq!((data(&node).as_deref(), node.pool("a").free_bytes), (Some("precious"), Bytes::gib(3)));
}

#[test]
fn an_opened_volume_is_not_erased_and_a_condemned_one_is_not_opened() {
    let mut node = node_with_data();
    node.stop();
    let mut allocator = Allocator::new(vec![Box::new(node.directories())]);
    assert!(matches!(allocator.open(&"../v".into()), Err(Unavailable::Unknown)));
    let opened = allocator.open(&"v".into()).unwrap();
    assert_eq!((&opened.source, opened.bytes), (&Source::Directory(node.path("1/a/volumes/v")), Bytes::gib(4)));
    node.intend("v", Intent::Erase);
    let reason = |allocator: &mut Allocator| {
        allocator.reconcile(&node.volumes, &node.policy, Depth::Full).outcomes["v"].reason.clone()
    };
    assert_eq!(reason(&mut allocator), "EraseFailed");
    assert!(matches!(allocator.open(&"v".into()), Err(Unavailable::Erasing)) && data(&node).is_some());
    drop(opened);
    assert_eq!(reason(&mut allocator), "Erasing");
}

#[test]
fn a_volume_that_cannot_be_made_is_refused_in_the_end_and_frees_its_room() {
    let mut node = node();
    node.ask(&[("unmakeable", "a", Bytes::gib(6))]);
    node.stop();
    let mut allocator = Allocator::new(vec![Box::new(Mortal(node.directories(), usize::MAX))]);
    for attempt in 1..=MAKE_ATTEMPTS + 1 {
        let Pass { outcomes, pools, .. } = allocator.reconcile(&node.volumes, &node.policy, Depth::Full);
        let (phase, listed) = if attempt < MAKE_ATTEMPTS { (Phase::Pending, 1) } else { (Phase::Refused, 0) };
        let outcome = &outcomes["unmakeable"];
        assert_eq!((outcome.phase, &*outcome.message, pools[0].volumes.len()), (phase, "the disk says no", listed));
    }
}

/// Adds the tombstone of `v`, and returns its name.
fn bury(node: &mut Node) -> String {
    let tombstone = node.volumes["v"].tombstone();
    let name = tombstone.name_any();
    node.volumes.insert(tombstone.volume_name(), Arc::new(tombstone));
    name
}

#[test]
fn a_tombstone_erases_the_old_volume_and_never_its_successor() {
    for successor in [None, Some("a"), Some("b")] {
        let mut node = node_with_data();
        node.intend("v", Intent::Erase);
        let tombstone = bury(&mut node);
        node.volumes.remove("v");
        successor.into_iter().for_each(|pool| node.ask(&[("v", pool, Bytes::gib(1))]));
        node.pass_until(|node| node.phase(&tombstone) == Phase::Erased);
        assert!(data(&node).is_none() && node.listed("a").is_empty());
        node.pass();
        node.restart();
        assert!(successor.is_none_or(|pool| node.phase("v") == Phase::Ready && node.listed(pool) == ["v"]));
    }
}

#[test]
fn a_tombstone_spares_data_that_may_have_a_pv() {
    for intent in [Intent::Create, Intent::Keep] {
        let mut node = node_with_data();
        node.intend("v", intent);
        let tombstone = bury(&mut node);
        node.pass();
        node.volumes.remove("v");
        node.restart();
        assert_eq!((node.phase(&tombstone), data(&node).as_deref()), (Phase::Erased, Some("precious")));
    }
}

#[test]
fn undoing_a_volume_erases_it_only_if_it_is_blank() {
    for by_tombstone in [false, true] {
        for has_data in [false, true] {
            let mut node = node_with_data();
            if !has_data {
                fs::remove_file(node.path("1/a/volumes/v/data")).unwrap();
            }
            node.intend("v", Intent::Erase);
            node.edit("v", |volume| {
                drop(volume.annotations_mut().insert(LocalVolume::ONLY_IF_BLANK.into(), "true".into()))
            });
            let name = if by_tombstone { bury(&mut node) } else { "v".into() };
            node.volumes.retain(|other, _| other.as_str() == name);
            node.pass_until(|node| node.phase(&name) == Phase::Erased);
            node.restart();
            let is_spared = node.volumes[name.as_str()].reason() == LocalVolume::SPARED;
            assert_eq!([is_spared, data(&node).is_some(), node.listed("a") == ["v"]], [has_data; 3]);
        }
    }
}

#[test]
fn a_claims_data_that_has_lost_its_record_is_listed_and_can_be_kept() {
    let mut node = node();
    for name in ["pvc-x", "stray"] {
        fs::create_dir(node.path("1/a/volumes").join(name)).unwrap();
    }
    node.pass();
    assert_eq!(node.listed("a"), ["pvc-x"]);
    node.ask(&[("pvc-x", "a", Bytes::gib(1))]);
    node.intend("pvc-x", Intent::Keep);
    node.pass();
    assert_eq!((node.phase("pvc-x"), node.listed("a")), (Phase::Ready, vec!["pvc-x"]));
}

#[test]
fn a_bare_reservation_is_not_taken_for_a_volume_to_keep() {
    let mut node = crashed_after(2);
    node.intend("x", Intent::Keep);
    node.restart();
    assert_eq!((node.volumes["x"].reason(), node.listed("a")), (LocalVolume::DATA_MISSING, vec![]));
}

#[test]
fn a_deleted_tombstone_erases_nothing() {
    let mut node = node_with_data();
    node.intend("v", Intent::Erase);
    let tombstone = bury(&mut node);
    node.volumes.remove("v");
    node.edit(&tombstone, |volume| volume.metadata.deletion_timestamp = Some(Time(Timestamp::now())));
    node.pass_until(|node| node.phase(&tombstone) == Phase::Erased);
    assert_eq!(data(&node).as_deref(), Some("precious"));
}

#[test]
fn a_volume_that_cannot_be_made_takes_its_batch_with_it() {
    let mut node = node();
    node.ask(&[("made", "a", Bytes::gib(6)), ("unmakeable", "b", Bytes::gib(6))]);
    node.stop();
    let mut allocator = Allocator::new(vec![Box::new(Mortal(node.directories(), usize::MAX))]);
    for attempt in 1..=MAKE_ATTEMPTS + 1 {
        let outcomes = allocator.reconcile(&node.volumes, &node.policy, Depth::Full).outcomes;
        let phase = if attempt < MAKE_ATTEMPTS { Phase::Pending } else { Phase::Refused };
        assert_eq!([outcomes["made"].phase, outcomes["unmakeable"].phase], [phase; 2], "attempt {attempt}");
    }
    drop(allocator);
    node.volumes.clear();
    node.restart();
    node.pass_until(|node| node.listed("a").is_empty());
}
