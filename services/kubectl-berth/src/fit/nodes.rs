//! Nodes that are yet to be bought.

use anyhow::Result;
use berth_k8s::pv;
use berth_model::{Bytes, Driver, Health, NodeReport, keys};
use k8s_openapi::api::core::v1::NodeCondition;
use kube::ResourceExt;

use crate::{names, state::State, trial::is_fixture};

const MOST_NODES: usize = 5000;

#[derive(Clone, Debug)]
pub struct Addition {
    like: String,
    count: usize,
}

pub fn addition(text: &str) -> Result<Addition, String> {
    let (mut like, mut count) = (None, 1);
    for part in text.split(',').filter(|part| !part.trim().is_empty()) {
        match part.split_once('=').map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim())) {
            Some((key, node)) if key == "like" => like = Some(names::node(node)?),
            Some((key, number)) if key == "count" => {
                let number = number.parse().ok().filter(|number| *number <= MOST_NODES);
                count = number.ok_or_else(|| format!("count must be a number up to {MOST_NODES}"))?;
            }
            _ => return Err(format!("expected like=NODE or count=N, but got {:?}", part.trim())),
        }
    }
    Ok(Addition { like: like.ok_or("say which node the new ones are like, with like=NODE")?, count })
}

/// Each has its model's labels, taints, pools and DaemonSet pods, and none of its troubles or volumes.
pub fn add(state: &mut State, Addition { like, count }: &Addition) -> Result<()> {
    let (mut model, report) = (state.node(like)?.clone(), empty_report(state, like)?);
    let spec = model.spec.get_or_insert_default();
    spec.unschedulable = None;
    spec.taints.iter_mut().for_each(|taints| taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/")));
    let ready = NodeCondition { type_: "Ready".into(), status: "True".into(), ..<_>::default() };
    model.status.get_or_insert_default().conditions = Some(vec![ready]);
    let fixtures = Vec::from_iter(
        state.pods.iter().filter(|it| berth_k8s::pod::node(it) == Some(like) && is_fixture(it)).cloned(),
    );
    let own_names =
        [Some(like.clone()), model.labels().get(keys::HOSTNAME).cloned(), Some(berth_crds::topology_value(like))];
    let earlier = state.nodes.iter().filter(|node| node.name_any().starts_with(&format!("{like}+"))).count();
    for name in (1..=*count).map(|number| format!("{like}+{}", earlier + number)) {
        let mut node = model.clone();
        node.metadata.name = Some(name.clone());
        for (key, value) in node.labels_mut() {
            let is_domain = [keys::REGION, keys::ZONE, keys::RACK].concat().contains(&key.as_str());
            if !is_domain && own_names.iter().flatten().any(|own| own == value) {
                value.clone_from(&name);
            }
        }
        state.nodes.push(node);
        state.pods.extend(fixtures.iter().cloned().map(|mut pod| {
            pod.metadata.name = Some(format!("{}-{name}", pod.name_any()));
            pod.spec.get_or_insert_default().node_name = Some(name.clone());
            pod
        }));
        if let Some((figures, report)) = state.figures.as_mut().zip(report.clone()) {
            figures.reports.push((&NodeReport { node: name.into(), ..report }).into());
        }
    }
    Ok(())
}

fn empty_report(state: &State, node: &str) -> Result<Option<NodeReport>> {
    let report = state.figures.iter().flat_map(|figures| &figures.reports).find(|report| report.node == node);
    let Some(mut report) = report.cloned().map(NodeReport::try_from).transpose()? else { return Ok(None) };
    let before = report.pools.clone();
    // A driver that gives no sizes shows only what is free, so its volumes are added to that.
    let volumes_of = |driver: Driver| {
        let here = state
            .volumes
            .iter()
            .filter(|it| pv::driver(it) == driver && pv::node(it).is_some_and(|at| at.name.as_str() == node));
        let is_only_pool = before.iter().filter(|pool| pool.driver == driver).count() == 1;
        here.filter(|_| is_only_pool).filter_map(pv::capacity).sum::<Bytes>()
    };
    for pool in &mut report.pools {
        pool.free = if pool.driver.rules().reports_sizes { pool.size } else { pool.free + volumes_of(pool.driver) };
        (pool.health, pool.cordoned, pool.largest_volume) = (Health::Healthy, false, None);
        pool.volumes.clear();
        pool.volume_limit.iter_mut().for_each(|limit| limit.used = 0);
        if let Some(space) = &mut pool.shared {
            let sharing = before.iter().filter(|other| other.shared.as_ref().is_some_and(|it| it.id == space.id));
            space.free += sharing.flat_map(|other| &other.volumes).map(|volume| volume.bytes).sum();
        }
    }
    report.facts.satellite.iter_mut().for_each(|it| (it.online, it.stale) = (true, false));
    Ok(Some(report))
}
