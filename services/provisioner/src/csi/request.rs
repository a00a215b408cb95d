//! Reads and checks what a caller asks for.

use std::collections::BTreeMap;

use berth_crds::{LocalVolume, topology_value};
use berth_csi::{
    Access, Capability, FsType, v1,
    v1::volume_content_source::{SnapshotSource, Type, VolumeSource},
};
use berth_model::{Bytes, Class, ClassSource, Driver, NodeName, Pool, VolumeName, keys};
use sha2::{Digest, Sha256};
use tonic::{Result, Status};

use crate::snapshots::contents::is_handle;

const DEFAULT_SIZE: Bytes = Bytes::gib(1);
const MAX_OBJECT_NAME: usize = 253;

/// A volume to be made.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub name: VolumeName,
    pub range: Range,
    pub needs: Needs,
    /// The id of a volume or of a snapshot.
    pub source: Option<VolumeName>,
    /// Topology values. If there are no requisite ones, any node will do.
    pub requisite: Vec<String>,
    pub preferred: Vec<String>,
}

/// What a volume asks of its pool.
#[derive(Clone, Debug)]
pub struct Needs {
    class: Class,
    pub block: bool,
    xfs: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub required: Bytes,
    pub limit: Bytes,
}

impl Wanted {
    pub fn read(request: &v1::CreateVolumeRequest) -> Result<Self> {
        if request.name.is_empty() {
            return Err(Status::invalid_argument("the name is missing"));
        }
        require_capabilities(&request.volume_capabilities)?;
        if let Some(key) = request.mutable_parameters.keys().next() {
            return Err(Status::invalid_argument(format!("unknown mutable parameter {key:?}; there are none")));
        }
        let topology = request.accessibility_requirements.clone().unwrap_or_default();
        Ok(Self {
            name: format!("csi-{}", digest(&request.name)).into(),
            source: request.volume_content_source.as_ref().map(source_id).transpose()?,
            range: Range::read(request.capacity_range.unwrap_or_default())?,
            needs: Needs::read(&request.volume_capabilities, &request.parameters)?,
            requisite: topology.requisite.iter().map(node_of).collect::<Result<_>>()?,
            preferred: topology.preferred.iter().map(node_of).collect::<Result<_>>()?,
        })
    }

    pub fn allows(&self, node: &NodeName) -> bool {
        self.requisite.is_empty() || self.requisite.contains(&topology_value(node.as_str()))
    }

    pub fn other_source(&self, volume: &LocalVolume) -> Option<String> {
        let first = |name: &VolumeName| name.first();
        let is_same = volume.spec.source.as_ref().map(|it| first(&it.volume)) == self.source.as_ref().map(first);
        (!is_same).then(|| "it has another source".into())
    }

    /// Why a volume that has this name already is not the one asked for.
    pub fn difference_from(&self, node: &NodeName, pool: &Pool, bytes: Bytes) -> Option<String> {
        if !(self.range.required..=self.range.limit).contains(&bytes) {
            return Some(format!("its size is {bytes}"));
        }
        if !self.allows(node) {
            return Some(format!("it is on node {node}"));
        }
        self.needs.objection_to(pool)
    }
}

impl Needs {
    pub fn read(capabilities: &[v1::VolumeCapability], parameters: &BTreeMap<String, String>) -> Result<Self> {
        let (mut block, mut xfs) = (false, false);
        for capability in capabilities {
            match Capability::check(Some(capability)).map_err(invalid)?.access {
                Access::Block => block = true,
                Access::Mount { fs_type, .. } => xfs |= fs_type == Some(FsType::Xfs),
            }
        }
        let (provisioner, annotations) = (Driver::Local.name(), &BTreeMap::new());
        let class = Class::parse(ClassSource { name: "", uid: "", provisioner, parameters, annotations });
        let class = class.map_err(invalid)?.ok_or_else(|| Status::internal("the driver is unknown"))?;
        Ok(Self { class, block, xfs })
    }

