use std::{collections::BTreeSet, sync::Arc};

use berth_e2e::{Logs, Sandbox};

use super::*;
use crate::restores::turnstile;

/// The API server takes one write at a time. After each that begins a new step, the victim is killed.
#[tokio::test]
async fn a_move_outlives_the_death_of_each_process_at_each_step() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new(Logs::Tails)?);
    let (flags, mut writes) = turnstile::start(&sandbox).await?;
    let cluster = Cluster::start_with_api_flags(sandbox, &flags).await?;
    let start = async {
        let add = |name| cluster.add_directory_node(name, &[("disk", "10Mi")]);
        let (a, b, provisioner) = tokio::try_join!(add("a"), add("b"), prepare(&cluster, &[]))?;
        add_claims(&cluster, &a, &["data"]).await?;
        start_workload(&cluster, "db", &["data"]).await?;
        anyhow::Ok((a, b, provisioner))
    };
    let (a, b, provisioner) = tokio::select! {
        started = start => started?,
        () = async { while writes.recv().await.is_some() {} } => unreachable!("the turnstile has stopped"),
    };

    for (name, victim, target) in
        [("provisioner", &provisioner, &b), ("source", &b.agent, &a), ("target", &b.agent, &b)]
    {
        let mut steps = BTreeSet::new();
        let kill = async {
            while let Some(_write) = writes.recv().await {
                if steps.insert(step(&cluster, name).await?) {
                    victim.respawn()?;
                }
            }
            anyhow::Ok(())
        };
        let watch = async {
            begin(&cluster, name, "data", json!({"node": target.name})).await?;
            reaches(&cluster, name, MovePhase::Succeeded, "").await?;
            nothing_has_leaked(&cluster).await
        };
        tokio::select! {
            outcome = kill => outcome,
            outcome = watch => outcome,
        }
        .with_context(|| format!("with the {name} killed at {steps:#?}"))?;
        is_whole_on(&cluster, target, "data").await?;
        assert_eq!(cluster.scheduled("db-0").await?, target.name);
        assert!(steps.len() >= 15, "the {name} was killed only at {steps:#?}");
    }
    Ok(())
}

/// All that the protocol writes, less the certificates and the progress, which every restart changes.
async fn step(cluster: &Cluster, name: &str) -> Result<String> {
    let status = cluster.api::<VolumeMove>().get_opt(name).await?.and_then(|object| object.status).unwrap_or_default();
    let volumes = Vec::from_iter(cluster.list::<LocalVolume>().await?.into_iter().map(|volume| {
        let orders = volume.spec.transfer.as_ref().map(|orders| (orders.stage, orders.peer.is_some()));
        (volume.spec.intent, volume.phase(), orders, volume.status.map(|status| status.sealed))
    }));
    let pv = cluster.list::<PersistentVolume>().await?.pop();
    let pv = pv.map(|pv| (berth_k8s::pv::node(&pv).map(|node| node.name), pv.metadata.deletion_timestamp.is_some()));
    Ok(format!("{:?}", (status.phase, status.stopping.is_some(), status.switched_at.is_some(), volumes, pv)))
}
