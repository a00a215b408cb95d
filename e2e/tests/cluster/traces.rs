//! Traces across the services, as an OTLP receiver gets them, and scheduling without that receiver.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use berth_crds::{LocalVolume, NodeStorage};
use berth_e2e::{
    Cluster, OtlpReceiver, Port, Program, ReceivedSpan, Scheduler, Service, ServiceBuilder, eventually, fixtures,
    scenario, scenarios,
};
use berth_model::{Driver, keys};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use regex::Regex;
use serde_json::json;
use tokio::net::TcpListener;

const NODE: &str = "traced-node";
const CLASS: &str = "traced-class";

const OF_NODE: (&str, &str) = ("k8s.node.name", NODE);
const POD: &str = "k8s.pod.name";
const CLAIM: &str = "k8s.persistentvolumeclaim.name";

struct Scene {
    cluster: Cluster,
    otlp: Port,
    gateway: Service,
    others: [Service; 4],
}

#[tokio::test]
async fn traces_cross_the_services_and_no_pod_waits_for_their_receiver() -> Result<()> {
    scenarios(async |run| {
        let otlp = Port::reserve()?;
        let receiver = OtlpReceiver::start(&otlp).await?;
        let scene = Scene::start(otlp).await?;

        scenario!(run, a_filter_call_leads_to_its_volumes(&scene, &receiver), "metrics_name_no_object");
        scenario!(run, a_report_leads_to_the_gateway(&scene, &receiver));
        scenario!(run, a_replayed_ranking_extends_no_trace(&scene, &receiver));
        scenario!(run, a_callers_trace_is_continued(&scene, &receiver));
        scenario!(run, metrics_name_no_object(&scene));
        receiver.stop().await?;
        scenario!(run, pods_are_placed_without_the_receiver(&scene));
        scenario!(run, an_untraced_call_leaves_no_annotation(&scene));
        Ok(())
    })
    .await
}

async fn a_filter_call_leads_to_its_volumes(scene: &Scene, receiver: &OtlpReceiver) -> Result<()> {
    let claims = scene.place("traced-pod").await?;
    let mut roots = BTreeSet::new();
    for name in &claims {
        let volume = scene.cluster.bound(name).await?;
        let about = [OF_NODE, (CLAIM, name), ("k8s.persistentvolume.name", &volume)];
        for last in [("node-agent", "make volume"), ("provisioner", "publish volume")] {
            let chain = lineage(receiver, last.1, &about).await?;
            let first = [("extender-gateway", "filter"), ("extender-gateway", "write plan")];
            assert_eq!(steps(&chain), [first[0], first[1], ("provisioner", "request volume"), last]);
            let filter = [(POD, "traced-pod"), ("k8s.namespace.name", "default"), ("berth.claims", &claims.join(","))];
            assert!(has(&chain[0], &filter) && has(&chain[1], &[OF_NODE]) && has(&chain[2], &about), "{chain:#?}");
            let carried = scene.cluster.get::<LocalVolume>(&volume).await?;
            assert_eq!(carried.traceparent(), Some(&*format!("00-{}-{}-01", chain[2].trace, chain[2].id)));
            roots.insert(chain[0].id.clone());
        }
    }
    assert_eq!(roots.len(), 1, "both volumes follow from one call");
    let is_stored = |span: &ReceivedSpan| span.name == "store" && roots.contains(&span.parent);
    assert_eq!(arrival(receiver, "the decision to be stored", is_stored).await?.service, "placement-ranker");
    Ok(())
}

async fn a_report_leads_to_the_gateway(scene: &Scene, receiver: &OtlpReceiver) -> Result<()> {
    scene.cluster.create(fixtures::node("reported")).await?;
    let storage =
        json!({"apiVersion": "berth.storage/v1", "kind": "NodeStorage", "metadata": {"name": "reported"}, "spec": {}});
    scene.cluster.create(storage).await?;
    // Too small for any claim here, as it has no agent.
    let pool = json!({
        "name": "tiny", "id": "tiny", "kind": "thick", "location": "tiny", "health": "healthy",
        "sizeBytes": 1024, "freeBytes": 1024, "granularityBytes": 1, "sizeEnforced": true,
    });
    scene.cluster.patch_status::<NodeStorage>("reported", json!({"status": {"pools": [pool]}})).await?;
    let node = [("k8s.node.name", "reported")];
    let chain = lineage(receiver, "apply ranking", &node).await?;
    let expected =
        [("capacity-collector", "report"), ("placement-ranker", "rank"), ("extender-gateway", "apply ranking")];
    assert_eq!(steps(&chain), expected);
    assert!(chain.iter().all(|span| has(span, &node)), "{chain:#?}");
    Ok(())
}

