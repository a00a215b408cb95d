use std::{panic::AssertUnwindSafe, time::Instant};

use anyhow::{Context, Result, anyhow, ensure};
use berth_crds::{NodeStorage, PoolStatus};
use berth_e2e::{
    Cluster, Program, Scheduler, fixtures,
    vm::{VmNode, eventually},
};
use berth_model::{Bytes, Driver};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use k8s_openapi::api::core::v1::{Event, PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

/// What LVM keeps of a disk for itself, rounded up to an extent.
const LVM_HEADER: Bytes = Bytes::mib(4);

/// One node with its agent, and all of Berth's services behind the real scheduler.
pub struct Stage {
    pub cluster: Cluster,
    pub node: VmNode,
}

/// What tells one stage from another.
pub struct Setup {
    /// Each a name, the room that it gives a volume group, and a script that prepares `$disk`.
    pub disks: Vec<(&'static str, Bytes, String)>,
    pub pools: Value,
    /// Each a name and its parameters.
    pub classes: Vec<(&'static str, Value)>,
}

/// A [`Scenario`], named after the function that it calls.
macro_rules! named {
    ($call:expr) => {
        (berth_e2e::scenario_name(stringify!($call)), futures::FutureExt::boxed_local($call))
    };
}
pub(crate) use named;

pub type Scenario<'a> = (&'static str, LocalBoxFuture<'a, Result<()>>);

impl Stage {
    pub async fn boot() -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        let node = cluster.boot_vm_node("vm", &[]).await?;
        Ok(Self { cluster, node })
    }

    /// Starts all but the agent.
    pub async fn prepare(&self, setup: &Setup) -> Result<()> {
        tokio::try_join!(self.node.start_kubelet(), self.prepare_disks(setup), self.start_services(setup)).map(drop)
    }

    async fn prepare_disks(&self, setup: &Setup) -> Result<()> {
        let mut script = String::new();
        for (disk, size, prepare) in &setup.disks {
            let device = self.node.attach_disk(disk, *size + LVM_HEADER).await?;
            script += &format!("disk={device}; {prepare}\n");
        }
        self.node.run(&script).await.map(drop)
    }

    async fn start_services(&self, setup: &Setup) -> Result<()> {
        let programs = [Program::Collector, Program::Ranker, Program::Provisioner, Program::Gateway];
        let [.., gateway] = self.cluster.start_services(programs).await?;
        self.cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())).await?;
        let class = |(name, parameters): &(&str, Value)| {
            let mut class = fixtures::class(name, Driver::Local, parameters.clone());
            class["allowVolumeExpansion"] = json!(true);
            class
        };
        self.cluster.create_all(setup.classes.iter().map(class)).await
    }

    /// Plays the scenarios of each round side by side, and fails at the end if any of them did.
    pub async fn play(&self, rounds: Vec<Vec<Scenario<'_>>>) -> Result<()> {
        eventually("the agent to report its pools", async || self.pools().await?.pop().context("it has none")).await?;
        let (began, mut failures) = (Instant::now(), Vec::new());
        let report = async |(name, scenario): Scenario<'_>| {
            let outcome =
                AssertUnwindSafe(scenario).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("it panicked")));
            match &outcome {
                Ok(()) => println!("ok after {:.0?}: {name}", began.elapsed()),
                Err(error) => println!("FAILED: {name}: {error:#}"),
            }
            outcome.err().map(|error| format!("{name}: {error:#}"))
        };
        for round in rounds {
            failures.extend(
                join_all(round.into_iter().filter(|(name, _)| berth_e2e::is_chosen(name)).map(report))
                    .await
                    .into_iter()
                    .flatten(),
            );
        }
        if !failures.is_empty() {
            print_warnings(&self.cluster).await?;
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }

    /// Creates a claim, and a pod of the same name that mounts it.
    pub async fn start_pod(&self, name: &str, class: &str, size: &str) -> Result<()> {
        self.cluster.create_all([fixtures::claim(name, class, size), VmNode::pod(name, &[name])]).await
    }

    /// Deletes the pod and the claim of this name, and waits until the volume is erased.
    pub async fn erase(&self, name: &str) -> Result<()> {
        let volume = self.cluster.bound(name).await?;
        self.node.delete_pod(name).await?;
        self.cluster.delete::<PersistentVolumeClaim>(name).await?;
        self.node.gone::<PersistentVolume>(&volume).await
    }

    pub async fn ask_for(&self, claim: &str, size: &str) -> Result<()> {
        let request = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        self.cluster.patch::<PersistentVolumeClaim>(claim, request).await.map(drop)
    }

    pub async fn grown(&self, claim: &str, size: &str) -> Result<()> {
        eventually(&format!("{claim} to grow"), async || {
            let status = json!(self.cluster.get::<PersistentVolumeClaim>(claim).await?.status);
            ensure!(status["capacity"]["storage"] == size, "it is {status}");
            Ok(())
        })
        .await
    }

    pub async fn pools(&self) -> Result<Vec<PoolStatus>> {
        Ok(self.cluster.get::<NodeStorage>(&self.node.name).await?.status.unwrap_or_default().pools)
    }

    pub async fn pool(&self, name: &str) -> Result<PoolStatus> {
        let mut pools = self.pools().await?.into_iter();
        pools.find(|pool| pool.name.as_str() == name).with_context(|| format!("there is no pool {name}"))
    }

    /// Waits until the pool is as wanted.
    pub async fn pool_where(&self, name: &str, is_wanted: impl Fn(&PoolStatus) -> bool) -> Result<PoolStatus> {
        eventually(&format!("pool {name} to change"), async || {
            let pool = self.pool(name).await?;
            ensure!(is_wanted(&pool), "it is {pool:?}");
            Ok(pool)
        })
        .await
    }

    /// Some columns of LVM's report on one logical volume.
    pub async fn logical_volume(&self, name: &str, columns: &str) -> Result<String> {
        let format = "--noheadings --units m --separator ,";
        self.node.run(&format!("lvs {format} --options {columns} --select lv_name={name}")).await
    }

    /// Waits for an event with this reason on the object, and returns its message.
    pub async fn event(&self, object: &str, reason: &str) -> Result<String> {
        eventually(&format!("the event {reason} on {object}"), async || {
            let is_wanted = |event: &Event| {
                event.involved_object.name.as_deref() == Some(object) && event.reason.as_deref() == Some(reason)
            };
            self.cluster.list().await?.into_iter().find(is_wanted).and_then(|event| event.message).context("none came")
        })
        .await
    }

    /// Fails unless the script fails in the pod with this message.
    pub async fn refused(&self, pod: &str, script: &str, message: &str) -> Result<()> {
        let said = self.node.exec(pod, &format!("if {script} 2>&1; then exit 1; fi")).await?;
        ensure!(said.contains(message), "`{script}` said {said:?}");
        Ok(())
    }
}

pub async fn print_warnings(cluster: &Cluster) -> Result<()> {
    for event in cluster.list::<Event>().await? {
        if event.type_.as_deref() == Some("Warning") {
            println!("{}: {}", event.involved_object.name.unwrap_or_default(), event.message.unwrap_or_default());
        }
    }
    Ok(())
}

pub fn container(pod: &mut Value) -> &mut Value {
    &mut pod["spec"]["containers"][0]
}
