//! YCSB's records and transactions, and their serial execution. Mirrors transactions.cu.

use bytemuck::{Pod, Zeroable};
use crosslane_operators::{Abort, CudaProcedure, Execute, Transaction, Value};

use crate::data::random::random;

pub(super) const OPERATIONS: usize = 10;
pub(super) const FIELDS: usize = 10;
const FIELD_WORDS: usize = 25;
const SALT: u32 = 0x9e37_79b1;

pub(super) type Field = [u32; FIELD_WORDS];
pub(super) type Record = [u32; FIELDS * FIELD_WORDS];

/// Bit `i` of a mask is for operation `i`. One that is in both reads, modifies and writes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Arguments {
    seed: u32,
    writes: u16,
    reads: u16,
}

impl Value for Arguments {}

/// One of YCSB's workloads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mix {
    pub(super) write_percent: u64,
    pub(super) writes_read_first: bool,
}

/// A transaction with the records that it names.
pub(super) type Request = (Arguments, [u32; OPERATIONS]);

/// What one operation does with one field of its record.
#[derive(Clone, Copy)]
pub(super) struct FieldAccess {
    pub(super) operation: usize,
    pub(super) field: usize,
    pub(super) is_write: bool,
}

pub(super) fn initial_record(seed: u64, record: u64) -> Record {
    let start = random(seed, record) as u32;
    std::array::from_fn(|word| start.wrapping_mul(2 * word as u32 + 1))
}

impl Arguments {
    pub(super) fn new(mix: Mix, seed: u64, transaction: u64) -> Self {
        let draw = |index: usize| random(!seed, transaction * (OPERATIONS as u64 + 1) + index as u64);
        let writes =
            (0..OPERATIONS).map(|operation| u16::from(draw(operation) % 100 < mix.write_percent) << operation).sum();
        Self { seed: draw(OPERATIONS) as u32, writes, reads: if mix.writes_read_first { u16::MAX } else { !writes } }
    }

    pub(super) fn writes(self, operation: usize) -> bool {
        self.writes >> operation & 1 == 1
    }

    fn reads(self, operation: usize) -> bool {
        self.reads >> operation & 1 == 1
    }

    fn seed_of(self, operation: usize) -> u32 {
        self.seed.wrapping_add(operation as u32).wrapping_mul(SALT)
    }

    fn changed_field(self, operation: usize) -> usize {
        (self.seed_of(operation) >> 16) as usize % FIELDS
    }

    fn change(self, operation: usize, field: &mut Field) {
        for (word, index) in field.iter_mut().zip(0..) {
            *word = if self.reads(operation) { word.wrapping_mul(3) } else { 0 }
                .wrapping_add(self.seed_of(operation) ^ index);
        }
    }

    /// Changes one field, and gives the digest of what it read.
    fn update(self, operation: usize, record: &mut Record) -> u32 {
        let read = if self.reads(operation) { digest(record, 0) } else { 0 };
        self.change(operation, &mut record.as_chunks_mut().0[self.changed_field(operation)]);
        read
    }

    /// An operation that reads takes every field, and one that only writes takes one.
    pub(super) fn field_accesses(self) -> impl Iterator<Item = FieldAccess> {
        (0..OPERATIONS).flat_map(move |operation| {
            let changed = self.changed_field(operation);
            let fields = if self.reads(operation) { 0..FIELDS } else { changed..changed + 1 };
            fields.map(move |field| FieldAccess {
                operation,
                field,
                is_write: self.writes(operation) && field == changed,
            })
        })
    }
}

/// Of every word and its place in the record, from this field on. It takes less time than fetching them does.
fn digest(words: &[u32], first_field: usize) -> u32 {
    static SALTS: std::sync::LazyLock<Record> =
        std::sync::LazyLock::new(|| std::array::from_fn(|word| SALT.wrapping_mul(word as u32)));
    words.iter().zip(&SALTS[first_field * FIELD_WORDS..]).fold(0, |sum, (word, salt)| sum.wrapping_add(word ^ salt))
}

fn checksum(mut perform: impl FnMut(usize) -> Result<u32, Abort>) -> Result<u32, Abort> {
    (0..OPERATIONS).try_fold(0u32, |sum, operation| Ok(sum.wrapping_mul(3).wrapping_add(perform(operation)?)))
}

/// A transaction's output is a checksum of every value that it read.
pub(super) fn executor(splits_fields: bool) -> Execute<'static, Arguments, u32> {
    Execute::new(if splits_fields { on_fields } else { on_records }, Some(&on_gpu(splits_fields)))
}

fn on_records(transaction: &mut Transaction, arguments: &Arguments) -> Result<u32, Abort> {
    checksum(|operation| match arguments.writes(operation) {
        true => Ok(arguments.update(operation, transaction.write()?)),
        false => Ok(digest(transaction.read::<Record>()?, 0)),
    })
}

/// No access depends on another, so they run side by side.
fn on_fields(transaction: &mut Transaction, arguments: &Arguments) -> Result<u32, Abort> {
    let (mut accesses, mut digests) = (arguments.field_accesses(), [0u32; OPERATIONS]);
    transaction.side_by_side(transaction.remaining(), 1, |part, _| {
        let FieldAccess { operation, field, is_write } = accesses.next().ok_or(Abort)?;
        let found = match is_write {
            true if !arguments.reads(operation) => {
                let mut words = [0; FIELD_WORDS];
                arguments.change(operation, &mut words);
                return part.insert(words);
            }
            true => part.write::<Field>().map(|words| (digest(words, field), arguments.change(operation, words)).0)?,
            false => digest(part.read::<Field>()?, field),
        };
        digests[operation] = digests[operation].wrapping_add(found);
        Ok(())
    })?;
    checksum(|operation| Ok(digests[operation]))
}

fn on_gpu(splits_fields: bool) -> CudaProcedure<Arguments, u32> {
    let function = if splits_fields { "on_fields" } else { "on_records" };
    // SAFETY: they touch only their records, and all lanes perform each operation that is in no part.
    unsafe { CudaProcedure::for_warps(include_str!("transactions.cu"), function) }
}

/// On one thread, and in place.
pub(super) fn run_serially(table: &mut [Record], requests: &[Request]) -> Vec<Option<u32>> {
    let run = |(arguments, records): &Request| {
        checksum(|operation| {
            let record = &mut table[records[operation] as usize];
            Ok(if arguments.writes(operation) { arguments.update(operation, record) } else { digest(record, 0) })
        })
    };
    requests.iter().map(run).map(Result::ok).collect()
}

/// The most transactions of an epoch that must run in turn, since each uses what the one before it wrote.
pub(super) fn longest_chain(records: usize, epoch: &[Request]) -> u32 {
    let mut chains_of_writers = vec![0; records];
    let chain_of = |(arguments, records): &Request| {
        let chain = 1 + records.iter().map(|&record| chains_of_writers[record as usize]).max().unwrap_or(0);
        let written = (0..OPERATIONS).filter(|&operation| arguments.writes(operation));
        written.for_each(|operation| chains_of_writers[records[operation] as usize] = chain);
        chain
    };
    epoch.iter().map(chain_of).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_procedures_compile() {
        for procedure in [false, true].map(super::on_gpu) {
            assert_eq!([75, 90].map(|architecture| procedure.check(architecture)), [Ok(()), Ok(())]);
        }
    }
}
