//! Which objects should exist, and which writes would make it so.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    mem,
};

use berth_model::{Bytes, Class, ClassName, Driver, NodeName, NodeReport, SetOrRemove};
use berth_placement::{class_capacity, rank};

use super::{
    merged::{self, Members},
    object::{self, Capacity, Figures, Place},
    templates::{self, Group},
};

#[derive(Default)]
pub struct Plan {
    /// The driver's capacity tracking is off, so no object is wanted.
    is_off: bool,
    classes: BTreeMap<ClassName, Class>,
    /// Of the nodes that have pools of Berth's driver.
    reports: HashMap<NodeName, NodeReport>,
    groups: HashMap<NodeName, Group>,
    rooms: HashMap<ClassName, Room>,
    /// What each node of a group would have for a class if it were empty.
    empty: HashMap<(Group, ClassName), HashMap<NodeName, Figures>>,
    wanted: HashMap<String, Capacity>,
    existing: HashMap<String, Figures>,
    /// Those that are wanted and do not exist.
    missing: HashSet<String>,
    /// Those that stay until none is missing, so that no node goes without as objects merge and part.
    replaced: HashSet<String>,
    /// First come, first written, so that busy nodes starve no other.
    queue: VecDeque<String>,
    queued: HashSet<String>,
    /// One write at a time per object, with whether it was touched meanwhile.
    in_flight: HashMap<String, bool>,
}

/// What the real nodes have for one class.
#[derive(Default)]
struct Room {
    nodes: HashMap<NodeName, Figures>,
    /// Those whose objects are yet to be worked out.
    changed: HashSet<NodeName>,
    stuck: BTreeSet<Bytes>,
    merged: Option<Members>,
}

impl Plan {
    /// Whether its objects may depend on the claims that are stuck.
    pub fn may_merge(&self) -> bool {
        !self.is_off && !self.classes.is_empty() && self.reports.len() > merged::MOST_APART
    }

    /// Works out the objects of real nodes. That reads all of them, so it is done for many changes at once.
    pub fn review(&mut self, mut stuck: HashMap<ClassName, BTreeSet<Bytes>>) {
        let mut rooms = mem::take(&mut self.rooms);
        for (class, room) in &mut rooms {
            let before = mem::replace(&mut room.stuck, stuck.remove(class).unwrap_or_default());
            if before != room.stuck || !room.changed.is_empty() {
                self.review_class(class, room);
            }
        }
        rooms.retain(|_, room| !room.nodes.is_empty());
        self.rooms = rooms;
    }

    fn review_class(&mut self, class: &ClassName, room: &mut Room) {
        let merged = merged::merge(&room.nodes, self.groups.keys(), &room.stuck);
        if let Some((members, figures)) = merged.clone() {
            self.want(Place::Merged(members), class, Some(figures));
        }
        let before = mem::replace(&mut room.merged, merged.map(|(members, _)| members));
        let is_apart = |merged: &Option<Members>, node| !merged.as_ref().is_some_and(|it| it.includes(node));
        let moved = room.nodes.keys().filter(|node| is_apart(&before, node) != is_apart(&room.merged, node));
        for node in moved.chain(&room.changed) {
            match room.nodes.get(node) {
                Some(_) if !is_apart(&room.merged, node) => self.replace(Place::Node(node.clone()), class),
                figures => self.want(Place::Node(node.clone()), class, figures.copied()),
            }
        }
        room.changed.clear();
        if let Some(members) = before.filter(|before| Some(before) != room.merged.as_ref()) {
            self.replace(Place::Merged(members), class);
        }
    }

    fn replace(&mut self, place: Place, class: &ClassName) {
        self.replaced.insert(object::name(&place, class));
        self.want(place, class, None);
    }

    pub fn set_tracking(&mut self, is_on: bool) {
        if mem::replace(&mut self.is_off, !is_on) == is_on {
            self.revise(self.reports.keys().cloned().collect(), self.classes.keys().cloned().collect());
        }
    }

