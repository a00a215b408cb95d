//! What `fit` found.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use berth_model::{NodeName, ObjectRef};
use serde::Serialize;

use crate::{
    cells,
    output::{Line, Report, Table, Text, Tone, count, some_of},
    trial::{ClaimOutcome, Placement, Refused, Verdict},
};

/// More need `-o wide`.
const MOST_ROWS: usize = 40;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// True only if every item is sure to.
    pub fits: bool,
    /// The worst of the items'.
    pub verdict: Verdict,
    pub items: Vec<Item>,
    pub notes: Vec<String>,
    pub ignored: BTreeMap<String, usize>,
}

/// A pod, a claim that grows or that no pod of the input uses, or an object that is not weighed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub kind: String,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    pub verdict: Verdict,
    pub node: Option<NodeName>,
    pub claims: Vec<ClaimOutcome>,
    pub refusals: Vec<Refused>,
    /// Why it is unchecked, unless a claim's note says.
    pub doubts: Vec<String>,
}

impl Item {
    pub fn new(kind: String, ObjectRef { namespace, name }: &ObjectRef, placement: Placement) -> Self {
        let (verdict, Placement { node, claims, refusals, doubts }) = (placement.verdict(), placement);
        Self {
            kind,
            namespace: namespace.clone(),
            name: name.clone(),
            owner: None,
            verdict,
            node,
            claims,
            refusals,
            doubts,
        }
    }

    fn noun(&self) -> &str {
        match self.kind.as_str() {
            "Pod" => "pod",
            "PersistentVolumeClaim" => "claim",
            _ => "other object",
        }
    }

    fn title(&self) -> String {
        let kind = if self.noun() == "claim" { "pvc" } else { self.kind.split('.').next().unwrap_or_default() };
        format!("{}/{}", kind.to_lowercase(), self.name)
    }
}

impl Fit {
    pub fn new(items: Vec<Item>, mut notes: Vec<String>, ignored: BTreeMap<String, usize>) -> Self {
        let new = items.iter().filter(|item| item.verdict != Verdict::Exists);
        notes.extend(new.flat_map(|item| &item.claims).filter_map(|claim| claim.note.clone()));
        let mut seen = HashSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        let verdict = items.iter().map(|item| item.verdict).fold(Verdict::Fits, Verdict::max);
        Self { fits: verdict == Verdict::Fits, verdict, items, notes, ignored }
    }

    fn number(&self, verdict: Verdict) -> usize {
        self.items.iter().filter(|item| item.verdict == verdict).count()
    }

    fn render_table(&self, text: &mut Text) {
        let skipped = usize::from(self.items.iter().all(|item| item.namespace == self.items[0].namespace));
        let mut table = Table::new(["NAMESPACE", "NAME", "RESULT", "NODE", "VOLUMES"].into_iter().skip(skipped));
        let shown = if text.is_wide() { usize::MAX } else { MOST_ROWS };
        for item in self.items.iter().take(shown) {
            let result = match item.verdict {
                Verdict::Fits => Tone::Good.paint("fits"),
                Verdict::Exists => Tone::Dim.paint("exists"),
                Verdict::Unchecked => Tone::Warning.paint("unchecked"),
                Verdict::DoesNotFit => Tone::Bad.paint("does not fit"),
            };
            let (node, volumes) = (item.node.as_ref().map_or("-", NodeName::as_str), ClaimOutcome::list(&item.claims));
            table.row(cells![&item.namespace, item.title(), result, node, volumes].into_iter().skip(skipped));
        }
        text.table(table);
        if self.items.len() > shown {
            text.line(Tone::Dim.paint(format!("and {} more; -o wide shows them", self.items.len() - shown)));
        }
    }

    fn render_refusals(&self, text: &mut Text) {
        let refused =
            Vec::from_iter(self.items.iter().filter(|item| !item.refusals.is_empty() || !item.doubts.is_empty()));
        for alike in refused.chunk_by(|one, other| (&one.refusals, &one.doubts) == (&other.refusals, &other.doubts)) {
            let most = if text.is_wide() { usize::MAX } else { 3 };
            text.heading(format!("{}:", some_of(alike.iter().map(|item| item.title()), most)));
            alike[0].refusals.iter().for_each(|refused| refused.render(text, 2));
            alike[0].doubts.iter().for_each(|doubt| text.line(Tone::Warning.paint("  unchecked: ") + doubt));
        }
    }

    fn summary(&self) -> Line {
        let [fit, exist, unchecked, refused] =
            [Verdict::Fits, Verdict::Exists, Verdict::Unchecked, Verdict::DoesNotFit].map(|it| self.number(it));
        let would_not = if fit > 0 { "would not" } else { "would not be placed" };
        let parts =
            [(fit, "would be placed"), (refused, would_not), (unchecked, "unchecked"), (exist, "there already")];
        let parts =
            parts.into_iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}"));
        let kinds = ["pod", "claim", "other object"]
            .map(|noun| (self.items.iter().filter(|it| it.noun() == noun).count(), noun));
        let kinds = kinds.into_iter().filter(|(number, _)| *number > 0);
        let kinds = Vec::from_iter(kinds.map(|(number, noun)| count(number, noun))).join(" and ");
        let answer = match (refused, unchecked) {
            _ if self.items.is_empty() => return Tone::Good.paint("There is nothing to place."),
            (0, 0) => Tone::Good.paint("Everything fits."),
            (0, _) => Tone::Warning.paint("It is not known whether everything fits."),
            _ => Tone::Bad.paint("Not everything fits."),
        };
        answer + format!(" Of {kinds}: {}.", Vec::from_iter(parts).join(", "))
    }
}

impl Report for Fit {
    fn render(&self, text: &mut Text) {
        if !self.items.is_empty() {
            self.render_table(text);
        }
        self.render_refusals(text);
        text.blank();
        self.notes.iter().for_each(|note| text.line(Tone::Warning.paint("Note: ") + note));
        if !self.ignored.is_empty() {
            let kinds = self.ignored.iter().map(|(kind, number)| format!("{number} {kind}"));
            text.line(Tone::Dim.paint(format!("Ignored: {}", Vec::from_iter(kinds).join(", "))));
        }
        text.line(self.summary());
    }
}
