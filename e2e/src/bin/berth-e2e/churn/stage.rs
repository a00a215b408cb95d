//! Every service, over two directory nodes and two OpenEBS nodes.

use std::{fs, sync::Arc};

use anyhow::{Result, ensure};
use berth_crds::{LocalVolume, NodeStorage};
use berth_e2e::{
    Cluster, DirectoryNode, Kind, Logs, OpenEbs, Port, Program, Sandbox, Scheduler, Service, VolumeGroup, eventually,
    fixtures,
};
use berth_model::{Bytes, Driver};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::json;

pub const CLASSES: [&str; 2] = ["local", "lvm"];
pub const SCHEDULER: &str = "berth";
const POOL: &str = "data";
const DIRECTORY_NODES: [&str; 2] = ["directory-0", "directory-1"];
const OPENEBS_NODES: [&str; 2] = ["openebs-0", "openebs-1"];
const GROUP_SIZE: Bytes = Bytes::gib(100);

pub struct Stage {
    pub cluster: Cluster,
    pub openebs: OpenEbs,
    nodes: Vec<DirectoryNode>,
    gateway: Service,
    others: Vec<Service>,
    _webhook_port: Port,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start_empty(Arc::new(Sandbox::new(Logs::Quiet)?)).await?;
        tokio::try_join!(cluster.install_berth(), cluster.postgres.start())?;
        cluster.start_controller_manager()?;
        let openebs = OpenEbs::start(&cluster).await?;
        for node in OPENEBS_NODES {
            openebs.add_node(node, &[VolumeGroup::new(POOL, GROUP_SIZE)]).await?;
        }
        let mut nodes = Vec::new();
        for node in DIRECTORY_NODES {
            nodes.push(cluster.add_directory_node(node, &[(POOL, "512Mi")]).await?);
        }
        for (class, driver) in CLASSES.into_iter().zip([Driver::Local, Driver::OpenEbsLvm]) {
            cluster.create(fixtures::class(class, driver, json!({}))).await?;
        }
        let programs = [Program::Gateway, Program::Collector, Program::Ranker, Program::Broker, Program::Provisioner];
        let [gateway, others @ ..] = cluster.start_services(programs).await?;
        let (mut others, port) = (Vec::from(others), Port::reserve()?);
        others.push(start_webhook(&cluster, &port).await?);

        let mut scheduler = Scheduler::berth(&gateway.extender_url());
        // The webhook leaves a pod alone until it has its certificate.
        scheduler.config["profiles"] = json!([{"schedulerName": SCHEDULER}, {"schedulerName": "default-scheduler"}]);
        cluster.start_scheduler(scheduler).await?;
        Ok(Self { cluster, openebs, nodes, gateway, others, _webhook_port: port })
    }

    pub fn services(&self) -> impl Iterator<Item = (String, &Service)> {
        let central = [&self.gateway].into_iter().chain(&self.others).map(|service| (service.name().into(), service));
        central.chain(self.nodes.iter().map(|node| (format!("{} on {}", node.agent.name(), node.name), &node.agent)))
    }

    pub async fn becomes_empty(&self) -> Result<()> {
        eventually("the last volumes to go", async || {
            self.has_no::<Pod>().await?;
            self.has_no::<PersistentVolumeClaim>().await?;
            self.has_no::<PersistentVolume>().await?;
            self.has_no::<LocalVolume>().await?;
            for node in &self.nodes {
                let left: Vec<_> = fs::read_dir(node.volume_path(POOL, ""))?.collect();
                ensure!(left.is_empty(), "{} still has {left:?}", node.name);
                let pools = self.cluster.get::<NodeStorage>(&node.name).await?.pools()?;
                ensure!(pools.iter().all(|pool| pool.free == pool.size), "{} reports {pools:?}", node.name);
            }
            for node in OPENEBS_NODES {
                let used = GROUP_SIZE - self.openebs.free(node).await;
                ensure!(used == Bytes::ZERO, "{node} still has {used} in use");
            }
            Ok(())
        })
        .await?;
        eventually("the ledger to be empty", async || {
            // Whole lines, since a gauge that is missing must not pass for zero.
            let metrics = self.gateway.metrics().await?;
            for gauge in ["offers", "holds", "held_bytes", "refused_pods"] {
                let line = metrics.lines().find(|line| line.starts_with(&format!("berth_gateway_{gauge}")));
                ensure!(line.is_some_and(|line| line.ends_with(" 0")), "its {gauge} are {line:?}");
            }
            Ok(())
        })
        .await
    }

    async fn has_no<K: Kind>(&self) -> Result<()> {
        let left: Vec<_> = self.cluster.list::<K>().await?.iter().map(ResourceExt::name_any).collect();
        ensure!(left.is_empty(), "these of kind {} are left: {left:?}", K::kind(&()));
        Ok(())
    }
}

async fn start_webhook(cluster: &Cluster, port: &Port) -> Result<Service> {
    cluster.create(fixtures::webhook_configuration(&format!("{}/mutate", port.url("https")))).await?;
    let webhook = cluster.service(Program::Webhook)?.env("BERTH_LISTEN", port.address().to_string());
    webhook.args(["--scheduler-name", SCHEDULER, "--scheduler-lease", "none"]).start().await
}