async fn a_replayed_ranking_extends_no_trace(scene: &Scene, receiver: &OtlpReceiver) -> Result<()> {
    scene.gateway.restart().await?;
    // A service exports in order, and this call comes after the gateway has read the stored rankings.
    let [claim, _] = scene.place("traced-after-restart").await?;
    lineage(receiver, "make volume", &[(CLAIM, &claim)]).await?;
    let applied = Vec::from_iter(receiver.spans().into_iter().filter(|span| span.name == "apply ranking"));
    let parents = BTreeSet::from_iter(applied.iter().map(|span| &span.parent));
    assert_eq!(parents.len(), applied.len(), "{applied:#?}");
    Ok(())
}

async fn a_callers_trace_is_continued(scene: &Scene, receiver: &OtlpReceiver) -> Result<()> {
    let (trace, caller) = ("0123456789abcdef0123456789abcdef", "00000000000000aa");
    scene.cluster.create(fixtures::claim("traced-huge", CLASS, "1Ti")).await?;
    for (name, header) in [
        ("unsampled", format!("00-{trace}-{caller}-00")),
        ("sampled", format!("00-{trace}-{caller}-01")),
        ("malformed", format!("00-{trace}")),
    ] {
        let mut pod = fixtures::pod(name, &["traced-huge"]);
        (pod["metadata"]["uid"], pod["metadata"]["namespace"]) = (name.into(), "default".into());
        let call = scene.gateway.http().post(scene.gateway.extender_url() + "/filter").header("traceparent", header);
        call.json(&json!({"Pod": pod, "NodeNames": [NODE]})).send().await?.error_for_status()?;
    }
    assert_eq!(steps(&lineage(receiver, "filter", &[(POD, "malformed")]).await?), [("extender-gateway", "filter")]);
    let continued = arrival(receiver, "the sampled call", |span| has(span, &[(POD, "sampled")])).await?;
    assert_eq!((&*continued.trace, &*continued.parent), (trace, caller));
    assert!(!receiver.spans().iter().any(|span| has(span, &[(POD, "unsampled")])));
    Ok(())
}

