use std::{
    collections::{HashMap, HashSet},
    future::ready,
};

use berth_model::{NodeRanking, NodeReport, Version, VolumeRanking, VolumeReport};
use berth_trace::Parent;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;

use crate::{
    Bus, Row,
    connection::{BusError, Link},
    feed::{BEAT_KEY, Bucket, COMPLETE_KEY, Feed, Item},
    key,
    table::decode,
};

const BUFFER: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update<T: Row> {
    /// Never older than the key's last value. It may be a repeat.
    Put(T),
    /// The writer has removed the key. Losing NATS or its data never causes this.
    Removed(T::Key),
    /// All of the writer's values have been delivered, even if it has none. Comes again after each interruption.
    Complete,
}

impl<T: Row> Update<T> {
    pub fn key(&self) -> Option<&T::Key> {
        match self {
            Self::Put(value) => Some(value.key()),
            Self::Removed(key) => Some(key),
            Self::Complete => None,
        }
    }
}

pub enum Heard<T: Row> {
    /// With the trace of the change, if it has one and has just been made.
    Update(Update<T>, Option<Parent>),
    /// The writer has just declared that the updates before this are current. Comes only after [`Update::Complete`].
    Beat,
}

impl Bus {
    /// The reports that are stored now. Waits for a connection, for ever if need be.
    pub async fn load_reports(&self) -> Vec<NodeReport> {
        Bucket(NodeReport::BUCKET).load(&self.link, |_, bytes| decode(bytes)).await
    }

    /// The stream never ends.
    pub fn watch_reports(&self) -> BoxStream<'static, Update<NodeReport>> {
        watch(self.link.clone())
    }

    /// The stream never ends.
    pub fn watch_rankings(&self) -> BoxStream<'static, Update<NodeRanking>> {
        watch(self.link.clone())
    }

    /// The volume reports that are stored now. Waits for a connection, for ever if need be.
    pub async fn load_volume_reports(&self) -> Vec<VolumeReport> {
        Bucket(VolumeReport::BUCKET).load(&self.link, |_, bytes| decode(bytes)).await
    }

    /// The volume rankings that are stored now. Waits for a connection, for ever if need be.
    pub async fn load_volume_rankings(&self) -> Vec<VolumeRanking> {
        Bucket(VolumeRanking::BUCKET).load(&self.link, |_, bytes| decode(bytes)).await
    }

    /// The stream never ends.
    pub fn watch_volume_reports(&self) -> BoxStream<'static, Update<VolumeReport>> {
        watch(self.link.clone())
    }

    /// The stream never ends.
    pub fn watch_volume_rankings(&self) -> BoxStream<'static, Update<VolumeRanking>> {
        watch(self.link.clone())
    }

    /// A bucket's updates, with its writer's beats among them. The stream never ends.
    pub fn listen<T: Row>(&self) -> BoxStream<'static, Heard<T>> {
        listen(self.link.clone())
    }
}

fn watch<T: Row>(link: Link) -> BoxStream<'static, Update<T>> {
    let update = |heard| match heard {
        Heard::Update(update, _) => Some(update),
        Heard::Beat => None,
    };
    listen(link).filter_map(move |heard| ready(update(heard))).boxed()
}

fn listen<T: Row>(link: Link) -> BoxStream<'static, Heard<T>> {
    let (updates, mut receiver) = mpsc::channel(BUFFER);
    tokio::spawn(async move {
        let mut sessions = link.sessions(T::BUCKET);
        let mut view = View::new();
        let follow = async {
            loop {
                sessions.run(session(&link, &mut view, &updates)).await;
            }
        };
        tokio::select! {
            () = updates.closed() => {}
            () = follow => {}
        }
    });
    futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

async fn session<T: Row>(link: &Link, view: &mut View<T>, out: &mpsc::Sender<Heard<T>>) -> Result<(), BusError> {
    let mut feed = Feed::open(link, Bucket(T::BUCKET)).await?;
    view.restart();
    // The slot is taken first, so that an interruption cannot fall between changing the view and saying so.
    while let Ok(slot) = out.reserve().await {
        if let Some(update) = view.next_conclusion() {
            slot.send(Heard::Update(update, None));
            continue;
        }
        match feed.next().await? {
            Item::CaughtUp => view.catch_up(),
            // A beat that was already stored, however old, comes before the bucket is known to be complete.
            Item::Entry { key, value, .. } if key == BEAT_KEY => {
                if value.is_some() && view.phase == Phase::Complete {
                    slot.send(Heard::Beat);
                }
            }
            Item::Entry { key, value, trace } => match view.apply(&key, value) {
                Ok(Some(update)) => slot.send(Heard::Update(update, trace)),
                Ok(None) => {}
                Err(error) => Bucket(T::BUCKET).set_aside_unreadable(link, &key, error),
            },
        }
    }
    Ok(())
}

