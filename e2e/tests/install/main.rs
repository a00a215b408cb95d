//! docs/getting-started.md, followed on a node where every pod of the chart runs. `make test-install` runs it.

mod images;
mod node;
mod page;
mod tunnel;
mod user;

use std::{
    collections::BTreeSet,
    env,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    Cluster, Logs, NAMESPACE, Sandbox, Scheduler,
    helm::{Release, items, objects},
    within,
};
use berth_model::Bytes;
use serde_json::Value;
use tokio::{sync::Mutex, time::interval};

use self::{node::Node, page::Page, tunnel::Tunnel, user::User};

/// For each step. A dozen pods start at once on one emulated processor.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// Upgrades that together replace every pod. Twice the chart's pods at once starve each other into failing their probes.
const UPGRADES: [&[&str]; 4] =
    [&["agent", "nats", "postgres"], &["collector", "ranker", "broker"], &["provisioner", "webhook"], &["gateway"]];

#[tokio::test]
async fn getting_started_works_and_outlasts_an_upgrade_and_a_reboot() -> Result<()> {
    let began = Instant::now();
    let sandbox = Arc::new(Sandbox::new(Logs::Tails)?);
    let tunnel = Tunnel::open(&sandbox)?;
    let cluster = Cluster::start_with_pod_tokens_and(sandbox, &tunnel.api_server_flags).await?;
    cluster.start_controller_manager_with(&["*"])?;
    cluster.start_scheduler(Scheduler::stock()).await?;

    let page = Page::read()?;
    let user = User::new(&cluster)?;
    let release = Release::new("berth", NAMESPACE).values_file(user.write("berth.yaml", &page.values)?);
    let chart = release.kube_version(&cluster.client().apiserver_version().await?.git_version).render().await?;
    let node = Node::boot(&cluster, tunnel, &chart, &objects(&page.stateful_set)?).await?;

    let stage = Stage { page, user, node, chart, began };
    let outcome = stage.play().await;
    if let Err(error) = &outcome {
        println!("{error:#}");
        stage.print_evidence().await;
        if env::var_os("KEEP_GUEST").is_some() {
            let (kubeconfig, home) = (cluster.kubeconfig().display(), stage.node.home().display());
            println!("Until Ctrl-C, use KUBECONFIG={kubeconfig} and: berth-e2e in-guest {home} SCRIPT");
            tokio::signal::ctrl_c().await?;
        }
    }
    outcome
}

struct Stage {
    page: Page,
    user: User,
    node: Node,
    /// As rendered with the page's values.
    chart: Vec<Value>,
    began: Instant,
}

impl Stage {
    async fn play(&self) -> Result<()> {
        let Self { page, user, node, .. } = self;
        node.start().await?;
        self.report("the node is ready");

        node.run(&page.volume_group(&node.attach_disk("data", Bytes::gib(10)).await?)).await?;
        println!("{}", user.run(&page.install).await?);
        let installed = self.ready_containers().await?;
        self.healthy().await?;
        self.report("Berth is installed");

        user.write("diary.yaml", &page.stateful_set)?;
        user.run("kubectl apply -f diary.yaml").await?;
        self.starts("diary-1", &[]).await?;
        let first = self.starts("diary-0", &[]).await?;
        self.check_admission().await?;
        user.run(&page.delete_pod).await?;
        let second = self.starts("diary-0", &first).await?;
        ensure!(second.len() == 2, "the page promises two dates, and there are {second:?}");
        let history = self.history(&[]).await?;
        self.healthy().await?;
        self.report("the StatefulSet has its data");

        self.upgrade().await?;
        let upgraded = self.replaced(&installed).await?;
        user.run(&page.delete_pod).await?;
        let third = self.starts("diary-0", &second).await?;
        let history = self.history(&history).await?;
        self.healthy().await?;
        self.report("the upgrade has kept the data and the history");

        let other = self.starts("diary-1", &[]).await?;
        node.reboot().await?;
        node.start().await?;
        self.replaced(&upgraded).await?;
        self.starts("diary-1", &other).await?;
        let fourth = self.starts("diary-0", &third).await?;
        user.run(&page.delete_pod).await?;
        self.starts("diary-0", &fourth).await?;
        self.history(&history).await?;
        self.healthy().await?;
        self.report("the reboot has kept the data and the history");
        println!("{}", user.run("kubectl get pods --all-namespaces").await?);
        Ok(())
    }

    async fn upgrade(&self) -> Result<()> {
        let mut command = format!("helm upgrade berth deploy/chart --namespace {NAMESPACE} -f berth.yaml --wait");
        for components in UPGRADES {
            command.extend(components.iter().map(|name| format!(" --set {name}.resources.requests.memory=160Mi")));
            self.user.run(&command).await?;
            self.report(&format!("Helm has upgraded {}", components.join(", ")));
        }
        Ok(())
    }

    /// Waits until each workload of the chart has its pods, and all are ready or done. Returns the containers that run.
    async fn ready_containers(&self) -> Result<BTreeSet<String>> {
        patiently("every pod of the chart to be ready", async || self.containers().await).await
    }

