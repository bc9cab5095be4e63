//! Radix partitioning.

pub(crate) mod cpu;
pub(crate) mod gpu;
pub(crate) mod phase;
pub(crate) mod radix;
pub(crate) mod stream;

use std::ops::Range;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Demand, Execution, Outcome};
use crosslane_runtime::{Result, Runtime, require};

use self::phase::{PartitionPhase, Target};
use self::radix::{Digits, Radix};
pub use self::stream::GpuPartitioned;
use crate::cpu::Core;
use crate::morsel::smallest_gpu_bytes;
use crate::options::{Options, options};
use crate::relation::{Erased, Schema};
use crate::row::{Payload, with_type};
use crate::tuning::MOST_BITS;
use crate::{Chunk, Input, Key, Relation};

/// Groups the rows of a relation by the low bits of their keys, or by a hash of them.
///
/// The order within a partition is unspecified, except that zero bits leave the input as it is.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Partition, Relation};
///
/// let input = Relation::from(vec![5u32, 2, 4]);
/// let output = Partition::new(&input, 1).run(&Runtime::new()?, &Execution::default())?.value;
/// let (chunk, odd) = output.partition(1).next().unwrap();
/// assert_eq!(chunk.keys().as_slice()?[odd], [5]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Partition<'a, I> {
    input: &'a I,
    bits: u32,
    hashed: bool,
    options: Options,
}

options!(Partition, options);

/// A relation whose chunks are each ordered by partition.
#[derive(Debug)]
pub struct Partitioned<K> {
    relation: Relation<K>,
    bounds: Vec<Vec<u32>>,
    radix: Radix,
}

impl<'a, I: Input<Key: Key>> Partition<'a, I> {
    /// Into `2^bits` partitions, for up to 20 bits.
    pub fn new(input: &'a I, bits: u32) -> Self {
        Self { input, bits, hashed: false, options: Options::default() }
    }

    /// Whether to go by a hash of the key, and not by its low bits.
    pub fn hashed(self, hashed: bool) -> Self {
        Self { hashed, ..self }
    }

    /// Finds the mistakes in the options that running it would refuse.
    pub fn check(&self) -> Result<()> {
        let bits = self.bits;
        require!(bits <= MOST_BITS, "a partition takes at most {MOST_BITS} bits, not {bits}");
        let in_passes = self.options.tuning.total_bits()?.unwrap_or(bits);
        require!(in_passes == bits, "the passes in `radix_bits` add up to {in_passes} bits, not {bits}");
        Ok(())
    }

    fn radix(&self) -> Result<Radix> {
        let key_bits = 8 * size_of::<I::Key>() as u32;
        self.check().map(|()| if self.hashed { Radix::hashed(key_bits, self.bits) } else { Radix::raw(self.bits) })
    }
}

impl<K: Key> Partition<'_, Relation<K>> {
    /// Runs it. Its one phase is `partition`.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Partitioned<K>>> {
        let (input, bits, radix) = (self.input, self.bits, self.radix()?);
        let schema = Schema::of(&[input]);
        let erased = Erased::new(input, &schema);
        let source = erased.source();
        let row_bytes = source.row_bytes() as u64;
        let demand = Demand::new("partition", &[phase::NAME])
            .inputs(input.views())
            .cpu_bytes_per_second(2.5e9)
            .smallest_gpu_bytes(smallest_gpu_bytes(bits, row_bytes));
        let (placement, tuning) = (self.options.placement(), &self.options.tuning);
        let lands_on_host = |keys: &Placement| placement.unwrap_or(keys).memory.is_host_accessible();
        let to_host = input.chunks().iter().filter(|chunk| lands_on_host(chunk.keys().placement()));
        let host_bytes = to_host.map(|chunk| chunk.len() as u64 * row_bytes).sum();
        runtime.execute(execution, &demand, |job| {
            job.expect_host_bytes(host_bytes)?;
            let (target, core) = (Target::Columns(placement), Core::new(runtime.topology(), tuning));
            let pieces = job.run(&PartitionPhase::new(&source, radix, target, core, tuning))?;
            let bounds = pieces.iter().map(|piece| piece.bounds.to_vec()).collect::<Result<_>>()?;
            Ok(Partitioned { relation: schema.relation(pieces.into_iter().map(|piece| piece.columns))?, bounds, radix })
        })
    }
}

impl<K: Key> Partitioned<K> {
    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.radix.fanout()
    }

    /// The partition that a key belongs to.
    pub fn partition_of(&self, key: K) -> usize {
        let bytes = bytemuck::bytes_of(&key);
        with_type!(key W = bytes.len(), self.radix.digit(bytemuck::pod_read_unaligned::<W>(bytes)).widen() as usize)
    }

    /// The rows of one partition in each chunk.
    ///
    /// # Panics
    /// If there is no such partition.
    pub fn partition(&self, index: usize) -> impl Iterator<Item = (&Chunk<K>, Range<usize>)> {
        assert!(index < self.partitions(), "there is no partition {index} among {}", self.partitions());
        let ranges = self.bounds.iter().map(move |bounds| bounds[index] as usize..bounds[index + 1] as usize);
        self.relation.chunks().iter().zip(ranges)
    }

    /// All rows.
    pub fn relation(&self) -> &Relation<K> {
        &self.relation
    }

    /// All rows, by value.
    pub fn into_relation(self) -> Relation<K> {
        self.relation
    }
}
