//! Capacity as tables with bars.

use std::cmp::Reverse;

use berth_model::{Bytes, Health};

use super::figures::{Capacity, ClassFigures, Forecast, PoolFigures, Space};
use crate::{
    cells,
    output::{Line, Report, Table, Text, Tone, count, some_of},
};

const BAR_WIDTH: u128 = 16;
const POOLS_SHOWN: usize = 30;
const SPACE_HEADINGS: [&str; 8] = ["USE", "SIZE", "USED", "HELD", "USABLE", "UNUSABLE", "LARGEST", "FULL IN"];
const URGENT_DAYS: f64 = 7.0;
const NEAR_DAYS: f64 = 30.0;

impl Report for Capacity {
    fn render(&self, text: &mut Text) {
        if !self.classes.is_empty() {
            let mut table = Table::new(["CLASS", "POOLS"].into_iter().chain(SPACE_HEADINGS));
            for class in &self.classes {
                table.row([cells![&class.name, class.pools], space(&class.space, &class.forecast)].concat());
            }
            text.table(table);
            text.blank();
        }
        self.classes.iter().filter_map(unusable).for_each(|line| text.line(line));
        text.blank();
        if let Some((label, groups)) = self.by.as_ref().zip(self.groups.as_ref()) {
            let heading = label.rsplit('/').next().unwrap_or_default().to_uppercase();
            let mut table = Table::new(["CLASS", &heading, "POOLS"].into_iter().chain(SPACE_HEADINGS));
            for group in groups {
                let names = cells![&group.name, or_none(group.value.clone().unwrap_or_default()), group.pools];
                table.row([names, space(&group.space, &group.forecast)].concat());
            }
            return text.table(table);
        }
        if let Some(namespaces) = &self.namespaces {
            let mut table = Table::new(["NAMESPACE", "CLASS", "CLAIMS", "USED", "WAITING"]);
            namespaces
                .iter()
                .for_each(|it| table.row(cells![&it.namespace, &it.class, it.claims, it.used_bytes, it.waiting_bytes]));
            return text.table(table);
        }
        if self.pools.is_empty() {
            return text.line("No pools. `kubectl berth doctor` checks their sources.");
        }
        let mut pools = Vec::from_iter(&self.pools);
        let is_cut = pools.len() > POOLS_SHOWN && !text.is_wide();
        if is_cut {
            pools.sort_by_cached_key(|pool| urgency(pool));
            pools.truncate(POOLS_SHOWN);
        }
        text.table(pool_table(&pools, text.is_wide()));
        text.blank();
        text.line(Tone::Dim.paint("█ used  ▒ held for claims  · free"));
        if is_cut {
            let all = count(self.pools.len(), "pool");
            text.line(format!("The {POOLS_SHOWN} most pressing of {all}. See --node and --class, or -o wide for all."));
        }
    }
}

fn unusable(class: &ClassFigures) -> Option<String> {
    let parts = class.space.unusable.iter().map(|(reason, bytes)| format!("{bytes} ({})", reason.replace('-', " ")));
    (!class.space.unusable.is_empty()).then(|| format!("Unusable in {}: {}", class.name, some_of(parts, usize::MAX)))
}

fn pool_table(pools: &[&PoolFigures], is_wide: bool) -> Table {
    let wide = ["KIND", "DRIVER", "RESERVE", "CLASSES", "HELD FOR"].into_iter().filter(|_| is_wide);
    let mut table = Table::new(["NODE", "POOL"].into_iter().chain(SPACE_HEADINGS).chain(["HEALTH"]).chain(wide));
    for pool in pools {
        let holders = some_of(pool.holders.iter().map(|holder| &holder.claim), 3);
        let (health, classes) = (health(pool.health, pool.cordoned), some_of(&pool.classes, usize::MAX));
        let rest = cells![health, &pool.kind, pool.driver, pool.reserve_bytes, or_none(classes), or_none(holders)];
        table.row([cells![&pool.node, &pool.name], space(&pool.space, &pool.forecast), rest].concat());
    }
    table
}

