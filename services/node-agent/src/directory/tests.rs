mod images;

use std::{fs, os::unix::fs::symlink};

use berth_crds::{Intent, Phase};

use super::*;
use crate::{
    backend::Stage,
    fixtures::{Node, fill},
};

/// Reports are up to two noises short of the truth.
#[track_caller]
fn assert_just_under(told: Bytes, exact: Bytes, disk: Bytes) {
    assert!(told <= exact && exact - told <= space::noise(disk) * 2, "{told} is not just under {exact}");
}

fn problem(node: &Node, pool: &str) -> String {
    assert_eq!((node.pool(pool).health(), &node.pool(pool).id), (Health::Unavailable, &None));
    node.pool(pool).message.clone().unwrap()
}

/// rancher/local-path-provisioner#266
#[test]
fn two_disk_sized_claims_never_land_on_one_disk() {
    let (disk, claim) = (Bytes::gib(4100), Bytes::gib(4096));
    let mut node = Node::new(disk, &["1/a", "2/b", "3/c", "4/d", "5/e", "6/f"]);
    assert_eq!(node.create("first", "a", claim), Phase::Ready);
    assert_just_under(node.pool("a").free_bytes, Bytes::gib(4), disk);
    assert_eq!(node.create("second", "a", claim), Phase::Refused);
    assert_eq!(node.volumes["second"].message(), "4Ti is needed in pool a, which has 3Gi to give");
    assert_eq!(node.create("second", "b", claim), Phase::Ready);
    assert!(node.pools.iter().all(|pool| pool.shared.is_none() && !pool.size_enforced));
}

#[test]
fn pools_on_one_filesystem_share_its_space() {
    let mut node = Node::new(Bytes::gib(100), &["disk/a", "disk/b"]);
    node.ask(&[("x", "a", Bytes::gib(60)), ("y", "b", Bytes::gib(60))]);
    node.pass();
    assert_eq!([node.phase("x"), node.phase("y")], [Phase::Refused; 2]);
    assert_eq!(node.create("z", "a", Bytes::gib(60)), Phase::Ready);
    assert_just_under(node.pool("b").free_bytes, Bytes::gib(40), Bytes::gib(100));
    assert_eq!(node.pool("a").shared, node.pool("b").shared);
    assert_eq!(node.pool("a").shared.as_ref().unwrap().free_bytes, node.pool("b").free_bytes);
}

#[test]
fn a_budget_is_exact_and_quiet_until_the_filesystem_runs_short() {
    let mut node = Node::new(Bytes::gib(100), &["disk/a", "disk/b"]);
    node.config.iter_mut().for_each(|pool| pool.budget = Some(Bytes::gib(10)));
    node.restart();
    assert_eq!(node.create("all", "a", Bytes::gib(10)), Phase::Ready);
    assert_eq!((node.pool("a").free_bytes, node.pool("b").free_bytes), (Bytes::ZERO, Bytes::gib(10)));
    let before = node.pools.clone();
    node.set_used("disk", Bytes::gib(70));
    node.pass();
    assert_eq!(node.pools, before);
    node.set_used("disk", Bytes::gib(85));
    node.pass();
    assert_just_under(node.pool("b").free_bytes, Bytes::gib(5), Bytes::gib(100));
}

#[test]
fn the_kubelets_filesystem_keeps_clear_of_eviction() {
    let disk = Bytes::gib(100);
    let mut node = Node::new(disk, &["root/a"]);
    node.edit_disk("root", |root| root.is_kubelets = true);
    node.set_used("root", Bytes::gib(20));
    node.pass();
    assert_just_under(node.pool("a").free_bytes, Bytes::gib(65), disk);
    node.config[0].keep_free = Some("30Gi".parse().unwrap());
    node.restart();
    assert_just_under(node.pool("a").free_bytes, Bytes::gib(50), disk);
}

#[test]
fn written_bytes_count_once_and_deleting_them_frees_no_promise() {
    let disk = Bytes::mib(100);
    let mut node = Node::new(disk, &["disk/a"]);
    node.create("v", "a", Bytes::mib(40));
    fill(&node.path("disk/a/volumes/v/data"), 20);
    node.set_used("disk", Bytes::mib(20));
    node.pass_until(|node| node.pool("a").free_bytes > Bytes::mib(50));
    assert_just_under(node.pool("a").free_bytes, Bytes::mib(60), disk);
    fs::remove_file(node.path("disk/a/volumes/v/data")).unwrap();
    node.set_used("disk", Bytes::ZERO);
    node.pass();
    assert_just_under(node.pool("a").free_bytes, Bytes::mib(60), disk);
}

#[test]
fn the_real_filesystem_is_measured() {
    let directory = tempfile::tempdir().unwrap();
    let found = Host { kubelet_dir: directory.path().into() }.read(directory.path()).unwrap();
    let df = std::process::Command::new("df").args(["-B1", "--output=size"]).arg(directory.path()).output().unwrap();
    let size = String::from_utf8(df.stdout).unwrap().lines().last().unwrap().parse().unwrap();
    assert_eq!((found.total, found.is_kubelets, found.is_read_only), (size, true, false));
    assert!(found.available > Bytes::ZERO && found.used + found.available <= found.total);
}

