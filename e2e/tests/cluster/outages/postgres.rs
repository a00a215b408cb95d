use async_nats::jetstream::stream::Config;

use super::*;

/// The ranker is killed too, with events in hand that it has not acknowledged.
pub async fn history_catches_up(stack: &Stack) -> Result<()> {
    let Stack { cluster, ranker, collector, .. } = stack;
    cluster.create(fixtures::claim("huge", "lvm", "1Ti")).await?;
    stack.place("kept", "local", &["4Mi"]).await?;
    cluster.postgres.kill();
    stack.place("first", "lvm", &["10Gi"]).await?;
    stack.flood("huge", 50).await?;
    is_failing(ranker).await?;
    ranker.restart().await?;
    is_failing(collector).await?;

    cluster.postgres.start().await?;
    every_decision_is_accounted_for(stack).await?;
    assert_eq!(overflowed_decisions(ranker).await?, 0);
    eventually("one sample of the group that the volume was made in", async || {
        let samples = "SELECT count(*) FROM capacity_samples WHERE size_bytes - free_bytes = 10737418240";
        let samples = cluster.postgres.count(samples).await?;
        ensure!(samples == 1, "there are {samples}");
        Ok(())
    })
    .await
}

pub async fn what_the_stream_drops_is_counted(stack: &Stack) -> Result<()> {
    let Stack { cluster, ranker, .. } = stack;
    let jetstream = async_nats::jetstream::new(cluster.nats.client().await?);
    let config = jetstream.get_stream("berth-decisions").await?.cached_info().config.clone();
    assert!(config.max_bytes > 0, "the stream has no bound");
    jetstream.update_stream(Config { max_bytes: 16 << 10, ..config.clone() }).await?;
    cluster.postgres.kill();
    stack.flood("huge", 1000).await?;

    cluster.postgres.start().await?;
    every_decision_is_accounted_for(stack).await?;
    assert!(overflowed_decisions(ranker).await? > 0);
    assert!(ranker.log().contains("history has a gap"));
    jetstream.update_stream(config).await?;
    Ok(())
}

async fn every_decision_is_accounted_for(stack: &Stack) -> Result<()> {
    eventually("every decision to be stored, or counted as lost", async || {
        let calls = async |labels| stack.gateway.metric("berth_gateway_request_seconds_count", labels).await;
        let made = (calls(&[]).await? - calls(&[("outcome", "indifferent")]).await?) as i64;
        let stored = stack.cluster.postgres.count("SELECT sum(1 + repeats)::bigint FROM decisions").await?;
        let lost = overflowed_decisions(&stack.ranker).await?;
        ensure!(made > 0 && stored + lost == made, "of {made}, {stored} are stored and {lost} lost");
        Ok(())
    })
    .await
}

async fn is_failing(service: &Service) -> Result<()> {
    eventually(&format!("{} to miss Postgres", service.name()), async || {
        ensure!(service.metric("berth_history_failures_total", &[]).await? > 0.0);
        Ok(())
    })
    .await
}
