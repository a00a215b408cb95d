//! From each pool's usage to the forecasts of pools and classes. No I/O.

use std::collections::HashMap;

use berth_model::{Bytes, Class, ClassUid, Health, NodeName, NodeReport, Pool, SpaceId};
use berth_placement::{Bins, class_capacity, rank};
use berth_proto::v1::{Forecast, Outlook};

use super::{
    trend::{DAYS_TO_TELL_A_LONE_RISE, LEAST_DAYS, Trend},
    usage::Usage,
};

/// Takes nodes one at a time, and keeps only a sum for each class.
pub struct Fleet<'a> {
    classes: &'a [Class],
    sums: HashMap<ClassUid, ClassSum>,
    time_unix_micros: i64,
}

/// Usage is summed before its trend is found: a volume that is a one-off for its pool is routine for the class.
#[derive(Default)]
struct ClassSum {
    room: Bytes,
    usage: Usage,
    has_unmeasured_pool: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(classes: &'a [Class], time_unix_micros: i64) -> Self {
        Self { classes, sums: HashMap::new(), time_unix_micros }
    }

    /// Returns the forecasts of the node's pools. `usages` are in their order.
    pub fn add_node(&mut self, report: &NodeReport, usages: &[Usage]) -> Vec<Forecast> {
        self.add_to_classes(report, usages);
        let mut spaces = HashMap::<&SpaceId, Usage>::new();
        for (pool, usage) in report.pools.iter().zip(usages) {
            if let Some(space) = &pool.shared {
                spaces.entry(&space.id).or_default().add(usage);
            }
        }
        let forecast = |(pool, usage): (&Pool, &Usage)| {
            let outlook = pool_outlook(pool, usage, pool.shared.as_ref().and_then(|space| spaces.get(&space.id)));
            Forecast { time_unix_micros: self.time_unix_micros, ..of_pool(&report.node, pool, outlook) }
        };
        report.pools.iter().zip(usages).map(forecast).collect()
    }

    fn add_to_classes(&mut self, report: &NodeReport, usages: &[Usage]) {
        let ranking = rank(report, self.classes);
        for (ranked, usage) in ranking.pools.iter().zip(usages) {
            for class in &ranked.classes {
                let sum = self.sums.entry(class.uid.clone()).or_default();
                // A closed pool's growth counts, since those volumes will now go to the others.
                sum.usage.add(usage);
                sum.has_unmeasured_pool |= ranked.pool.health == Health::Unmeasured && !ranked.pool.cordoned;
            }
        }
        for (class, sum) in &mut self.sums {
            sum.room += class_capacity(&ranking, class).map_or(Bytes::ZERO, |capacity| capacity.total);
        }
    }

    pub fn class_forecasts(&self) -> Vec<Forecast> {
        let forecast = |class: &Class| Forecast {
            class: class.name.to_string(),
            driver: class.driver.to_string(),
            time_unix_micros: self.time_unix_micros,
            ..match self.sums.get(&class.uid) {
                None => unknown("no pool serves the class"),
                Some(sum) if sum.has_unmeasured_pool => unknown("one of its pools is unmeasured"),
                Some(sum) => outlook(sum.room, &sum.usage),
            }
        };
        self.classes.iter().map(forecast).collect()
    }
}

pub fn of_pool(node: &NodeName, pool: &Pool, outlook: Forecast) -> Forecast {
    Forecast {
        node: node.to_string(),
        pool_id: pool.id.to_string(),
        pool_name: pool.name.to_string(),
        driver: pool.driver.to_string(),
        ..outlook
    }
}

pub fn unknown(reason: impl Into<String>) -> Forecast {
    Forecast { outlook: Outlook::Unknown.into(), unknown_reason: reason.into(), ..Forecast::default() }
}

/// A pool is full when its own room runs out, or the space that it shares does.
fn pool_outlook(pool: &Pool, usage: &Usage, space_usage: Option<&Usage>) -> Forecast {
    if pool.health != Health::Healthy {
        return unknown(format!("the pool's health is {}", pool.health.into_str()));
    }
    // A cordon does not stop volumes from growing.
    let own = outlook(Bins::of([&Pool { cordoned: false, ..pool.clone() }]).room(0), usage);
    let days = |forecast: &Forecast| forecast.days_until_full.unwrap_or(f64::INFINITY);
    let shared = pool.shared.as_ref().zip(space_usage).map(|(space, usage)| outlook(space.free - pool.reserve, usage));
    shared.filter(|shared| days(shared) < days(&own)).unwrap_or(own)
}

