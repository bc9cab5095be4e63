//! Overrides for the choices that operators otherwise make from the input and the hardware.

use crosslane_runtime::{Error, Result, require};

/// The radix bits of all passes. A partitioned chunk holds 4 bytes for each partition, so more would cost more than they give.
pub(crate) const MOST_BITS: u32 = 20;

/// The widest vector instructions that the CPU algorithms may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum InstructionSet {
    /// Plain Rust, for any CPU.
    Portable,
    /// AVX2.
    Avx2,
    /// AVX-512.
    Avx512,
}

/// Overrides for an operator's own choices. No setting changes a result.
///
/// ```
/// let tuning = crosslane_operators::Tuning::default().radix_bits([8, 7]).set("scatter_threads", 256)?;
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub(crate) radix_bits: Option<Vec<u32>>,
    pub(crate) instruction_set: Option<InstructionSet>,
    numbers: [Option<usize>; Knob::ALL.len()],
}

/// A kernel's shape that can be set by name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Knob {
    ScatterThreads,
    ScatterItems,
    JoinThreads,
    JoinItems,
    JoinSlots,
    JoinWaves,
    RadixThreads,
    RadixItems,
    BucketItems,
    MergeThreads,
    MergeItems,
    ScanThreads,
    ScanItems,
    ExecuteBlocks,
}

impl Knob {
    /// Each one's name, its largest value, and what that value must be a multiple of.
    const ALL: [(&str, usize, usize); 14] = [
        ("scatter_threads", 1024, 32),
        ("scatter_items", 64, 1),
        ("join_threads", 1024, 32),
        ("join_items", 32, 1),
        ("join_slots", 16384, 2048),
        ("join_waves", 64, 1),
        ("radix_threads", 1024, 256),
        ("radix_items", 32, 1),
        ("bucket_items", 16, 1),
        ("merge_threads", 1024, 32),
        ("merge_items", 31, 1),
        ("scan_threads", 512, 32),
        ("scan_items", 31, 1),
        ("execute_blocks", 8, 1),
    ];
}

impl Tuning {
    /// Partitions by so many bits in each pass.
    pub fn radix_bits(self, passes: impl Into<Vec<u32>>) -> Self {
        Self { radix_bits: Some(passes.into()), ..self }
    }

    /// Uses no wider instructions than these.
    pub fn instruction_set(self, widest: InstructionSet) -> Self {
        Self { instruction_set: Some(widest), ..self }
    }

    /// The names that [`Tuning::set`] takes.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Knob::ALL.into_iter().map(|(name, ..)| name)
    }

    /// Sets part of a GPU kernel's shape.
    ///
    /// | name | meaning |
    /// |---|---|
    /// | `scatter_threads`, `join_threads` | threads in a block |
    /// | `scatter_items`, `join_items` | rows that each thread loads at once |
    /// | `join_slots` | slots in a block's hash table, a power of two |
    /// | `join_waves` | blocks in the join's grid, as a multiple of those that fit the GPU at once |
    /// | `radix_threads`, `radix_items` | the tile of a radix sort's passes: threads, and rows for each |
    /// | `bucket_items` | rows for each of the 512 threads that finish a radix sort in shared memory |
    /// | `merge_threads`, `merge_items` | the tile of merge sort, merge and the set operations |
    /// | `scan_threads`, `scan_items` | the tile of select, unique, reduce, scan and the version planner |
    /// | `execute_blocks` | blocks of 256 threads that run transactions on each multiprocessor |
    pub fn set(mut self, name: &str, value: usize) -> Result<Self> {
        let unknown =
            || Error::Invalid(format!("there is no tuning `{name}`; there are {:?}", Vec::from_iter(Self::names())));
        let index = Self::names().position(|known| known == name).ok_or_else(unknown)?;
        let (_, largest, step) = Knob::ALL[index];
        require!((1..=largest).contains(&value), "`{name}` must be from {step} to {largest}");
        require!(value.is_multiple_of(step), "`{name}` must be a multiple of {step}");
        require!(index != Knob::JoinSlots as usize || value.is_power_of_two(), "`{name}` must be a power of two");
        self.numbers[index] = Some(value);
        Ok(self)
    }

    /// Finds the mistakes that any operator would refuse.
    pub fn check(&self) -> Result<()> {
        self.total_bits().map(drop)
    }

    /// The radix bits of all passes together, if they were set.
    pub(crate) fn total_bits(&self) -> Result<Option<u32>> {
        let Some(passes) = &self.radix_bits else { return Ok(None) };
        let total = passes.iter().fold(0u32, |total, &bits| total.saturating_add(bits));
        require!((1..=MOST_BITS).contains(&total), "radix bits must add up to between 1 and {MOST_BITS}, not {total}");
        Ok(Some(total))
    }

    pub(crate) fn get(&self, knob: Knob) -> Option<usize> {
        self.numbers[knob as usize]
    }
}
