//! The ledger's pools and the collector's forecasts, joined and summed by class and by label.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use berth_ledger::PoolUse;
use berth_model::{Bytes, ClassName, Driver, NodeName, PoolId, PoolName};
use berth_proto::v1;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    View,
    namespaces::{self, NamespaceUse},
    reach::Reach,
};
use crate::{state::State, trial::Trial};

/// The health of a pool that is configured, and that its agent does not find.
const MISSING: &str = "missing";

#[derive(Serialize)]
pub struct Capacity {
    pub classes: Vec<ClassFigures>,
    pub pools: Vec<PoolFigures>,
    /// The label by which the groups are made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<ClassFigures>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<NamespaceUse>>,
}

/// `None` where the driver does not say.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Space {
    pub size_bytes: Option<Bytes>,
    pub used_bytes: Option<Bytes>,
    pub held_bytes: Bytes,
    pub free_bytes: Option<Bytes>,
    /// What pods can use of that.
    pub usable_bytes: Option<Bytes>,
    /// The rest, by the reason.
    pub unusable: BTreeMap<&'static str, Bytes>,
    pub largest_bytes: Option<Bytes>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassFigures {
    pub name: String,
    /// In a group: its nodes' value of the label, which is empty if they lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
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
    pub kind: String,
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

/// A pool, and why pods cannot use it.
type Barred<'a> = (&'a PoolUse, Option<&'static str>);

impl Capacity {
    pub(super) fn new(state: &State, view: &View) -> Result<Self> {
        let mut trial = Trial::new(state)?;
        let mut pools = trial.capture.ledger.pools(trial.capture.now);
        let labels = |node: &str| trial.position_of(node).map(|position| &trial.cluster.hosts()[position].labels);
        pools.retain(|pool| {
            view.has_node(pool.node.as_str(), labels(pool.node.as_str()))
                && (view.classes.is_empty() || pool.classes.iter().any(|class| view.has_class(class.as_str())))
        });
        let forecasts = state.figures.iter().flat_map(|figures| &figures.forecasts);
        let forecasts: HashMap<_, _> = forecasts.map(|it| ([&*it.class, &*it.node, &*it.pool_id], it)).collect();
        let forecast_of = |of: &PoolUse| forecasts.get(&["", of.node.as_str(), of.pool.id.as_str()]).copied();
        let (reach, mut names) = (Reach::new(state, &trial), super::followed(state));
        names.retain(|class| view.has_class(class));

        let (mut classes, mut groups) = (Vec::new(), Vec::new());
        for name in &names {
            let class = ClassName::from(name.as_str());
            let own = Vec::from_iter(
                pools.iter().filter(|it| it.classes.contains(&class)).map(|it| (it, reach.bar(it, &class))),
            );
            let sum = |value, own: &[Barred], whole: Option<&v1::Forecast>| {
                let (space, growths) =
                    (Space::sum(own), own.iter().filter_map(|(it, _)| forecast_of(it)?.growth_bytes_per_day));
                let forecast = whole
                    .map_or_else(|| Forecast::at(growths.reduce(i64::saturating_add)), |it| Forecast::of(Some(it)));
                ClassFigures { name: name.clone(), value, pools: own.len(), forecast: forecast.within(&space), space }
            };
            classes.push(sum(
                None,
                &own,
                forecasts.get(&[name.as_str(), "", ""]).copied().filter(|_| view.is_of_all_nodes()),
            ));
            let mut by_value = BTreeMap::<_, Vec<_>>::new();
            for (key, barred) in view.label().into_iter().flat_map(|key| own.iter().map(move |barred| (key, barred))) {
                let value = labels(barred.0.node.as_str()).and_then(|labels| labels.get(key));
                by_value.entry(value.cloned().unwrap_or_default()).or_default().push(*barred);
            }
            groups.extend(by_value.into_iter().map(|(value, own)| sum(Some(value), &own, None)));
        }
        let figures = |pool: &PoolUse| {
            // It is of use if it is to any class.
            let bar = pool.classes.iter().map(|class| reach.bar(pool, class)).min().unwrap_or(Some("no-class"));
            PoolFigures::new(pool, Space::sum(&[(pool, bar)]), Forecast::of(forecast_of(pool)))
        };
        let mut pools = Vec::from_iter(pools.iter().map(figures));
        for storage in state
            .storages
            .iter()
            .filter(|it| view.classes.is_empty() && view.has_node(&it.name_any(), labels(&it.name_any())))
        {
            let node = NodeName::from(storage.name_any());
            for pool in storage.status.iter().flat_map(|status| &status.pools).filter(|pool| pool.id.is_none()) {
                if !pools.iter().any(|known| known.node == node && known.name == pool.name) {
                    pools.push(PoolFigures::missing(node.clone(), pool));
                }
            }
        }
        pools.sort_by(|one, other| (&one.node, &one.name).cmp(&(&other.node, &other.name)));
        Ok(Self {
            classes,
            pools,
            by: view.label().map(Into::into),
            groups: view.label().map(|_| groups),
            namespaces: view.is_by_namespace().then(|| namespaces::uses(&trial, &names, view)),
        })
    }
}

impl Space {
    fn sum(pools: &[Barred]) -> Self {
        let sum =
            |part: fn(&PoolUse) -> Option<Bytes>| pools.iter().filter_map(|(it, _)| part(it)).reduce(|a, b| a + b);
        let (mut free_bytes, mut unusable, mut spaces) = (None, BTreeMap::<_, Bytes>::new(), HashMap::new());
        for (pool, _) in pools {
            pool.pool
                .shared
                .iter()
                .for_each(|shared| *spaces.entry((&pool.node, &shared.id)).or_insert(shared.free) -= pool.held);
        }
        // Pools on one filesystem each claim all of its free space. Those that can be used get it first.
        let (open, closed): (Vec<&Barred>, Vec<_>) = pools.iter().partition(|(_, bar)| bar.is_none());
        for (pool, bar) in open.iter().chain(&closed) {
            let Some(mut free) = pool.free else { continue };
            if let Some(left) = pool.pool.shared.as_ref().and_then(|shared| spaces.get_mut(&(&pool.node, &shared.id))) {
                free = free.min(*left);
                *left -= free;
            }
            free_bytes = Some(free_bytes.unwrap_or(Bytes::ZERO) + free);
            let (reason, bytes) = bar.map_or(("reserve", free.min(pool.pool.reserve)), |reason| (reason, free));
            *unusable.entry(reason).or_default() += bytes;
        }
        unusable.retain(|_, bytes| *bytes > Bytes::ZERO);
        Self {
            size_bytes: sum(|pool| pool.size),
            used_bytes: sum(|pool| pool.used),
            held_bytes: pools.iter().map(|(pool, _)| pool.held).sum(),
            usable_bytes: free_bytes.map(|free| free - unusable.values().copied().sum()),
            largest_bytes: pools
                .iter()
                .filter_map(|(pool, bar)| pool.largest.map(|it| if bar.is_some() { Bytes::ZERO } else { it }))
                .max(),
            free_bytes,
            unusable,
        }
    }
}

impl PoolFigures {
    fn missing(node: NodeName, pool: &berth_crds::PoolStatus) -> Self {
        Self {
            node,
            name: pool.name.clone(),
            id: "".into(),
            driver: Driver::Local.name(),
            kind: pool.kind.clone(),
            health: MISSING,
            cordoned: false,
            classes: Vec::new(),
            space: Space::default(),
            reserve_bytes: Bytes::ZERO,
            holders: Vec::new(),
            forecast: Forecast::Unknown { reason: pool.message.clone().unwrap_or_default() },
        }
    }

    fn new(of: &PoolUse, space: Space, forecast: Forecast) -> Self {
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
            kind: of.pool.kind.into_str().into(),
            health: of.pool.health.into_str(),
            cordoned: of.pool.cordoned,
            classes: of.classes.clone(),
            space,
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

    /// For pools that together grow by this much a day. It has yet to be set against their room.
    fn at(growth: Option<i64>) -> Self {
        match growth {
            None => Self::of(None),
            Some(..=0) => Self::NotGrowing,
            Some(growth_bytes_per_day) => Self::Filling { days_until_full: f64::MAX, growth_bytes_per_day },
        }
    }

    /// The collector counts room that no pod can reach.
    fn within(self, space: &Space) -> Self {
        match (self, space.usable_bytes) {
            (_, Some(Bytes::ZERO)) => Self::Full,
            (Self::Filling { days_until_full: days, growth_bytes_per_day }, Some(usable)) => {
                let days_until_full = days.min(usable.get() as f64 / growth_bytes_per_day.max(1) as f64);
                Self::Filling { days_until_full, growth_bytes_per_day }
            }
            (forecast, _) => forecast,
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
