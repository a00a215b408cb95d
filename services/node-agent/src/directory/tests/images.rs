//! What needs no loop device. The rest is tested in the VM.

use std::{path::Path, process::Command};

use super::*;
use crate::directory::image::Image;

fn node(size: Bytes) -> Node {
    let mut node = Node::new(size, &["disk/a"]);
    node.config[0].layout = Layout::Image;
    node.restart();
    node
}

fn image(node: &Node, name: &str) -> Image {
    Image(node.path(&format!("disk/a/images/{name}.berth")))
}

#[test]
fn an_image_is_set_aside_grown_and_erased_and_counts_once() {
    let disk = Bytes::mib(100);
    let mut node = node(disk);
    assert_eq!(node.create("v", "a", Bytes::mib(10)), Phase::Ready);
    assert!(node.volumes["v"].is_image() && node.pool("a").size_enforced);
    node.edit("v", |volume| volume.spec.bytes = Bytes::mib(40));
    node.pass();
    let image = image(&node, "v");
    assert!(image.size() == Bytes::mib(40) && image.allocated() >= Bytes::mib(40));
    node.set_used("disk", image.allocated());
    node.restart();
    assert_just_under(node.pool("a").free_bytes, Bytes::mib(60), disk + disk);
    node.intend("v", Intent::Erase);
    node.pass_until(|node| node.phase("v") == Phase::Erased);
    assert!(!image.exists() && fs::read_dir(node.path("disk/a/records")).unwrap().count() == 0);
}

#[test]
fn a_hole_in_an_image_is_filled_and_its_data_kept() {
    let mut node = node(Bytes::mib(100));
    node.create("v", "a", Bytes::mib(10));
    let image = image(&node, "v");
    fs::write(&image.0, "precious").unwrap();
    fs::File::options().write(true).open(&image.0).unwrap().set_len(10 << 20).unwrap();
    assert!(image.allocated() < Bytes::mib(1));
    node.pass();
    assert!(image.allocated() >= Bytes::mib(10) && fs::read(&image.0).unwrap().starts_with(b"precious"));
}

#[test]
fn an_image_that_a_pod_has_had_is_never_blank_again() {
    let mut node = node(Bytes::mib(100));
    node.create("v", "a", Bytes::mib(10));
    let (pool, name) = (node.pool("a").id.clone().unwrap(), "v".into());
    node.stop();
    let mut pools = node.directories();
    pools.scan(Depth::Full);
    assert!(pools.is_blank(&pool, &name).unwrap());
    pools.mark_used(&pool, &name, VolumeMode::Block).unwrap();

    // Its record is lost, and written again for less than it has. That is then taken back, as after a crash.
    fs::remove_file(node.path("disk/a/records/v.json")).unwrap();
    pools.scan(Depth::Full);
    pools.reserve(&pool, &name, &Record { bytes: Bytes::mib(1), claim: None }).unwrap();
    pools.release(&pool, &name).unwrap();
    let stored = pools.scan(Depth::Full).remove(0).volumes[&name];
    assert_eq!((stored.stage, stored.bytes, stored.has_data), (Some(Stage::Made), Bytes::mib(10), true));
    assert!(!pools.is_blank(&pool, &name).unwrap());
}

#[test]
fn a_pool_of_the_first_format_keeps_its_directories_beside_new_images() {
    let mut node = Node::new(Bytes::mib(100), &["disk/a"]);
    node.stop();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/fixtures/v1/directory-pool");
    assert!(Command::new("cp").arg("-RT").arg(&fixture).arg(node.path("disk/a")).status().unwrap().success());
    node.config[0].layout = Layout::Image;
    node.restart();
    assert_eq!(
        node.pool("a").id.as_ref().unwrap().as_str(),
        fs::read_to_string(fixture.join("pool-id")).unwrap().trim()
    );
    let old = node.listed("a")[0].to_owned();
    assert_eq!(node.pool("a").volumes[0].bytes, Bytes::mib(8));
    assert_eq!([node.create(&old, "a", Bytes::mib(9)), node.create("new", "a", Bytes::mib(1))], [Phase::Ready; 2]);
    assert_eq!([node.volumes[&*old].is_image(), node.volumes["new"].is_image()], [false, true]);
    assert_eq!(fs::read_to_string(node.path("disk/a/volumes").join(&old).join("rows")).unwrap(), "precious\n");
    assert!(!image(&node, &old).exists() && !node.pool("a").size_enforced);
}
