//! Node loss, with two brokers. No kubelet or node controller runs, so the tests write what those would.

mod failover;
mod reassignment;

use anyhow::{Result, ensure};
use berth_e2e::{Cluster, Program, Service, eventually};
use k8s_openapi::api::core::v1::Event;

async fn start_brokers(cluster: &Cluster, flags: &str) -> Result<[Service; 2]> {
    // With no election, so that they race.
    let start =
        async || cluster.service(Program::Broker)?.args(["--leader-elect=false"]).args(flags.split(' ')).start().await;
    Ok(tokio::try_join!(start(), start())?.into())
}

async fn is_told(cluster: &Cluster, object: &str, words: &str) -> Result<()> {
    eventually(&format!("an event on {object} with {words:?}"), async || {
        let events = cluster.list::<Event>().await?.into_iter();
        let about = events.filter(|event| event.involved_object.name.as_deref() == Some(object));
        let notes: Vec<_> = about.filter_map(|event| event.message).collect();
        ensure!(notes.iter().any(|note| note.contains(words)), "there are {notes:?}");
        Ok(())
    })
    .await
}
