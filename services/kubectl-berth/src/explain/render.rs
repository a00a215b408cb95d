//! An explanation on one screen.

use std::time::Duration;

use berth_model::Bytes;
use jiff::Timestamp;

use super::{
    explanation::{Account, Claim, Explanation, Group, SCHEDULER, Source, State},
    failure::without_preemption,
    group,
};
use crate::output::{Line, Report, Table, Text, Tone, age, count, some_of};

const WIDTH: usize = 96;
const NAMES_WIDTH: usize = 34;
const MOST_GROUPS: usize = 8;
const MOST_VOLUMES: usize = 12;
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
        self.render_volumes(text);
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
        self.render_advice(text);
    }
}

impl Report for group::Group {
    fn render(&self, text: &mut Text) {
        let noun = if self.kind == "StatefulSet" { self.kind } else { "Claim" };
        if self.kind != "List" {
            text.line(Tone::Strong.paint(format!("{noun} {}/{}", self.namespace, self.name)));
        } else if self.pods.is_empty() && self.claims.is_empty() {
            text.line(Tone::Good.paint("No claim waits, and no pod that has one."));
        }
        self.account.findings.iter().for_each(|finding| paragraph(text, "", &finding.text));
        self.account.render_volumes(text);
        if text.is_wide() || (self.kind != "List" && self.pods.len() == 1) {
            for pod in &self.pods {
                text.blank();
                pod.render(text);
            }
            for claim in &self.claims {
                text.blank();
                claim.render(text);
            }
        } else {
            self.render_digest(text);
        }
        self.account.render_advice(text);
    }
}

impl group::Group {
    /// Those that wait for the same reason are told together.
    fn render_digest(&self, text: &mut Text) {
        let pods = self.pods.iter().map(|it| (format!("{}/pod/{}", it.namespace, it.pod), &it.account));
        let claims = self.claims.iter().map(|it| (format!("{}/pvc/{}", it.namespace, it.name), &it.account));
        let all = Vec::from_iter(pods.chain(claims));
        let words = |account: &Account| Vec::from_iter(account.findings.iter().map(|it| it.text.as_str())).join(" ");
        for alike in all.chunk_by(|(_, one), (_, other)| words(one) == words(other)) {
            let (_, first) = &alike[0];
            text.heading(format!("{}:", some_of(alike.iter().map(|(title, _)| title), 3)));
            paragraph(text, "  ", &words(first));
            let label = if alike.len() > 1 { "  For the first: " } else { "  - " };
            first.remedies.iter().chain(&first.growth_remedies).for_each(|it| paragraph(text, label, &it.to_string()));
        }
        if !all.is_empty() {
            text.blank();
            text.line(Tone::Dim.paint("Any one piece of advice is enough. -o wide gives the figures."));
        }
    }
}

impl Account {
    fn render_volumes(&self, text: &mut Text) {
        let table = Table::new(["DATA OF CLAIM", "SIZE", "ON", "POOL"]);
        short_table(text, table, &Vec::from_iter(&self.volumes), MOST_VOLUMES, |volume| {
            let nodes = if volume.nodes.is_empty() { "the network".into() } else { some_of(&volume.nodes, 3) };
            let nodes = if volume.lost.is_some() { Tone::Bad.paint("not found") } else { nodes.into() };
            crate::cells![&volume.claim, volume.bytes, nodes, volume.pool.as_deref().unwrap_or("-")]
        });
    }

    fn render_advice(&self, text: &mut Text) {
        match self.remedies.len() {
            0 => {}
            1 => text.heading("The smallest change that makes it fit:"),
            _ => text.heading("The smallest changes that make it fit; any one is enough:"),
        }
        self.remedies.iter().for_each(|it| paragraph(text, "  - ", &it.to_string()));
        if !self.growth_remedies.is_empty() {
            text.heading("To let a claim grow, one of these is enough:");
        }
        self.growth_remedies.iter().for_each(|it| paragraph(text, "  - ", &it.to_string()));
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
            let figures = group
                .figures
                .map(|it| [it.needed_bytes.shown_as_need(), it.free_bytes.shown_as_room(), it.held_bytes.to_string()]);
            let [needed, free, held] = [0, 1, 2].map(|column| or_dash(figures.as_ref().map(|it| it[column].clone())));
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
