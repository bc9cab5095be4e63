//! How transactions hand versions over without locks.
//!
//! Every version has a tag: twice the serial number of the transaction that wrote it, and one more
//! once that has ended. Serial numbers go on from epoch to epoch, so a tag tells its epoch too, and
//! none has to be cleared.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

// Through the parent, so that tests/loom.rs can put loom's in its place.
use super::AtomicU64;

/// Of a record as it was loaded. Its other version's is 0.
pub(super) const LOADED_TAG: u64 = 1;

/// Which of a record's two versions the epochs before `first_tag` left. A write to the other one
/// does not change the answer.
pub(super) fn previous_side(tags: [u64; 2], first_tag: u64) -> usize {
    let [first, second] = tags.map(|tag| if tag < first_tag { tag } else { 0 });
    usize::from(second > first)
}

/// The same while the epoch runs.
#[inline]
pub(super) fn load_previous_side(tags: [&AtomicU64; 2], first_tag: u64) -> usize {
    previous_side(tags.map(|tag| tag.load(Relaxed)), first_tag)
}

/// One transaction's use of tags.
#[derive(Clone, Copy)]
pub(super) struct Tagger {
    first_tag: u64,
    own: u64,
}

/// What a transaction finds of a version that this epoch writes.
#[derive(Debug, PartialEq)]
pub(super) enum Progress {
    Pending,
    Own,
    Published,
}

impl Tagger {
    #[inline]
    pub(super) fn new(first_tag: u64, transaction: usize) -> Self {
        Self { first_tag, own: first_tag + 2 * transaction as u64 }
    }

    #[inline]
    pub(super) fn claim(self, tag: &AtomicU64) {
        tag.store(self.own, Relaxed);
    }

    #[inline]
    pub(super) fn publish(self, tag: &AtomicU64) {
        tag.store(self.own + 1, Release);
    }

    #[inline]
    pub(super) fn progress(self, tag: &AtomicU64) -> Progress {
        match tag.load(Acquire) {
            tag if tag >= self.first_tag && tag % 2 == 1 => Progress::Published,
            tag if tag == self.own => Progress::Own,
            _ => Progress::Pending,
        }
    }
}
