//! Why nodes will not do, with like nodes together.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_filters::Obstacle;
use berth_model::{Bytes, ClassName, NodeName};
use berth_placement::{Reason, Refusal};
use serde::Serialize;

use crate::output::{Line, Text, count, some_of};

const NODES_SHOWN: usize = 3;

#[derive(Clone, Debug)]
pub enum Cause {
    Scheduler(Obstacle),
    /// To a claim that binds at once.
    Closed,
    /// The volume of this claim cannot be used from the node.
    OutOfReach(Arc<str>),
    /// This class's `allowedTopologies`.
    Topology(ClassName),
    Storage(Refusal, Option<ClassName>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    /// One of the gateway's reasons, or `scheduler`, `out-of-reach`, `topology` or `blocked`.
    pub reason: &'static str,
    pub message: String,
    /// Empty if no node was tried.
    pub nodes: Vec<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed: Option<Bytes>,
    /// The most that any of these nodes has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free: Option<Bytes>,
}

impl Refused {
    pub fn outright(message: String) -> Self {
        Self { reason: "blocked", message, nodes: Vec::new(), needed: None, free: None }
    }

    pub fn of(cause: Cause) -> Self {
        let because = |reason, message| Self { reason, ..Self::outright(message) };
        match cause {
            Cause::Scheduler(obstacle) => because("scheduler", obstacle.to_string()),
            Cause::Closed => because("scheduler", "the node is cordoned or not ready".into()),
            Cause::OutOfReach(claim) => because("out-of-reach", format!("the volume of claim {claim} is elsewhere")),
            Cause::Topology(class) => because("topology", format!("outside the allowedTopologies of class {class}")),
            Cause::Storage(Refusal { reason, needed, free, .. }, class) => {
                let has_figures =
                    matches!(reason, Reason::NoRoom | Reason::Reserved | Reason::Fragmented | Reason::DriverChoice);
                let class = class.map(|class| format!(" (class {class})")).unwrap_or_default();
                let refused = because(reason.code(), format!("{reason}{class}"));
                Self { needed: has_figures.then_some(needed), free: has_figures.then_some(free), ..refused }
            }
        }
    }

    /// Whether only room for volumes is lacking.
    pub fn is_for_room(&self) -> bool {
        self.needed.is_some()
    }

    pub fn render(&self, text: &mut Text, indent: usize) {
        let most = if text.is_wide() { usize::MAX } else { NODES_SHOWN };
        text.line(Line::from(" ".repeat(indent)) + self.sentence(most));
    }

    pub fn sentence(&self, most: usize) -> String {
        let nodes = match self.nodes.len() {
            0 => String::new(),
            number if number <= most => format!("{}: ", some_of(&self.nodes, most)),
            number => format!("{} ({}): ", count(number, "node"), some_of(&self.nodes, most)),
        };
        let bound = if self.nodes.len() > 1 { "at most " } else { "" };
        let figures = self
            .needed
            .zip(self.free)
            .map(|(needed, free)| format!(": {} needed, {bound}{} free", needed.shown_as_need(), free.shown_as_room()));
        nodes + &self.message + &figures.unwrap_or_default()
    }
}

pub struct Refusals(BTreeMap<(String, Option<Bytes>), Refused>);

impl<'a> FromIterator<(&'a NodeName, Cause)> for Refusals {
    fn from_iter<T: IntoIterator<Item = (&'a NodeName, Cause)>>(causes: T) -> Self {
        let mut groups = BTreeMap::new();
        for (node, cause) in causes {
            let refused = Refused::of(cause);
            let free = refused.free;
            let group = groups.entry((refused.message.clone(), refused.needed)).or_insert(refused);
            group.nodes.push(node.clone());
            group.free = group.free.max(free);
        }
        Self(groups)
    }
}

impl Refusals {
    /// The nodes that came nearest are first.
    pub fn finish(self) -> Vec<Refused> {
        let mut groups = Vec::from_iter(self.0.into_values());
        groups.sort_by_key(|group| Reverse((group.is_for_room(), group.nodes.len())));
        if groups.is_empty() {
            groups.push(Refused::outright("there is no node to try".into()));
        }
        groups
    }
}
