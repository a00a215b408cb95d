//! `capacity`, `history` and `doctor`, and how the plugin finds the services, on one cluster that is then broken.

mod capacity;
mod discovery;
mod doctor;
mod habits;
mod history;
mod kubelet;
mod proxy;

use anyhow::{Context, Result, ensure};
use berth_e2e::{
    Cluster, DirectoryNode, NAMESPACE, Plugin, Process, Program, Scheduler, Service, THE_REST, fixtures, helm::Release,
    scenario, scenarios,
};
use berth_model::Driver;
use serde_json::{Value, json};

const COLLECTOR_POD: &str = "collector-0";

struct Stack {
    cluster: Cluster,
    plugin: Plugin,
    nodes: [DirectoryNode; 2],
    collector: Service,
    broker: Service,
}

#[tokio::test]
async fn the_plugin_shows_a_sound_cluster_and_a_broken_one_as_they_are() -> Result<()> {
    scenarios(async |run| {
        let stack = Stack::observing().await?;
        let cluster = &stack.cluster;
        scenario!(run, capacity::without_a_ranker(&stack));
        scenario!(run, doctor::only_observing(&stack));

        let [ranker, provisioner] = cluster.start_services([Program::Ranker, Program::Provisioner]).await?;
        let scheduler = stack.start_scheduler().await?;
        scenario!(run, history::of_a_claim_that_changes_hands(&stack), THE_REST);
        provisioner.kill();
        scenario!(
            run,
            capacity::with_a_volume_a_hold_and_a_forecast(&stack),
            "of_a_pool_and_a_node",
            "by_address_and_by_port_forward",
            "finds_planted_faults"
        );
        scenario!(run, history::of_a_pool_and_a_node(&stack));
        scenario!(run, doctor::finds_nothing(&stack));
        scenario!(run, habits::of_kubectl(&stack));
        scenario!(run, habits::as_another_user(&stack));
        scenario!(run, proxy::is_used_as_kubectl_uses_it(&stack));
        scenario!(run, habits::completion(&stack));
        scenario!(run, discovery::by_address_and_by_port_forward(&stack));

        scenario!(run, doctor::finds_planted_faults(&stack, &scheduler));
        cluster.postgres.kill();
        scenario!(
            run,
            capacity::without_postgres_or_a_leading_ranker(&stack, &ranker),
            "without_postgres_or_a_ranker",
            "when_services_hang_leave_or_move"
        );
        scenario!(run, history::without_postgres(&stack));
        scenario!(run, doctor::without_postgres_or_a_ranker(&stack));
        scenario!(run, discovery::when_services_hang_leave_or_move(&stack));
        Ok(())
    })
    .await
}

impl Stack {
    async fn observing() -> Result<Self> {
        let cluster = Cluster::start().await?;
        refused(&cluster.plugin(), &["capacity"], "Berth does not run in this cluster").await?;

        cluster.start_controller_manager()?;
        let class = |(name, pool)| fixtures::class(name, Driver::Local, json!({"pools": pool}));
        let (a, b, (), (), ()) = tokio::try_join!(
            cluster.add_directory_node("node-a", &[("ssd", "256Mi"), ("hdd", "512Mi")]),
            cluster.add_directory_node("node-b", &[("ssd", "128Mi")]),
            cluster.create_all([("fast", "ssd"), ("bulk", "hdd")].map(class)),
            cluster.postgres.start(),
            cluster.nats.start(),
        )?;
        let collector = cluster.service(Program::Collector)?.env("BERTH_LEADER_IDENTITY", COLLECTOR_POD);
        let (collector, broker) = tokio::try_join!(
            collector.args(["--forecast-period=1s"]).start(),
            cluster.service(Program::Broker)?.start()
        )?;
        Ok(Self { plugin: cluster.plugin(), cluster, nodes: [a, b], collector, broker })
    }

    /// From the chart's own ConfigMap, which is installed as it is.
    async fn start_scheduler(&self) -> Result<Process> {
        let chart = Release::new("berth", NAMESPACE).render().await?;
        let is_config =
            |object: &Value| object["kind"] == "ConfigMap" && object["metadata"]["name"] == "berth-scheduler";
        let map = chart.into_iter().find(is_config).context("the chart has no configuration")?;
        let mut config: Value = serde_saphyr::from_str(map["data"]["config.yaml"].as_str().unwrap_or_default())?;
        self.cluster.create(map).await?;
        let gateway = self.cluster.service(Program::Gateway)?.args([format!("--scheduler-lease={NAMESPACE}/berth")]);
        config["extenders"][0]["urlPrefix"] = gateway.start().await?.extender_url().into();
        let election = &mut config["leaderElection"];
        (election["leaseDuration"], election["renewDeadline"]) = ("5m".into(), "4m".into());
        self.cluster.start_scheduler(Scheduler { config, host: None }).await
    }

    /// The text of a run that exits with this status.
    async fn text(&self, args: &[&str], status: i32) -> Result<String> {
        let ran = self.plugin.run(args).await?;
        ensure!(ran.status == status && !ran.stdout.contains('\u{1b}'), "{ran:?}");
        println!("$ kubectl berth {}\n{}{}", args.join(" "), ran.stderr, ran.stdout);
        Ok(ran.stdout)
    }

    async fn refused(&self, args: &[&str], words: &str) -> Result<()> {
        refused(&self.plugin, args, words).await
    }
}

async fn refused(plugin: &Plugin, args: &[&str], words: &str) -> Result<()> {
    let ran = plugin.run(args).await?;
    ensure!(ran.status == 2 && ran.stdout.is_empty() && ran.stderr.contains(words), "no {words:?} in {ran:?}");
    println!("$ kubectl berth {}\n{}", args.join(" "), ran.stderr);
    Ok(())
}

/// These fields of each item of a list.
fn columns(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| fields.iter().map(|field| item[field].clone()).collect::<Value>();
    list.as_array().into_iter().flatten().map(row).collect()
}

/// Whether a line has all these words.
fn has_row(text: &str, words: &[&str]) -> bool {
    text.lines().any(|line| words.iter().all(|word| line.contains(word)))
}