#[test]
fn a_missing_pool_is_reported_and_never_created() {
    let mut node = Node::new(Bytes::gib(10), &["disk/a", "disk/b"]);
    node.create("v", "a", Bytes::gib(1));
    let id = node.pool("a").id.clone();
    fs::rename(node.path("disk/a"), node.path("disk/away")).unwrap();
    node.pass();
    assert!(problem(&node, "a").contains("does not exist") && !node.path("disk/a").exists());
    assert_eq!((node.phase("v"), node.pool("b").health()), (Phase::Lost, Health::Healthy));
    node.config[0].directory = node.path("disk/away");
    node.restart();
    assert_eq!((node.phase("v"), &node.pool("a").id), (Phase::Ready, &id));
}

/// kubernetes/kubernetes#51431
#[test]
fn a_blank_disk_in_the_same_place_is_another_pool_once_the_admin_says_so() {
    let mut node = Node::new(Bytes::gib(10), &["disk/a"]);
    node.create("v", "a", Bytes::gib(1));
    let id = node.pool("a").id.clone();
    fs::rename(node.path("disk/a"), node.path("disk/old")).unwrap();
    fs::create_dir(node.path("disk/a")).unwrap();
    node.stop();
    node.directories().scan(Depth::Full);
    node.restart();
    let advice = problem(&node, "a");
    assert!(advice.contains("mount its disk"), "{advice}");
    assert_eq!(fs::read_dir(node.path("disk/a")).unwrap().count(), 0);
    // An empty pool that was begun beneath the mount point is no better.
    fs::write(node.path("disk/a/pool-id"), uuid::Uuid::new_v4().to_string()).unwrap();
    node.pass();
    assert_eq!(problem(&node, "a"), advice);

    let patch: serde_json::Value = serde_json::from_str(advice.split('\'').nth(1).unwrap()).unwrap();
    node.policy = serde_json::from_value(patch["spec"].clone()).unwrap();
    node.pass();
    assert!(node.pool("a").id.is_some() && node.pool("a").id != id);
    assert_eq!((node.phase("v"), node.path("disk/a/volumes/v").exists()), (Phase::Lost, false));
    node.intend("v", Intent::Erase);
    node.pass();
    assert_eq!(node.phase("v"), Phase::Lost, "the old disk may return, with the data on it");
}

#[test]
fn a_pool_whose_identity_is_in_doubt_is_not_used() {
    let mut node = Node::new(Bytes::gib(10), &["disk/a", "disk/copy", "disk/nameless", "disk/held"]);
    node.create("v", "nameless", Bytes::gib(1));
    fs::copy(node.path("disk/a/pool-id"), node.path("disk/copy/pool-id")).unwrap();
    fs::remove_file(node.path("disk/nameless/pool-id")).unwrap();
    node.pass();
    assert!(problem(&node, "a").contains("same identity") && problem(&node, "copy").contains("same identity"));
    assert!(problem(&node, "nameless").contains("restore that file"));
    let second_agent = node.directories().scan(Depth::Full);
    assert!(second_agent[3].status.message.as_ref().unwrap().contains("in use by another"));
}

#[test]
fn a_read_only_or_inodeless_filesystem_takes_no_volume() {
    let mut node = Node::new(Bytes::gib(10), &["1/a", "2/b"]);
    node.edit_disk("1", |disk| disk.is_read_only = true);
    node.edit_disk("2", |disk| disk.is_out_of_inodes = true);
    assert_eq!([node.create("x", "a", Bytes::gib(1)), node.create("y", "b", Bytes::gib(1))], [Phase::Refused; 2]);
    assert_eq!(node.volumes["x"].message(), "pool a is read-only");
}

#[test]
fn no_name_or_link_leads_out_of_the_pool() {
    let mut node = Node::new(Bytes::gib(10), &["disk/a"]);
    let outside = node.path("disk/outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("precious"), "").unwrap();
    for name in ["..", ".", "../../outside", outside.to_str().unwrap(), "", &"n".repeat(253)] {
        assert_eq!(node.create(name, "a", Bytes::mib(1)), Phase::Refused, "{name}");
        node.edit(name, |volume| (volume.spec.intent, volume.status) = (Intent::Erase, None));
        node.pass();
        assert_eq!(node.phase(name), Phase::Erased);
    }
    node.create("inner", "a", Bytes::mib(1));
    symlink(&outside, node.path("disk/a/volumes/inner/link")).unwrap();
    node.create("swapped", "a", Bytes::mib(1));
    fs::remove_dir(node.path("disk/a/volumes/swapped")).unwrap();
    symlink(&outside, node.path("disk/a/volumes/swapped")).unwrap();
    node.pass();
    assert_eq!(node.phase("swapped"), Phase::Lost);
    ["inner", "swapped"].into_iter().for_each(|name| node.intend(name, Intent::Erase));
    node.pass_until(|node| node.listed("a").is_empty());
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    fs::remove_dir(node.path("disk/a/volumes")).unwrap();
    symlink(&outside, node.path("disk/a/volumes")).unwrap();
    node.pass();
    assert!(problem(&node, "a").contains("is a file or a link"));
}
