//! A stand-in for a LINSTOR controller: the lists of its REST API that the collector reads.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::{Json, Router, routing::get};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::Port;

const KIB_PER_GIB: u64 = 1 << 20;

/// What a satellite holds of a resource.
#[derive(Clone, Copy, PartialEq)]
pub enum Disk {
    UpToDate,
    Syncing,
    TieBreaker,
}

/// What the controller knows. Each satellite has a diskless pool and an LVM pool, `ssd`, for the group `fast`.
#[derive(Default)]
pub struct LinstorState {
    satellites: BTreeMap<String, Satellite>,
    resources: BTreeMap<String, Resource>,
    /// Calls are accepted, and not answered until this is unset.
    pub hung: bool,
}

struct Satellite {
    online: bool,
    pool_gib: u64,
}

struct Resource {
    gib: u64,
    disks: BTreeMap<String, Disk>,
}

impl Resource {
    /// With DRBD's bitmap for seven peers, its activity log and its superblock, in whole extents.
    fn gross_kib(&self) -> u64 {
        let net = self.gib * KIB_PER_GIB;
        (net + (net + 36).div_ceil(32 * 1024) * 7 + 36).next_multiple_of(4096)
    }
}

impl LinstorState {
    pub fn set_satellite(&mut self, name: &str, pool_gib: u64, online: bool) {
        self.satellites.insert(name.into(), Satellite { online, pool_gib });
    }

    /// Makes the resource, or moves it.
    pub fn place(&mut self, resource: &str, gib: u64, disks: &[(&str, Disk)]) {
        let disks = disks.iter().map(|(satellite, disk)| (satellite.to_string(), *disk)).collect();
        self.resources.insert(resource.into(), Resource { gib, disks });
    }

    fn nodes(&self) -> Value {
        let node = |(index, (name, satellite)): (usize, (&String, &Satellite))| {
            json!({
                "name": name,
                "type": "SATELLITE",
                "connection_status": if satellite.online { "ONLINE" } else { "OFFLINE" },
                "net_interfaces": [{"name": "default", "address": format!("192.0.2.{}", index + 1)}],
            })
        };
        self.satellites.iter().enumerate().map(node).collect()
    }

    fn pools(&self) -> Value {
        let mut pools = Vec::new();
        for (name, satellite) in &self.satellites {
            let pool = |pool: &str, kind: &str, total: u64, free: u64| {
                let mut pool = json!({
                    "storage_pool_name": pool,
                    "node_name": name,
                    "provider_kind": kind,
                    "free_space_mgr_name": format!("{name};{pool}"),
                });
                if satellite.online {
                    (pool["total_capacity"], pool["free_capacity"]) = (json!(total), json!(free));
                } else {
                    pool["reports"] = json!([{"ret_code": i64::MIN + 1, "message": "the satellite is not connected"}]);
                }
                pool
            };
            let is_here = |resource: &&Resource| resource.disks.get(name).is_some_and(|disk| *disk != Disk::TieBreaker);
            let used: u64 = self.resources.values().filter(is_here).map(Resource::gross_kib).sum();
            let (total, endless) = (satellite.pool_gib * KIB_PER_GIB, i64::MAX.unsigned_abs());
            pools.push(pool("ssd", "LVM", total, total.saturating_sub(used)));
            pools.push(pool("DfltDisklessStorPool", "DISKLESS", endless, endless));
        }
        pools.into()
    }

    fn resources(&self) -> Value {
        let mut listed = Vec::new();
        for (name, resource) in &self.resources {
            for (satellite, disk) in &resource.disks {
                let (pool, state, flags) = match disk {
                    Disk::UpToDate => ("ssd", "UpToDate", &[][..]),
                    Disk::Syncing => ("ssd", "Inconsistent", &[][..]),
                    Disk::TieBreaker => ("DfltDisklessStorPool", "Diskless", &["DRBD_DISKLESS", "TIE_BREAKER"][..]),
                };
                let is_online = self.satellites.get(satellite).is_some_and(|satellite| satellite.online);
                listed.push(json!({
                    "name": name,
                    "node_name": satellite,
                    "flags": flags,
                    "layer_object": {"type": "DRBD", "children": [{"type": "STORAGE"}]},
                    "volumes": [{
                        "volume_number": 0,
                        "storage_pool_name": pool,
                        "allocated_size_kib": resource.gross_kib(),
                        "layer_data_list": [
                            {"type": "DRBD", "data": {"usable_size_kib": resource.gib * KIB_PER_GIB}},
                            {"type": "STORAGE", "data": {"usable_size_kib": resource.gross_kib()}},
                        ],
                        "state": {"disk_state": if is_online { state } else { "Unknown" }},
                    }],
                }));
            }
        }
        listed.into()
    }
}

pub struct Linstor {
    state: watch::Sender<LinstorState>,
    port: Port,
    server: JoinHandle<std::io::Result<()>>,
}

impl Linstor {
    pub async fn start() -> Result<Self> {
        let (state, port) = (watch::Sender::new(LinstorState::default()), Port::reserve()?);
        let list = |render: fn(&LinstorState) -> Value| {
            let mut state = state.subscribe();
            get(move || async move { Json(state.wait_for(|state| !state.hung).await.ok().map(|state| render(&state))) })
        };
        let routes = Router::new()
            .route("/v1/nodes", list(LinstorState::nodes))
            .route("/v1/view/storage-pools", list(LinstorState::pools))
            .route("/v1/storage-pool-definitions", list(|_| json!([{"storage_pool_name": "ssd"}])))
            .route("/v1/controller/properties", list(|_| json!({"defaultPlainConSvc": "PlainConnector"})))
            .route("/v1/view/resources", list(LinstorState::resources))
            .route(
                "/v1/resource-groups",
                list(|_| json!([{"name": "fast", "select_filter": {"storage_pool": "ssd"}}])),
            );
        let server = tokio::spawn(axum::serve(TcpListener::bind(port.address()).await?, routes).into_future());
        Ok(Self { state, port, server })
    }

    pub fn url(&self) -> String {
        self.port.url("linstor")
    }

    pub fn change(&self, change: impl FnOnce(&mut LinstorState)) {
        self.state.send_modify(change);
    }
}

impl Drop for Linstor {
    fn drop(&mut self) {
        self.server.abort();
    }
}