async fn metrics_name_no_object(scene: &Scene) -> Result<()> {
    let (label, word) = (Regex::new(r#"(\w+)="([^"]*)""#)?, Regex::new(r"^[\w.+-]{1,40}$")?);
    let mut names = BTreeSet::new();
    for service in scene.others.iter().chain([&scene.gateway]) {
        let metrics = service.metrics().await?;
        for series in metrics.lines().filter(|line| line.starts_with("berth_")) {
            for (_, [name, value]) in label.captures_iter(series).map(|found| found.extract()) {
                assert!(word.is_match(value) && !value.contains("traced") && !value.contains("pvc-"), "{series}");
                names.insert(name.to_owned());
            }
        }
    }
    let bounded = "action channel days driver health kind le outcome percent phase reason source state table verb zone";
    assert!(names.contains("verb") && names.iter().all(|name| bounded.split(' ').any(|it| it == name)), "{names:?}");
    Ok(())
}

async fn pods_are_placed_without_the_receiver(scene: &Scene) -> Result<()> {
    scene.place("refused-export").await?;
    let silent = TcpListener::bind(scene.otlp.address()).await?;
    scene.place("hanging-export").await?;
    let mut held = Vec::new();
    for _ in 0..=scene.others.len() {
        held.push(eventually("every service to begin an export", async || Ok(silent.accept().await?)).await?);
    }
    let [claim, _] = scene.place("hung-export").await?;
    assert!(scene.annotations(&claim).await?[1].is_some(), "the services are still tracing");
    Ok(())
}

/// With export off the gateway leaves alone what a claim had, which the provisioner then ignores as malformed.
async fn an_untraced_call_leaves_no_annotation(scene: &Scene) -> Result<()> {
    scene.gateway.kill();
    let address = scene.gateway.extender_url().replace("http://", "");
    for (pod, setting, left) in [
        ("off", ("OTEL_EXPORTER_OTLP_ENDPOINT", ""), Some("nonsense")),
        ("unsampled", ("OTEL_TRACES_SAMPLER", "always_off"), None),
    ] {
        let gateway = traced(&scene.cluster, Program::Gateway, &scene.otlp)?.env("BERTH_LISTEN", &address);
        let gateway = gateway.env(setting.0, setting.1).start().await?;
        let [plain, marked] = ["plain", "marked"].map(|kind| format!("{pod}-{kind}"));
        let mut claims = [&plain, &marked].map(|name| fixtures::claim(name, CLASS, "1Mi"));
        claims[1]["metadata"]["annotations"] = json!({keys::TRACEPARENT: "nonsense"});
        scene.cluster.create_all(claims).await?;
        scene.cluster.create(fixtures::pod(pod, &[&plain, &marked])).await?;
        scene.cluster.scheduled(pod).await?;
        assert_eq!(scene.annotations(&plain).await?, [None, None]);
        let [on_claim, on_volume] = scene.annotations(&marked).await?;
        // A claim can be bound on its sibling's plan before its own is written.
        let has_plan =
            scene.cluster.get::<PersistentVolumeClaim>(&marked).await?.annotations().contains_key(keys::PLAN);
        assert_eq!((on_claim.as_deref(), on_volume), (if has_plan { left } else { Some("nonsense") }, None));
        gateway.kill();
    }
    Ok(())
}

impl Scene {
    async fn start(otlp: Port) -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.start_controller_manager()?;
        tokio::try_join!(cluster.nats.start(), cluster.postgres.start())?;
        cluster.create_all([fixtures::node(NODE), fixtures::class(CLASS, Driver::Local, json!({}))]).await?;
        let pool =
            json!({"name": "pool", "directory": cluster.sandbox.directory("pool")?, "budget": "64Mi", "keepFree": 0});
        let config = cluster.sandbox.write("agent.json", json!({"pools": [pool]}).to_string())?;
        let service = |program| traced(&cluster, program, &otlp);
        let gateway = service(Program::Gateway)?.spawn()?;
        let others = [
            service(Program::Collector)?.spawn()?,
            service(Program::Ranker)?.spawn()?,
            // A provisioner that tires of waiting for the plan goes on without its trace.
            service(Program::Provisioner)?.env("BERTH_PLAN_WAIT", "5m").spawn()?,
            service(Program::Agent)?.env("BERTH_NODE_NAME", NODE).env("BERTH_CONFIG", config).spawn()?,
        ];
        tokio::try_join!(
            try_join_all(others.iter().chain([&gateway]).map(Service::ready)),
            cluster.start_scheduler(Scheduler::berth(&gateway.extender_url())),
        )?;
        Ok(Self { cluster, otlp, gateway, others })
    }

    /// Returns the pod's two claims, once they are bound and it has a node.
    async fn place(&self, pod: &str) -> Result<[String; 2]> {
        let claims = ["data", "log"].map(|kind| format!("{pod}-{kind}"));
        self.cluster.create_all(claims.iter().map(|name| fixtures::claim(name, CLASS, "1Mi"))).await?;
        self.cluster.create(fixtures::pod(pod, &[&claims[0], &claims[1]])).await?;
        assert_eq!(self.cluster.scheduled(pod).await?, NODE);
        Ok(claims)
    }

    /// The trace context on a bound claim, and on its LocalVolume.
    async fn annotations(&self, claim: &str) -> Result<[Option<String>; 2]> {
        let volume: LocalVolume = self.cluster.get(&self.cluster.bound(claim).await?).await?;
        let claim: PersistentVolumeClaim = self.cluster.get(claim).await?;
        Ok([claim.annotations(), volume.annotations()].map(|annotations| annotations.get(keys::TRACEPARENT).cloned()))
    }
}

/// An export that hangs outlasts the test's patience, so anything that waited for one would fail it.
fn traced(cluster: &Cluster, program: Program, otlp: &Port) -> Result<ServiceBuilder> {
    Ok(cluster
        .service(program)?
        .env("BERTH_LOG_LEVEL", "error")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", otlp.url("http"))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
        .env("OTEL_METRICS_EXPORTER", "none")
        .env("OTEL_BSP_SCHEDULE_DELAY", "50"))
}

fn has(span: &ReceivedSpan, attributes: &[(&str, &str)]) -> bool {
    attributes.iter().all(|(key, value)| span.attributes.get(*key).is_some_and(|found| found == value))
}

fn steps(chain: &[ReceivedSpan]) -> Vec<(&str, &str)> {
    chain.iter().map(|span| (span.service.as_str(), span.name.as_str())).collect()
}

async fn arrival(receiver: &OtlpReceiver, what: &str, is_it: impl Fn(&ReceivedSpan) -> bool) -> Result<ReceivedSpan> {
    eventually(what, async || {
        let spans = receiver.spans();
        spans.iter().find(|span| is_it(span)).cloned().with_context(|| format!("these came: {:?}", steps(&spans)))
    })
    .await
}

/// The span with this name and these attributes, after each of its ancestors from the root down.
async fn lineage(receiver: &OtlpReceiver, name: &str, attributes: &[(&str, &str)]) -> Result<Vec<ReceivedSpan>> {
    let mut chain = vec![arrival(receiver, name, |span| span.name == name && has(span, attributes)).await?];
    while !chain[0].parent.is_empty() {
        let parent = arrival(receiver, "a span's parent", |span| span.id == chain[0].parent).await?;
        ensure!(parent.trace == chain[0].trace, "{parent:?} is of another trace than {:?}", chain[0]);
        chain.insert(0, parent);
    }
    Ok(chain)
}
