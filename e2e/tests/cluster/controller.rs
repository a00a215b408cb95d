//! The provisioner's CSI Controller service, with real agents on directory pools.

use std::fs;

use anyhow::{Context, Result, ensure};
use berth_crds::{Intent, LocalVolume};
use berth_csi::v1::{
    self,
    controller_client::ControllerClient,
    volume_capability::{AccessMode, AccessType, access_mode::Mode},
    volume_content_source::{SnapshotSource, Type},
};
use berth_e2e::{Cluster, Program, eventually};
use berth_model::{Driver, keys};
use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;
use tonic::Code;

const MIB: i64 = 1 << 20;

fn capability(access: AccessType) -> v1::VolumeCapability {
    let access_mode = Some(AccessMode { mode: Mode::SingleNodeWriter.into() });
    v1::VolumeCapability { access_type: Some(access), access_mode }
}

fn topology(node: &str) -> v1::Topology {
    v1::Topology { segments: [(keys::NODE_TOPOLOGY.into(), node.into())].into() }
}

fn range(mib: i64) -> Option<v1::CapacityRange> {
    Some(v1::CapacityRange { required_bytes: mib * MIB, limit_bytes: 0 })
}

fn wanted(name: &str, mib: i64, nodes: &[&str]) -> v1::CreateVolumeRequest {
    let requisite = nodes.iter().map(|node| topology(node)).collect();
    v1::CreateVolumeRequest {
        name: name.into(),
        capacity_range: range(mib),
        volume_capabilities: vec![capability(AccessType::Mount(Default::default()))],
        accessibility_requirements: Some(v1::TopologyRequirement { requisite, preferred: Vec::new() }),
        ..Default::default()
    }
}

fn code<T>(outcome: &tonic::Result<T>) -> Code {
    outcome.as_ref().err().map_or(Code::Ok, tonic::Status::code)
}

