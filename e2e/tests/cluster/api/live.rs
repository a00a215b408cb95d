//! The lists that come from the services' memory and from NATS.

use anyhow::{Result, ensure};
use berth_bus::{Bus, BusArgs, Writer};
use berth_e2e::{Cluster, NAMESPACE, eventually, fixtures};
use berth_model::{Bytes, Driver, Replica, Version, VolumeReport};
use berth_proto::v1::{
    ListOutsideUseRequest, ListRankingsRequest, ListReportsRequest, ListSourcesRequest, ListVolumeRankingsRequest,
    placement_client::PlacementClient,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use serde_json::json;
use tonic::{Code, transport::Channel};

use super::{Clients, all_pages, fails};

const NODES: [&str; 3] = ["a", "b.example", "c"];

/// The test then stands in for the collector of volumes, and for the gateway.
pub async fn the_ranker_waits_for_a_collector(cluster: &Cluster, mut ranker: PlacementClient<Channel>) -> Result<()> {
    eventually("the ranker to say what it waits for", async || {
        fails(ranker.list_rankings(ListRankingsRequest::default()).await, Code::Unavailable, "collector")
    })
    .await?;
    fails(ranker.list_volume_rankings(ListVolumeRankingsRequest::default()).await, Code::Unavailable, "not complete")?;

    let bus = Bus::connect(&BusArgs::new(cluster.nats.url()), "test").await?;
    let (reports, keys) =
        (Writer::<VolumeReport>::new(&bus), Vec::from_iter((0..1200).map(|at| format!("linstor/{at:04}"))));
    for key in &keys {
        let replicas = vec![Replica { node: "a".into(), current: true }];
        reports.put(&VolumeReport {
            volume: key.as_str().into(),
            version: Version { epoch: 1, sequence: 1 },
            replicas,
        });
    }
    reports.complete();
    let largest = ListVolumeRankingsRequest { page_size: i32::MAX, ..Default::default() };
    let pages =
        eventually("the volumes to be ranked", async || Ok(all_pages!(ranker, list_volume_rankings(largest).rankings)));
    let pages = pages.await?;
    assert_eq!(Vec::from_iter(pages.iter().map(Vec::len)), [1000, 200]);
    assert_eq!(Vec::from_iter(pages.concat().into_iter().map(|ranking| ranking.volume)), keys);

    let saved = [("a", "vg/thin", 1), ("a", "vg2", 2), ("b.example", "vg", 3)];
    saved.iter().for_each(|&(node, pool, used)| bus.save_outside(&node.into(), &pool.into(), Bytes::from(used)));
    let in_twos = ListOutsideUseRequest { page_size: 2, ..Default::default() };
    eventually("the gateway's estimates", async || {
        let pools = all_pages!(ranker, list_outside_use(in_twos).pools).concat();
        let found = Vec::from_iter(pools.iter().map(|pool| (&*pool.node, &*pool.pool_id, pool.bytes)));
        ensure!(found == saved, "they are {found:?}");
        Ok(())
    })
    .await
}

pub async fn lists_need_no_postgres(cluster: &Cluster, mut clients: Clients) -> Result<()> {
    cluster.create(fixtures::class("fast", Driver::Local, json!({}))).await?;
    let nodes = NODES.map(|node| cluster.add_directory_node(node, &[("data", "64Mi")]));
    let nodes = futures::future::try_join_all(nodes).await?;
    let in_twos = ListRankingsRequest { page_size: 2, ..Default::default() };
    eventually("every node to be ranked", async || {
        let pages = all_pages!(clients.placement, list_rankings(in_twos).rankings);
        let names = Vec::from_iter(pages.iter().map(|page| Vec::from_iter(page.iter().map(|it| it.node.as_str()))));
        ensure!(names == [&NODES[..2], &NODES[2..]], "the pages are {names:?}");
        let pools = pages.iter().flatten().flat_map(|ranking| &ranking.pools);
        ensure!(pools.flat_map(|pool| &pool.classes).filter(|class| class.name == "fast").count() == NODES.len());
        Ok(())
    })
    .await?;
    for (node, expected) in [("", &NODES[..]), ("b.example", &NODES[1..2]), ("b", &[])] {
        let request = ListReportsRequest { page_size: 1, node: node.into(), ..Default::default() };
        let reports = all_pages!(clients.capacity, list_reports(request).reports).concat();
        assert_eq!(Vec::from_iter(reports.iter().map(|report| report.node.as_str())), expected);
        assert!(reports.iter().all(|report| report.pools[0].size_bytes == Bytes::mib(64).get()));
    }

    nodes[2].agent.kill();
    let leases = Api::<Lease>::namespaced(cluster.client(), NAMESPACE);
    for lease in leases.list(&Default::default()).await? {
        if lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()) == Some(NODES[2]) {
            leases.delete(&lease.name_any(), &Default::default()).await?;
        }
    }
    let one_by_one = ListSourcesRequest { page_size: 1, ..Default::default() };
    eventually("the dead agent alone to be stale", async || {
        let sources = all_pages!(clients.capacity, list_sources(one_by_one).sources).concat();
        let found = Vec::from_iter(sources.iter().map(|it| (&*it.name, &*it.node, it.stale, it.stale_seconds > 0)));
        let expected = NODES.map(|node| ("node-agent", node, node == NODES[2], node == NODES[2]));
        ensure!(found == expected, "the sources are {sources:?}");
        Ok(())
    })
    .await
}

pub async fn rankings_outlast_nats(cluster: &Cluster, Clients { mut placement, .. }: Clients) -> Result<()> {
    cluster.nats.kill();
    eventually("the ranker to notice", async || {
        fails(placement.list_outside_use(ListOutsideUseRequest::default()).await, Code::Unavailable, "NATS")
    })
    .await?;
    assert_eq!(placement.list_rankings(ListRankingsRequest::default()).await?.get_ref().rankings.len(), NODES.len());
    Ok(())
}
