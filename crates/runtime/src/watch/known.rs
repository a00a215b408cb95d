//! Finds the deletions that happened while a watch was broken.

use std::collections::HashMap;

use berth_model::ObjectRef;
use kube::runtime::watcher::Event;

use super::{Change, raw::Raw};

#[derive(Default)]
pub struct Known {
    objects: HashMap<ObjectRef, Sighting>,
    lists: u64,
}

struct Sighting {
    uid: Box<str>,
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
                let before =
                    self.objects.insert(object.address(), Sighting { uid: object.uid().into(), list: self.lists });
                let replaced = before.filter(|before| *before.uid != *object.uid());
                replaced
                    .map(|_| Change::Deleted(object.address()))
                    .into_iter()
                    .chain([Change::Applied(object)])
                    .collect()
            }
            Event::Delete(object) => {
                self.objects.remove(&object.address());
                vec![Change::Deleted(object.address())]
            }
            Event::InitDone => {
                let missing = self.objects.extract_if(|_, sighting| sighting.list != self.lists);
                missing.map(|(address, _)| Change::Deleted(address)).chain([Change::Synced]).collect()
            }
        }
    }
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