    pub fn filesystem(&self) -> Option<String> {
        self.xfs.then(|| "xfs".into()).or(self.class.filesystem.clone())
    }

    /// A capability's filesystem counts only where a volume would be formatted.
    pub fn class_among(&self, pools: &[Pool]) -> Class {
        let xfs = (self.xfs && pools.iter().any(Pool::makes_devices)).then(|| "xfs".into());
        Class { filesystem: xfs.or(self.class.filesystem.clone()), ..self.class.clone() }
    }

    pub fn objection_to(&self, pool: &Pool) -> Option<String> {
        if self.block && !pool.makes_devices() {
            return Some(format!("pool {} holds directories, not block devices", pool.name));
        }
        (!self.class.names(pool)).then(|| format!("the parameters do not name pool {}", pool.name))
    }
}

impl Range {
    pub fn read(range: v1::CapacityRange) -> Result<Self> {
        let bytes = |count| u64::try_from(count).map(Bytes::new).map_err(|_| invalid("a size is negative"));
        let required = bytes(range.required_bytes)?;
        let limit = if range.limit_bytes == 0 { Bytes::MAX } else { bytes(range.limit_bytes)? };
        if required > limit {
            return Err(invalid("required_bytes is above limit_bytes"));
        }
        Ok(Self { required, limit })
    }

    /// The size of a new volume in this pool, or `None` if the pool makes no size within the range.
    pub fn size_in(self, pool: &Pool) -> Option<Bytes> {
        let fallback = DEFAULT_SIZE.min(self.limit).round_down_to(pool.cost(Bytes::new(1)));
        let bytes = pool.cost(if self.required == Bytes::ZERO { fallback } else { self.required });
        (bytes <= self.limit).then_some(bytes)
    }
}

pub fn require_capabilities(capabilities: &[v1::VolumeCapability]) -> Result<()> {
    if capabilities.is_empty() { Err(invalid("the volume capabilities are missing")) } else { Ok(()) }
}

/// `None` for an id that no volume can have, which must not become part of a URL.
pub fn volume_id(id: &str) -> Result<Option<VolumeName>> {
    if id.is_empty() {
        return Err(invalid("the volume id is missing"));
    }
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    let is_label = |label: &str| !label.is_empty() && label.chars().all(is_plain);
    Ok((id.len() <= MAX_OBJECT_NAME && id.split('.').all(is_label)).then(|| id.into()))
}

/// As [`volume_id`].
pub fn snapshot_id(id: &str) -> Result<Option<VolumeName>> {
    if id.is_empty() { Err(invalid("the snapshot id is missing")) } else { Ok(Some(id.into()).filter(is_handle)) }
}

fn source_id(source: &v1::VolumeContentSource) -> Result<VolumeName> {
    let (id, name) = match &source.r#type {
        Some(Type::Snapshot(SnapshotSource { snapshot_id: id })) => (id, snapshot_id(id)?),
        Some(Type::Volume(VolumeSource { volume_id: id })) => (id, volume_id(id)?.filter(|name| !name.is_snapshot())),
        None => return Err(invalid("the content source is empty")),
    };
    name.ok_or_else(|| Status::not_found(format!("there is no source {id:?}")))
}

pub fn content_source(source: &VolumeName) -> v1::VolumeContentSource {
    let r#type = Some(match source.is_snapshot() {
        true => Type::Snapshot(SnapshotSource { snapshot_id: source.first().to_string() }),
        false => Type::Volume(VolumeSource { volume_id: source.to_string() }),
    });
    v1::VolumeContentSource { r#type }
}

pub fn node_of(topology: &v1::Topology) -> Result<String> {
    let node = topology.segments.get(keys::NODE_TOPOLOGY).cloned();
    node.ok_or_else(|| invalid(format!("a topology lacks the key {}", keys::NODE_TOPOLOGY)))
}

/// A CSI name may be any text. Its digest suits objects, directories and LVs, and is never the name of a claim's volume.
pub fn digest(name: &str) -> String {
    Sha256::digest(name).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}
