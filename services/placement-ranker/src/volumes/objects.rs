//! Watches the objects that say where data is, and keeps only the fields that do.

use berth_k8s::pv;
use berth_model::{Driver, ObjectRef, VolumeName, drivers::SnapshotRecords, keys};
use berth_runtime::{Update, Watches, watch_optional};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta},
    runtime::watcher::Config,
};

use super::{
    facts::{Content, Handle, Record, Snapshot, Volume},
    ranker::Input,
};

pub const NODES: &str = "nodes";
pub const VOLUMES: &str = "persistentvolumes";
const SNAPSHOT_GROUP: &str = "snapshot.storage.k8s.io";

pub fn watch_all(client: &Client) -> BoxStream<'static, Input> {
    let optional = |group, version, kind, label: Option<&str>| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        watch_optional(
            Api::<DynamicObject>::all_with(client.clone(), &resource),
            Config { label_selector: label.map(Into::into), ..Config::default() },
        )
    };
    let mut watches = Watches::new(client.clone());
    watches.all(NODES, |at, node: Option<PartialObjectMeta<Node>>| {
        Input::Node(at, node.map(|node| node.metadata.labels.unwrap_or_default()))
    });
    watches.all(VOLUMES, |at, object| Input::Volume(at, object.and_then(volume)));
    watches.add("volumesnapshots", optional(SNAPSHOT_GROUP, "v1", "VolumeSnapshot", None), |at, object| {
        Input::Snapshot(at, object.as_ref().map(snapshot))
    });
    watches.add(
        "volumesnapshotcontents",
        optional(SNAPSHOT_GROUP, "v1", "VolumeSnapshotContent", None),
        |at, object| Input::Content(at, object.as_ref().map(content)),
    );
    for driver in Driver::ALL.iter().map(|driver| driver.rules()) {
        let Some(records) = &driver.snapshots else { continue };
        for (group, name) in records.groups.iter().zip(driver.names) {
            watches.add(group, optional(group, records.version, records.kind, records.label), move |at, object| {
                Input::Record(group, at, object.and_then(|object| record(name, records, &object)))
            });
        }
    }
    let inputs = watches.merge().map(|update| match update {
        Update::Changed(input) => input,
        Update::Listed(kind) => Input::Listed(kind),
        Update::Synced => Input::Synced,
    });
    inputs.boxed()
}

pub(super) fn volume(object: PersistentVolume) -> Option<Volume> {
    let csi = pv::csi(&object)?;
    Some(Volume {
        handle: Handle { driver: csi.driver.clone(), id: csi.volume_handle.clone() },
        claim: pv::bound_claim(&object).map(|claim| claim.at),
        replicated: pv::replicated(&object).map(|replicated| replicated.key),
        // A host's name need not be its Node's, so that one is looked up through the affinity.
        node: pv::node(&object).filter(|node| !matches!(node.label, Some((keys::HOSTNAME, _)))).map(|node| node.name),
        affinity: pv::affinity(&object).ok()?,
    })
}

fn snapshot(object: &DynamicObject) -> Snapshot {
    let (namespace, claim) = (object.namespace().unwrap_or_default(), "/spec/source/persistentVolumeClaimName");
    let content = ["/status/boundVolumeSnapshotContentName", "/spec/source/volumeSnapshotContentName"];
    Snapshot {
        claim: text(object, claim).map(|name| ObjectRef::new(&namespace, name)),
        content: content.into_iter().find_map(|path| text(object, path)).map(Into::into),
    }
}

fn content(object: &DynamicObject) -> Content {
    let driver = text(object, "/spec/driver").unwrap_or_default();
    let handle = |id: &str| Handle { driver: driver.into(), id: id.into() };
    let mut volume = text(object, "/spec/source/volumeHandle");
    let mut snapshot = text(object, "/status/snapshotHandle").or(text(object, "/spec/source/snapshotHandle"));
    let separator = Driver::of(driver).rules().snapshots.as_ref().and_then(|records| records.separator);
    if let Some((source, name)) = snapshot.zip(separator).and_then(|(id, separator)| id.split_once(separator)) {
        (volume, snapshot) = (volume.or(Some(source)), Some(name));
    }
    Content { volume: volume.map(handle), snapshot: snapshot.map(handle) }
}

fn record(driver: &str, records: &SnapshotRecords, object: &DynamicObject) -> Option<Record> {
    let id = records.handle.map_or(object.metadata.name.as_deref(), |path| text(object, path))?;
    // One of Berth's keeps its handle when it is copied to another node.
    let id = VolumeName::from(id).first().to_string();
    Some(Record { handle: Handle { driver: driver.into(), id }, node: text(object, records.node)?.into() })
}

fn text<'a>(object: &'a DynamicObject, path: &str) -> Option<&'a str> {
    object.data.pointer(path)?.as_str().filter(|text| !text.is_empty())
}
