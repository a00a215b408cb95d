use std::{collections::BTreeSet, os::unix::fs::FileExt, sync::Arc};

use berth_e2e::{Logs, Sandbox};

use super::*;
use crate::restores::turnstile;

/// The API server takes one write at a time. After each that begins a new step, the provisioner and both agents are killed.
#[tokio::test]
async fn a_snapshot_and_its_restore_outlive_a_crash_at_each_step() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new(Logs::Tails)?);
    let (flags, mut writes) = turnstile::start(&sandbox).await?;
    let cluster = Cluster::start_with_api_flags(sandbox, &flags).await?;
    let image = |node: &DirectoryNode, name: &str| node.pool_path("disk").join(format!("images/{name}.berth"));
    let data = Vec::from_iter((0..1 << 20).map(|at: u32| at.wrapping_mul(at).to_be_bytes()[1] | 1));
    let start = async {
        cluster.start_controller_manager()?;
        let snapshots = Snapshots::start(&cluster).await?;
        cluster.create(fixtures::class("local", Driver::Local, json!({}))).await?;
        let add = |name| cluster.add_image_node(name, &[("disk", "32Mi")]);
        let provisioner = cluster.service(Program::Provisioner)?.args(["--plan-wait=100ms", "--leader-elect=false"]);
        let (a, b, provisioner) = tokio::try_join!(add("a"), add("b"), provisioner.start())?;
        cluster.create(fixtures::claim_on("a", "source", "local", "8Mi")).await?;
        fs::File::options().write(true).open(image(&a, &cluster.bound("source").await?))?.write_all_at(&data, 0)?;
        anyhow::Ok((a, b, provisioner, snapshots))
    };
    let (a, b, provisioner, snapshots) = tokio::select! {
        started = start => started?,
        () = async { while writes.recv().await.is_some() {} } => unreachable!("the turnstile has stopped"),
    };

    let mut steps = BTreeSet::new();
    let kill = async {
        while let Some(_write) = writes.recv().await {
            if steps.insert(step(&cluster).await?) {
                [&provisioner, &a.agent, &b.agent].iter().try_for_each(|victim| victim.respawn())?;
            }
        }
        anyhow::Ok(())
    };
    let work = async {
        snapshots.take("nightly", "source").await?;
        snapshots.ready("nightly").await?;
        cluster.create(Snapshots::restore(fixtures::claim_on("b", "restored", "local", "12Mi"), "nightly")).await?;
        let (source, restored) = (cluster.bound("source").await?, cluster.bound("restored").await?);
        let found = fs::read(image(&b, &restored))?;
        ensure!(found.len() == 12 << 20 && found.starts_with(&data), "the claim was bound to a part of its data");
        ensure!(!b.pool_path("disk").join(format!("records/{restored}.blank")).exists(), "it could be formatted");
        snapshots.delete("nightly").await?;
        only_these_are_left(&cluster, &[&source, &restored]).await
    };
    tokio::select! {
        outcome = kill => outcome,
        outcome = work => outcome,
    }
    .with_context(|| format!("with kills at {steps:#?}"))?;
    assert!(steps.len() >= 15, "there were kills only at {steps:#?}");
    Ok(())
}

/// All that is written, less the certificates and the progress, which every restart changes.
async fn step(cluster: &Cluster) -> Result<String> {
    let step = |volume: LocalVolume| {
        let orders = volume.spec.transfer.as_ref().map(|orders| orders.peer.is_some());
        (volume.volume_name().is_snapshot(), volume.spec.intent, volume.phase(), volume.reason().to_owned(), orders)
    };
    Ok(format!("{:?}", Vec::from_iter(cluster.list::<LocalVolume>().await?.into_iter().map(step))))
}