/// What the reader has been told, across sessions.
struct View<T: Row> {
    versions: HashMap<T::Key, Version>,
    /// Known keys that this session has not met yet.
    unconfirmed: HashSet<T::Key>,
    phase: Phase,
}

#[derive(PartialEq)]
enum Phase {
    /// The bucket may be half rebuilt, so a missing key means nothing.
    Partial,
    Marked,
    Concluding,
    Complete,
}

impl<T: Row> View<T> {
    fn new() -> Self {
        Self { versions: HashMap::new(), unconfirmed: HashSet::new(), phase: Phase::Partial }
    }

    fn restart(&mut self) {
        self.unconfirmed = self.versions.keys().cloned().collect();
        self.phase = Phase::Partial;
    }

    fn apply(&mut self, key: &str, value: Option<Bytes>) -> Result<Option<Update<T>>, async_nats::Error> {
        if key == COMPLETE_KEY {
            if value.is_some() && self.phase == Phase::Partial {
                self.phase = Phase::Marked;
            }
            return Ok(None);
        }
        let key = T::Key::from(key::decode(key).ok_or("the key is not a name")?);
        self.unconfirmed.remove::<T::Key>(&key);
        let Some(bytes) = value else { return Ok(self.versions.remove::<T::Key>(&key).map(|_| Update::Removed(key))) };
        let value = decode::<T>(bytes)?;
        if *value.key() != key {
            return Err(format!("the value is about {:?}", value.key()).into());
        }
        let known = self.versions.entry(key).or_default();
        if value.version() < *known {
            return Ok(None);
        }
        *known = value.version();
        Ok(Some(Update::Put(value)))
    }

    fn catch_up(&mut self) {
        if self.phase == Phase::Marked {
            self.phase = Phase::Concluding;
        }
    }

    /// Once a whole bucket has been read: the keys that it no longer has, then `Complete`.
    fn next_conclusion(&mut self) -> Option<Update<T>> {
        if self.phase != Phase::Concluding {
            return None;
        }
        let Some(key) = self.unconfirmed.extract_if(|_| true).next() else {
            self.phase = Phase::Complete;
            return Some(Update::Complete);
        };
        self.versions.remove::<T::Key>(&key);
        Some(Update::Removed(key))
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::{Message, v1};

    use super::*;

    fn report(node: &str, epoch: u64, sequence: u64) -> NodeReport {
        NodeReport {
            node: node.into(),
            version: Version { epoch, sequence },
            facts: Default::default(),
            pools: Vec::new(),
        }
    }

    fn wire(report: &NodeReport) -> Option<Bytes> {
        Some(v1::NodeReport::from(report).encode_to_vec().into())
    }

    fn passes(view: &mut View<NodeReport>, report: NodeReport) -> bool {
        view.apply(report.node.as_str(), wire(&report)).unwrap() == Some(Update::Put(report))
    }

    fn conclusions(view: &mut View<NodeReport>) -> Vec<Update<NodeReport>> {
        view.catch_up();
        std::iter::from_fn(|| view.next_conclusion()).collect()
    }

    #[test]
    fn values_are_ordered_by_epoch_then_sequence() {
        let mut view = View::new();
        let passed =
            [(2, 5), (2, 4), (1, 9), (2, 5), (3, 0)].map(|(epoch, at)| passes(&mut view, report("a", epoch, at)));
        assert_eq!(passed, [true, false, false, true, true]);
    }

    #[test]
    fn a_missing_node_is_removed_only_once_the_bucket_is_whole_again() {
        let mut view = View::new();
        assert!(passes(&mut view, report("kept", 1, 1)) && passes(&mut view, report("gone", 1, 2)));
        view.restart();
        assert_eq!(conclusions(&mut view), []);
        view.apply(COMPLETE_KEY, Some(Bytes::new())).unwrap();
        assert!(passes(&mut view, report("kept", 1, 3)));
        assert_eq!(conclusions(&mut view), [Update::Removed("gone".into()), Update::Complete]);
        assert_eq!(conclusions(&mut view), []);
    }

    #[test]
    fn an_unreadable_value_leaves_the_last_good_one() {
        let mut view = View::new();
        assert!(passes(&mut view, report("a", 1, 1)));
        view.restart();
        assert!(view.apply("a", Some("junk".into())).is_err());
        assert!(view.apply("a", wire(&report("b", 1, 2))).is_err());
        view.apply(COMPLETE_KEY, Some(Bytes::new())).unwrap();
        assert_eq!(conclusions(&mut view), [Update::Complete]);
    }
}
