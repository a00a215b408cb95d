//! What every service shares, shown on attach-broker.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, Port, Program, Service, eventually};
use berth_runtime::{Change, watch};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Resource,
    core::{ObjectMeta, PartialObjectMeta},
    runtime::watcher,
};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpListener};

use crate::attachments::attachment;

async fn unready_because(service: &Service, reason: &str) -> Result<()> {
    eventually(reason, async || {
        let response = service.http().get(format!("{}/readyz", service.health_url())).send().await?;
        let answer = (response.status().as_u16(), response.text().await?);
        ensure!(answer == (503, format!("{reason}\n")), "/readyz answers {answer:?}");
        Ok(())
    })
    .await?;
    service.http().get(format!("{}/healthz", service.health_url())).send().await?.error_for_status()?;
    Ok(())
}

async fn announced(broker: &Service, count: u8) -> Result<()> {
    eventually("an announcement", async || {
        ensure!(broker.metric("berth_broker_events_total", &[]).await? == f64::from(count));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_service_earns_readiness_and_drains_on_a_signal() -> Result<()> {
    let cluster = Cluster::start().await?;

    // It starts with no API server, NATS or Postgres, and with an OTLP collector that never answers.
    let otlp = TcpListener::bind("127.0.0.1:0").await?;
    cluster.api_server().signal(Signal::STOP)?;
    let broker = cluster
        .service(Program::Broker)?
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", otlp.local_addr()?))
        .env("OTEL_METRIC_EXPORT_INTERVAL", "100")
        .args(["--leader-elect=false"])
        .spawn()?;
    unready_because(&broker, "waiting for volume attachments, nodes, volumes and pods").await?;
    cluster.api_server().signal(Signal::CONT)?;
    broker.ready().await?;
    let mut export = eventually("an OTLP connection", async || Ok(otlp.accept().await?.0)).await?;
    let mut exported = Vec::new();
    while !String::from_utf8_lossy(&exported).contains("attach-broker") {
        ensure!(eventually("an export", async || Ok(export.read_buf(&mut exported).await?)).await? > 0);
    }

    cluster.nats.start().await?;
    let jetstream = async_nats::jetstream::new(cluster.nats.client().await?);
    let stored = async || anyhow::Ok(jetstream.get_stream("berth-attachments").await?.cached_info().state.messages);
    cluster.create(attachment("first")).await?;
    eventually("the first event", async || (stored().await? == 1).then_some(()).context("it is not stored")).await?;

    // The drain lasts until NATS has taken the event that was accepted before the signal.
    cluster.nats.process()?.signal(Signal::STOP)?;
    cluster.create(attachment("second")).await?;
    announced(&broker, 2).await?;
    broker.signal(Signal::TERM)?;
    unready_because(&broker, "draining").await?;
    assert!(!broker.log().contains("stopped"));
    cluster.nats.process()?.signal(Signal::CONT)?;
    assert!(broker.exited().await?.success());
    assert_eq!(stored().await?, 2);
    for line in broker.log().lines() {
        let entry: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        assert!(entry["timestamp"].is_string() && entry["level"].is_string(), "{line}");
    }

    let ranker = cluster.service(Program::Ranker)?.start().await?;
    ranker.signal(Signal::INT)?;
    assert!(ranker.exited().await?.success());

    a_watch_outlives_unreadable_objects_and_restarts(&cluster).await
}

async fn a_watch_outlives_unreadable_objects_and_restarts(cluster: &Cluster) -> Result<()> {
    #[derive(Deserialize, Resource)]
    #[resource(inherit = ConfigMap)]
    struct WithData {
        metadata: ObjectMeta,
        data: Value,
    }

    let map = |name: &str, data: Value| {
        let metadata = json!({"name": name, "namespace": "default"});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    };
    let api = kube::Api::<WithData>::namespaced(cluster.client(), "default");
    let mut changes = watch(api, watcher::Config::default());
    let mut next = async || eventually("a change", async || changes.next().await.context("no more")).await;
    cluster.create(map("listed-unreadable", Value::Null)).await?;
    assert!(matches!(next().await?, Change::Synced));
    cluster.create(map("watched-unreadable", Value::Null)).await?;
    cluster.create(map("readable", json!({"key": "value"}))).await?;
    assert!(matches!(next().await?, Change::Applied(map) if map.data["key"] == "value"));
    // Whether the watch resumes or has to list again, it reports the deletion.
    cluster.restart_api_server().await?;
    cluster.delete::<ConfigMap>("readable").await?;
    assert!(matches!(next().await?, Change::Deleted(address) if address.to_string() == "default/readable"));

    let api = kube::Api::<PartialObjectMeta<ConfigMap>>::namespaced(cluster.client(), "default");
    let mut changes = watch(api, watcher::Config::default());
    let first = eventually("metadata", async || changes.next().await.context("no more")).await?;
    assert!(matches!(first, Change::Applied(map) if map.metadata.name.as_deref() == Some("listed-unreadable")));
    Ok(())
}

#[tokio::test]
async fn telemetry_goes_over_tls_or_nowhere_and_a_later_flag_wins() -> Result<()> {
    let (cluster, otlp, health) = (Cluster::start().await?, Port::reserve()?, Port::reserve()?);
    let tls = berth_e2e::Tls::issue(&cluster.sandbox, "otlp")?;
    let receiver = berth_e2e::OtlpReceiver::start_with_tls(&otlp, &tls).await?;
    let collector = cluster.service(Program::Collector)?.env("OTEL_EXPORTER_OTLP_ENDPOINT", otlp.url("https"));
    collector.env("OTEL_EXPORTER_OTLP_CERTIFICATE", &tls.ca).env("OTEL_BSP_SCHEDULE_DELAY", "100").start().await?;
    cluster.add_directory_node("a", &[("disk", "8Mi")]).await?;
    eventually("a span", async || receiver.spans().pop().context("none has come")).await?;

    let ranker = cluster.service(Program::Ranker)?.env("OTEL_EXPORTER_OTLP_ENDPOINT", "not a url");
    let ranker =
        ranker.args(["--health-address=127.0.0.1:0", &format!("--health-address=:{}", health.number())]).spawn()?;
    for host in ["127.0.0.1", "[::1]"] {
        let probe = async || {
            Ok(ranker
                .http()
                .get(format!("http://{host}:{}/readyz", health.number()))
                .send()
                .await?
                .error_for_status()?)
        };
        eventually(&format!("the ranker to be ready on {host}"), probe).await?;
    }
    assert!(ranker.log().contains("cannot use OTEL_EXPORTER_OTLP_ENDPOINT"));
    Ok(())
}

#[test]
fn a_bad_setting_is_named() -> Result<()> {
    let unused = Port::reserve()?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let taken = taken.local_addr()?.to_string();
    let cases = [
        ("BERTH_LOG_LEVEL", "inof", r#""inof" is not one of error, warn, info"#),
        ("BERTH_DRAIN_TIMEOUT", "10", "'--drain-timeout <DURATION>': time unit needed"),
        ("BERTH_NAMESPACE", "a/b", "'--namespace <NAMESPACE>': expected 1 to 63 lower-case letters"),
        ("BERTH_HEALTH_ADDRESS", "8080", "expected an IP address and a port"),
        ("BERTH_HEALTH_ADDRESS", &taken, "cannot listen on --health-address"),
        ("KUBECONFIG", "/no/such/file", "/no/such/file"),
    ];
    for (variable, value, message) in cases {
        let mut command = Command::new(Program::Broker.path()?);
        command.args(["--nats-url", &unused.url("nats"), "--database-url", &unused.url("postgres")]);
        let output = command.env_clear().env("KUBECONFIG", "/no/such/file").env(variable, value).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && said.contains(message), "{variable}={value}: {said}");
    }
    Ok(())
}
