//! Which volumes to look at next. No volume is handed out while work on it is running.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use berth_model::VolumeName;

const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();

const KEPT_PLACES: usize = 1024;

#[derive(Default)]
pub struct Queue {
    order: VecDeque<VolumeName>,
    queued: HashSet<VolumeName>,
    timers: BTreeSet<(Instant, VolumeName)>,
    /// For each volume being worked on, those to look at when the work ends.
    busy: HashMap<VolumeName, BTreeSet<VolumeName>>,
    retry_delays: HashMap<VolumeName, ExponentialBackoff>,
}

impl Queue {
    pub fn push(&mut self, names: impl IntoIterator<Item = VolumeName>) {
        self.order.extend(names.into_iter().filter(|name| self.queued.insert(name.clone())));
    }

    pub fn push_at(&mut self, name: VolumeName, when: Instant) {
        self.timers.insert((when, name));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(when, _)| *when)
    }

    pub fn pop(&mut self, now: Instant) -> Option<VolumeName> {
        while self.next_timer().is_some_and(|when| when <= now) {
            let due = self.timers.pop_first().map(|(_, name)| name);
            self.push(due);
        }
        loop {
            let Some(name) = self.order.pop_front() else {
                // A list queues every volume.
                self.order.shrink_to(KEPT_PLACES);
                self.queued.shrink_to(KEPT_PLACES);
                return None;
            };
            self.queued.remove(&name);
            let Some(waiting) = self.busy.get_mut(&name) else { return Some(name) };
            waiting.insert(name);
        }
    }

    /// Takes all of `names` or none. If one is busy, `asker` comes up again when it is free.
    pub fn lock(&mut self, asker: &VolumeName, names: &[VolumeName]) -> bool {
        if let Some(taken) = names.iter().find(|name| self.busy.contains_key(*name)) {
            self.busy.entry(taken.clone()).or_default().insert(asker.clone());
            return false;
        }
        self.busy.extend(names.iter().map(|name| (name.clone(), BTreeSet::new())));
        true
    }

    pub fn succeeded(&mut self, name: &VolumeName) {
        self.retry_delays.remove(name);
        self.unlock(name);
    }

    pub fn failed(&mut self, name: &VolumeName, now: Instant) {
        let delay = self.retry_delays.entry(name.clone()).or_insert_with(|| RETRY.build()).next().unwrap_or_default();
        self.push_at(name.clone(), now + delay);
        self.unlock(name);
    }

    /// Drops the memory of failures of a volume that needs no more work.
    pub fn settled(&mut self, name: &VolumeName) {
        self.retry_delays.remove(name);
    }

    fn unlock(&mut self, name: &VolumeName) {
        let waiting = self.busy.remove(name).unwrap_or_default();
        self.push(waiting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_volume_holds_up_only_those_that_need_it() {
        let [a, b, c] = ["a", "b", "c"].map(VolumeName::from);
        let (mut queue, now) = (Queue::default(), Instant::now());
        assert!(queue.lock(&a, std::slice::from_ref(&a)));
        assert!(!queue.lock(&b, &[b.clone(), a.clone()]));
        queue.push([a.clone(), c.clone(), c.clone()]);
        assert_eq!([queue.pop(now), queue.pop(now)], [Some(c), None]);
        queue.succeeded(&a);
        assert_eq!([queue.pop(now), queue.pop(now), queue.pop(now)], [Some(a), Some(b), None]);
    }

    #[test]
    fn retries_slow_down_to_a_limit() {
        let (mut queue, name, mut now) = (Queue::default(), VolumeName::from("a"), Instant::now());
        let mut delays = Vec::new();
        for _ in 0..11 {
            queue.failed(&name, now);
            assert_eq!(queue.pop(now), None);
            let due = queue.next_timer().unwrap();
            delays.push(due - now);
            now = due;
            assert_eq!(queue.pop(now).as_ref(), Some(&name));
        }
        assert_eq!([delays[0], delays[1], delays[10]].map(|delay| delay.as_millis()), [100, 200, 30_000]);
    }
}
