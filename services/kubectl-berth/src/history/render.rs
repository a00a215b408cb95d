//! A history as tables.

use std::{collections::BTreeMap, fmt::Display};

use berth_model::Bytes;

use super::{
    Subject,
    records::{Attachment, Event, History, Sample},
};
use crate::{
    capacity::{bar, health},
    cells,
    output::{Line, Report, Table, Text, Tone, age, count, time},
};

const SAMPLES_SHOWN: usize = 12;
const POOLS_SHOWN: usize = 8;

impl Report for History {
    fn render(&self, text: &mut Text) {
        let span = format!("{} from {} to {}", self.subject, time(self.since), time(self.until));
        if self.attachments.is_empty() && self.events.is_empty() && self.samples.is_empty() {
            return text.line(format!("Nothing is recorded of {span}. Check the name, or widen --since."));
        }
        text.line(format!("History of {span}"));
        if !self.attachments.is_empty() {
            text.heading("Attachments");
            text.table(self.attachment_table(text.is_wide()));
        }
        let events = Vec::from_iter(self.events.iter().filter(|event| text.is_wide() || !event.is_routine));
        if !events.is_empty() {
            text.heading("Events");
            text.table(event_table(&events));
        }
        render_pools(&self.samples, text);
        if self.truncated {
            text.blank();
            text.line(Tone::Warning.paint("Older records are left out. Raise --limit, or narrow the time."));
        }
    }
}

impl History {
    fn attachment_table(&self, is_wide: bool) -> Table {
        let is_of_node = matches!(self.subject, Subject::Node { .. });
        let headings = ["FROM", "TO", "FOR", if is_of_node { "CLAIM" } else { "NODE" }, "POD", "STATE"];
        let mut table = Table::new(headings.into_iter().chain(["VOLUME", "DRIVER"].into_iter().filter(|_| is_wide)));
        for stay in &self.attachments {
            let lasted = stay.until.map(|until| age(until.duration_since(stay.since).unsigned_abs()));
            let which = if is_of_node { stay.claim.as_ref().unwrap_or(&stay.volume) } else { &stay.node };
            let (from, to, pod) = (time(stay.since), or_dash(stay.until.map(time)), or_dash(stay.pod.as_ref()));
            table.row(cells![from, to, or_dash(lasted), which, pod, state(stay), &stay.volume, &stay.driver]);
        }
        table
    }
}

fn state(stay: &Attachment) -> Line {
    let state = match (stay.attached, stay.until) {
        (Some(_), None) => Tone::Good.paint("attached"),
        (Some(_), Some(_)) => "detached".into(),
        (None, None) => Tone::Warning.paint("attaching"),
        (None, Some(_)) => Tone::Warning.paint("never attached"),
    };
    match stay.failures {
        0 => state,
        failures => state + ", " + Tone::Bad.paint(count(failures as usize, "failure")),
    }
}

fn event_table(events: &[&Event]) -> Table {
    let mut table = Table::new(["TIME", "EVENT", "NODE", "CLAIM", "POD", "DETAIL"]);
    for event in events {
        let (claim, pod) = (event.claim.as_ref().unwrap_or(&event.volume), or_dash(event.pod.as_ref()));
        let when = time(event.time) + if event.seen_late { " (about)" } else { "" };
        table.row(cells![when, &event.kind, &event.node, claim, pod, or_dash(event.detail.as_ref())]);
    }
    table
}

fn render_pools(samples: &[Sample], text: &mut Text) {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for sample in samples {
        pools.entry((&sample.node, &sample.pool, &sample.pool_id)).or_default().push(sample);
    }
    let most = if text.is_wide() { usize::MAX } else { POOLS_SHOWN };
    for ((node, pool, _), samples) in pools.iter().take(most) {
        let shown = if text.is_wide() { samples.clone() } else { thinned(samples) };
        text.heading(format!("Pool {pool} on {node}"));
        let mut table = Table::new(["TIME", "USE", "SIZE", "USED", "FREE", "HEALTH"]);
        for sample in &shown {
            let Sample { size_bytes: size, used_bytes: used, free_bytes: free, .. } = **sample;
            let bar = used.zip(free).map_or_else(|| "-".into(), |(used, free)| bar(used, Bytes::ZERO, free));
            let health = health(if sample.removed { "removed" } else { &sample.health }, sample.cordoned);
            table.row(cells![time(sample.time), bar, or_dash(size), or_dash(used), or_dash(free), health]);
        }
        text.table(table);
        if shown.len() < samples.len() {
            text.line(Tone::Dim.paint(format!("{} of {} samples; -o wide shows all", shown.len(), samples.len())));
        }
    }
    if pools.len() > most {
        text.blank();
        text.line(format!("{most} of {} pools. See --node, or -o wide for all.", pools.len()));
    }
}

/// Evenly spaced samples, with the last, the fullest and every change of state.
fn thinned<'a>(samples: &[&'a Sample]) -> Vec<&'a Sample> {
    let step = samples.len().div_ceil(SAMPLES_SHOWN);
    let fullest = (0..samples.len()).min_by_key(|index| samples[*index].free_bytes.unwrap_or(Bytes::MAX));
    let state = |index: usize| (&samples[index].health, samples[index].cordoned, samples[index].removed);
    let is_shown = |&index: &usize| {
        index % step == 0 || index + 1 == samples.len() || Some(index) == fullest || state(index) != state(index - 1)
    };
    (0..samples.len()).filter(is_shown).map(|index| samples[index]).collect()
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use berth_proto::v1::CapacitySample;

    use super::*;

    #[test]
    fn thinning_keeps_a_peak_and_a_short_outage() {
        let sample = |second: i64| CapacitySample {
            time_unix_micros: second * 1_000_000,
            free_bytes: if second == 7 { 1 } else { 50 },
            health: if second == 13 { "stale" } else { "healthy" }.into(),
            ..Default::default()
        };
        let samples = Vec::from_iter((0..1200).map(|second| Sample::from(sample(second))));
        let seconds = Vec::from_iter(thinned(&Vec::from_iter(&samples)).iter().map(|sample| sample.time.as_second()));
        assert_eq!((&seconds[..5], seconds.len(), seconds.last()), (&[0, 7, 13, 14, 100][..], 16, Some(&1199)));
    }
}
