//! An explanation on one screen.

use std::time::Duration;

use berth_model::Bytes;
use jiff::Timestamp;

use super::{
    advice::{Change, Remedy},
    explanation::{Claim, Explanation, Group, SCHEDULER, Source, State},
    failure::without_preemption,
};
use crate::output::{Line, Report, Table, Text, Tone, age, count, some_of};

const WIDTH: usize = 96;
const NAMES_WIDTH: usize = 34;
const MOST_GROUPS: usize = 8;
const MOST_ROWS: usize = 5;

impl Report for Explanation {
    fn render(&self, text: &mut Text) {
        let state = match (self.state, &self.node) {
            (State::Deleted, _) => Tone::Dim.paint("has been deleted"),
            (_, Some(node)) => Tone::Good.paint(format!("is on {node}")),
            (_, None) => Tone::Bad.paint("is pending"),
        };
        text.line(Tone::Strong.paint(format!("Pod {}/{} ", self.namespace, self.pod)) + state + ".");
        self.findings.iter().for_each(|finding| paragraph(text, "", &finding.text));
        if !self.claims.is_empty() {
            text.blank();
            paragraph(text, "Claims: ", &claims(&self.claims));
        }
        self.render_groups(text);
        self.render_holders(text);
        self.render_barred(text);
        let is_all_said =
            matches!(self.source, Some(Source::Decision { .. })) && self.groups.iter().all(|it| it.reason != SCHEDULER);
        if let Some(message) = self.scheduler_message.as_ref().filter(|_| text.is_wide() || !is_all_said) {
            text.blank();
            paragraph(text, "kube-scheduler: ", if text.is_wide() { message } else { without_preemption(message) });
        }
        match self.remedies.len() {
            0 => {}
            1 => text.heading("The smallest change that makes it fit:"),
            _ => text.heading("The smallest changes that make it fit; any one is enough:"),
        }
        self.remedies.iter().for_each(|it| paragraph(text, "  - ", &remedy(it)));
        for note in &self.notes {
            text.blank();
            paragraph(text, "Note: ", note);
        }
    }
}

impl Explanation {
    fn render_groups(&self, text: &mut Text) {
        let Some(source) = &self.source else { return };
        let groups = Vec::from_iter(self.groups.iter().filter(|group| group.reason != SCHEDULER));
        let has_figures = groups.iter().any(|group| group.figures.is_some());
        let columns = [
            ("NODES", true),
            ("RESULT", true),
            ("SCORE", groups.iter().any(|group| group.score.is_some())),
            ("NEEDED", has_figures),
            ("FREE", has_figures),
            ("HELD", has_figures),
            ("FOR", has_figures && self.claims.len() > 1),
        ];
        let (is_wide, is_starred) = (text.is_wide(), |group: &Group| group.live && *source != Source::Snapshot);
        let row = |group: &Group| {
            let or_dash = |value: Option<String>| Line::from(value.unwrap_or_else(|| "-".into()));
            let figures = group.figures.map(|it| [it.needed_bytes, it.free_bytes, it.held_bytes]);
            let [needed, free, held] = [0, 1, 2].map(|column| or_dash(figures.map(|it| it[column].to_string())));
            let tone = if group.fits() { Tone::Good } else { Tone::Bad };
            let result = tone.paint(group.reason.replace('-', " ")) + if is_starred(group) { " *" } else { "" };
            let score = or_dash(group.score.map(|score| score.to_string()));
            let names = names(group, self.node.as_deref(), is_wide).into();
            let cells = [names, result, score, needed, free, held, or_dash(self.subject(group))];
            cells.into_iter().zip(columns).filter(|(_, (_, is_shown))| *is_shown).map(|(cell, _)| cell).collect()
        };
        let headings = columns.iter().filter(|(_, is_shown)| *is_shown).map(|(heading, _)| heading);
        let shown = short_table(text, Table::new(headings), &groups, MOST_GROUPS, row);
        if shown > 0 {
            text.line(Tone::Dim.paint(provenance(source)));
        }
        if groups[..shown].iter().copied().any(is_starred) {
            text.line(Tone::Dim.paint("* As of now: kube-scheduler refused these before it asked Berth."));
        }
    }

    fn render_barred(&self, text: &mut Text) {
        let (groups, is_wide) = (self.groups.iter().filter(|group| group.reason == SCHEDULER), text.is_wide());
        let table = Table::new(["NODES", "REFUSED BY KUBE-SCHEDULER"]);
        short_table(text, table, &Vec::from_iter(groups), MOST_ROWS, |group| {
            let obstacle = group.obstacle.as_deref().unwrap_or("see its message");
            crate::cells![names(group, None, is_wide), Tone::Warning.paint(obstacle)]
        });
    }

