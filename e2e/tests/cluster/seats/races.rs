use std::collections::BTreeSet;

use berth_model::keys;

use super::*;

const ROUNDS: usize = 10;

pub async fn a_burst_of_two_claim_pods_has_no_claim_refused(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    // Each claim of a third pod would fit on a node alone.
    cluster.create(fixtures::stateful_set("burst", 12, CLASS, &["20Gi", "20Gi"])).await?;
    let placed = stage.places(8).await?;
    for pod in (0..12).map(|pod| format!("burst-{pod}")).filter(|pod| !placed.contains_key(pod)) {
        cluster.unschedulable_for(&pod, "berth: not enough room").await?;
    }
    assert_eq!((stage.placed().await?.len(), stage.openebs.refusals().await), (8, 0));
    stage.clear().await
}

/// A node holds one of these pods. `BERTH_ROUNDS` asks for more rounds.
pub async fn no_node_is_overbooked_and_no_loser_is_tied_to_one(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let rounds = std::env::var("BERTH_ROUNDS").map_or(Ok(ROUNDS), |rounds| rounds.parse())?;
    let refusals = async || anyhow::Ok(stage.verdicts("seat").await? + stage.verdicts("full").await?);
    let before = refusals().await?;
    for round in 0..rounds {
        let names = |kind| Vec::from_iter((0..NODES.len()).map(|pod| format!("{kind}-{round}-{pod}")));
        let (databases, others) = (names("db"), names("web"));
        cluster.create_all(databases.iter().map(|name| fixtures::claim(name, CLASS, "1Gi"))).await?;
        let with_volumes = cluster.create_all(databases.iter().map(|name| asking(20, fixtures::pod(name, &[name]))));
        let without = async {
            // At the same moment, or while the volumes are being made.
            if round % 2 == 1 {
                eventually("a claim to be given a node", async || {
                    given_a_node(cluster).await?.pop().context("none is")
                })
                .await?;
            }
            cluster.create_all(others.iter().map(|name| asking(20, fixtures::pod(name, &[])))).await
        };
        tokio::try_join!(with_volumes, without)?;
        let placed = eventually("each pod to be bound, or to have failed and have no volume", async || {
            let (pods, placed) = (cluster.list::<Pod>().await?, stage.placed().await?);
            let has_tried = |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.conditions.is_some());
            ensure!(placed.len() >= NODES.len() && pods.iter().all(has_tried), "only {placed:?} are bound");
            let tied = given_a_node(cluster).await?;
            ensure!(
                tied.iter().all(|pod| placed.contains_key(pod)),
                "{tied:?} have nodes, but only {placed:?} are bound"
            );
            Ok(placed)
        })
        .await?;
        ensure!(BTreeSet::from_iter(placed.values()).len() == placed.len(), "round {round} overbooked: {placed:?}");
        stage.clear().await?;
    }
    ensure!(refusals().await? > before, "the schedulers never raced");
    Ok(())
}

async fn given_a_node(cluster: &Cluster) -> Result<Vec<String>> {
    let claims = cluster.list::<PersistentVolumeClaim>().await?;
    Ok(claims
        .iter()
        .filter(|claim| claim.annotations().contains_key(keys::SELECTED_NODE))
        .map(|it| it.name_any())
        .collect())
}
