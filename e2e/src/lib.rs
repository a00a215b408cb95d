//! A real Kubernetes control plane, NATS and Postgres on loopback, with Berth's services beside them.
//!
//! Begin with [`Cluster::start`]. Every other program starts only when it is asked for, and ends with the cluster.

mod ceph;
mod chart_scheduler;
mod cluster;
mod control_plane;
pub mod dashboard;
mod directory_node;
mod etcd;
pub mod fixtures;
mod growth;
pub mod helm;
pub mod image;
mod linstor;
mod nats;
mod objects;
mod otlp;
mod plugin;
mod port;
mod postgres;
mod process;
mod prometheus;
mod sandbox;
mod scenarios;
mod scheduler;
mod service;
mod stand_in;
mod tls;
mod tools;
mod turn;
pub mod vm;
mod wait;

pub use ceph::Ceph;
pub use chart_scheduler::ChartScheduler;
pub use cluster::{Cluster, NAMESPACE};
pub use directory_node::DirectoryNode;
pub use etcd::Etcd;
pub use growth::{seed_growth, seed_past};
pub use linstor::{Disk, Linstor, LinstorState};
pub use nats::Nats;
pub use objects::{Kind, Objects};
pub use otlp::{OtlpReceiver, ReceivedSpan};
pub use plugin::{Plugin, Ran};
pub use port::Port;
pub use postgres::{Postgres, PostgresContainer};
pub use process::Process;
pub use prometheus::Prometheus;
pub use sandbox::{Logs, Sandbox};
pub use scenarios::{Scenarios, THE_REST, is_chosen, scenario_name, scenarios};
pub use scheduler::Scheduler;
pub use service::{Program, Service, ServiceBuilder};
pub use stand_in::{OpenEbs, PlainCsi, TopoLvm, VolumeGroup};
pub use tls::Tls;
pub use tools::Tools;
pub use turn::take_turn;
pub use wait::{eventually, within};
