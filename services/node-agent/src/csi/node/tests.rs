use std::{fs, sync::mpsc};

use berth_csi::v1::volume_capability::{AccessMode, AccessType, MountVolume, access_mode::Mode};
use berth_model::Bytes;
use futures::FutureExt;
use tonic::Code;

use super::*;
use crate::{
    fixtures,
    volumes::{Allocator, SharedAllocator},
};

#[tokio::test]
async fn a_call_whose_caller_gave_up_still_keeps_others_off_its_volume() {
    let service =
        NodeService::new("node".into(), Arc::new(SharedAllocator::new(Allocator::new(Vec::new()))), Turns::default());
    let (finish, finished) = mpsc::channel::<()>();
    assert!(service.change("a", move |_| Ok(finished.recv())).now_or_never().is_none());
    assert_eq!(service.change("a", |_| Ok(())).await.unwrap_err().code(), Code::Aborted);
    service.change("b", |_| Ok(())).await.unwrap();
    drop(finish);
    while service.change("a", |_| Ok(())).await.is_err() {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn nothing_empty_is_published_in_place_of_a_volume() {
    let mut node = fixtures::Node::new(Bytes::gib(10), &["disk/a"]);
    node.create("kept", "a", Bytes::gib(1));
    node.create("lost", "a", Bytes::gib(1));
    node.stop();
    fs::remove_dir(node.config[0].directory.join("volumes/lost")).unwrap();
    let allocator = Allocator::new(vec![Box::new(node.directories())]);
    let service = NodeService::new("node".into(), Arc::new(SharedAllocator::new(allocator)), Turns::default());
    let staging = tempfile::tempdir().unwrap();
    let target = staging.path().join("target");
    for (volume, code, cause) in [
        ("kept", Code::FailedPrecondition, "is not staged"),
        ("lost", Code::FailedPrecondition, "no empty volume"),
        ("../volumes/kept", Code::NotFound, "no pool"),
        ("", Code::InvalidArgument, "volume id"),
    ] {
        let request = v1::NodePublishVolumeRequest {
            volume_id: volume.into(),
            staging_target_path: staging.path().display().to_string(),
            target_path: target.display().to_string(),
            volume_capability: Some(v1::VolumeCapability {
                access_type: Some(AccessType::Mount(MountVolume::default())),
                access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
            }),
            ..Default::default()
        };
        let refusal = service.node_publish_volume(Request::new(request)).await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(cause), "{volume}: {refusal}");
        assert!(!target.exists());
    }
}

#[tokio::test]
async fn growth_of_a_mounted_volume_that_is_out_of_reach_can_be_tried_again() {
    let service =
        NodeService::new("node".into(), Arc::new(SharedAllocator::new(Allocator::new(Vec::new()))), Turns::default());
    for (path, code) in [("/proc", Code::Unavailable), ("/proc/sys/vm", Code::NotFound)] {
        let request =
            v1::NodeExpandVolumeRequest { volume_id: "a".into(), volume_path: path.into(), ..Default::default() };
        let refusal = service.node_expand_volume(Request::new(request)).await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains("no pool"), "{path}: {refusal}");
    }
}

#[test]
fn a_mount_point_is_a_plain_absolute_path() {
    for path in ["", "/", "pods/a", "/pods/../a"] {
        assert!(mount_point(path, "target path").is_err(), "{path}");
    }
}
