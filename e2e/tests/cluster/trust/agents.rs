//! The agent's role and admission policy, on the real API server.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use berth_crds::{Boot, LocalVolume, NetworkVolume, NodeStorage, Phase, agent_lease_name, topology_value};
use berth_e2e::{Cluster, Kind, NAMESPACE, Objects, Program, Service, eventually, fixtures, helm::Release};
use berth_model::keys;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, ServiceAccount},
};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

const ACCOUNT: &str = "berth-node-agent";

/// A kubeconfig with the token that the kubelet would give the agent's pod on `node`.
async fn login(cluster: &Cluster, pod: &str, node: &str) -> Result<PathBuf> {
    let spec =
        json!({"nodeName": node, "serviceAccountName": ACCOUNT, "containers": [{"name": "agent", "image": "agent"}]});
    let metadata = json!({"name": pod, "namespace": NAMESPACE});
    cluster.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
    let request =
        json!({"spec": {"audiences": [], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}});
    let accounts = kube::Api::<ServiceAccount>::namespaced(cluster.client(), NAMESPACE);
    let granted =
        accounts.create_token_request(ACCOUNT, &Default::default(), &serde_json::from_value(request)?).await?;
    let mut config: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig())?)?;
    config["users"][0]["user"]["token"] = json!(granted.status.context("no token was granted")?.token);
    cluster.sandbox.write(&format!("{pod}.kubeconfig"), config.to_string())
}

/// Starts a real agent, and has it do each kind of write that a local volume takes.
async fn serve(cluster: &Cluster, id: &str, node: &str) -> Result<(Service, Objects)> {
    let mut object = fixtures::node(node);
    object["metadata"]["labels"] = json!({"rack": "1"});
    cluster.create(object).await?;
    let directory = cluster.sandbox.directory(&format!("{id} 'pool'; $(x) *"))?;
    let config = json!({"pools": [{"name": "data", "directory": directory, "budget": "10Mi", "keepFree": 0}]});
    let config = cluster.sandbox.write(&format!("{id}.json"), config.to_string())?;
    let kubeconfig = login(cluster, id, node).await?;
    let agent = cluster.service(Program::Agent)?.env("KUBECONFIG", &kubeconfig).env("BERTH_CONFIG", config);
    let agent = agent.env("BERTH_NODE_NAME", node).start().await?;
    let pool = cluster.get::<NodeStorage>(node).await?.status.context("no status")?.pools.remove(0).id;
    let spec = json!({"node": node, "poolId": pool, "bytes": 1 << 20, "intent": "Create"});
    let mut volume = berth_object("LocalVolume", id, spec);
    // The agent may not change annotations, so its writes have to keep this one.
    let trace = "00-0123456789abcdef0123456789abcdef-00000000000000aa-01";
    volume["metadata"]["annotations"] = json!({berth_model::keys::TRACEPARENT: trace});
    cluster.create(volume).await?;
    eventually("the agent's writes", async || {
        ensure!(cluster.get::<LocalVolume>(id).await?.phase() == Phase::Ready, "the volume is not ready");
        ensure!(cluster.get::<Node>(node).await?.labels().get(keys::NODE_TOPOLOGY) == Some(&topology_value(node)));
        kube::Api::<Lease>::namespaced(cluster.client(), NAMESPACE).get(&agent_lease_name(node)).await?;
        Ok(())
    })
    .await?;
    assert!(directory.join(format!("images/{id}.berth")).is_file());
    Ok((agent, Objects::connect(&kubeconfig).await?))
}

fn berth_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.storage/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn lease(name: &str, holder: &str) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": holder}})
}

fn refused<T>(outcome: Result<T>, reason: &str) -> Result<()> {
    let error = format!("{:#}", outcome.err().with_context(|| format!("allowed, in spite of {reason:?}"))?);
    ensure!(error.contains(reason), "{error} does not say {reason:?}");
    Ok(())
}

/// Replaces the status, as the agent does, with one value changed.
async fn set_status<K: Kind + Serialize>(
    cluster: &Cluster,
    by: &Objects,
    name: &str,
    pointer: &str,
    value: Value,
) -> Result<K> {
    let mut object = serde_json::to_value(cluster.get::<K>(name).await?)?;
    *object["status"].pointer_mut(pointer).with_context(|| format!("no {pointer}"))? = value;
    Ok(by.api::<K>().replace_status(name, &Default::default(), &serde_json::from_value(object)?).await?)
}

