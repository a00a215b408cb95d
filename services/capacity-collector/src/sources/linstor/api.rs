//! The parts of LINSTOR's REST objects that Berth reads. LINSTOR leaves out what is empty.

use std::collections::{BTreeMap, HashMap};

use berth_model::Bytes;
use serde::Deserialize;

/// The two top bits of a return code. A warning has only the first, so it is negative too.
const ERROR_MASK: i64 = -1 << 62;
const AUTOPLACE: &str = "AutoplaceTarget";
const DISKLESS_FLAGS: [&str; 5] = ["DISKLESS", "DRBD_DISKLESS", "TIE_BREAKER", "NVME_INITIATOR", "EBS_INITIATOR"];

type Props = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub nodes: Vec<Node>,
    pub pools: Vec<StoragePool>,
    pub resources: Vec<Resource>,
    pub groups: Vec<ResourceGroup>,
    pub definitions: Vec<PoolDefinition>,
    /// The controller's.
    pub props: Props,
}

impl Listing {
    /// Gives each pool its own figures or, if its query failed, those that it had before.
    pub fn following(mut self, earlier: &Self) -> Self {
        let known: HashMap<_, _> = earlier.pools.iter().map(|pool| (pool.id(), pool.figures)).collect();
        for pool in &mut self.pools {
            pool.figures = pool.measure().or_else(|| *known.get(&pool.id())?);
        }
        self
    }

    /// A pool's property: its own, or else that of all pools of its name, or else the controller's.
    pub fn property<'a>(&'a self, pool: &'a StoragePool, key: &str) -> Option<&'a String> {
        let definition =
            self.definitions.iter().find(|it| it.storage_pool_name.eq_ignore_ascii_case(&pool.storage_pool_name));
        pool.props.get(key).or_else(|| definition?.props.get(key)).or_else(|| self.props.get(key))
    }

    /// Whether LINSTOR puts no new replica in the pool. A node's property overrides the controller's, and a pool's can
    /// only close it further.
    pub fn is_closed(&self, node: &Node, pool: &StoragePool) -> bool {
        let values = [node.props.get(AUTOPLACE).or(self.props.get(AUTOPLACE)), pool.props.get(AUTOPLACE)];
        has_any(&node.flags, &["EVICTED", "EVACUATE", "DELETE"])
            || values.into_iter().flatten().any(|value| value.eq_ignore_ascii_case("false"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PoolDefinition {
    storage_pool_name: String,
    props: Props,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    r#type: String,
    connection_status: String,
    flags: Vec<String>,
    props: Props,
    pub net_interfaces: Vec<NetInterface>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NetInterface {
    pub address: String,
}

impl Node {
    pub fn is_satellite(&self) -> bool {
        !self.r#type.eq_ignore_ascii_case("CONTROLLER")
    }

    pub fn is_online(&self) -> bool {
        self.connection_status.eq_ignore_ascii_case("ONLINE")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoragePool {
    pub storage_pool_name: String,
    pub node_name: String,
    pub provider_kind: String,
    pub props: Props,
    uuid: String,
    free_capacity: Option<Kib>,
    total_capacity: Option<Kib>,
    shared_space: Option<String>,
    free_space_mgr_name: Option<String>,
    reports: Vec<Report>,
    #[serde(skip)]
    pub figures: Option<Figures>,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub total: Bytes,
    pub free: Bytes,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Kib(i64);

impl Kib {
    /// LINSTOR writes the largest number for "no limit", and a negative one for "not known".
    pub fn bytes(self) -> Option<Bytes> {
        u64::try_from(self.0.checked_mul(1024)?).ok().map(Bytes::new)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    ret_code: i64,
    message: String,
}

impl StoragePool {
    pub fn id(&self) -> String {
        match self.uuid.as_str() {
            "" => format!("linstor/{}/{}", self.node_name, self.storage_pool_name),
            uuid => uuid.to_owned(),
        }
    }

    pub fn is_diskless(&self) -> bool {
        self.provider_kind == "DISKLESS"
    }

    pub fn is_thin(&self) -> bool {
        self.provider_kind.ends_with("_THIN")
    }

    /// The space of a pool that is not shared is named after its node and itself, with a separator between.
    pub fn shared_space(&self) -> Option<String> {
        let mut names = self.shared_space.iter().chain(&self.free_space_mgr_name);
        names.find(|name| !name.is_empty() && !name.contains([';', ':'])).map(|name| name.to_ascii_lowercase())
    }

    pub fn measure(&self) -> Option<Figures> {
        let (total, free) = (self.total_capacity?.bytes()?, self.free_capacity.unwrap_or_default().bytes()?);
        let has_failed = self.reports.iter().any(|report| report.ret_code & ERROR_MASK == ERROR_MASK);
        (total > Bytes::ZERO && !has_failed).then_some(Figures { total, free })
    }

    pub fn complaint(&self) -> Option<&str> {
        self.reports.iter().find(|report| report.ret_code < 0).map(|report| report.message.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub name: String,
    pub node_name: String,
    pub volumes: Vec<Volume>,
    flags: Vec<String>,
    layer_object: Layer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Layer {
    r#type: String,
    children: Vec<Layer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub storage_pool_name: String,
    layer_data_list: Vec<VolumeLayer>,
    state: Option<VolumeState>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeLayer {
    data: LayerSizes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LayerSizes {
    usable_size_kib: Option<Kib>,
}

impl Volume {
    /// What LINSTOR reserves for it: the size of its lowest layer, which holds the others' metadata too.
    pub fn reserved(&self) -> Bytes {
        self.layer_data_list.iter().filter_map(|layer| layer.data.usable_size_kib?.bytes()).max().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeState {
    disk_state: Option<String>,
}

impl Resource {
    pub fn is_replica(&self) -> bool {
        !has_any(&self.flags, &DISKLESS_FLAGS) && !has_any(&self.flags, &["DELETE", "DRBD_DELETE"])
    }

    /// Only DRBD has disk states. Without it a sound volume has none, or reads `Created`.
    pub fn is_up_to_date(&self) -> bool {
        let is_sound = |volume: &Volume| match volume.state.as_ref().and_then(|state| state.disk_state.as_deref()) {
            Some("UpToDate") => true,
            None | Some("" | "Created") => !self.layer_object.has_drbd(),
            Some(_) => false,
        };
        !self.volumes.is_empty() && self.volumes.iter().all(is_sound) && !has_any(&self.flags, &["INACTIVE"])
    }
}

impl Layer {
    fn has_drbd(&self) -> bool {
        self.r#type.eq_ignore_ascii_case("DRBD") || self.children.iter().any(Self::has_drbd)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceGroup {
    pub name: String,
    select_filter: SelectFilter,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SelectFilter {
    storage_pool: Option<String>,
    storage_pool_list: Vec<String>,
    node_name_list: Vec<String>,
    provider_list: Vec<String>,
}

impl ResourceGroup {
    pub fn may_use(&self, pool: &StoragePool) -> bool {
        let SelectFilter { storage_pool, storage_pool_list, node_name_list, provider_list } = &self.select_filter;
        let allows = |list: &[String], name: &str| list.iter().all(String::is_empty) || has_any(list, &[name]);
        let pools = if storage_pool_list.is_empty() { storage_pool.as_slice() } else { storage_pool_list };
        allows(pools, &pool.storage_pool_name)
            && allows(node_name_list, &pool.node_name)
            && allows(provider_list, &pool.provider_kind)
    }
}

fn has_any(list: &[String], wanted: &[&str]) -> bool {
    list.iter().any(|entry| wanted.iter().any(|word| word.eq_ignore_ascii_case(entry)))
}
