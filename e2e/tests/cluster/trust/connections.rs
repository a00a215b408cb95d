//! Logins, TLS and permissions on NATS and Postgres.

use anyhow::{Context, Result, ensure};
use async_nats::{ConnectOptions, Event};
use berth_bus::{Bus, BusArgs};
use berth_e2e::{Cluster, Program, Service, Tls, eventually, fixtures, scenario, scenarios};
use berth_model::Bytes;
use berth_proto::v1::{AttachmentEvent, Decision};
use serde_json::json;
use tokio::sync::watch;
use uuid::Uuid;

use super::sockets;

const ON_NATS: [Program; 4] = [Program::Collector, Program::Ranker, Program::Gateway, Program::Broker];
const LOUD: &str = "async_nats=trace,sqlx=trace,berth_bus=trace,berth_history=trace";
const NODE: &str = "db.eu-1.example";
const ODD: &str = "a.* > b'); -- \"$1\" %s \\ é\r\n";

async fn logs(service: &Service, words: &[&str]) -> Result<()> {
    eventually(&format!("{} to log {words:?}", service.name()), async || {
        ensure!(service.log().lines().any(|line| words.iter().all(|word| line.contains(word))));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn services_work_over_tls_with_their_own_logins_and_listen_only_on_loopback() -> Result<()> {
    scenarios(async |run| {
        let mut cluster = Cluster::start().await?;
        let tls = Tls::issue(&cluster.sandbox, "ours")?;
        cluster.nats.require_tls(&tls);
        cluster.postgres.require_tls(&tls);
        tokio::try_join!(cluster.nats.start(), cluster.postgres.start(), cluster.create(fixtures::node(NODE)))?;
        let pool =
            json!({"name": "data", "directory": cluster.sandbox.directory("pool")?, "budget": "10Mi", "keepFree": 0});
        let config = cluster.sandbox.write("agent.json", json!({"pools": [pool]}).to_string())?;

        let mut services = Vec::new();
        for program in ON_NATS.into_iter().chain([Program::Provisioner, Program::Agent, Program::Webhook]) {
            let mut service = cluster.service(program)?.without_env("BERTH_HEALTH_ADDRESS");
            service = service.env("BERTH_LOG_LEVEL", LOUD);
            service =
                service.env("BERTH_NODE_NAME", NODE).env("BERTH_CONFIG", &config).env("BERTH_LISTEN", "127.0.0.1:0");
            services.push((program, service.spawn()?));
        }
        for (program, service) in &services {
            let serves = matches!(program, Program::Gateway | Program::Webhook);
            // The webhook is not registered here, so it never becomes ready.
            let probe = if *program == Program::Webhook { "/healthz" } else { "/readyz" };
            sockets::only_loopback(service, probe, 1 + usize::from(serves)).await?;
            if serves {
                sockets::default_is_loopback(*program)?;
            }
        }

        scenario!(run, names_arrive_as_text(&cluster, &tls));
        scenario!(run, logins_reach_only_their_own_subjects(&cluster));
        for (_, service) in &services {
            assert!(!service.log().contains("Permissions Violation"), "{} lacks a permission", service.name());
            has_no_password(&cluster, service);
            service.kill();
        }
        scenario!(run, refusals_are_explained(&cluster, &tls));
        Ok(())
    })
    .await
}

fn has_no_password(cluster: &Cluster, service: &Service) {
    for password in [&cluster.nats.password(service.name()), cluster.postgres.password()] {
        assert!(!service.log().contains(password), "{} logged a password", service.name());
    }
}

async fn names_arrive_as_text(cluster: &Cluster, tls: &Tls) -> Result<()> {
    let connect = async |program: Program| {
        let Tls { ca, cert, key } = tls.clone();
        let nats_url = cluster.nats.url_of(program.name());
        Bus::connect(
            &BusArgs { nats_url, nats_ca: Some(ca), nats_cert: Some(cert), nats_key: Some(key), nats_replicas: 1 },
            program.name(),
        )
        .await
    };
    let (gateway, broker) = (connect(Program::Gateway).await?, connect(Program::Broker).await?);
    gateway.save_outside(&ODD.into(), &ODD.into(), Bytes::mib(1));
    let time_unix_micros = berth_proto::unix_micros(std::time::SystemTime::now());
    gateway.outbox().send(Decision {
        id: Uuid::new_v4().to_string(),
        time_unix_micros,
        pod_name: ODD.into(),
        ..Default::default()
    });
    broker.outbox().send(AttachmentEvent { id: ODD.into(), time_unix_micros, node: ODD.into(), ..Default::default() });
    eventually("every name to arrive", async || {
        let saved = gateway.load_outside().await;
        ensure!(saved.get(&(ODD.into(), ODD.into())) == Some(&Bytes::mib(1)), "NATS has {saved:?}");
        let rankings = async_nats::jetstream::new(cluster.nats.client().await?).get_stream("KV_berth-rankings").await?;
        rankings.get_last_raw_message_by_subject("$KV.berth-rankings.db=2Eeu-1=2Eexample").await?;
        let query = "SELECT (SELECT min(node) FROM capacity_samples), (SELECT min(pod_name) FROM decisions),
                            (SELECT min(id) FROM attachment_events)";
        let names: (String, String, String) =
            sqlx::query_as(query).fetch_one(&mut cluster.postgres.connect().await?).await?;
        ensure!(names == (NODE.into(), ODD.into(), ODD.into()), "Postgres has {names:?}");
        Ok(())
    })
    .await
}

async fn logins_reach_only_their_own_subjects(cluster: &Cluster) -> Result<()> {
    let owners = [
        ("$KV.berth-reports.a", Some(Program::Collector)),
        ("$KV.berth-volume-reports.a", Some(Program::Collector)),
        ("berth.collector.capacity", Some(Program::Collector)),
        ("$KV.berth-rankings.a", Some(Program::Ranker)),
        ("$KV.berth-volume-rankings.a", Some(Program::Ranker)),
        ("$JS.API.CONSUMER.MSG.NEXT.berth-decisions.history", Some(Program::Ranker)),
        ("$KV.berth-outside.a", Some(Program::Gateway)),
        ("berth.gateway.decisions", Some(Program::Gateway)),
        ("berth.broker.attachments", Some(Program::Broker)),
        ("$JS.API.STREAM.PURGE.KV_berth-reports", Some(Program::Collector)),
        ("$JS.API.STREAM.UPDATE.KV_berth-rankings", Some(Program::Ranker)),
        ("$JS.API.STREAM.UPDATE.berth-decisions", Some(Program::Ranker)),
        ("$JS.ACK._.account.berth-decisions.history.1.1.1.1.0", Some(Program::Ranker)),
        ("$JS.API.STREAM.DELETE.KV_berth-reports", None),
        ("$JS.API.STREAM.PURGE.berth-decisions", None),
        ("$JS.API.STREAM.CREATE.other", None),
    ];
    for program in ON_NATS {
        let (errors, mut heard) = watch::channel(String::new());
        let options = ConnectOptions::new().event_callback(move |event| {
            if let Event::ServerError(error) = event {
                errors.send_replace(error.to_string().to_lowercase());
            }
            async {}
        });
        let client = cluster.nats.client_of(program.name(), options).await?;
        for (subject, _) in owners.iter().filter(|(_, owner)| *owner != Some(program)) {
            client.publish(*subject, "".into()).await?;
            let refusal = format!("permissions violation for publish to \"{}\"", subject.to_lowercase());
            let refused = tokio::time::timeout(
                std::time::Duration::from_secs(20),
                heard.wait_for(|error| error.contains(&refusal)),
            );
            refused.await.with_context(|| format!("{} may publish {subject}", program.name()))??;
        }
    }
    Ok(())
}

async fn refusals_are_explained(cluster: &Cluster, tls: &Tls) -> Result<()> {
    let (name, database) = (Program::Collector.name(), cluster.postgres.url());
    let collector =
        || anyhow::Ok(cluster.service(Program::Collector)?.env("BERTH_LOG_LEVEL", LOUD).args(["--leader-elect=false"]));
    let mistype = |url: &str| url.replace('@', "x@");
    let mistyped = collector()?.env("BERTH_NATS_URL", mistype(&cluster.nats.url_of(name)));
    let mistyped = mistyped.env("BERTH_DATABASE_URL", mistype(&database)).spawn()?;
    logs(&mistyped, &["WARN", "cannot connect to NATS", "authorization violation"]).await?;
    logs(&mistyped, &["WARN", "cannot connect to Postgres", "password authentication failed"]).await?;
    has_no_password(cluster, &mistyped);
    mistyped.kill();

    let other = Tls::issue(&cluster.sandbox, "theirs")?.ca;
    let database = database.replace(&*tls.ca.to_string_lossy(), &other.to_string_lossy());
    let wary = collector()?.env("BERTH_NATS_CA", other).env("BERTH_DATABASE_URL", database).spawn()?;
    logs(&wary, &["WARN", "cannot connect to NATS"]).await?;
    logs(&wary, &["async_nats::connector", "UnknownIssuer"]).await?;
    logs(&wary, &["WARN", "cannot connect to Postgres", "UnknownIssuer"]).await?;
    has_no_password(cluster, &wary);

    let Tls { ca, cert, key } = tls.clone();
    let anonymous = ConnectOptions::new().add_root_certificates(ca).add_client_certificate(cert, key);
    let refusal = anonymous.connect(cluster.nats.url().rsplit_once('@').context("no login")?.1).await.err();
    assert_eq!(refusal.map(|error| error.kind()), Some(async_nats::ConnectErrorKind::AuthorizationViolation));
    Ok(())
}