    /// What the bytes are needed for: one claim, or several that compete for the same pools.
    fn subject(&self, group: &Group) -> Option<String> {
        let (named, others): (Vec<&Claim>, _) =
            self.claims.iter().partition(|it| group.claim.as_ref() == Some(&it.name));
        let (named, needed) = (named.first()?, group.figures?.needed_bytes);
        Some(match others.iter().map(|claim| claim.bytes).min() {
            _ if needed >= self.claims.iter().map(|claim| claim.bytes).sum::<Bytes>() => "all claims".into(),
            Some(least) if needed >= named.bytes + least => format!("{} and others", named.name),
            _ => named.name.clone(),
        })
    }

    fn render_holders(&self, text: &mut Text) {
        let holders = Vec::from_iter(self.groups.iter().flat_map(|group| &group.holders));
        short_table(text, Table::new(["HELD ON", "SIZE", "BY CLAIM", "OF POD"]), &holders, MOST_ROWS, |holder| {
            let claim = format!("{}/{}", holder.namespace, holder.claim);
            crate::cells![&holder.node, holder.bytes, claim, holder.pod.as_deref().unwrap_or("-")]
        });
    }
}

/// Returns how many of the items are shown.
fn short_table<T>(
    text: &mut Text,
    mut table: Table,
    items: &[&T],
    most: usize,
    row: impl Fn(&T) -> Vec<Line>,
) -> usize {
    let shown = if text.is_wide() { items.len() } else { items.len().min(most) };
    items[..shown].iter().for_each(|item| table.row(row(item)));
    if shown > 0 {
        text.blank();
        text.table(table);
    }
    if shown < items.len() {
        text.line(format!("... and {}; -o wide shows all.", count(items.len() - shown, "more row")));
    }
    shown
}

fn provenance(source: &Source) -> String {
    let Source::Decision { first_time, last_time, repeats } = source else {
        return "Worked out from the cluster as it is now, not from a stored decision.".into();
    };
    let (first, last) = (since(*first_time), since(*last_time));
    match repeats {
        0 => format!("Decided {last}."),
        _ if first == last => format!("Decided {} times, {last}.", repeats + 1),
        _ => format!("Decided {} times: first {first}, last {last}.", repeats + 1),
    }
}

fn claims(claims: &[Claim]) -> String {
    let of_class = |alike: &[Claim]| {
        let sizes = alike.iter().map(|claim| format!("{} ({})", claim.name, claim.bytes));
        format!("{} of class {}", some_of(sizes, usize::MAX), alike[0].class)
    };
    Vec::from_iter(claims.chunk_by(|one, other| one.class == other.class).map(of_class)).join("; ")
}

/// As many as there is room for, the pod's own node first.
fn names(group: &Group, own: Option<&str>, is_wide: bool) -> String {
    let mut names = Vec::from_iter(group.nodes.iter().map(String::as_str));
    names.sort_by_key(|name| Some(*name) != own);
    let with = |shown: usize| match group.node_count.saturating_sub(shown) {
        0 => names[..shown].join(", "),
        more => format!("{} and {more} more", names[..shown].join(", ")),
    };
    let most = if is_wide { names.len() } else { names.len().min(NAMES_WIDTH) };
    let shown = (1..=most).rev().find(|shown| is_wide || *shown == 1 || with(*shown).len() <= NAMES_WIDTH);
    shown.map_or_else(|| count(group.node_count, "other node"), with)
}

fn remedy(Remedy { node, changes }: &Remedy) -> String {
    let mut sentence = Vec::from_iter(changes.iter().map(Change::to_string)).join(", and ");
    if changes.iter().all(|change| matches!(change, Change::Shrink { .. } | Change::Withdraw { .. })) {
        sentence += &format!(": it then fits on {node}");
    }
    let mut letters = sentence.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).chain(['.']).collect()
}

fn since(time: Timestamp) -> String {
    let span = Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
    if span.as_secs() == 0 { "just now".into() } else { format!("{} ago", age(span)) }
}

fn paragraph(text: &mut Text, label: &str, words: &str) {
    let (mut line, mut is_bare) = (label.to_owned(), true);
    for word in words.split_whitespace() {
        if !is_bare && line.len() + word.len() >= WIDTH {
            text.line(line.trim_end());
            line = " ".repeat(label.len());
        }
        (line, is_bare) = (line + word + " ", false);
    }
    text.line(line.trim_end());
}
