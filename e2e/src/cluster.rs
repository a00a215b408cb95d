use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use berth_model::Driver;
use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use kube::Api;
use serde_json::json;

use crate::{
    Etcd, Logs, Nats, Objects, Postgres, Process, Program, Sandbox, Scheduler, Service, ServiceBuilder,
    control_plane::{ControlPlane, OTHER_CONTROLLERS},
    fixtures,
};

/// Where Berth's services keep their objects.
pub const NAMESPACE: &str = "berth-system";
/// Both wait for controllers that are not run here.
const IDLE_ADMISSION: [&str; 2] = ["ServiceAccount", "TaintNodesByCondition"];

/// A throwaway cluster. It dereferences to its [`Objects`], as their administrator.
pub struct Cluster {
    pub sandbox: Arc<Sandbox>,
    pub nats: Nats,
    pub postgres: Postgres,
    control_plane: ControlPlane,
    objects: Objects,
}

impl Cluster {
    /// Starts etcd and kube-apiserver, with Berth's definitions, namespace and CSIDriver installed.
    pub async fn start() -> Result<Self> {
        Self::start_with_api_flags(Arc::new(Sandbox::new(Logs::Tails)?), &[]).await
    }

    /// As [`Self::start`], with these flags for kube-apiserver too.
    pub async fn start_with_api_flags(sandbox: Arc<Sandbox>, flags: &[String]) -> Result<Self> {
        let cluster = Self::start_without_admission(sandbox, &IDLE_ADMISSION, flags).await?;
        cluster.install_berth().await?;
        Ok(cluster)
    }

    /// Starts etcd and kube-apiserver, with nothing installed.
    pub async fn start_empty(sandbox: Arc<Sandbox>) -> Result<Self> {
        Self::start_without_admission(sandbox, &IDLE_ADMISSION, &[]).await
    }

    /// As [`Self::start_empty`], but pods get their account's token.
    /// That takes the controllers `serviceaccount` and `root-ca-cert-publisher`.
    pub async fn start_with_pod_tokens(sandbox: Arc<Sandbox>) -> Result<Self> {
        Self::start_with_pod_tokens_and(sandbox, &[]).await
    }

    /// As [`Self::start_with_pod_tokens`], with these flags for kube-apiserver too.
    pub async fn start_with_pod_tokens_and(sandbox: Arc<Sandbox>, flags: &[String]) -> Result<Self> {
        Self::start_without_admission(sandbox, &["TaintNodesByCondition"], flags).await
    }

    async fn start_without_admission(sandbox: Arc<Sandbox>, plugins: &[&str], flags: &[String]) -> Result<Self> {
        let control_plane = ControlPlane::start(&sandbox, plugins, flags).await?;
        Ok(Self {
            nats: Nats::new(sandbox.clone())?,
            postgres: Postgres::new(sandbox.clone())?,
            objects: Objects(control_plane.client.clone()),
            control_plane,
            sandbox,
        })
    }

    pub async fn install_berth(&self) -> Result<()> {
        self.apply(fixtures::namespace(NAMESPACE)).await?;
        self.apply(fixtures::csi_driver(Driver::Local, true)).await?;
        self.define(berth_crds::definitions()).await
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> &Path {
        &self.control_plane.kubeconfig
    }

    /// Makes a service account in Berth's namespace, bound to these ClusterRoles, and returns its kubeconfig.
    pub async fn service_account(&self, name: &str, cluster_roles: &[&str]) -> Result<PathBuf> {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        for role in cluster_roles {
            self.apply(json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": format!("{name}:{role}")},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}],
            }))
            .await?;
        }
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), NAMESPACE);
        let granted = accounts.create_token_request(name, &Default::default(), &TokenRequest::default()).await?;
        let path = self.sandbox.path().join(format!("{name}.kubeconfig"));
        self.control_plane.write_kubeconfig(&path, &granted.status.context("no token was granted")?.token)?;
        Ok(path)
    }

    pub fn api_port(&self) -> u16 {
        self.control_plane.api_port.number()
    }

    pub fn etcd_url(&self) -> String {
        self.etcd().url()
    }

    pub fn etcd(&self) -> &Etcd {
        &self.control_plane.etcd
    }

    pub fn api_server(&self) -> &Process {
        &self.control_plane.api_server
    }

    /// Kills kube-apiserver if it runs, starts it on the same etcd, and waits until it is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.api_server().respawn()?;
        self.control_plane.ready().await
    }

    /// Starts what binds claims, runs StatefulSets and lets claims and PVs be deleted. Nothing needs to wait for it.
    pub fn start_controller_manager(&self) -> Result<Process> {
        self.start_controller_manager_with(&[])
    }

    /// As [`Self::start_controller_manager`], with these controllers too.
    pub fn start_controller_manager_with(&self, controllers: &[&str]) -> Result<Process> {
        self.control_plane.start_controller_manager(&self.sandbox, &[&[OTHER_CONTROLLERS], controllers].concat())
    }

    /// Starts only what binds claims and lets them and PVs be deleted, which is quicker.
    pub fn start_volume_controllers(&self) -> Result<Process> {
        self.control_plane.start_controller_manager(&self.sandbox, &[])
    }

    /// Starts kube-scheduler, and waits until it has read the cluster.
    pub async fn start_scheduler(&self, scheduler: Scheduler) -> Result<Process> {
        scheduler.start(&self.sandbox, self.kubeconfig()).await
    }

    /// Prepares a service. It is told where NATS and Postgres will be, but neither is started.
    pub fn service(&self, program: Program) -> Result<ServiceBuilder> {
        let service =
            ServiceBuilder::new(program, self.sandbox.clone(), self.kubeconfig(), &self.nats, &self.postgres)?;
        // Each restart of the provisioner would wait for the agents' next renewals.
        let service = service.env("BERTH_REPORT_WAIT", "0s");
        // Nothing here restarts a leader that a crowded machine or a stopped API server has cost its Lease.
        Ok(service.env("BERTH_LEADER_LEASE_DURATION", "5m").env("BERTH_LEADER_RENEW_DEADLINE", "4m"))
    }

    /// Starts services together, and NATS if one uses it, and waits until all are ready. Postgres is not started.
    pub async fn start_services<const N: usize>(&self, programs: [Program; N]) -> Result<[Service; N]> {
        if programs.iter().any(|program| program.uses_nats()) {
            self.nats.start().await?;
        }
        let starts = programs.map(async |program| self.service(program)?.start().await);
        futures::future::try_join_all(starts).await?.try_into().ok().context("a service is missing")
    }
}

impl Deref for Cluster {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}
