//! Finds the deletions that happened while a watch was broken.

use std::{collections::HashMap, hash::BuildHasher};

use berth_model::ObjectRef;
use kube::runtime::watcher::Event;

use super::{Change, raw::Raw};

/// It has an entry for every object, so entries are kept small.
#[derive(Default)]
pub struct Known {
    /// By `namespace/name`.
    objects: HashMap<Box<str>, Sighting>,
    lists: u64,
}

struct Sighting {
    uid_hash: u64,
    list: u64,
}

impl Known {
    pub fn changes(&mut self, event: Event<Raw>) -> Vec<Change<Raw>> {
        match event {
            Event::Init => {
                self.lists += 1;
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let uid_hash = self.objects.hasher().hash_one(object.uid());
                let before = self.objects.insert(key(&object), Sighting { uid_hash, list: self.lists });
                let replaced = before.filter(|before| before.uid_hash != uid_hash);
                replaced
                    .map(|_| Change::Deleted(object.address()))
                    .into_iter()
                    .chain([Change::Applied(object)])
                    .collect()
            }
            Event::Delete(object) => {
                self.objects.remove(&key(&object));
                vec![Change::Deleted(object.address())]
            }
            Event::InitDone => {
                let missing = self.objects.extract_if(|_, sighting| sighting.list != self.lists);
                missing.map(|(key, _)| Change::Deleted(address(&key))).chain([Change::Synced]).collect()
            }
        }
    }
}

fn key(object: &Raw) -> Box<str> {
    let ObjectRef { namespace, name } = object.address();
    [&*namespace, &*name].join("/").into()
}

fn address(key: &str) -> ObjectRef {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    ObjectRef::new(namespace, name)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::{ResourceExt, api::WatchEvent};

    use super::*;
    use crate::watch::decode;

    fn object(name: &str, uid: &str, data: &str) -> Raw {
        let line =
            format!(r#"{{"type":"ADDED","object":{{"metadata":{{"name":"{name}","uid":"{uid}"}},"data":{data}}}}}"#);
        let WatchEvent::Added(object) = serde_json::from_str(&line).unwrap() else { panic!("{line}") };
        object
    }

    fn list(known: &mut Known, objects: Vec<Raw>) -> Vec<String> {
        let events =
            [Event::Init].into_iter().chain(objects.into_iter().map(Event::InitApply)).chain([Event::InitDone]);
        let changes =
            events.flat_map(|event| known.changes(event)).filter_map(|change| decode::<ConfigMap>("", change));
        let describe = |change: Change<ConfigMap>| match change {
            Change::Applied(object) => format!("+{}", object.name_any()),
            Change::Deleted(address) => format!("-{}", address.name),
            Change::Synced => "synced".into(),
        };
        changes.map(describe).collect()
    }

    #[test]
    fn a_relist_reveals_what_was_deleted_or_replaced() {
        let known = &mut Known::default();
        list(known, vec![object("kept", "1", "{}"), object("gone", "2", "{}"), object("replaced", "3", "{}")]);
        let changes = list(known, vec![object("kept", "1", "{}"), object("replaced", "4", "{}")]);
        assert_eq!(changes, ["+kept", "-replaced", "+replaced", "-gone", "synced"]);
    }

    #[test]
    fn an_unreadable_object_spoils_nothing_and_is_not_taken_for_deleted() {
        let known = &mut Known::default();
        list(known, vec![object("bad", "1", "{}")]);
        assert_eq!(list(known, vec![object("bad", "1", "7"), object("good", "2", "{}")]), ["+good", "synced"]);
    }
}
