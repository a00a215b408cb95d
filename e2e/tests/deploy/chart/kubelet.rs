//! Runs an installed release as processes of this host, each with a token bound to a pod of its rendered account.
//!
//! Arguments, environment, configuration files and readiness probes are the rendered ones, with addresses and mount
//! paths moved. Postgres has a stand-in for its image's entrypoint.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_csi::registration::{RegistrationStatus, registration_client::RegistrationClient};
use berth_e2e::{Cluster, Port, PostgresContainer, Process, eventually, helm::Release};
use futures::future::try_join_all;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ServiceAccount};
use kube::{
    Api, Resource,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::{
    NAMESPACE, SCHEDULER,
    container::Container,
    credentials,
    manifests::{component, containers, items, name, of_kind, pod_spec, text, workload, workloads},
    permissions,
    rewrite::Rewrite,
};

/// Not a Node of the cluster, so that the central services take no room from a test's pods.
const CENTRAL_NODE: &str = "central";
const GATEWAY_PORT: u64 = 8099;

/// The rendered Postgres. It outlives a release, as its claim would.
pub struct Database {
    container: PostgresContainer,
    url: String,
}

impl Database {
    /// Gives it an address, and does not start it.
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self { container: PostgresContainer::new(cluster.sandbox.clone())?, url: String::new() })
    }

    pub async fn start(&mut self, kubelet: &Kubelet<'_>) -> Result<()> {
        let secret = credentials::read(kubelet.cluster, "berth-postgres").await?;
        let secret = secret.iter().map(|(key, value)| Ok((key.as_str(), str::from_utf8(&value.0)?)));
        let secret = secret.collect::<Result<HashMap<_, _>>>()?;
        self.url = self.container.url("berth", secret["password"]);
        self.container.start(&kubelet.objects, &secret).await
    }

    pub async fn count(&self, query: &'static str) -> Result<i64> {
        Ok(sqlx::query_scalar(query).fetch_one(&mut PgConnection::connect(&self.url).await?).await?)
    }

    pub async fn records(&self, query: &'static str) -> Result<()> {
        eventually(query, async || {
            ensure!(self.count(query).await? > 0, "there is no such row");
            Ok(())
        })
        .await
    }
}

struct Running {
    component: String,
    /// By the container's port.
    ports: HashMap<u64, Port>,
    processes: Vec<Process>,
}

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    pub objects: Vec<Value>,
    services: Rewrite,
    pods: Vec<Running>,
}

/// Where a node's directory is.
pub fn host_path(cluster: &Cluster, node: &str, path: &str) -> PathBuf {
    cluster.sandbox.path().join(node).join(path.trim_start_matches('/'))
}

impl<'a> Kubelet<'a> {
    /// Installs the release, and runs its Job to the end.
    pub async fn install(cluster: &'a Cluster, release: &Release) -> Result<Self> {
        // Nothing here restarts a leader that a crowded machine has cost its Lease.
        let release = release.clone().values(json!({
            "extraEnv": [
                {"name": "BERTH_LEADER_LEASE_DURATION", "value": "5m"},
                {"name": "BERTH_LEADER_RENEW_DEADLINE", "value": "4m"},
            ],
            "scheduler": {"config": {"leaderElection": {"leaseDuration": "5m", "renewDeadline": "4m"}}},
        }));
        let (_, objects) = tokio::try_join!(release.install(cluster), release.render())?;
        let mut kubelet = Self { cluster, objects, services: Rewrite::default(), pods: Vec::new() };
        let job = kubelet.start(workload(&kubelet.objects, "credentials")?, CENTRAL_NODE).await?;
        for process in &job.processes {
            ensure!(process.exited().await?.success(), "the Job failed: {}", process.log());
        }
        kubelet.pods.push(job);
        Ok(kubelet)
    }

    pub async fn initialize_database(&self) -> Result<Database> {
        let mut database = Database::new(self.cluster)?;
        database.start(self).await?;
        Ok(database)
    }

    /// Starts NATS, every Deployment, and every DaemonSet on each of `nodes`, and waits until all are ready.
    pub async fn run(&mut self, database: &Database, nodes: &[&str]) -> Result<()> {
        let (service, _) = self.service_of("postgres")?;
        self.services.add(service, database.container.port().address());
        let nats = self.start(workload(&self.objects, "nats")?, CENTRAL_NODE).await?;
        let (service, port) = self.service_of("nats")?;
        self.services.add(service, nats.ports[&port].address());
        self.pods.push(nats);

        let central = of_kind(&self.objects, "Deployment").map(|deployment| (deployment, CENTRAL_NODE));
        let agents = of_kind(&self.objects, "DaemonSet").flat_map(|set| nodes.iter().map(move |node| (set, *node)));
        let started = try_join_all(central.chain(agents).map(|(workload, node)| self.start(workload, node))).await?;
        self.pods.extend(started);
        Ok(())
    }

