//! How transactions hand versions over without locks.
//!
//! Every version has a tag: four times the serial number of the operation that wrote it, with a bit for whether it is a
//! record and not the lack of one, and a bit for whether it has been published. Serial numbers go on from epoch to epoch,
//! so a tag tells its epoch too, and none has to be cleared. Mirrors kernels/src/device/store.cuh.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// Through the parent, so that tests/loom.rs can put loom's in its place.
use super::AtomicU64;

const PUBLISHED: u64 = 1;
const PRESENT: u64 = 2;

/// Of a record as it was loaded. Its other version's is 0, as are both of a row that has never had a record.
pub(super) const LOADED_TAG: u64 = PUBLISHED | PRESENT;

/// Of the operation at this position in an epoch, before it has been performed.
#[inline]
pub(super) fn tag_of(first_tag: u64, position: usize) -> u64 {
    first_tag + (LOADED_TAG + 1) * position as u64
}

/// Which of a record's two versions the epochs before `first_tag` left, and whether that is a record. A write to the other
/// one does not change the answer.
#[inline]
pub(super) fn previous_side(tags: [u64; 2], first_tag: u64) -> (usize, bool) {
    let [first, second] = tags.map(|tag| if tag < first_tag { tag } else { 0 });
    (usize::from(second > first), first.max(second) & PRESENT != 0)
}

/// The same while the epoch runs.
#[inline]
pub(super) fn load_previous_side(tags: [&AtomicU64; 2], first_tag: u64) -> (usize, bool) {
    previous_side(tags.map(|tag| tag.load(Relaxed)), first_tag)
}

/// One transaction's use of tags.
#[derive(Clone, Copy)]
pub(super) struct Tagger {
    first_tag: u64,
    /// Of its first operation.
    own: u64,
}

impl Tagger {
    #[inline]
    pub(super) fn new(first_tag: u64, first_position: usize) -> Self {
        Self { first_tag, own: tag_of(first_tag, first_position) }
    }

    /// For the operation of this index among its own.
    #[inline]
    pub(super) fn claim(self, tag: &AtomicU64, operation: usize, is_present: bool) {
        tag.store(tag_of(self.own, operation) | if is_present { PRESENT } else { 0 }, Relaxed);
    }

    #[inline]
    pub(super) fn publish(self, tag: &AtomicU64) {
        tag.store(tag.load(Relaxed) | PUBLISHED, Release);
    }

    /// Once a version of this epoch may be read, says whether it is a record. A transaction asks for no version that is
    /// later than its own, so one from its first operation on is its own.
    #[inline]
    pub(super) fn presence(self, tag: &AtomicU64) -> Option<bool> {
        let tag = tag.load(Acquire);
        (tag >= self.own || tag >= self.first_tag && tag & PUBLISHED != 0).then_some(tag & PRESENT != 0)
    }
}
