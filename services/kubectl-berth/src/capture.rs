//! The cluster at one moment, and a ledger built from it as the gateway builds its own. It has no offers.

use std::{collections::BTreeMap, time::Instant};

use anyhow::Result;
use berth_k8s::{Names, PodObject, address, claim, class, pv};
use berth_ledger::Ledger;
use berth_model::{Bytes, NodeName, NodeRanking, NodeReport, ObjectRef, PoolId, VolumeRanking};
use berth_placement::rank;
use berth_proto::v1::{ListOutsideUseRequest, ListRankingsRequest, ListReportsRequest, ListVolumeRankingsRequest};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use crate::{
    api::{Absent, all_pages, pages},
    context::Context,
};

/// What the gateway takes from NATS.
#[derive(Default)]
pub struct Rankings {
    pub nodes: Vec<NodeRanking>,
    pub volumes: Vec<VolumeRanking>,
    pub outside: Vec<(NodeName, PoolId, Bytes)>,
    /// Where no ranker is installed, these are ranked here.
    pub reports: Vec<NodeReport>,
}

/// What the gateway takes from the API server.
#[derive(Default)]
pub struct Objects {
    pub classes: Vec<StorageClass>,
    pub nodes: Vec<Node>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub volumes: Vec<PersistentVolume>,
    /// Pods that have a node may be among them.
    pub pods: Vec<Pod>,
    /// By the API server's clock.
    pub time: Option<Timestamp>,
}

pub struct Capture {
    pub ledger: Ledger,
    pub now: Instant,
    pub rankings: Vec<NodeRanking>,
    /// By name.
    pub nodes: Vec<Node>,
    pub classes: BTreeMap<String, StorageClass>,
    pub claims: BTreeMap<ObjectRef, PersistentVolumeClaim>,
    pub volumes: BTreeMap<String, PersistentVolume>,
}

impl Rankings {
    pub async fn read(context: &Context) -> Result<Self> {
        let mut ranker = match context.placement().await {
            Err(error) if error.is::<Absent>() => return Self::read_reports(context).await,
            ranker => ranker?,
        };
        let nodes = all_pages(pages!(ranker.list_rankings(ListRankingsRequest::default()).rankings)).await?;
        let volumes =
            all_pages(pages!(ranker.list_volume_rankings(ListVolumeRankingsRequest::default()).rankings)).await?;
        let outside = all_pages(pages!(ranker.list_outside_use(ListOutsideUseRequest::default()).pools)).await?;
        Ok(Self {
            nodes: nodes.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            volumes: volumes.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            outside: outside.into_iter().map(|it| (it.node.into(), it.pool_id.into(), Bytes::new(it.bytes))).collect(),
            reports: Vec::new(),
        })
    }

    pub async fn read_reports(context: &Context) -> Result<Self> {
        let mut collector = context.capacity().await?;
        let reports = all_pages(pages!(collector.list_reports(ListReportsRequest::default()).reports)).await?;
        Ok(Self { reports: reports.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?, ..Self::default() })
    }
}

impl Objects {
    /// Only pods that have no node are read.
    pub async fn read(context: &Context) -> Result<Self> {
        let (classes, nodes, claims, pods) = tokio::try_join!(
            context.list(),
            context.list(),
            context.list(),
            context.list_where::<Pod>("spec.nodeName=")
        )?;
        // After the claims, so that none is seen bound to a PV that is not.
        Ok(Self { classes, nodes, claims, pods, volumes: context.list().await?, time: context.server_time().await? })
    }
}

impl Capture {
    /// Rankings are read first: the ledger allows for figures that are older than its objects, not newer.
    pub async fn take(context: &Context) -> Result<Self> {
        let rankings = Rankings::read(context).await?;
        Self::of(Objects::read(context).await?, rankings)
    }

    pub fn of(objects: Objects, rankings: Rankings) -> Result<Self> {
        let Objects { classes, mut nodes, claims, volumes, pods, time } = objects;
        let (mut ledger, mut names) = (Ledger::default(), Names::default());
        let now = Instant::now();
        for class in &classes {
            ledger.set_class(class.name_any().into(), Some(class::read(class)));
        }
        nodes.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        for node in &nodes {
            ledger.set_node(&node.name_any().into(), Some(node.labels().clone()));
        }
        let claims = BTreeMap::from_iter(claims.into_iter().map(|claim| (address(&claim.metadata), claim)));
        for (at, claim) in &claims {
            ledger.set_claim(at.clone(), Some(claim::read(claim, &mut names)), now);
        }
        for volume in &volumes {
            ledger.set_pv(volume.name_any().into(), Some(pv::read(volume, &mut names, time)), now);
        }
        for pod in pods.iter().filter(|pod| berth_k8s::pod::node(pod).is_none()) {
            let pending = Some(pod_object(pod)?).filter(PodObject::is_pending);
            pending.into_iter().for_each(|pod| ledger.put_pod(pod.into_pod()));
        }

        let mut ranked = rankings.nodes;
        ranked.extend(rank_all(rankings.reports, &classes));
        rankings.outside.into_iter().for_each(|(node, pool, bytes)| ledger.restore_outside(&node, pool, bytes));
        ranked.iter().for_each(|ranking| ledger.put_ranking(ranking.clone(), now));
        rankings.volumes.into_iter().for_each(|ranking| ledger.set_locality(ranking.volume.clone(), Some(ranking)));
        ledger.caches_synced();
        ledger.rankings_complete();
        ledger.locality_complete();
        ledger.assume_reservations(now);
        ledger.review(now);
        Ok(Self {
            ledger,
            now,
            rankings: ranked,
            nodes,
            classes: classes.into_iter().map(|class| (class.name_any(), class)).collect(),
            claims,
            volumes: volumes.into_iter().map(|volume| (volume.name_any(), volume)).collect(),
        })
    }

    /// Adds classes that the cluster lacks, and works out which pools would serve them.
    pub fn add_classes(&mut self, classes: Vec<StorageClass>) {
        for class in classes {
            self.ledger.set_class(class.name_any().into(), Some(class::read(&class)));
            self.classes.insert(class.name_any(), class);
        }
        let reports = self.rankings.drain(..).map(|NodeRanking { node, version, facts, pools }| NodeReport {
            node,
            version,
            facts,
            pools: pools.into_iter().map(|ranked| ranked.pool).collect(),
        });
        self.rankings = rank_all(reports, self.classes.values());
        self.rankings.iter().for_each(|ranking| self.ledger.put_ranking(ranking.clone(), self.now));
    }

    /// Adds a claim, or replaces the one of its name.
    pub fn put_claim(&mut self, claim: PersistentVolumeClaim) {
        let at = address(&claim.metadata);
        self.ledger.set_claim(at.clone(), Some(claim::read(&claim, &mut Names::default())), self.now);
        self.claims.insert(at, claim);
    }
}

pub fn ledger_pod(pod: &Pod) -> Result<berth_model::Pod> {
    Ok(pod_object(pod)?.into_pod())
}

fn pod_object(pod: &Pod) -> Result<PodObject> {
    Ok(serde_json::from_value(serde_json::to_value(pod)?)?)
}

fn rank_all<'a>(
    reports: impl IntoIterator<Item = NodeReport>,
    classes: impl IntoIterator<Item = &'a StorageClass>,
) -> Vec<NodeRanking> {
    let classes = Vec::from_iter(classes.into_iter().filter_map(|class| class::parse(class).ok()?));
    reports.into_iter().map(|report| rank(&report, &classes)).collect()
}
