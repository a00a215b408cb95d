//! Decides which rankings of volumes and snapshots to write. No I/O.
//!
//! Each ranking notes the topics that it read, and is made again only when one of them changes.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
};

use berth_bus::{Replayed, Update};
use berth_model::{
    Driver, Labels, MultiMap, NodeName, ObjectRef, Replica, SetOrRemove, Version, VolumeKey, VolumeRanking,
    VolumeReport,
};
use berth_proto::v1::{AttachmentEvent, AttachmentKind};

use super::{
    facts::{Content, Facts, Record, Snapshot, Topic, Volume, Whereabouts},
    objects::{NODES, VOLUMES},
};

pub enum Input {
    Report(Update<VolumeReport>),
    Attachment(Replayed<AttachmentEvent>),
    Node(ObjectRef, Option<Labels>),
    Volume(ObjectRef, Option<Volume>),
    Snapshot(ObjectRef, Option<Snapshot>),
    Content(ObjectRef, Option<Content>),
    Record(&'static str, ObjectRef, Option<Record>),
    /// This kind has been listed, or is not installed.
    Listed(&'static str),
    /// Every kind has.
    Synced,
}

#[derive(Default)]
pub struct VolumeRanker {
    facts: Facts,
    reports: HashMap<VolumeKey, VolumeReport>,
    snapshots: HashMap<VolumeKey, Snapshot>,
    /// From the rankings of an earlier ranker, for attachments whose events have expired.
    recalled: HashMap<VolumeKey, NodeName>,
    rankings: HashMap<VolumeKey, VolumeRanking>,
    topics: HashMap<VolumeKey, Vec<Topic>>,
    readers: MultiMap<Topic, VolumeKey>,
    changed_volumes: BTreeSet<VolumeKey>,
    changed_snapshots: BTreeSet<VolumeKey>,
    listed: HashSet<&'static str>,
    is_synced: bool,
    attachments_replayed: bool,
    attachments_need_pruning: bool,
    reports_completed: bool,
}

impl VolumeRanker {
    pub fn resume(earlier: Vec<VolumeRanking>) -> Self {
        let recalled = earlier.into_iter().filter_map(|ranking| Some((ranking.volume, ranking.last_attached?)));
        Self { recalled: recalled.collect(), ..Self::default() }
    }

    pub fn apply(&mut self, input: Input) {
        for topic in self.record(input) {
            for key in self.readers.get(&topic) {
                let is_volume = self.reports.contains_key(key);
                if is_volume { &mut self.changed_volumes } else { &mut self.changed_snapshots }.insert(key.clone());
            }
        }
    }

    /// What has changed since the last call. A ranking waits until all that it could depend on has been listed.
    pub fn take_updates(&mut self) -> Vec<Update<VolumeRanking>> {
        let mut due = BTreeSet::new();
        let knows_volumes = self.attachments_replayed && self.listed.contains(NODES) && self.listed.contains(VOLUMES);
        if knows_volumes {
            due.append(&mut self.changed_volumes);
            if mem::take(&mut self.attachments_need_pruning) {
                self.facts.forget_attachments_of_gone_volumes();
            }
        }
        if self.is_synced {
            due.append(&mut self.changed_snapshots);
        }
        let mut updates: Vec<_> = due.into_iter().filter_map(|key| self.update(key)).collect();
        if knows_volumes && self.is_synced && mem::take(&mut self.reports_completed) {
            self.recalled.retain(|key, _| self.reports.contains_key(key));
            updates.push(Update::Complete);
        }
        updates
    }

    pub fn ranked(&self) -> usize {
        self.rankings.len()
    }

    /// Returns the topics that have changed.
    fn record(&mut self, input: Input) -> Vec<Topic> {
        match input {
            Input::Report(Update::Put(report)) => {
                self.changed_volumes.insert(report.volume.clone());
                self.reports.insert(report.volume.clone(), report);
            }
            Input::Report(Update::Removed(key)) => {
                self.reports.remove(&key);
                self.recalled.remove(&key);
                self.changed_volumes.insert(key);
            }
            Input::Report(Update::Complete) => self.reports_completed = true,
            Input::Attachment(Replayed::Event(event)) => {
                if event.kind() == AttachmentKind::Attached && Driver::of(&event.driver).is_replicated() {
                    return self.facts.see_attached(event.volume.into(), event.time_unix_micros, event.node.into());
                }
            }
            Input::Attachment(Replayed::CaughtUp) => {
                (self.attachments_replayed, self.attachments_need_pruning) = (true, true);
            }
            Input::Node(at, labels) => {
                let node = NodeName::from(&*at.name);
                if self.facts.nodes.get(&node) != labels.as_ref() {
                    self.facts.nodes.set(node.clone(), labels);
                    return vec![Topic::Node(node), Topic::AnyNode];
                }
            }
            Input::Volume(at, volume) => return self.facts.set_volume((*at.name).into(), volume),
            Input::Snapshot(at, snapshot) => {
                self.changed_snapshots.insert(VolumeKey::for_snapshot(&at));
                self.snapshots.set(VolumeKey::for_snapshot(&at), snapshot);
            }
            Input::Content(at, content) => {
                self.facts.contents.set(at.name.to_string(), content);
                return vec![Topic::Content(at.name.to_string())];
            }
            Input::Record(kind, at, record) => return self.facts.set_record(kind, at, record),
            Input::Listed(kind) => _ = self.listed.insert(kind),
            Input::Synced => self.is_synced = true,
        }
        Vec::new()
    }

    fn update(&mut self, key: VolumeKey) -> Option<Update<VolumeRanking>> {
        self.topics.remove(&key).into_iter().flatten().for_each(|topic| self.readers.remove(&topic, &key));
        let mut read = Vec::new();
        let ranking = self.rank(&key, &mut read);
        read.iter().for_each(|topic| self.readers.insert(topic, &key));
        self.topics.set(key.clone(), Some(read).filter(|read| !read.is_empty()));
        if self.rankings.get(&key) == ranking.as_ref() {
            return None;
        }
        self.rankings.set(key.clone(), ranking.clone());
        Some(ranking.map_or(Update::Removed(key), Update::Put))
    }

    fn rank(&self, key: &VolumeKey, read: &mut Vec<Topic>) -> Option<VolumeRanking> {
        if let Some(report) = self.reports.get(key) {
            read.push(Topic::Replicated(key.clone()));
            read.extend(report.replicas.iter().map(|replica| Topic::Node(replica.node.clone())));
            let last_attached = self.facts.last_attached(key).or_else(|| self.recalled.get(key).cloned());
            return Some(berth_placement::rank_volume(report, |node| self.facts.nodes.get(node), last_attached));
        }
        let replicas = match self.facts.locate(self.snapshots.get(key)?, read) {
            Whereabouts::NotKnownYet => return None,
            Whereabouts::Untied => Vec::new(),
            Whereabouts::On(node) => vec![Replica { node, current: true }],
        };
        let version = Version::default();
        Some(VolumeRanking { volume: key.clone(), version, replicas, near: Vec::new(), last_attached: None })
    }
}
