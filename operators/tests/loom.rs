//! The executor's tags, under every interleaving and reordering that the memory model allows.

#[path = "../src/transactions/tag.rs"]
mod tag;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use tag::{LOADED_TAG, Tagger, load_previous_side};

/// Loom fails a test in which two accesses to the value are not ordered.
struct Version {
    tag: AtomicU64,
    value: UnsafeCell<u64>,
}

// SAFETY: that the tags order all accesses is what loom checks.
unsafe impl Sync for Version {}

impl Version {
    fn new(tag: u64, value: u64) -> Self {
        Self { tag: AtomicU64::new(tag), value: UnsafeCell::new(value) }
    }

    fn get(&self) -> u64 {
        // SAFETY: as above.
        self.value.with(|value| unsafe { *value })
    }

    fn read(&self, tagger: Tagger) -> u64 {
        while tagger.presence(&self.tag).is_none() {
            loom::thread::yield_now();
        }
        self.get()
    }

    fn write(&self, tagger: Tagger, new: u64) {
        tagger.claim(&self.tag, 0, true);
        // SAFETY: as above.
        self.value.with_mut(|value| unsafe { *value = new });
    }
}

/// One record, and a temporary slot that an earlier epoch has used.
struct Store {
    sides: [Version; 2],
    slot: Version,
    first_tag: u64,
}

impl Store {
    /// The previous version and the final one, as a transaction finds them just now.
    fn locate(&self) -> (&Version, &Version) {
        let (previous, _) = load_previous_side(self.sides.each_ref().map(|side| &side.tag), self.first_tag);
        (&self.sides[previous], &self.sides[1 - previous])
    }
}

/// Transaction 0 reads the previous version. 1 doubles it into the slot, and reads that back. 2 adds one
/// for the final version, which 3 reads.
fn run_an_epoch(tags: [u64; 2], values: [u64; 2], first_tag: u64) {
    loom::model(move || {
        let sides = [0, 1].map(|side| Version::new(tags[side], values[side]));
        let store = Arc::new(Store { sides, slot: Version::new(first_tag - 1, 99), first_tag });
        let spawn = |number, work: fn(&Store, Tagger)| {
            let store = store.clone();
            loom::thread::spawn(move || work(&store, Tagger::new(first_tag, number)))
        };
        let doubling = spawn(1, |store, tagger| {
            store.slot.write(tagger, 2 * store.locate().0.get());
            assert_eq!(store.slot.read(tagger), 20);
            tagger.publish(&store.slot.tag);
        });
        assert_eq!(store.locate().0.get(), 10);
        let adding = spawn(2, |store, tagger| {
            let (_, last) = store.locate();
            last.write(tagger, store.slot.read(tagger) + 1);
            tagger.publish(&last.tag);
        });
        let (reader, (previous, last)) = (Tagger::new(first_tag, 3), store.locate());
        assert_eq!(previous.get(), 10);
        if reader.presence(&last.tag) == Some(true) {
            assert_eq!(last.get(), 21);
        }
        [doubling, adding].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(last.read(reader), 21);
    });
}

#[test]
fn versions_are_handed_over_in_the_first_epoch() {
    run_an_epoch([LOADED_TAG, 0], [10, 0], LOADED_TAG + 1);
}

#[test]
fn versions_are_handed_over_where_both_have_old_tags() {
    run_an_epoch([7, 11], [7, 10], 16);
}