    pub fn components(&self) -> Vec<&str> {
        let mut components: Vec<_> = workloads(&self.objects).map(component).collect();
        components.sort_unstable();
        components
    }

    pub async fn metrics(&self, component: &str) -> Result<String> {
        let pod = self.pods.iter().find(|pod| pod.component == component).context("it does not run")?;
        let port = port_number(workload(&self.objects, component)?, &json!("health"))?;
        get(&format!("{}/metrics", pod.ports[&port].url("http"))).await
    }

    /// Fails if a program was refused anything by the API server or by NATS, or if a server has ended.
    pub fn check_logs(&self) -> Result<()> {
        for pod in &self.pods {
            for process in &pod.processes {
                ensure!(pod.component == "credentials" || process.exit_status().is_none(), "{} ended", process.name());
                for line in process.log().to_lowercase().lines() {
                    let is_refusal = ["forbidden", "unauthorized", "violation"].iter().any(|word| line.contains(word));
                    ensure!(!is_refusal, "{} was refused: {line}", process.name());
                }
            }
        }
        Ok(())
    }

    /// Also removes the scheduler's Lease, which its successor would have to wait out.
    pub async fn stop(&self) -> Result<()> {
        self.pods.iter().flat_map(|pod| &pod.processes).for_each(Process::kill);
        let own = ListParams::default().fields(&format!("metadata.name={SCHEDULER}"));
        Api::<Lease>::namespaced(self.cluster.client(), NAMESPACE).delete_collection(&Default::default(), &own).await?;
        Ok(())
    }

    async fn start(&self, workload: &Value, node: &str) -> Result<Running> {
        let numbers = containers(workload).flat_map(|container| items(&container["ports"]));
        let numbers = numbers.filter_map(|port| port["containerPort"].as_u64()).chain([GATEWAY_PORT]);
        let ports = numbers.map(|number| Ok((number, Port::reserve()?))).collect::<Result<HashMap<_, _>>>()?;
        let mut addresses = self.services.clone();
        for (number, port) in &ports {
            addresses.add(number, port.number());
            addresses.add(format!(":{number}"), port.address());
            addresses.add(format!("0.0.0.0:{number}"), port.address());
        }
        // Where NATS keeps its streams when it has no claim.
        addresses.add("/tmp/nats", self.cluster.sandbox.directory(&format!("nats-{}", Uuid::new_v4()))?.display());
        if component(workload) == "admission-webhook" {
            self.route_reviews(workload, &ports).await?;
        }
        let pod = self.create_pod(workload, node).await?;
        let kubeconfig = self.login(workload, &pod).await?;
        let mut processes = Vec::new();
        for spec in containers(workload) {
            let container = Container { cluster: self.cluster, objects: &self.objects, pod: &pod, spec };
            let command = container.command(&addresses, &host_path(self.cluster, node, ""), &kubeconfig).await?;
            processes.push(self.cluster.sandbox.spawn(text(&spec["name"]), command)?);
        }
        if component(workload) == "node-agent" {
            register_driver(&host_path(self.cluster, node, "/var/lib/kubelet/plugins_registry")).await?;
        }
        for (spec, process) in containers(workload).zip(&processes) {
            let Some(probe) = spec["readinessProbe"].get("httpGet") else { continue };
            let scheme = probe["scheme"].as_str().unwrap_or("http");
            let url = ports[&port_number(workload, &probe["port"])?].url(scheme) + text(&probe["path"]);
            let ready = async || match process.exit_status() {
                Some(status) => Ok(Some(status)),
                None => get(&url).await.map(|_| None),
            };
            let ended = eventually(&format!("{} to be ready", process.name()), ready).await?;
            ensure!(ended.is_none(), "{} ended with {ended:?}", process.name());
        }
        Ok(Running { component: component(workload).into(), ports, processes })
    }