/// Unhealthy pools first, then those that will soon be full, then the fullest.
fn urgency(pool: &PoolFigures) -> impl Ord + use<> {
    let hours = pool.forecast.days().filter(|days| *days < NEAR_DAYS).map_or(u64::MAX, |days| (days * 24.0) as u64);
    let Space { size_bytes, used_bytes, held_bytes, .. } = pool.space;
    let taken = size_bytes.zip(used_bytes).map(|(size, used)| share(used + held_bytes, size, 1000));
    (pool.health == Health::Healthy.into_str(), hours, Reverse(taken))
}

fn space(space: &Space, forecast: &Forecast) -> Vec<Line> {
    let known = |bytes: Option<Bytes>| bytes.map_or_else(|| "-".into(), |bytes| bytes.to_string());
    let Space { size_bytes: size, used_bytes: used, held_bytes: held, free_bytes: free, .. } = *space;
    let room = |bytes: Option<Bytes>| bytes.map_or_else(|| "-".into(), Bytes::shown_as_room);
    let unusable = known(free.map(|_| space.unusable.values().copied().sum()));
    let bar = used.zip(free).map_or_else(|| "-".into(), |(used, free)| bar(used, held, free));
    cells![
        bar,
        known(size),
        known(used),
        held,
        room(space.usable_bytes),
        unusable,
        room(space.largest_bytes),
        full_in(forecast)
    ]
}

pub fn bar(used: Bytes, held: Bytes, free: Bytes) -> Line {
    let size = used + held + free;
    let mut widths = [used, held, free].map(|part| share(part, size, BAR_WIDTH).max((part > Bytes::ZERO).into()));
    // Whatever is there at all gets a cell, and the widest part makes up the difference.
    let drawn: u128 = widths.iter().sum();
    if let Some(widest) = widths.iter_mut().max() {
        *widest = *widest + BAR_WIDTH - drawn;
    }
    let percent = share(used + held, size, 100);
    let tone = match percent {
        90.. => Tone::Bad,
        75.. => Tone::Warning,
        _ => Tone::Good,
    };
    let [used, held, free] = widths.map(|width| width as usize);
    tone.paint("█".repeat(used) + &"▒".repeat(held)) + Tone::Dim.paint("·".repeat(free)) + format!(" {percent:>3}%")
}

fn share(part: Bytes, whole: Bytes, scale: u128) -> u128 {
    u128::from(part.get()) * scale / u128::from(whole.get().max(1))
}

pub fn health(health: &str, is_cordoned: bool) -> Line {
    let shown = if health == Health::Healthy.into_str() { Line::from(health) } else { Tone::Bad.paint(health) };
    shown + Tone::Warning.paint(if is_cordoned { ",cordoned" } else { "" })
}

fn full_in(forecast: &Forecast) -> Line {
    match *forecast {
        Forecast::Unknown { .. } => Tone::Dim.paint("unknown"),
        Forecast::NotGrowing => "not growing".into(),
        Forecast::Full => Tone::Bad.paint("full"),
        Forecast::Filling { days_until_full: days, .. } => match days {
            ..1.0 => Tone::Bad.paint("<1d"),
            ..URGENT_DAYS => Tone::Bad.paint(format!("{days:.0}d")),
            ..NEAR_DAYS => Tone::Warning.paint(format!("{days:.0}d")),
            ..365.0 => format!("{days:.0}d").into(),
            _ => ">1y".into(),
        },
    }
}

fn or_none(list: String) -> String {
    if list.is_empty() { "<none>".into() } else { list }
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;

    use super::*;

    #[test]
    fn a_bar_keeps_its_width_and_hides_no_part() {
        let mut text = Text::new(false);
        for [used, held, free] in [[4, 4, 8], [1, 1, 9998], [9999, 0, 1], [0, 0, 0], [u64::MAX, 0, 0]] {
            text.line(bar(used.into(), held.into(), free.into()));
        }
        let expected = "████▒▒▒▒········  50%\n█▒··············   0%\n███████████████·  99%\n\
                        ················   0%\n████████████████ 100%\n";
        assert_eq!(strip_str(&text.finish()).to_string(), expected);
    }
}