    pub fn set_report(&mut self, node: NodeName, report: Option<NodeReport>) {
        let is_local = |report: &NodeReport| report.pools.iter().any(|pool| pool.driver == Driver::Local);
        if let Some(report) = report.filter(is_local) {
            self.reports.insert(node.clone(), report);
        } else if self.reports.remove(&node).is_none() {
            return;
        }
        if !self.is_off {
            self.revise(vec![node], self.classes.keys().cloned().collect());
        }
    }

    pub fn set_class(&mut self, name: ClassName, class: Option<Class>) {
        let class = class.filter(|class| class.driver == Driver::Local);
        // A class's parameters cannot change, so its UID stands for them.
        let identity = |class: &Class| (class.uid.clone(), class.managed);
        if self.classes.get(&name).map(identity) == class.as_ref().map(identity) {
            return;
        }
        self.classes.remove(&name);
        self.classes.extend(class.map(|class| (name.clone(), class)));
        if !self.is_off {
            self.revise(self.reports.keys().cloned().collect(), vec![name]);
        }
    }

    pub fn set_group(&mut self, node: NodeName, group: Option<Group>) {
        if self.groups.get(&node) == group.as_ref() {
            return;
        }
        let classes = Vec::from_iter(self.classes.keys().cloned());
        classes.iter().for_each(|class| self.set_empty(&node, class, None));
        self.groups.set(node.clone(), group);
        self.revise(vec![node], classes);
    }

    pub fn set_existing(&mut self, name: String, figures: Option<Figures>) {
        self.existing.set(name.clone(), figures);
        self.touch(name);
    }

    /// An object to write, or with `None` to delete. The caller reports back through [`Self::finish`].
    pub fn next_write(&mut self) -> Option<(String, Option<Capacity>)> {
        if self.missing.is_empty() {
            mem::take(&mut self.replaced).into_iter().for_each(|name| self.touch(name));
        }
        loop {
            let name = self.queue.pop_front()?;
            self.queued.remove(&name);
            let wanted = self.wanted.get(&name);
            let stays = wanted.is_none() && self.replaced.contains(&name);
            if !stays && wanted.map(|capacity| &capacity.figures) != self.existing.get(&name) {
                self.in_flight.insert(name.clone(), false);
                return Some((name, wanted.cloned()));
            }
        }
    }

    pub fn finish(&mut self, name: String, written: bool) {
        if self.in_flight.remove(&name) == Some(true) || !written {
            self.touch(name);
        }
    }

    /// Works out anew the object of each of these classes on each of these nodes.
    fn revise(&mut self, nodes: Vec<NodeName>, classes: Vec<ClassName>) {
        for node in &nodes {
            for class in &classes {
                let report = self.reports.get(node);
                let now = report.and_then(|report| self.figures(report, class));
                let empty = report.and_then(|report| self.figures(&templates::emptied(report), class));
                let room = self.rooms.entry(class.clone()).or_default();
                room.nodes.set(node.clone(), now);
                room.changed.insert(node.clone());
                self.set_empty(node, class, empty);
            }
        }
    }

    fn figures(&self, report: &NodeReport, class: &ClassName) -> Option<Figures> {
        let class = self.classes.get(class).filter(|_| !self.is_off)?;
        let room = class_capacity(&rank(report, [class]), &class.uid)?;
        Some(Figures { total: Some(room.total), largest: Some(room.largest) })
    }

    fn set_empty(&mut self, node: &NodeName, class: &ClassName, figures: Option<Figures>) {
        let Some(group) = self.groups.get(node) else { return };
        let key = (group.clone(), class.clone());
        if self.empty.get(&key).and_then(|members| members.get(node)) == figures.as_ref() {
            return;
        }
        let members = self.empty.entry(key.clone()).or_default();
        members.set(node.clone(), figures);
        let typical = templates::typical(members.values().copied());
        if typical.is_none() {
            self.empty.remove(&key);
        }
        self.want(Place::Templates(key.0), class, typical);
    }

