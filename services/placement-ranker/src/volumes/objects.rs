//! Watches the objects that say where data is, and keeps only the fields that do.

use std::time::Duration;

use berth_k8s::pv;
use berth_model::{Driver, ObjectRef, keys};
use berth_runtime::{Change, watch};
use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PartialObjectMeta},
};
use serde::de::DeserializeOwned;

use super::{
    facts::{Content, Handle, Record, Snapshot, Volume},
    ranker::Input,
};

pub const NODES: &str = "nodes";
pub const VOLUMES: &str = "persistentvolumes";
pub const KINDS: usize = 7;
const SNAPSHOT_GROUP: &str = "snapshot.storage.k8s.io";
const LOOKUP_RETRY: Duration = Duration::from_secs(1);

type Inputs = BoxStream<'static, Input>;

pub fn watch_all(client: &Client) -> Vec<Inputs> {
    let api = |group, version, kind| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::<DynamicObject>::all_with(client.clone(), &resource)
    };
    // TopoLVM's groups are named as its drivers are.
    let topolvm = |name: &'static str| {
        follow_optional(name, api(name, "v1", "LogicalVolume"), move |at, object| {
            Input::Record(name, at, object.and_then(|object| logical_volume(name, &object)))
        })
    };
    let watches: [Inputs; KINDS] = [
        follow(NODES, Api::<PartialObjectMeta<Node>>::all(client.clone()), |at, node| {
            Input::Node(at, node.map(|node| node.metadata.labels.unwrap_or_default()))
        }),
        follow(VOLUMES, Api::all(client.clone()), |at, object| Input::Volume(at, object.and_then(volume))),
        follow_optional("volumesnapshots", api(SNAPSHOT_GROUP, "v1", "VolumeSnapshot"), |at, object| {
            Input::Snapshot(at, object.as_ref().map(snapshot))
        }),
        follow_optional("volumesnapshotcontents", api(SNAPSHOT_GROUP, "v1", "VolumeSnapshotContent"), |at, object| {
            Input::Content(at, object.as_ref().map(content))
        }),
        follow_optional("lvmsnapshots", api("local.openebs.io", "v1alpha1", "LVMSnapshot"), |at, object| {
            Input::Record("lvmsnapshots", at, object.as_ref().and_then(lvm_snapshot))
        }),
        topolvm(Driver::TopoLvm.name()),
        topolvm("topolvm.cybozu.com"),
    ];
    watches.into()
}

fn follow<K: Resource + DeserializeOwned + Send + 'static>(
    kind: &'static str,
    api: Api<K>,
    read: impl Fn(ObjectRef, Option<K>) -> Input + Send + 'static,
) -> Inputs {
    let input = move |change: Change<K>| match change {
        Change::Applied(object) => read(berth_k8s::address(object.meta()), Some(object)),
        Change::Deleted(at) => read(at, None),
        Change::Synced => Input::Listed(kind),
    };
    watch(api, Default::default()).map(input).boxed()
}

/// A kind that is not installed counts as listed, and is followed if it is installed later.
fn follow_optional(
    kind: &'static str,
    api: Api<DynamicObject>,
    read: impl Fn(ObjectRef, Option<DynamicObject>) -> Input + Send + 'static,
) -> Inputs {
    let changes = follow(kind, api.clone(), read);
    let absence = async move {
        loop {
            match api.list_metadata(&ListParams::default().limit(1)).await {
                Ok(_) => return None,
                Err(kube::Error::Api(status)) if status.code == 404 => return Some(Input::Listed(kind)),
                // The watch meets the same error, and logs it.
                Err(_) => tokio::time::sleep(LOOKUP_RETRY).await,
            }
        }
    };
    stream::select(stream::once(absence).flat_map(stream::iter), changes).boxed()
}

pub(super) fn volume(object: PersistentVolume) -> Option<Volume> {
    let csi = pv::csi(&object)?;
    Some(Volume {
        handle: Handle { driver: csi.driver.clone(), id: csi.volume_handle.clone() },
        claim: pv::bound_claim(&object).map(|claim| claim.at),
        replicated: pv::replicated(&object).map(|replicated| replicated.key),
        // A host's name need not be its Node's, so that one is looked up through the affinity.
        node: pv::node(&object).filter(|node| node.label.0 != keys::HOSTNAME).map(|node| node.name),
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
    // An OpenEBS handle is the volume's, an @, and the name of the LVMSnapshot.
    if driver == Driver::OpenEbsLvm.name()
        && let Some((source, name)) = snapshot.and_then(|id| id.split_once('@'))
    {
        (volume, snapshot) = (volume.or(Some(source)), Some(name));
    }
    Content { volume: volume.map(handle), snapshot: snapshot.map(handle) }
}

fn lvm_snapshot(object: &DynamicObject) -> Option<Record> {
    let handle = Handle { driver: Driver::OpenEbsLvm.name().into(), id: object.name_any() };
    Some(Record { handle, node: text(object, "/spec/ownerNodeID")?.into() })
}

fn logical_volume(driver: &str, object: &DynamicObject) -> Option<Record> {
    let handle = Handle { driver: driver.into(), id: text(object, "/status/volumeID")?.into() };
    Some(Record { handle, node: text(object, "/spec/nodeName")?.into() })
}

fn text<'a>(object: &'a DynamicObject, path: &str) -> Option<&'a str> {
    object.data.pointer(path)?.as_str().filter(|text| !text.is_empty())
}
