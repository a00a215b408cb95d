use berth_e2e::within;

use super::*;

const REBUILT_WITHIN: Duration = Duration::from_secs(30);

/// One group has 90Gi free and the other 100Gi. The cache would take any number of 60Gi volumes, the ledger only two.
pub async fn away_and_back_empty(stack: &Stack) -> Result<()> {
    let Stack { cluster, openebs, gateway, .. } = stack;
    gateway.gauge_reaches("berth_gateway_stale_seconds", 0).await?;
    cluster.nats.wipe()?;
    let (one, two) = tokio::try_join!(stack.place("one", "lvm", &["60Gi"]), stack.place("two", "lvm", &["60Gi"]))?;
    assert_ne!(one, two);
    cluster.create_all(fixtures::pod_with_claims("three", "lvm", &["60Gi"])).await?;
    stack.pending_because("three", "not enough room").await?;
    openebs.delay_reports(Duration::ZERO).await;
    openebs.set_group("l1", VolumeGroup::new("vg", Bytes::gib(150))).await?;
    eventually("the gateway to say how stale it is", async || {
        ensure!(gauge(gateway, "stale_seconds").await? >= 2);
        Ok(())
    })
    .await?;

    cluster.nats.start().await?;
    within(REBUILT_WITHIN, "all to be rebuilt", async || {
        gateway.gauge_reaches("berth_gateway_stale_seconds", 0).await?;
        ensure!(cluster.scheduled("three").await? == "l1");
        let jetstream = async_nats::jetstream::new(cluster.nats.client().await?);
        let estimates = jetstream.get_stream("KV_berth-outside").await?.cached_info().state.messages;
        ensure!(estimates == 2, "{estimates} estimates are saved");
        // It knows only what has been written to NATS again.
        let newcomer = cluster.service(Program::Gateway)?.start().await?;
        newcomer.gauge_reaches("berth_gateway_ranked_nodes", stack.nodes.len() as u64).await?;
        newcomer.kill();
        Ok(())
    })
    .await?;
    assert_eq!(openebs.refusals().await, 0);
    Ok(())
}

/// As after a power cut, when NATS itself may be a pod that waits for the scheduler.
pub async fn a_gateway_starts_with_no_rankings(stack: &Stack) -> Result<()> {
    let Stack { cluster, gateway, .. } = stack;
    cluster.nats.kill();
    gateway.restart().await?;
    cluster.create_all(fixtures::pod_with_claims("new", "lvm", &["1Gi"])).await?;
    stack.pending_because("new", "no storage capacity has been reported yet").await?;
    cluster.create_all([fixtures::pod("plain", &[]), fixtures::pod("returning", &["kept-0"])]).await?;
    tokio::try_join!(cluster.scheduled("plain"), cluster.scheduled("returning"))?;
    assert!(gauge(gateway, "stale_seconds").await? > 0);

    stack.flood("huge", 8192 + 256).await?;
    assert!(overflowed_decisions(gateway).await? > 0);
    assert_eq!(gateway.log().matches("the queue for NATS is full").count(), 1);

    cluster.nats.start().await?;
    within(REBUILT_WITHIN, "the pod that waited to be placed", async || cluster.scheduled("new").await).await?;
    Ok(())
}
