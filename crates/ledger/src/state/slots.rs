//! From a node's name to its slot. Every request looks up thousands, so the names lie side by side and stay in the
//! processor's cache, which names that are allocated one by one do not.

use std::{hash::BuildHasher, hint::black_box};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A node's number. Slots are dense, so that sets of nodes are bitsets and their figures are arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub usize);

#[derive(Clone, Default)]
pub struct NameIndex {
    entries: HashTable<Entry>,
    text: Vec<u8>,
    hasher: RandomState,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    start: u32,
    end: u32,
    slot: u32,
}

impl Entry {
    #[inline]
    fn name(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.end as usize]
    }
}

impl NameIndex {
    #[inline]
    pub fn find(&self, name: &str) -> Option<Slot> {
        let name = name.as_bytes();
        let entry = self.entries.find(self.hasher.hash_one(name), |entry| entry.name(&self.text) == name)?;
        Some(Slot(entry.slot as usize))
    }

    /// Each step is taken for a batch of names before the next, so that the waits for memory overlap.
    pub fn find_all(&self, names: &[impl AsRef<str>]) -> Vec<Option<Slot>> {
        const BATCH: usize = 64;
        let mut slots = Vec::with_capacity(names.len());
        let (mut hashes, mut guesses) = ([0; BATCH], [Entry::default(); BATCH]);
        for names in names.chunks(BATCH) {
            for (hash, name) in hashes.iter_mut().zip(names) {
                *hash = self.hasher.hash_one(name.as_ref().as_bytes());
            }
            for (guess, hash) in guesses.iter_mut().zip(&hashes[..names.len()]) {
                *guess = self.entries.find(*hash, |_| true).copied().unwrap_or_default();
            }
            // This only fetches the names into the cache.
            let ends = guesses.iter().map(|guess| guess.name(&self.text));
            black_box(ends.fold(0, |sum, name| sum ^ name.first().unwrap_or(&0) ^ name.last().unwrap_or(&0)));
            slots.extend(names.iter().map(AsRef::as_ref).zip(&guesses).map(|(name, guess)| {
                let is_right = !name.is_empty() && guess.name(&self.text) == name.as_bytes();
                if is_right { Some(Slot(guess.slot as usize)) } else { self.find(name) }
            }));
        }
        slots
    }

    /// The name must be new.
    pub fn insert(&mut self, name: &str, slot: Slot) {
        let Self { entries, text, hasher } = self;
        let start = text.len() as u32;
        text.extend(name.as_bytes());
        let entry = Entry { start, end: text.len() as u32, slot: slot.0 as u32 };
        let hash = |entry: &Entry| hasher.hash_one(entry.name(text));
        entries.insert_unique(hash(&entry), entry, hash);
    }

    /// Copies every name that stays, so remove many at once.
    pub fn retain(&mut self, keeps: impl Fn(Slot) -> bool) {
        self.entries.retain(|entry| keeps(Slot(entry.slot as usize)));
        let before = std::mem::take(&mut self.text);
        for entry in &mut self.entries {
            let start = self.text.len() as u32;
            self.text.extend(entry.name(&before));
            (entry.start, entry.end) = (start, self.text.len() as u32);
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.entries.iter().map(|entry| Slot(entry.slot as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_names_are_found_as_each_would_be() {
        let mut index = NameIndex::default();
        (0..3000).for_each(|node| index.insert(&format!("n{node}"), Slot(node)));
        let names: Vec<String> = (0..6001).map(|node| format!("n{node}")).chain([String::new()]).collect();
        let slots: Vec<_> = (0..6002).map(|node| (node < 3000).then_some(Slot(node))).collect();
        assert_eq!(index.find_all(&names), slots);
    }

    #[test]
    fn names_that_stay_are_found_and_those_that_left_take_no_room() {
        let mut index = NameIndex::default();
        (0..100).for_each(|node| index.insert(&format!("n{node}"), Slot(node)));
        index.retain(|slot| slot.0 >= 90);
        index.insert("n1", Slot(0));
        assert_eq!(["n95", "n1", "n9", ""].map(|name| index.find(name)), [Some(Slot(95)), Some(Slot(0)), None, None]);
        assert_eq!((index.slots().count(), index.text.len()), (11, 32));
    }
}
