//! What `drain-check` found.

use std::{collections::BTreeMap, sync::Arc};

use berth_model::{NodeName, ObjectRef};
use serde::Serialize;

use crate::{
    cells,
    output::{Report, Table, Text, Tone, count, some_of},
    trial::{ClaimOutcome, ClaimState, Refused},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub node: NodeName,
    /// False if any pod is stuck.
    pub drainable: bool,
    pub pods: Vec<Leaver>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaver {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub owner: Option<String>,
    pub verdict: Verdict,
    /// Where its successor would run.
    pub to: Option<NodeName>,
    pub reasons: Vec<Hindrance>,
    pub claims: Vec<ClaimOutcome>,
    pub refusals: Vec<Refused>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Stuck,
    CanLeave,
    DaemonSet,
    Mirror,
    Finished,
    Terminating,
}

#[derive(Debug, Serialize)]
pub struct Hindrance {
    pub reason: &'static str,
    pub message: String,
}

impl Hindrance {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl Leaver {
    pub fn new(ObjectRef { namespace, name }: &ObjectRef, owner: Option<String>) -> Self {
        let (namespace, name) = (namespace.clone(), name.clone());
        let (reasons, claims, refusals, notes) = Default::default();
        Self { namespace, name, owner, verdict: Verdict::Stuck, to: None, reasons, claims, refusals, notes }
    }

    fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Drain {
    pub fn new(node: &str, mut pods: Vec<Leaver>) -> Self {
        pods.sort_by(|one, other| (&one.namespace, &one.name).cmp(&(&other.namespace, &other.name)));
        Self { node: node.into(), drainable: pods.iter().all(|pod| pod.verdict != Verdict::Stuck), pods }
    }

    fn those(&self, verdict: Verdict) -> Vec<&Leaver> {
        self.pods.iter().filter(|pod| pod.verdict == verdict).collect()
    }
}

impl Report for Drain {
    fn render(&self, text: &mut Text) {
        let (stuck, leaving) = (self.those(Verdict::Stuck), self.those(Verdict::CanLeave));
        if !stuck.is_empty() {
            text.heading("Cannot leave");
        }
        for pod in &stuck {
            text.line(Tone::Bad.paint(format!("  {}", pod.title())));
            pod.reasons.iter().for_each(|reason| text.line(format!("    {}", reason.message)));
            pod.refusals.iter().for_each(|refused| refused.render(text, 6));
        }
        let mut notes = BTreeMap::<&str, Vec<String>>::new();
        if !leaving.is_empty() {
            let mut table = Table::new(["POD", "TO", "NEW VOLUMES"]).indent(2);
            for pod in &leaving {
                let new =
                    Vec::from_iter(pod.claims.iter().filter(|claim| claim.state != ClaimState::Existing).cloned());
                table.row(cells![pod.title(), pod.to.as_ref().map_or("-", NodeName::as_str), ClaimOutcome::list(&new)]);
                pod.notes.iter().for_each(|note| notes.entry(note).or_default().push(pod.title()));
            }
            text.heading("Can leave");
            text.table(table);
        }
        text.blank();
        let most = if text.is_wide() { usize::MAX } else { 3 };
        for (verdict, words) in [
            (Verdict::DaemonSet, "DaemonSet pods stay"),
            (Verdict::Mirror, "Mirror pods stay"),
            (Verdict::Finished, "Finished"),
            (Verdict::Terminating, "Terminating"),
        ] {
            let pods = self.those(verdict);
            if !pods.is_empty() {
                text.line(Tone::Dim.paint(format!("{words}: {}", some_of(pods.iter().map(|pod| pod.title()), most))));
            }
        }
        for (note, pods) in notes {
            text.line(Tone::Warning.paint("Note: ") + format!("{}: {note}", some_of(pods, most)));
        }
        let (node, moving) = (&self.node, count(stuck.len() + leaving.len(), "pod"));
        text.line(match stuck.len() {
            0 => Tone::Good.paint(format!("{node} can be drained:")) + format!(" {moving} would move."),
            stuck => {
                Tone::Bad.paint(format!("{node} cannot be drained:")) + format!(" {stuck} of {moving} cannot leave.")
            }
        });
    }
}