    /// Owned by its workload, so that the garbage collector removes it, and without labels, so that nothing adopts it.
    async fn create_pod(&self, workload: &Value, node: &str) -> Result<Value> {
        let live = self.cluster.locate(workload)?.0.get(name(workload)).await?;
        let (version, kind) = (&workload["apiVersion"], &workload["kind"]);
        let owner = json!({"apiVersion": version, "kind": kind, "name": name(workload), "uid": live.meta().uid});
        let pod_name = format!("{}-{}", component(workload), Uuid::new_v4().simple());
        let mut spec = pod_spec(workload).clone();
        (spec["nodeName"], spec["terminationGracePeriodSeconds"]) = (json!(node), json!(0));
        let metadata = json!({"name": pod_name, "namespace": NAMESPACE, "ownerReferences": [owner]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        // A new PriorityClass takes a moment to reach admission.
        eventually("the pod to be admitted", async || self.cluster.create(&pod).await).await?;
        Ok(pod)
    }

    async fn login(&self, workload: &Value, pod: &Value) -> Result<PathBuf> {
        let Some(account) = pod["spec"]["serviceAccountName"].as_str() else {
            return Ok(Path::new("/dev/null").into());
        };
        let grants = permissions::grants(self.cluster, &self.objects, component(workload)).await?;
        permissions::allowed(self.cluster, &format!("system:serviceaccount:{NAMESPACE}:{account}"), &grants).await?;
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name(pod)});
        let request = serde_json::from_value(json!({"spec": {"audiences": [], "boundObjectRef": bound}}))?;
        let accounts = Api::<ServiceAccount>::namespaced(self.cluster.client(), NAMESPACE);
        let granted = accounts.create_token_request(account, &Default::default(), &request).await?;
        let mut config: Value = serde_json::from_slice(&fs::read(self.cluster.kubeconfig())?)?;
        config["users"][0]["user"]["token"] = json!(granted.status.context("no token was granted")?.token);
        self.cluster.sandbox.write(&format!("{}.kubeconfig", name(pod)), config.to_string())
    }

    /// The `NAME:PORT` of the Service that selects a component's pods, and the container's port behind it.
    fn service_of(&self, component: &str) -> Result<(String, u64)> {
        let workload = workload(&self.objects, component)?;
        let service = self.service_for(workload)?;
        let port = &service["spec"]["ports"][0];
        Ok((format!("{}:{}", name(service), port["port"]), port_number(workload, &port["targetPort"])?))
    }

    fn service_for(&self, workload: &Value) -> Result<&Value> {
        let labels = &workload["spec"]["template"]["metadata"]["labels"];
        let selects = |service: &&Value| {
            let selector = service["spec"]["selector"].as_object();
            selector.is_some_and(|selector| selector.iter().all(|(label, value)| labels[label] == *value))
        };
        of_kind(&self.objects, "Service").find(selects).context("no Service selects it")
    }

    /// No proxy serves cluster IPs here, so the API server is given a URL in place of each Service port that leads to
    /// this workload. As in Kubernetes, that is one whose target the pod has.
    async fn route_reviews(&self, workload: &Value, ports: &HashMap<u64, Port>) -> Result<()> {
        let service = self.service_for(workload)?;
        let url = |called: &Value| {
            assert_eq!((text(&called["name"]), text(&called["namespace"])), (name(service), NAMESPACE));
            let port = items(&service["spec"]["ports"]).iter().find(|port| port["port"] == called["port"])?;
            let port = &ports[&port_number(workload, &port["targetPort"]).ok()?];
            Some(json!({"service": null, "url": port.url("https") + text(&called["path"])}))
        };
        self.set_webhook_clients(url).await
    }

    /// Gives the webhooks their Service back.
    pub async fn restore_webhook(&self) -> Result<()> {
        self.set_webhook_clients(|service| Some(json!({"service": service, "url": null}))).await
    }

    /// `client` is given each webhook's rendered Service.
    async fn set_webhook_clients(&self, client: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        for configuration in self.objects.iter().filter(|object| object["webhooks"].is_array()) {
            let change =
                |it: &Value| Some(json!({"name": it["name"], "clientConfig": client(&it["clientConfig"]["service"])?}));
            let changes = Vec::from_iter(items(&configuration["webhooks"]).iter().filter_map(change));
            ensure!(!changes.is_empty(), "{} has no webhook for this pod", configuration["kind"]);
            let patch = Patch::Strategic(json!({"webhooks": changes}));
            self.cluster.locate(configuration)?.0.patch(name(configuration), &Default::default(), &patch).await?;
        }
        Ok(())
    }
}

async fn register_driver(registry: &Path) -> Result<()> {
    let socket = format!("unix://{}/local.berth.storage@reg.sock", registry.display());
    eventually("the agent's socket", async || {
        let status = RegistrationStatus { plugin_registered: true, error: String::new() };
        RegistrationClient::connect(socket.clone()).await?.notify_registration_status(status).await?;
        Ok(())
    })
    .await
}

fn port_number(workload: &Value, wanted: &Value) -> Result<u64> {
    let mut ports = containers(workload).flat_map(|container| items(&container["ports"]));
    let port = ports.find(|port| port["name"] == *wanted || port["containerPort"] == *wanted);
    port.and_then(|port| port["containerPort"].as_u64()).with_context(|| format!("there is no port {wanted}"))
}

/// As the kubelet probes: it checks no certificate.
async fn get(url: &str) -> Result<String> {
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let response = client.get(url).send().await?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{url} answered {status}: {body}");
    Ok(body)
}