    fn want(&mut self, place: Place, class: &ClassName, figures: Option<Figures>) {
        let name = object::name(&place, class);
        let capacity = figures.map(|figures| Capacity { place, class: class.clone(), figures });
        if self.wanted.get(&name) != capacity.as_ref() {
            self.wanted.set(name.clone(), capacity);
            self.touch(name);
        }
    }

    fn touch(&mut self, name: String) {
        let is_missing = self.wanted.contains_key(&name) && !self.existing.contains_key(&name);
        _ = if is_missing { self.missing.insert(name.clone()) } else { self.missing.remove(&name) };
        if let Some(touched) = self.in_flight.get_mut(&name) {
            *touched = true;
        } else if self.queued.insert(name.clone()) {
            self.queue.push_back(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Bytes, ClassSource, CountedVolume, Health, Pool, Version};

    use super::*;
    use crate::inventory::tests::pool;

    fn class(driver: Driver) -> Option<Class> {
        let (uid, none) = (driver.name(), &Default::default());
        Class::parse(ClassSource { name: "fast", uid, provisioner: uid, parameters: none, annotations: none }).unwrap()
    }

    fn report(plan: &mut Plan, free_gib: u64) {
        let pools =
            vec![pool("x", Driver::Local, free_gib), pool("y", Driver::Local, 6), pool("z", Driver::OpenEbsLvm, 30)];
        plan.set_report(
            "a".into(),
            Some(NodeReport { node: "a".into(), version: Version::default(), facts: Default::default(), pools }),
        );
    }

    /// Carries out every write, and returns what was written.
    fn settle(plan: &mut Plan) -> Vec<Option<Figures>> {
        plan.review(HashMap::new());
        let next = || {
            let (name, wanted) = plan.next_write()?;
            let figures = wanted.map(|capacity| capacity.figures);
            plan.finish(name.clone(), true);
            plan.set_existing(name, figures);
            Some(figures)
        };
        std::iter::from_fn(next).collect()
    }

    fn gib(total: u64, largest: u64) -> Option<Figures> {
        Some(Figures { total: Some(Bytes::gib(total)), largest: Some(Bytes::gib(largest)) })
    }

    #[test]
    fn objects_follow_reports_and_classes_and_repeats_cost_nothing() {
        let mut plan = Plan::default();
        report(&mut plan, 10);
        plan.set_class("fast".into(), class(Driver::Local));
        assert_eq!(settle(&mut plan), [gib(16, 10)]);
        report(&mut plan, 10);
        assert_eq!(settle(&mut plan), []);
        plan.set_existing("leftover".into(), gib(1, 1));
        assert_eq!(settle(&mut plan), [None]);
        plan.set_class("fast".into(), class(Driver::OpenEbsLvm));
        assert_eq!(settle(&mut plan), [None]);
    }

    #[test]
    fn without_tracking_nothing_is_written_and_changes_show_once_it_is_back() {
        let mut plan = Plan::default();
        plan.set_class("fast".into(), class(Driver::Local));
        report(&mut plan, 10);
        assert_eq!(settle(&mut plan), [gib(16, 10)]);
        plan.set_tracking(false);
        assert_eq!(settle(&mut plan), [None]);
        report(&mut plan, 1);
        assert_eq!(settle(&mut plan), []);
        plan.set_tracking(true);
        assert_eq!(settle(&mut plan), [gib(7, 6)]);
    }

    #[test]
    fn a_groups_templates_have_the_room_of_its_typical_node_when_empty() {
        let mut plan = Plan::default();
        plan.set_class("fast".into(), class(Driver::Local));
        let group = |name: &str| Some(Group::of(&[("pool".into(), name.into())].into(), &["pool".into()]));
        for (node, size, name) in [("a", 10, "one"), ("b", 20, "one"), ("c", 90, "one"), ("d", 50, "two")] {
            let volumes = vec![CountedVolume { name: "v".into(), bytes: Bytes::gib(size - 1), unmade: false }];
            let pools = vec![Pool {
                volumes,
                size: Bytes::gib(100),
                cordoned: true,
                health: Health::Unavailable,
                ..pool("x", Driver::Local, 1)
            }];
            let report =
                NodeReport { node: node.into(), version: Version::default(), facts: Default::default(), pools };
            plan.set_report(node.into(), Some(report));
            plan.set_group(node.into(), group(name));
        }
        let room = |plan: &Plan| {
            let name = |name| object::name(&Place::Templates(group(name).unwrap()), &"fast".into());
            ["one", "two"].map(|group| plan.wanted.get(&name(group)).map(|capacity| capacity.figures))
        };
        assert_eq!(room(&plan), [gib(20, 20), gib(50, 50)]);
        plan.set_group("d".into(), group("one"));
        plan.set_report("a".into(), None);
        assert_eq!(room(&plan), [gib(50, 50), None]);
        plan.set_tracking(false);
        plan.review(HashMap::new());
        assert!(plan.wanted.is_empty() && plan.empty.is_empty());
    }

    #[test]
    fn many_nodes_share_an_object_which_never_turns_away_what_fits_and_is_exact_for_stuck_claims() {
        let mut plan = Plan::default();
        plan.set_class("fast".into(), class(Driver::Local));
        let name = |free: u64| NodeName::from(format!("n{free}"));
        for free in 1..=200 {
            let pools = vec![Pool { size: Bytes::gib(200), ..pool("x", Driver::Local, free) }];
            let report = NodeReport { node: name(free), version: Version::default(), facts: Default::default(), pools };
            plan.set_report(name(free), Some(report));
        }
        let cases: [(&[u64], usize); 6] =
            [(&[], 1), (&[500], 1), (&[10], 10), (&[10, 180, 500], 180), (&[3], 3), (&[], 1)];
        for (stuck, objects) in cases {
            plan.review([("fast".into(), stuck.iter().copied().map(Bytes::gib).collect())].into());
            while let Some((name, wanted)) = plan.next_write() {
                assert!(wanted.is_some() || plan.wanted.keys().all(|new| plan.existing.contains_key(new)), "{stuck:?}");
                plan.finish(name.clone(), true);
                plan.set_existing(name, wanted.map(|capacity| capacity.figures));
            }
            assert_eq!([plan.wanted.len(), plan.existing.len()], [objects; 2], "{stuck:?}");
            let passes = |node: &NodeName, size: u64| {
                plan.wanted.values().filter(|it| it.figures.largest >= Some(Bytes::gib(size))).any(|it| {
                    match &it.place {
                        Place::Node(own) => own == node,
                        Place::Merged(members) => members.includes(node),
                        Place::Templates(_) => false,
                    }
                })
            };
            for free in 1..=200 {
                assert!(passes(&name(free), free), "{free} with {stuck:?}");
                stuck.iter().for_each(|size| assert_eq!(passes(&name(free), *size), *size <= free, "{size} on {free}"));
            }
        }
    }

    #[test]
    fn a_failed_or_overtaken_write_is_made_again() {
        let mut plan = Plan::default();
        plan.set_class("fast".into(), class(Driver::Local));
        report(&mut plan, 10);
        plan.review(HashMap::new());
        let (name, _) = plan.next_write().unwrap();
        plan.finish(name, false);
        let (name, _) = plan.next_write().unwrap();
        report(&mut plan, 1);
        plan.review(HashMap::new());
        assert_eq!(plan.next_write(), None);
        plan.finish(name, true);
        assert_eq!(settle(&mut plan), [gib(7, 6)]);
    }
}