#[tokio::test]
async fn an_agent_writes_only_its_own_part_of_its_own_nodes_objects() -> Result<()> {
    let cluster = Cluster::start().await?;
    let chart = Release::new("berth", NAMESPACE).values(json!({"ceph": {"enabled": true}})).render().await?;
    for object in chart.iter().filter(|object| object["metadata"]["name"] == ACCOUNT) {
        cluster.create(object).await?;
    }
    let nodeless = Objects::connect(&cluster.service_account(ACCOUNT, &[]).await?).await?;
    eventually("the policy to hold", async || refused(nodeless.apply(lease("any", "")).await, "must name its node"))
        .await?;

    // Too long for a label and for a Lease's name.
    let long = vec!["b".repeat(61); 4].join(".");
    let ((_agent, a), _other) = tokio::try_join!(serve(&cluster, "a", "a"), serve(&cluster, "b", &long))?;

    let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
    refused(a.patch::<Node>(&long, label(keys::NODE_TOPOLOGY, json!("a"))).await, "only its own Node")?;
    for patch in [
        label(keys::NODE_TOPOLOGY, json!("b")),
        label("rack", Value::Null),
        label("zone", json!("1")),
        json!({"metadata": {"annotations": {"note": "1"}}}),
        json!({"spec": {"unschedulable": true}}),
    ] {
        refused(a.patch::<Node>("a", patch).await, "only by setting the label")?;
    }
    for (name, holder) in [(agent_lease_name(&long), "a"), ("provisioner".into(), "a"), (agent_lease_name("a"), "b")] {
        refused(a.apply(lease(&name, holder)).await, "only its own Lease")?;
    }
    refused(a.create(berth_object("NodeStorage", "c", json!({}))).await, "only its own NodeStorage")?;
    refused(a.create(berth_object("NodeStorage", "a", json!({"cordon": true}))).await, "a NodeStorage's spec")?;
    refused(set_status::<NodeStorage>(&cluster, &a, &long, "/pools", json!([])).await, "only its own NodeStorage")?;
    refused(set_status::<LocalVolume>(&cluster, &a, "b", "/phase", json!("Lost")).await, "own node's LocalVolumes")?;
    let erase = json!({"spec": {"intent": "Erase"}});
    refused(a.patch::<LocalVolume>("b", erase.clone()).await, "own node's LocalVolumes")?;
    for patch in [erase, json!({"metadata": {"finalizers": ["example.com/other"]}})] {
        refused(a.patch::<LocalVolume>("a", patch).await, "status and its own finalizer")?;
    }
    cluster.delete::<LocalVolume>("a").await?;
    cluster.gone::<LocalVolume>("a").await?;

    network_volumes(&cluster, &a).await
}

/// Mapping takes the kernel, so the agent's transitions are made here, with its token.
async fn network_volumes(cluster: &Cluster, a: &Objects) -> Result<()> {
    let boot = |id: &str| Boot { machine: "m".into(), id: id.into() };
    let attachment = |node| json!({"name": node, "uid": node});
    let grant = |node| json!({"node": node, "attachment": attachment(node), "mode": "ReadOnly"});
    let fence = |node, client, state| json!({"node": node, "attachment": attachment(node), "client": client, "boot": boot("1"), "state": state});
    let fences = [fence("a", "127.0.0.1:0/1", "Blocklisted"), fence("b", "127.0.0.1:0/2", "Blocklisted")];
    let shared = json!({"grants": [grant("a"), grant("b")], "fences": fences});
    for (name, access) in [("shared", shared), ("foreign", json!({"grants": [grant("b")]}))] {
        cluster
            .create(berth_object("NetworkVolume", name, json!({"pool": "rbd", "bytes": 1, "intent": "Keep"})))
            .await?;
        cluster.patch_status::<NetworkVolume>(name, json!({"status": {"phase": "Ready", "access": access}})).await?;
    }
    refused(set_status::<NetworkVolume>(cluster, a, "foreign", "/used", json!(true)).await, "a grant or a fence for")?;

    let mut volume = a.get::<NetworkVolume>("shared").await?;
    let (node, mapping) = ("a".into(), json!({"client": "127.0.0.1:0/3", "device": "/dev/rbd0", "boot": boot("1")}));
    volume.edit_status(|status| {
        status.used = true;
        status.access.report_clients(&node, &boot("1"), &[]);
        let attachment = status.access.may_map(&node)?.attachment.clone();
        anyhow::Ok(status.access.record_mapping(&node, &attachment, serde_json::from_value(mapping)?)?)
    })?;
    volume = a.api::<NetworkVolume>().replace_status("shared", &Default::default(), &volume).await?;
    // After a reboot, the recorded mapping becomes a fence.
    volume.edit_access(|access| access.report_clients(&node, &boot("2"), &[]));
    volume = a.api::<NetworkVolume>().replace_status("shared", &Default::default(), &volume).await?;
    let mut invented: Vec<_> = volume.access().fences.iter().map(|fence| json!(fence)).collect();
    assert_eq!(invented.len(), 3);
    invented.push(fence("a", "127.0.0.1:0/4", "Intended"));

    for (pointer, value, reason) in [
        ("/access/grants", json!([grant("a")]), "of its own grant"),
        ("/access/grants/0/mode", json!("ReadWrite"), "of its own grant"),
        ("/access/grants/1/node", json!("a"), "of its own grant"),
        ("/access/fences", json!(invented), "a fence"),
        ("/access/fences", json!([]), "a fence"),
        ("/access/fences/0/state", json!("Intended"), "a fence"),
        ("/access/fences/1/clean", json!(true), "a fence"),
        ("/phase", json!("Erased"), "the state of an image"),
        ("/used", json!(false), "the state of an image"),
    ] {
        refused(set_status::<NetworkVolume>(cluster, a, "shared", pointer, value).await, reason)?;
    }
    Ok(())
}
