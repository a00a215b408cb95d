use std::sync::Arc;

use anyhow::Context;
use berth_e2e::{Logs, Sandbox};
use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn no_snapshot_of_a_pods_provisioning_loses_a_file() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new(Logs::Tails)?);
    let (mut flags, mut writes) = turnstile::start(&sandbox).await?;
    // With no cache to go stale, the API server need not be started again for each snapshot.
    flags.push("--watch-cache=false".into());
    let cluster = Cluster::start_with_api_flags(sandbox, &flags).await?;
    let controllers = cluster.start_volume_controllers()?;

    let prepare = async {
        create_class(&cluster).await?;
        cluster.create_all(CLAIMS.map(|(name, size)| fixtures::claim(name, "local", size))).await?;
        let (node, services) = tokio::try_join!(
            cluster.add_directory_node("a", &[("disk", "30Mi")]),
            cluster.start_services([Program::Provisioner, Program::Collector, Program::Ranker, Program::Gateway]),
        )?;
        let scheduler = cluster.start_scheduler(Scheduler::berth(&services[3].extender_url())).await?;
        anyhow::Ok((node, services, scheduler))
    };
    let (node, services, scheduler) = tokio::select! {
        prepared = prepare => prepared?,
        () = async { while writes.recv().await.is_some() {} } => unreachable!("the turnstile has stopped"),
    };

    let mut snapshots = Vec::new();
    let record = async {
        loop {
            let write = writes.recv().await.context("the turnstile has stopped")?;
            let file = cluster.sandbox.path().join(format!("{}.snapshot", snapshots.len()));
            cluster.etcd().save(&file).await?;
            snapshots.push((file, write.what.clone()));
            if write.what.contains("/binding") {
                break;
            }
        }
        drop(writes);
        Ok(())
    };
    tokio::try_join!(record, cluster.create(fixtures::pod("db", &CLAIMS.map(|(name, _)| name))))?;
    let creations = snapshots.iter().filter(|(_, what)| what.contains("create") && what.contains("localvolumes"));
    assert_eq!(creations.count(), 2, "one snapshot must have half of the batch: {snapshots:#?}");
    let data = Data::write(&cluster, &node).await?;

    scheduler.kill();
    services.iter().for_each(|service| service.kill());
    let provisioner = provisioner(&cluster)?.args(["--leader-elect=false"]).spawn()?;
    for (file, what) in &snapshots {
        [&controllers, &provisioner, &node.agent].iter().for_each(|process| process.kill());
        // It would find etcd away, and wait a second before it tried again.
        cluster.api_server().signal(Signal::STOP)?;
        cluster.etcd().restore(file).await?;
        cluster.api_server().signal(Signal::CONT)?;
        controllers.respawn()?;
        // The worst order: the provisioner acts on the snapshot before the agent can say what is on the disk.
        provisioner.restart().await?;
        node.agent.respawn()?;
        data.is_with_its_claims(&cluster).await.with_context(|| format!("in the snapshot after {what}"))?;
    }
    assert!(node.agent.log().contains("its data stays"), "no snapshot had a batch undone");
    Ok(())
}
