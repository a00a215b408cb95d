use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use rustix::process::Signal;

use super::*;

const GAUGES: [&str; 5] = ["offers", "holds", "held_bytes", "refused_pods", "ranked_nodes"];

pub async fn missed_changes_are_made_up(stack: &Stack) -> Result<()> {
    let Stack { cluster, openebs, gateway, provisioner, .. } = stack;
    // With no provisioner, these claims stay held. Their node has 12Mi free.
    provisioner.kill();
    let node = cluster.scheduled("elsewhere").await?;
    let held = |name, size| fixtures::claim_on(&node, name, "local", size);
    cluster.create_all([held("dropped", "5Mi"), held("replaced", "1Mi")]).await?;
    cluster.create(fixtures::class("retired", Driver::OpenEbsLvm, json!({"volgroup": "vg"}))).await?;
    cluster.create_all([fixtures::claim("orphan", "retired", "1Gi"), fixtures::pod("hopeless", &["huge"])]).await?;
    gateway.gauge_reaches("berth_gateway_held_bytes", Bytes::mib(6).get()).await?;
    gateway.gauge_reaches("berth_gateway_refused_pods", 1).await?;
    let volume = cluster.bound("one-0").await?;

    // The changes follow the restart, as the kernel would otherwise keep their events for the paused gateway.
    gateway.signal(Signal::STOP)?;
    cluster.create(fixtures::namespace("newer-than-the-watches")).await?;
    cluster.restart_api_server().await?;
    cluster.delete::<StorageClass>("retired").await?;
    for pod in ["hopeless", "one"] {
        cluster.delete::<Pod>(pod).await?;
    }
    for claim in ["dropped", "replaced", "one-0"] {
        cluster.delete::<PersistentVolumeClaim>(claim).await?;
    }
    cluster.gone::<PersistentVolume>(&volume).await?;
    cluster.gone::<PersistentVolumeClaim>("dropped").await?;
    cluster.gone::<PersistentVolumeClaim>("replaced").await?;
    cluster.create_all([held("replaced", "3Mi"), held("added", "2Mi")]).await?;
    gateway.signal(Signal::CONT)?;

    let mut expected = Vec::new();
    for size in (10..=100).step_by(10).flat_map(|size| [size, size + 1]).map(Bytes::gib) {
        let mut nodes = Vec::new();
        for node in ["l0", "l1"] {
            nodes.extend((openebs.free(node).await >= size).then_some(node));
        }
        expected.push(("lvm", size, nodes));
    }
    expected.extend([("local", Bytes::mib(7), vec![node.as_str()]), ("local", Bytes::mib(8), Vec::new())]);
    let name = |size: &Bytes| format!("probe-{}", size.get());
    let probes = expected.iter().map(|(class, size, _)| fixtures::claim(&name(size), class, &size.to_quantity()));
    cluster.create_all(probes).await?;

    let fresh = cluster.service(Program::Gateway)?.start().await?;
    for gateway in [gateway, &fresh] {
        for (gauge, value) in GAUGES.into_iter().zip([0, 2, Bytes::mib(5).get(), 0, stack.nodes.len() as u64]) {
            gateway.gauge_reaches(&format!("berth_gateway_{gauge}"), value).await?;
        }
    }
    assert!(gateway.log().contains("the watch expired"));
    for (_, size, nodes) in &expected {
        eventually(&format!("both gateways to know where {size} fits"), async || {
            let answer = stack.filter(gateway, &name(size)).await?;
            let from_scratch = stack.filter(&fresh, &name(size)).await?;
            ensure!(answer == from_scratch, "one says {answer}, the fresh one {from_scratch}");
            ensure!(answer["NodeNames"] == json!(nodes), "it fits on {nodes:?}, and they say {answer}");
            Ok(())
        })
        .await?;
    }
    let (answer, from_scratch) = tokio::try_join!(stack.filter(gateway, "orphan"), stack.filter(&fresh, "orphan"))?;
    assert_eq!(answer, from_scratch, "the class is gone");
    fresh.kill();
    Ok(())
}
