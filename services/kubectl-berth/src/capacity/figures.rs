//! The ledger's pools and the collector's forecasts, joined and summed by class.

use std::collections::HashMap;

use berth_ledger::PoolUse;
use berth_model::{Bytes, ClassName, NodeName, PoolId, PoolName};
use berth_proto::v1;
use serde::Serialize;

use super::Args;

#[derive(Serialize)]
pub struct Capacity {
    pub classes: Vec<ClassFigures>,
    pub pools: Vec<PoolFigures>,
}

/// `None` where the driver does not say.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Space {
    pub size_bytes: Option<Bytes>,
    pub used_bytes: Option<Bytes>,
    pub held_bytes: Bytes,
    pub free_bytes: Option<Bytes>,
    pub largest_bytes: Option<Bytes>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassFigures {
    pub name: String,
    pub pools: usize,
    #[serde(flatten)]
    pub space: Space,
    pub forecast: Forecast,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolFigures {
    pub node: NodeName,
    pub name: PoolName,
    pub id: PoolId,
    pub driver: &'static str,
    pub kind: &'static str,
    pub health: &'static str,
    pub cordoned: bool,
    pub classes: Vec<ClassName>,
    #[serde(flatten)]
    pub space: Space,
    pub reserve_bytes: Bytes,
    pub holders: Vec<Holder>,
    pub forecast: Forecast,
}

#[derive(Serialize)]
pub struct Holder {
    pub claim: String,
    pub pod: Option<String>,
    pub bytes: Bytes,
    pub kind: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "outlook", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Forecast {
    Unknown { reason: String },
    NotGrowing,
    Filling { days_until_full: f64, growth_bytes_per_day: i64 },
    Full,
}

impl Capacity {
    pub fn new<'a>(
        mut pools: Vec<PoolUse>,
        classes: impl Iterator<Item = &'a str>,
        forecasts: &[v1::Forecast],
        only: &Args,
    ) -> Self {
        let admits = |wanted: &[String], name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
        pools.retain(|pool| {
            admits(&only.nodes, pool.node.as_str())
                && (only.classes.is_empty() || pool.classes.iter().any(|class| admits(&only.classes, class.as_str())))
        });
        let forecasts: HashMap<_, _> = forecasts.iter().map(|it| ([&*it.class, &*it.node, &*it.pool_id], it)).collect();
        let classes = classes.filter(|class| admits(&only.classes, class)).map(|class| {
            let own = Vec::from_iter(pools.iter().filter(|pool| pool.classes.iter().any(|it| it.as_str() == class)));
            let forecast = match only.nodes.is_empty() {
                true => Forecast::of(forecasts.get(&[class, "", ""]).copied()),
                false => Forecast::Unknown { reason: "a class is forecast over all its nodes".into() },
            };
            ClassFigures { name: class.into(), pools: own.len(), space: Space::sum(&own), forecast }
        });
        let figures = |pool: &PoolUse| {
            let forecast = forecasts.get(&["", pool.node.as_str(), pool.pool.id.as_str()]);
            PoolFigures::new(pool, Forecast::of(forecast.copied()))
        };
        Self { classes: classes.collect(), pools: pools.iter().map(figures).collect() }
    }
}

impl Space {
    fn sum(pools: &[&PoolUse]) -> Self {
        let sum = |part: fn(&PoolUse) -> Option<Bytes>| pools.iter().filter_map(|it| part(it)).reduce(|a, b| a + b);
        // Pools on one filesystem each claim all of its free space.
        let mut spaces = HashMap::new();
        for pool in pools {
            let Some(shared) = &pool.pool.shared else { continue };
            let (claimed, real) = spaces.entry((&pool.node, &shared.id)).or_insert((Bytes::ZERO, shared.free));
            (*claimed, *real) = (*claimed + pool.free.unwrap_or_default(), *real - pool.held);
        }
        let counted_twice: Bytes = spaces.into_values().map(|(claimed, real)| claimed - real).sum();
        Self {
            size_bytes: sum(|pool| pool.size),
            used_bytes: sum(|pool| pool.used),
            held_bytes: pools.iter().map(|pool| pool.held).sum(),
            free_bytes: sum(|pool| pool.free).map(|free| free - counted_twice),
            largest_bytes: pools.iter().filter_map(|pool| pool.largest).max(),
        }
    }
}

impl PoolFigures {
    fn new(of: &PoolUse, forecast: Forecast) -> Self {
        let holder = |holder: &berth_ledger::Holder| Holder {
            claim: holder.claim.to_string(),
            pod: holder.pod.as_ref().map(ToString::to_string),
            bytes: holder.bytes,
            kind: holder.kind.into_str(),
        };
        Self {
            node: of.node.clone(),
            name: of.pool.name.clone(),
            id: of.pool.id.clone(),
            driver: of.pool.driver.name(),
            kind: of.pool.kind.into_str(),
            health: of.pool.health.into_str(),
            cordoned: of.pool.cordoned,
            classes: of.classes.clone(),
            space: Space {
                size_bytes: of.size,
                used_bytes: of.used,
                held_bytes: of.held,
                free_bytes: of.free,
                largest_bytes: of.largest,
            },
            reserve_bytes: of.pool.reserve,
            holders: of.holders.iter().map(holder).collect(),
            forecast,
        }
    }
}

impl Forecast {
    fn of(forecast: Option<&v1::Forecast>) -> Self {
        let Some(forecast) = forecast else { return Self::Unknown { reason: "the collector has given none".into() } };
        match (forecast.outlook(), forecast.days_until_full) {
            (v1::Outlook::Full, _) => Self::Full,
            (v1::Outlook::NotGrowing, _) => Self::NotGrowing,
            (v1::Outlook::Filling, Some(days_until_full)) => {
                Self::Filling { days_until_full, growth_bytes_per_day: forecast.growth_bytes_per_day() }
            }
            _ => Self::Unknown { reason: forecast.unknown_reason.clone() },
        }
    }

    pub fn days(&self) -> Option<f64> {
        match self {
            Self::Filling { days_until_full, .. } => Some(*days_until_full),
            Self::Full => Some(0.0),
            Self::Unknown { .. } | Self::NotGrowing => None,
        }
    }
}

#[cfg(test)]
pub mod tests {
    use berth_model::{Driver, Pool, PoolKind, SharedSpace};

    use super::*;

    /// Of 10Gi, in class `local`.
    pub fn pool(node: &str, name: &str, used: u64) -> PoolUse {
        let (size, free) = (Bytes::gib(10), Bytes::gib(10 - used));
        PoolUse {
            node: node.into(),
            pool: Pool::new(name.into(), name.into(), Driver::Local, PoolKind::Directory, size, free),
            classes: vec!["local".into()],
            size: Some(size),
            used: Some(size - free),
            held: Bytes::ZERO,
            free: Some(free),
            largest: Some(free),
            holders: Vec::new(),
        }
    }

    #[test]
    fn a_class_counts_the_free_space_of_one_filesystem_once() {
        let mut pools = vec![pool("a", "one", 2), pool("a", "two", 4), pool("b", "one", 1)];
        for pool in &mut pools {
            pool.pool.shared = Some(SharedSpace { id: "disk".into(), free: Bytes::gib(9) });
        }
        let space = Capacity::new(pools, ["local"].into_iter(), &[], &Args::default()).classes[0].space;
        let figures = [space.used_bytes, space.free_bytes, space.largest_bytes];
        assert_eq!(figures, [7, 18, 9].map(|size| Some(Bytes::gib(size))));
    }
}
