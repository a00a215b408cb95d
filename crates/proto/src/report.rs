use berth_model::{
    MAX_POOLS_PER_NODE, NodeFacts, NodeRanking, NodeReport, RankedPool, Satellite, ServedClass, Version,
};

use crate::{pool::decode_pool, v1};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConversionError {
    #[error("the message has no {0}")]
    Missing(&'static str),
    #[error("the node has {0} pools; the limit is {MAX_POOLS_PER_NODE}")]
    TooManyPools(usize),
    #[error("an overcommit of {0} thousandths is out of range")]
    Overcommit(u32),
    #[error("the selector of shared pools is unreadable: {0}")]
    Selector(String),
}

impl From<Version> for v1::Version {
    fn from(Version { epoch, sequence }: Version) -> Self {
        Self { epoch, sequence }
    }
}

impl From<&NodeReport> for v1::NodeReport {
    fn from(report: &NodeReport) -> Self {
        let pools = report.pools.iter().map(Into::into).collect();
        Self {
            node: report.node.to_string(),
            version: Some(report.version.into()),
            facts: Some((&report.facts).into()),
            pools,
        }
    }
}

impl TryFrom<v1::NodeReport> for NodeReport {
    type Error = ConversionError;

    fn try_from(report: v1::NodeReport) -> Result<Self, ConversionError> {
        let (node, version) = identify(report.node, report.version)?;
        Ok(Self { node, version, facts: decode_facts(report.facts)?, pools: known_pools(report.pools, decode_pool)? })
    }
}

impl From<&NodeRanking> for v1::NodeRanking {
    fn from(ranking: &NodeRanking) -> Self {
        let served = |class: &ServedClass| v1::ServedClass { name: class.name.to_string(), uid: class.uid.to_string() };
        let ranked = |ranked: &RankedPool| v1::RankedPool {
            pool: Some((&ranked.pool).into()),
            classes: ranked.classes.iter().map(served).collect(),
        };
        let pools = ranking.pools.iter().map(ranked).collect();
        Self {
            node: ranking.node.to_string(),
            version: Some(ranking.version.into()),
            facts: Some((&ranking.facts).into()),
            pools,
        }
    }
}

impl TryFrom<v1::NodeRanking> for NodeRanking {
    type Error = ConversionError;

    fn try_from(ranking: v1::NodeRanking) -> Result<Self, ConversionError> {
        let (node, version) = identify(ranking.node, ranking.version)?;
        Ok(Self {
            node,
            version,
            facts: decode_facts(ranking.facts)?,
            pools: known_pools(ranking.pools, decode_ranked_pool)?,
        })
    }
}

impl From<&NodeFacts> for v1::NodeFacts {
    fn from(facts: &NodeFacts) -> Self {
        Self {
            satellite: facts.satellite.map(|Satellite { online, stale }| v1::Satellite { online, stale }),
            shared_by: facts.shared_by.as_ref().map(|selector| serde_json::json!(selector).to_string()),
        }
    }
}

fn decode_facts(facts: Option<v1::NodeFacts>) -> Result<NodeFacts, ConversionError> {
    let v1::NodeFacts { satellite, shared_by } = facts.unwrap_or_default();
    let shared_by = shared_by.map(|text| serde_json::from_str(&text)).transpose();
    Ok(NodeFacts {
        satellite: satellite.map(|v1::Satellite { online, stale }| Satellite { online, stale }),
        shared_by: shared_by.map_err(|error| ConversionError::Selector(error.to_string()))?,
    })
}

pub(crate) fn identify<Name: From<String>>(
    name: String,
    version: Option<v1::Version>,
) -> Result<(Name, Version), ConversionError> {
    if name.is_empty() {
        return Err(ConversionError::Missing("name"));
    }
    let v1::Version { epoch, sequence } = version.ok_or(ConversionError::Missing("version"))?;
    Ok((name.into(), Version { epoch, sequence }))
}

fn known_pools<Wire, Model>(
    pools: Vec<Wire>,
    decode: fn(Wire) -> Result<Option<Model>, ConversionError>,
) -> Result<Vec<Model>, ConversionError> {
    if pools.len() > MAX_POOLS_PER_NODE {
        return Err(ConversionError::TooManyPools(pools.len()));
    }
    pools.into_iter().filter_map(|pool| decode(pool).transpose()).collect()
}

fn decode_ranked_pool(ranked: v1::RankedPool) -> Result<Option<RankedPool>, ConversionError> {
    let served = |class: v1::ServedClass| ServedClass { name: class.name.into(), uid: class.uid.into() };
    let pool = decode_pool(ranked.pool.ok_or(ConversionError::Missing("pool"))?)?;
    Ok(pool.map(|pool| RankedPool { pool, classes: ranked.classes.into_iter().map(served).collect() }))
}

#[cfg(test)]
mod tests {
    use berth_model::{Bytes, CountedVolume, Driver, Health, Pool, PoolKind, Ratio, SharedSpace, VolumeLimit};
    use prost::Message;

    use super::*;

    fn report() -> NodeReport {
        let plain = Pool::new("a".into(), "disk".into(), Driver::Local, PoolKind::Directory, Bytes::MAX, Bytes::ZERO);
        let full = Pool {
            makes_images: true,
            granularity: Bytes::mib(4),
            health: Health::MissingDisk,
            cordoned: true,
            aliases: vec!["group".into()],
            largest_volume: Some(Bytes::gib(1)),
            reserve: Bytes::gib(1),
            overcommit: Ratio::from_thousandths(2500),
            physical_size: Some(Bytes::gib(5)),
            shared: Some(SharedSpace { id: "space".into(), free: Bytes::gib(2) }),
            volume_limit: Some(VolumeLimit { max: 9, used: 3 }),
            volumes: vec![CountedVolume { name: "pvc-1".into(), bytes: Bytes::gib(3), unmade: true }],
            ..Pool::new("b".into(), "vg/thin".into(), Driver::OpenEbsLvm, PoolKind::Thin, Bytes::gib(9), Bytes::gib(4))
        };
        let facts = NodeFacts {
            satellite: Some(Satellite { online: true, stale: false }),
            shared_by: Some(Default::default()),
        };
        NodeReport { node: "n1".into(), version: Version { epoch: 7, sequence: 8 }, facts, pools: vec![plain, full] }
    }

    fn altered(alter: impl FnOnce(&mut v1::NodeReport)) -> Result<NodeReport, ConversionError> {
        let mut wire = v1::NodeReport::from(&report());
        alter(&mut wire);
        v1::NodeReport::decode(wire.encode_to_vec().as_slice()).unwrap().try_into()
    }

    #[test]
    fn reports_and_rankings_survive_the_wire() {
        assert_eq!(altered(|_| ()), Ok(report()));

        let NodeReport { node, version, facts, pools } = report();
        let classes = vec![ServedClass { name: "fast".into(), uid: "u".into() }];
        let pools = pools.into_iter().map(|pool| RankedPool { pool, classes: classes.clone() }).collect();
        let ranking = NodeRanking { node, version, facts, pools };
        let wire = v1::NodeRanking::from(&ranking).encode_to_vec();
        assert_eq!(v1::NodeRanking::decode(wire.as_slice()).unwrap().try_into(), Ok(ranking));
    }

    #[test]
    fn values_from_a_newer_writer_close_one_pool_only() {
        let others = &report().pools[1..];
        assert_eq!(altered(|wire| wire.pools[0].driver = "new.example".into()).unwrap().pools, others);
        assert_eq!(altered(|wire| wire.pools[0].kind = 99).unwrap().pools, others);
        assert_eq!(altered(|wire| wire.pools[0].health = 99).unwrap().pools[0].health, Health::Unavailable);
    }

    #[test]
    fn a_broken_report_names_its_fault() {
        assert_eq!(altered(|wire| wire.version = None), Err(ConversionError::Missing("version")));
        assert_eq!(altered(|wire| wire.pools[1].overcommit_thousandths = Some(1)), Err(ConversionError::Overcommit(1)));
        assert_eq!(altered(|wire| wire.pools.resize(65, v1::Pool::default())), Err(ConversionError::TooManyPools(65)));
    }
}
