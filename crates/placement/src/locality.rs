//! How near a node is to a pod's data.

use berth_model::{Domain, Labels, NodeName, VolumeRanking, VolumeReport};

pub const TOP_SCORE: u8 = 10;
const SAME_RACK: u8 = 6;
const SAME_ZONE: u8 = 4;
const SAME_REGION: u8 = 2;

pub fn rank_volume<'a>(
    report: &VolumeReport,
    labels_of: impl Fn(&NodeName) -> Option<&'a Labels>,
    last_attached: Option<NodeName>,
) -> VolumeRanking {
    let current = report.replicas.iter().filter(|replica| replica.current);
    let mut near: Vec<Domain> = current.filter_map(|replica| labels_of(&replica.node)).map(Domain::of).collect();
    near.retain(|domain| *domain != Domain::default());
    near.sort_unstable();
    near.dedup();
    VolumeRanking {
        volume: report.volume.clone(),
        version: report.version,
        replicas: report.replicas.clone(),
        near,
        last_attached,
    }
}

/// A score from 0 to 10 for each node: the mean over the volumes, with ties going to where they were last attached.
pub fn locality_scores(volumes: &[&VolumeRanking], nodes: &[(&str, &Domain)]) -> Vec<u8> {
    let mean = |(name, domain): &(&str, &Domain)| {
        let sum: usize = volumes.iter().map(|volume| usize::from(nearness(volume, name, domain))).sum();
        (sum / volumes.len().max(1)) as u8
    };
    let mut scores: Vec<u8> = nodes.iter().map(mean).collect();
    let was_attached = |name: &str| {
        volumes.iter().any(|volume| volume.last_attached.as_ref().is_some_and(|node| node.as_str() == name))
    };
    let familiar: Vec<usize> = (0..nodes.len()).filter(|node| was_attached(nodes[*node].0)).collect();
    // The top score cannot rise, so there it is the others that give way.
    let at_top = familiar.iter().any(|node| scores[*node] == TOP_SCORE);
    for (node, score) in scores.iter_mut().enumerate() {
        match familiar.contains(&node) {
            true if *score < TOP_SCORE - 1 => *score += 1,
            false if at_top && *score == TOP_SCORE => *score -= 1,
            _ => {}
        }
    }
    scores
}

fn nearness(volume: &VolumeRanking, name: &str, domain: &Domain) -> u8 {
    if volume.replicas.iter().any(|replica| replica.current && replica.node.as_str() == name) {
        return TOP_SCORE;
    }
    let closeness = |other: &Domain| match domain {
        _ if domain.region != other.region => 0,
        Domain { rack: Some(_), .. } if domain == other => SAME_RACK,
        Domain { zone: Some(_), .. } if domain.zone == other.zone => SAME_ZONE,
        Domain { region: Some(_), .. } => SAME_REGION,
        _ => 0,
    };
    volume.near.iter().map(closeness).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use berth_model::{Replica, Version, keys};

    use super::*;

    /// Nodes are named by region, zone, rack and number.
    const NODES: [&str; 6] = ["eu.a.1.x", "eu.a.1.y", "eu.a.2.x", "eu.b.1.x", "us.a.1.x", "unlabelled"];

    fn labels(node: &str) -> Labels {
        let keys = [keys::REGION[0], keys::ZONE[1], keys::RACK[0]].map(String::from);
        keys.into_iter().zip(node.split('.').map(String::from)).filter(|_| node.contains('.')).collect()
    }

    fn scores(volumes: &[&[(usize, bool)]], last_attached: Option<usize>) -> Vec<u8> {
        let all = NODES.map(labels);
        let rank = |replicas: &&[(usize, bool)]| {
            let replicas = replicas
                .iter()
                .map(|(node, current)| Replica { node: NODES[*node].into(), current: *current })
                .collect();
            let report = VolumeReport { volume: "v".into(), version: Version::default(), replicas };
            let labels_of = |node: &NodeName| Some(&all[NODES.iter().position(|name| *name == node.as_str())?]);
            rank_volume(&report, labels_of, last_attached.map(|node| NODES[node].into()))
        };
        let (rankings, domains): (Vec<_>, _) = (volumes.iter().map(rank).collect(), all.each_ref().map(Domain::of));
        locality_scores(&rankings.iter().collect::<Vec<_>>(), &NODES.into_iter().zip(&domains).collect::<Vec<_>>())
    }

    #[test]
    fn the_node_comes_first_then_its_rack_zone_and_region() {
        assert_eq!(scores(&[&[(0, true), (4, false)]], None), [10, 6, 4, 2, 0, 0]);
        assert_eq!(scores(&[&[(5, true)]], None), [0, 0, 0, 0, 0, 10]);
    }

    #[test]
    fn a_pods_volumes_add_up() {
        assert_eq!(scores(&[&[(0, true), (4, true)], &[(4, true)]], None), [5, 3, 2, 1, 10, 0]);
    }

    #[test]
    fn the_last_attachment_only_breaks_ties() {
        assert_eq!(scores(&[&[(0, true), (4, true)]], Some(4)), [9, 6, 4, 2, 10, 0]);
        assert_eq!(scores(&[&[(0, true)]], Some(2)), [10, 6, 5, 2, 0, 0]);
    }
}