    async fn containers(&self) -> Result<BTreeSet<String>> {
        let pods = self.user.json(&format!("kubectl get pods --namespace {NAMESPACE}")).await?;
        let pods = items(&pods["items"]);
        for workload in self.chart.iter().filter(|object| object["spec"]["template"].is_object()) {
            let labels = workload["spec"]["template"]["metadata"]["labels"].as_object().context("no labels")?;
            let is_its = |pod: &&Value| labels.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
            let (found, wanted) = (pods.iter().filter(is_its).count(), workload["spec"]["replicas"].as_u64());
            ensure!(found as u64 == wanted.unwrap_or(1), "{} has {found} pods", workload["metadata"]["name"]);
        }
        let mut containers = BTreeSet::new();
        for pod in pods.iter().filter(|pod| pod["status"]["phase"] != "Succeeded") {
            let (name, status) = (&pod["metadata"]["name"], &pod["status"]);
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            ensure!(items(&status["conditions"]).iter().any(is_ready), "{name} is not ready: {status}");
            containers.extend(items(&status["containerStatuses"]).iter().map(|it| it["containerID"].to_string()));
        }
        Ok(containers)
    }

    /// As [`Self::ready_containers`], once none of these is left.
    async fn replaced(&self, former: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        patiently("every container of the chart to be replaced", async || {
            let present = self.containers().await?;
            ensure!(present.is_disjoint(former), "{} are as before", present.intersection(former).count());
            Ok(present)
        })
        .await
    }

    async fn healthy(&self) -> Result<()> {
        self.user.run("kubectl wait nodestorage/vm --for=condition=Ready --timeout=10m").await?;
        let report = patiently("doctor to be clean", async || {
            let report = self.user.run("kubectl berth doctor").await?;
            ensure!(report.ends_with("\n0 faults, 0 warnings."), "{report}");
            Ok(report)
        });
        println!("{}", report.await?);
        Ok(())
    }

    /// The StatefulSet names no scheduler, so only the webhook can have given its pods Berth's.
    async fn check_admission(&self) -> Result<()> {
        let schedulers = self.user.run("kubectl get pods -o jsonpath='{.items[*].spec.schedulerName}'").await?;
        ensure!(schedulers == "berth berth", "the pods went to {schedulers}");
        let metrics = self.user.run("kubectl get --raw /metrics | grep ^apiserver_admission_webhook_request_total");
        let metrics = metrics.await?;
        for replica in ["bindings-1", "bindings-2"] {
            let answered = format!(r#"code="200",name="{replica}."#);
            ensure!(metrics.contains(&answered), "{replica} has not answered the API server:\n{metrics}");
        }
        Ok(())
    }

    /// Waits until the pod has added a date to its volume, which must still have the `earlier` ones. Returns them all.
    async fn starts(&self, pod: &str, earlier: &[String]) -> Result<Vec<String>> {
        let dates = patiently(&format!("{pod} to add a date to {earlier:?}"), async || {
            let log = self.user.run(&self.page.logs.replace("diary-0", pod)).await?;
            let dates: Vec<_> = log.lines().map(String::from).collect();
            ensure!(dates.last().is_some_and(|date| date.contains(" UTC ")) && dates != earlier, "it shows {dates:?}");
            Ok(dates)
        })
        .await?;
        ensure!(dates.starts_with(earlier), "{pod} had {earlier:?}, and has {dates:?}");
        Ok(dates)
    }

    /// Waits for one more ended attachment than the `earlier` ones, which must be unchanged. Returns them all.
    /// Their pods are gone and NATS keeps nothing through a restart, so only Postgres's volume can have kept them.
    async fn history(&self, earlier: &[Value]) -> Result<Vec<Value>> {
        patiently(&format!("history to add an attachment to {earlier:?}"), async || {
            let history = self.user.json("kubectl berth history pvc/data-diary-0").await?;
            let attachments = items(&history["attachments"]).iter();
            let ended: Vec<_> = attachments.filter(|it| !it["until"].is_null()).cloned().collect();
            ensure!(ended.len() == earlier.len() + 1 && ended.starts_with(earlier), "it is {history}");
            Ok(ended)
        })
        .await
    }

    fn report(&self, step: &str) {
        println!("after {:.0?}, {step}", self.began.elapsed());
    }

    async fn print_evidence(&self) {
        for command in [
            "kubectl get pods --all-namespaces",
            "kubectl get events --all-namespaces --field-selector type=Warning",
            "kubectl logs --namespace berth-system -l app.kubernetes.io/name=berth --all-containers --prefix --ignore-errors",
        ] {
            println!("{}", self.user.run(command).await.unwrap_or_else(|error| format!("{error:#}")));
        }
    }
}

/// As [`within`], but it asks seldom, since each question takes time from the guest.
async fn patiently<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let turns = Mutex::new(interval(Duration::from_secs(5)));
    within(PATIENCE, what, async || {
        turns.lock().await.tick().await;
        let outcome = attempt().await;
        turns.lock().await.reset();
        outcome
    })
    .await
}
