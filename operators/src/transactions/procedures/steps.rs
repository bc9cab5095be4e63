//! The steps that get an epoch ready, which CPUs and GPUs each have their own code for.

use crosslane_runtime::Result;
use crosslane_runtime::memory::Buffer;

use super::Requests;
use super::declaration::Guess;
use crate::Versions;
use crate::transactions::store::{RawRun, RawTable, Store};
use crate::transactions::work::{Access, Status};

/// What the first pass finds.
pub(super) struct Additions {
    /// The pairs of a counter and a transaction, in any order.
    pub(super) keys: Buffer<u64>,
    pub(super) amounts: Buffer<i64>,
    /// How many each running transaction has.
    pub(super) counts: Buffer<u32>,
}

/// What the second pass finds.
pub(super) struct Declared {
    pub(super) statuses: Buffer<Status>,
    pub(super) reasons: Buffer<u8>,
    /// Where each transaction's accesses start, and the last one's end.
    pub(super) starts: Buffer<u32>,
    pub(super) accesses: Buffer<Access>,
    pub(super) guesses: Buffer<Guess>,
    /// The first transaction that was deferred though additions had been settled for it. Later ones have then counted on
    /// additions that will not be made.
    pub(super) spoiler: Option<usize>,
}

/// # Safety
/// For each of them, the store must be the database's as it is now, and within the processors' reach. So must every
/// buffer, and it must have come from the earlier steps of the same epoch.
pub(super) trait Steps {
    unsafe fn find_additions(&mut self, store: Store, requests: &Requests, given: &Buffer<Status>)
    -> Result<Additions>;

    /// `settled` has the counts of the first pass, if there was one.
    unsafe fn declare(
        &mut self,
        store: Store,
        requests: &Requests,
        given: &Buffer<Status>,
        settled: Option<&Buffer<u32>>,
    ) -> Result<Declared>;

    /// The keys that are written and that an index lacks, with repeats, and with rows from this one on.
    unsafe fn new_keys(
        &mut self,
        store: Store,
        accesses: &Buffer<Access>,
        index: u32,
        first_row: u32,
    ) -> Result<(Buffer<u64>, Buffer<u32>)>;

    /// The record of each access, and whether it is a write.
    unsafe fn resolve(&mut self, store: Store, accesses: &Buffer<Access>) -> Result<(Buffer<u32>, Buffer<u8>)>;

    /// Gives each final version the tag of its writer, and fills in the writer of each slot. Without a buffer for those, it
    /// takes the tags back.
    unsafe fn note_writers(
        &mut self,
        store: Store,
        records: &Buffer<u32>,
        plan: &Buffer<Versions>,
        slot_writers: Option<&mut Buffer<u64>>,
    ) -> Result<()>;

    /// Defers the transactions whose guesses an earlier write makes stale, and notes any spoiler among them.
    unsafe fn check_guesses(&mut self, store: Store, declared: &mut Declared) -> Result<()>;

    unsafe fn apply_additions(&mut self, store: Store) -> Result<()>;

    /// For each key of an index's only run, and for its end, how many before it have a record in any table.
    unsafe fn count_live_keys(&mut self, store: Store, index: u32, run: RawRun) -> Result<Buffer<u32>>;

    /// Puts those keys into the arrays of a new run, and one table's records into a new table, whose tags must be zero.
    unsafe fn move_records(
        &mut self,
        store: Store,
        from: (u32, RawRun),
        places: &Buffer<u32>,
        to: (RawTable, &mut Buffer<u64>, &mut Buffer<u32>),
    ) -> Result<()>;

    fn zeros(&mut self, length: usize) -> Result<Buffer<u64>>;
}