fn outlook(room: Bytes, usage: &Usage) -> Forecast {
    let trend = Trend::of(usage);
    let known = |outlook: Outlook, days_until_full| Forecast {
        outlook: outlook.into(),
        days_until_full,
        ..Forecast::default()
    };
    Forecast {
        room_bytes: room.get(),
        growth_bytes_per_day: trend.rate().map(|rate| rate.round() as i64),
        history_seconds: usage.0.len() as u64 * 3600,
        ..match trend {
            _ if room == Bytes::ZERO => known(Outlook::Full, Some(0.0)),
            Trend::Growing(rate) => known(Outlook::Filling, Some(room.get() as f64 / rate)),
            Trend::NotGrowing(_) => known(Outlook::NotGrowing, None),
            Trend::TooShort => unknown(format!("there are less than {LEAST_DAYS} days of history")),
            Trend::LoneRise => unknown(format!(
                "it has grown once, and {DAYS_TO_TELL_A_LONE_RISE} days of history will show if that recurs"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use berth_model::{ClassSource, Driver, SharedSpace};

    use super::*;
    use crate::inventory::tests::pool;

    const GIB: f64 = (1 << 30) as f64;

    fn local(name: &str, free_gib: u64) -> Pool {
        pool(name, Driver::Local, free_gib)
    }

    fn steady(gib_a_day: f64) -> Usage {
        Usage(vec![gib_a_day * GIB / 24.0; 28 * 24])
    }

    /// The outlook of each pool of one node, and last of a class that has them all.
    fn outlooks(pools: impl IntoIterator<Item = (Pool, Usage)>) -> Vec<String> {
        let (none, provisioner) = (&BTreeMap::new(), Driver::Local.name());
        let source = ClassSource { name: "all", uid: "1", provisioner, parameters: none, annotations: none };
        let classes = [Class::parse(source).unwrap().unwrap()];
        let (pools, usages): (_, Vec<_>) = pools.into_iter().unzip();
        let report = NodeReport { node: "a".into(), version: Default::default(), facts: Default::default(), pools };
        let mut fleet = Fleet::new(&classes, 1);
        let show = |forecast: Forecast| match forecast.outlook() {
            Outlook::Filling => format!("{:.0}", forecast.days_until_full()),
            other => format!("{other:?}"),
        };
        fleet.add_node(&report, &usages).into_iter().chain(fleet.class_forecasts()).map(show).collect()
    }

    #[test]
    fn reserves_count_and_each_answer_is_its_own() {
        let reserved = |name, gib| Pool { reserve: Bytes::gib(gib), ..local(name, 30) };
        let pools = [
            (reserved("filling", 10), steady(2.0)),
            (reserved("full", 30), Usage::default()),
            (local("idle", 10), steady(0.0)),
            (local("new", 10), Usage::default()),
        ];
        assert_eq!(outlooks(pools), ["10", "Full", "NotGrowing", "Unknown", "20"]);
        assert_eq!(outlooks([]), ["Unknown"]);
    }

    #[test]
    fn closed_pools_give_a_class_their_growth_and_no_room() {
        let cordoned = (Pool { cordoned: true, ..local("b", 20) }, steady(1.0));
        let with = |health| (Pool { health, ..local("c", 20) }, steady(1.0));
        let open = (local("a", 30), steady(1.0));
        assert_eq!(outlooks([open.clone(), cordoned.clone(), with(Health::Stale)]), ["30", "20", "Unknown", "10"]);
        assert_eq!(outlooks([cordoned]), ["20", "Full"]);
        assert_eq!(outlooks([open, with(Health::Unmeasured)]), ["30", "Unknown", "Unknown"]);
    }

    #[test]
    fn shared_space_counts_once_and_fills_for_all_who_share_it() {
        let sharing = |name, gib| Pool {
            shared: Some(SharedSpace { id: "disk".into(), free: Bytes::gib(30) }),
            ..local(name, gib)
        };
        let pools = [(sharing("a", 30), steady(2.0)), (sharing("b", 30), steady(0.0)), (sharing("c", 4), steady(1.0))];
        assert_eq!(outlooks(pools), ["10", "10", "4", "10"]);
    }

    #[test]
    fn one_volume_in_each_pool_is_growth_for_the_class() {
        let pools = (0..28).map(|day| {
            let mut usage = steady(0.0);
            usage.0[day * 24 + 12] = 14.0 * GIB;
            (local(&day.to_string(), 10), usage)
        });
        assert_eq!(outlooks(pools)[26..], ["NotGrowing", "NotGrowing", "20"]);
    }
}
