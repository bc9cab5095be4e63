//! YCSB's records and transactions, and their serial execution. Mirrors ycsb.cu.

use bytemuck::{Pod, Zeroable};
use crosslane_operators::{Abort, CudaProcedure, Execute, Transaction, Value};

use crate::data::random::random;

pub(super) const OPERATIONS: usize = 10;
const FIELDS: usize = 10;
const FIELD_WORDS: usize = 25;
const SALT: u32 = 0x9e37_79b1;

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

    /// Changes one field, and gives the digest of what it read.
    fn update(self, operation: usize, record: &mut Record) -> u32 {
        let (reads, seed) =
            (self.reads >> operation & 1 == 1, self.seed.wrapping_add(operation as u32).wrapping_mul(SALT));
        let read = if reads { digest(record) } else { 0 };
        for (word, index) in record.as_chunks_mut::<FIELD_WORDS>().0[(seed >> 16) as usize % FIELDS].iter_mut().zip(0..)
        {
            *word = if reads { word.wrapping_mul(3) } else { 0 }.wrapping_add(seed ^ index);
        }
        read
    }
}

/// Of every word and its place. It takes less time than fetching them does.
fn digest(record: &Record) -> u32 {
    static SALTS: std::sync::LazyLock<Record> =
        std::sync::LazyLock::new(|| std::array::from_fn(|word| SALT.wrapping_mul(word as u32)));
    record.iter().zip(&*SALTS).fold(0, |sum, (word, salt)| sum.wrapping_add(word ^ salt))
}

fn checksum(mut perform: impl FnMut(usize) -> Result<u32, Abort>) -> Result<u32, Abort> {
    (0..OPERATIONS).try_fold(0u32, |sum, operation| Ok(sum.wrapping_mul(3).wrapping_add(perform(operation)?)))
}

/// A transaction's output is a checksum of every value that it read.
pub(super) fn executor() -> Execute<'static, Arguments, u32> {
    let on_cpu = |transaction: &mut Transaction, arguments: &Arguments| {
        checksum(|operation| match arguments.writes(operation) {
            true => Ok(arguments.update(operation, transaction.write()?)),
            false => transaction.read().map(digest),
        })
    };
    Execute::new(on_cpu, Some(&on_gpu()))
}

fn on_gpu() -> CudaProcedure<Arguments, u32> {
    // SAFETY: it touches only its records, and all lanes perform each operation.
    unsafe { CudaProcedure::for_warps(include_str!("ycsb.cu"), "ycsb") }
}

/// On one thread, and in place.
pub(super) fn run_serially(table: &mut [Record], requests: &[Request]) -> Vec<Option<u32>> {
    let run = |(arguments, records): &Request| {
        checksum(|operation| {
            let record = &mut table[records[operation] as usize];
            Ok(if arguments.writes(operation) { arguments.update(operation, record) } else { digest(record) })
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
    fn the_procedure_compiles() {
        assert_eq!([75, 90].map(|architecture| super::on_gpu().check(architecture)), [Ok(()), Ok(())]);
    }
}
