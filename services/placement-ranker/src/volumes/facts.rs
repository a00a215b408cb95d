//! What is known of the cluster, and where that puts a snapshot. No I/O.

use std::collections::HashMap;

use berth_model::{Labels, MultiMap, NodeName, NodeSelector, ObjectRef, PvName, VolumeKey};

const WATCH_LAG_MICROS: i64 = 5 * 60 * 1_000_000;

/// Something that a ranking can depend on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Node(NodeName),
    AnyNode,
    /// The PVs of a replicated volume, and their attachments.
    Replicated(VolumeKey),
    /// The PV or the driver's own object that has this handle.
    Handle(Handle),
    /// The PV that is bound to this claim.
    Claim(ObjectRef),
    Content(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    pub driver: String,
    pub id: String,
}

#[derive(PartialEq)]
pub struct Volume {
    pub handle: Handle,
    pub claim: Option<ObjectRef>,
    pub replicated: Option<VolumeKey>,
    pub node: Option<NodeName>,
    pub affinity: Option<NodeSelector>,
}

pub struct Snapshot {
    pub claim: Option<ObjectRef>,
    pub content: Option<String>,
}

pub struct Content {
    pub volume: Option<Handle>,
    pub snapshot: Option<Handle>,
}

/// A driver's own record of where something is.
pub struct Record {
    pub handle: Handle,
    pub node: NodeName,
}

pub enum Whereabouts {
    NotKnownYet,
    Untied,
    On(NodeName),
}

#[derive(Default)]
pub struct Facts {
    pub nodes: HashMap<NodeName, Labels>,
    pub contents: HashMap<String, Content>,
    /// With the time, since events can come in any order.
    pub attached: HashMap<PvName, (i64, NodeName)>,
    volumes: HashMap<PvName, Volume>,
    volumes_by_topic: MultiMap<Topic, PvName>,
    records: HashMap<(&'static str, ObjectRef), Record>,
    recorded_nodes: MultiMap<Handle, NodeName>,
}

impl Volume {
    fn topics(&self) -> Vec<Topic> {
        let replicated = self.replicated.clone().map(Topic::Replicated);
        let topics = [Some(Topic::Handle(self.handle.clone())), self.claim.clone().map(Topic::Claim), replicated];
        topics.into_iter().flatten().collect()
    }
}

impl Facts {
    /// Returns what has changed.
    pub fn set_volume(&mut self, name: PvName, volume: Option<Volume>) -> Vec<Topic> {
        if self.volumes.get(&name) == volume.as_ref() {
            return Vec::new();
        }
        let mut topics = self.volumes.remove(&name).map(|before| before.topics()).unwrap_or_default();
        topics.iter().for_each(|topic| self.volumes_by_topic.remove(topic, &name));
        let Some(volume) = volume else {
            self.attached.remove(&name);
            return topics;
        };
        for topic in volume.topics() {
            self.volumes_by_topic.insert(&topic, &name);
            topics.push(topic);
        }
        self.volumes.insert(name, volume);
        topics
    }

    /// Returns what has changed.
    pub fn set_record(&mut self, kind: &'static str, at: ObjectRef, record: Option<Record>) -> Vec<Topic> {
        let (key, mut topics) = ((kind, at), Vec::new());
        if let Some(Record { handle, node }) = self.records.remove(&key) {
            self.recorded_nodes.remove(&handle, &node);
            topics.push(Topic::Handle(handle));
        }
        if let Some(record) = record {
            self.recorded_nodes.insert(&record.handle, &record.node);
            topics.push(Topic::Handle(record.handle.clone()));
            self.records.insert(key, record);
        }
        topics
    }

    /// Returns what has changed.
    pub fn see_attached(&mut self, volume: PvName, time: i64, node: NodeName) -> Vec<Topic> {
        if self.attached.get(&volume).is_some_and(|(latest, _)| *latest > time) {
            return Vec::new();
        }
        let topics = self.volumes.get(&volume).map(Volume::topics).unwrap_or_default();
        self.attached.insert(volume, (time, node));
        topics
    }

    /// A new volume's attachment can be heard before its PV is seen, so the latest ones are kept regardless.
    pub fn forget_attachments_of_gone_volumes(&mut self) {
        let latest = self.attached.values().map(|(time, _)| *time).max().unwrap_or_default();
        let is_recent = |time: i64| latest.saturating_sub(time) < WATCH_LAG_MICROS;
        self.attached.retain(|volume, (time, _)| self.volumes.contains_key(volume) || is_recent(*time));
    }

    pub fn last_attached(&self, volume: &VolumeKey) -> Option<NodeName> {
        let names = self.volumes_by_topic.get(&Topic::Replicated(volume.clone()));
        names.filter_map(|name| self.attached.get(name)).max().map(|(_, node)| node.clone())
    }

    /// Adds to `read` all that the answer depends on.
    pub fn locate(&self, snapshot: &Snapshot, read: &mut Vec<Topic>) -> Whereabouts {
        read.extend(snapshot.content.clone().map(Topic::Content));
        let content = snapshot.content.as_ref().and_then(|name| self.contents.get(name));
        if let Some(handle) = content.and_then(|content| content.snapshot.as_ref()) {
            read.push(Topic::Handle(handle.clone()));
            if let Some(node) = self.recorded_nodes.get(handle).next() {
                return Whereabouts::On(node.clone());
            }
        }
        // Once the snapshot is taken, the claim's name may pass to another volume.
        let source = match &snapshot.content {
            Some(_) => content.and_then(|content| content.volume.clone()).map(Topic::Handle),
            None => snapshot.claim.clone().map(Topic::Claim),
        };
        let volume = source.as_ref().and_then(|topic| self.volumes.get(self.volumes_by_topic.get(topic).next()?));
        read.extend(source);
        match volume {
            Some(volume) => self.node_of(volume, read).map_or(Whereabouts::Untied, Whereabouts::On),
            None if content.is_some() => Whereabouts::Untied,
            None => Whereabouts::NotKnownYet,
        }
    }

    fn node_of(&self, volume: &Volume, read: &mut Vec<Topic>) -> Option<NodeName> {
        if volume.node.is_some() || volume.replicated.is_some() {
            return volume.node.clone();
        }
        let affinity = volume.affinity.as_ref()?;
        let selected = self.nodes.iter().filter(|(_, labels)| affinity.matches(labels));
        let mut selected: Vec<_> = selected.map(|(node, _)| node.clone()).take(2).collect();
        read.extend(selected.iter().cloned().map(Topic::Node).chain(selected.is_empty().then_some(Topic::AnyNode)));
        selected.pop().filter(|_| selected.is_empty())
    }
}