#[tokio::test]
async fn a_volume_is_made_once_grown_and_erased_only_without_a_pv() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.start_controller_manager()?;
    let small = cluster.add_directory_node("small", &[("main", "100Mi")]).await?;
    let large = cluster.add_directory_node("large", &[("main", "200Mi")]).await?;
    let socket = cluster.sandbox.path().join("controller.sock");
    let provisioner = cluster.service(Program::Provisioner)?.env("BERTH_CSI_SOCKET", &socket).start().await?;
    let connect = async || ControllerClient::connect(format!("unix://{}", socket.display())).await;
    let csi = connect().await?;
    let capacity = async |accessible_topology| {
        let request = v1::GetCapacityRequest { accessible_topology, ..Default::default() };
        let reply = connect().await?.get_capacity(request).await?.into_inner();
        anyhow::Ok((reply.available_capacity / MIB, reply.maximum_volume_size.unwrap_or_default() / MIB))
    };
    let all_is_free = async || {
        let found = capacity(None).await?;
        ensure!(found == (300, 200), "the capacity is {found:?}");
        Ok(())
    };
    eventually("both nodes to be counted", all_is_free).await?;

    // Four at once, where three fit.
    let burst = ["a", "b", "c", "d"].map(async |name| csi.clone().create_volume(wanted(name, 60, &["large"])).await);
    let codes: Vec<_> = futures::future::join_all(burst).await.iter().map(code).collect();
    let count = |wanted| codes.iter().filter(|code| **code == wanted).count();
    assert_eq!((count(Code::Ok), count(Code::ResourceExhausted)), (3, 1), "{codes:?}");

    let name = "../Données de l'équipe";
    let made = csi.clone().create_volume(wanted(name, 40, &[])).await?.into_inner().volume.context("no volume")?;
    let (id, data) = (made.volume_id.clone(), small.volume_path("main", &made.volume_id).join("data"));
    assert_eq!((made.capacity_bytes, &made.accessible_topology[..]), (40 * MIB, &[topology("small")][..]));
    assert_eq!(cluster.get::<LocalVolume>(&id).await?.spec.intent, Intent::Keep);
    fs::write(&data, "kept")?;

    provisioner.restart().await?;
    let mut csi = connect().await?;
    assert_eq!(csi.create_volume(wanted(name, 40, &[])).await?.into_inner().volume, Some(made));
    let new = wanted("new", 1, &[]);
    let block = vec![capability(AccessType::Block(Default::default()))];
    for (request, expected) in [
        (wanted(name, 41, &[]), Code::AlreadyExists),
        (wanted(name, 40, &["large"]), Code::AlreadyExists),
        (wanted("new", 1, &["absent"]), Code::ResourceExhausted),
        (v1::CreateVolumeRequest { volume_capabilities: block.clone(), ..new.clone() }, Code::ResourceExhausted),
        (
            v1::CreateVolumeRequest { parameters: [("pol".into(), "x".into())].into(), ..new.clone() },
            Code::InvalidArgument,
        ),
        (v1::CreateVolumeRequest { volume_content_source: Some(Default::default()), ..new }, Code::InvalidArgument),
    ] {
        assert_eq!(code(&csi.create_volume(request.clone()).await), expected, "{request:?}");
    }
    let as_block = v1::ValidateVolumeCapabilitiesRequest {
        volume_id: id.clone(),
        volume_capabilities: block,
        ..Default::default()
    };
    assert_eq!(csi.validate_volume_capabilities(as_block).await?.into_inner().confirmed, None);

    let grow = |mib| v1::ControllerExpandVolumeRequest {
        volume_id: id.clone(),
        capacity_range: range(mib),
        volume_capability: None,
    };
    assert_eq!(code(&csi.controller_expand_volume(grow(101)).await), Code::ResourceExhausted);
    assert_eq!(csi.controller_expand_volume(grow(70)).await?.into_inner().capacity_bytes, 70 * MIB);
    eventually("the growth to be counted", async || {
        let found = capacity(Some(topology("small"))).await?;
        ensure!(found == (30, 30), "the capacity is {found:?}");
        Ok(())
    })
    .await?;

    let take = |of: &str| v1::CreateSnapshotRequest {
        name: "nightly".into(),
        source_volume_id: of.into(),
        ..Default::default()
    };
    assert_eq!(code(&csi.create_snapshot(take(&id)).await), Code::ResourceExhausted);
    let little =
        csi.create_volume(wanted("little", 8, &["small"])).await?.into_inner().volume.context("no volume")?.volume_id;
    fs::write(small.volume_path("main", &little).join("data"), "copied")?;
    let snapshot = csi.create_snapshot(take(&little)).await?.into_inner().snapshot.context("no snapshot")?;
    assert_eq!(code(&csi.create_snapshot(take(&id)).await), Code::AlreadyExists);
    csi.delete_volume(v1::DeleteVolumeRequest { volume_id: little }).await?;
    let listed = csi.list_snapshots(v1::ListSnapshotsRequest::default()).await?.into_inner().entries;
    assert_eq!(Vec::from_iter(listed.into_iter().flat_map(|entry| entry.snapshot)), std::slice::from_ref(&snapshot));
    let source = Type::Snapshot(SnapshotSource { snapshot_id: snapshot.snapshot_id.clone() });
    let volume_content_source = Some(v1::VolumeContentSource { r#type: Some(source) });
    let restore = v1::CreateVolumeRequest { volume_content_source, ..wanted("restored", 10, &["large"]) };
    let restored = csi.create_volume(restore).await?.into_inner().volume.context("no volume")?.volume_id;
    assert_eq!(fs::read_to_string(large.volume_path("main", &restored).join("data"))?, "copied");
    csi.delete_snapshot(v1::DeleteSnapshotRequest { snapshot_id: snapshot.snapshot_id }).await?;
    csi.delete_volume(v1::DeleteVolumeRequest { volume_id: restored }).await?;

    let page = |starting_token| v1::ListVolumesRequest { max_entries: 3, starting_token };
    let first = csi.list_volumes(page(String::new())).await?.into_inner();
    let second = csi.list_volumes(page(first.next_token)).await?.into_inner();
    assert_eq!((first.entries.len(), second.entries.len(), second.next_token.as_str()), (3, 1, ""));

    let spec = json!({
        "capacity": {"storage": "70Mi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": Driver::Local.name(), "volumeHandle": id},
    });
    cluster
        .create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "own"}, "spec": spec}))
        .await?;
    let delete = v1::DeleteVolumeRequest { volume_id: id.clone() };
    assert_eq!(code(&csi.delete_volume(delete.clone()).await), Code::FailedPrecondition);
    cluster.delete::<PersistentVolume>("own").await?;
    cluster.gone::<PersistentVolume>("own").await?;
    assert_eq!(fs::read_to_string(&data)?, "kept");

    for volume in first.entries.into_iter().chain(second.entries).filter_map(|entry| entry.volume) {
        csi.delete_volume(v1::DeleteVolumeRequest { volume_id: volume.volume_id }).await?;
    }
    csi.delete_volume(delete).await?;
    assert!(!data.exists() && cluster.list::<LocalVolume>().await?.is_empty());
    eventually("all room to be free again", all_is_free).await
}
