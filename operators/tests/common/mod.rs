//! Inputs and executions that the operators' tests share.

#![allow(dead_code, unused_imports, reason = "each test file uses a part")]

mod catalogue;
mod joins;
mod orders;
mod values;

use std::sync::LazyLock;

use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::{Numa, Placement};
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, InstructionSet, Relation, Tuning, Value};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng, TestRunner};

pub(crate) use self::catalogue::{Inputs, catalogue};
pub(crate) use self::joins::*;
pub(crate) use self::orders::*;
pub(crate) use self::values::*;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Sizes around the cache line, the batch, the warp, the table and the tile.
pub(crate) const EDGES: [usize; 19] =
    [0, 1, 2, 15, 16, 17, 255, 256, 257, 4095, 4096, 4097, 7168, 7169, 8191, 8192, 8193, 32768, 32769];

/// Sizes around the multiples of a small tile, and of one that a set operation cuts a row short.
pub(crate) const TILE_EDGES: [usize; 17] =
    [0, 1, 2, 31, 32, 33, 254, 255, 256, 257, 510, 511, 512, 513, 769, 8448, 8449];

/// Whether the host follows each of a kernel's accesses, as Compute Sanitizer and the emulated GPUs do.
pub(crate) fn is_instrumented() -> bool {
    ["CROSSLANE_SANITIZED", "CROSSLANE_EMULATED"].iter().any(|variable| std::env::var_os(variable).is_some())
}

/// So many, or an eighth where kernels are instrumented, and so slow.
pub(crate) fn scaled(count: usize) -> usize {
    if is_instrumented() { count.div_ceil(8) } else { count }
}

/// Runs a property on the same cases every time, unless `PROPTEST_RNG_SEED` asks for others.
pub(crate) fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let cases = scaled(cases as usize) as u32;
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 32, ..Config::default() };
    let mut runner = match config.rng_seed {
        RngSeed::Fixed(_) => TestRunner::new(config),
        RngSeed::Random => TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha)),
    };
    let outcome = runner.run(&strategy, |case| {
        property(case);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
}

pub(crate) fn scramble(value: u64) -> u64 {
    let value = (value ^ 0x5851_f42d).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 29).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 32
}

/// The low bytes of a number, repeated to fill any type.
pub(crate) fn truncate<T: Value>(value: u64) -> T {
    bytemuck::pod_read_unaligned(&value.to_le_bytes().repeat(size_of::<T>().div_ceil(8))[..size_of::<T>()])
}

/// How the numbers below a domain become keys.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern {
    Dense,
    Sparse,
    Negative,
    SharedLowBits,
    HalfOneKey,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys {
    pub(crate) pattern: Pattern,
    pub(crate) domain: u64,
}

impl Keys {
    pub(crate) fn strategy() -> impl Strategy<Value = Self> {
        use Pattern::*;
        (select(&[Dense, Sparse, Negative, SharedLowBits, HalfOneKey]), select(&[1, 7, 1000, 50_000, 1 << 20]))
            .prop_map(|(pattern, domain)| Self { pattern, domain })
    }

    pub(crate) fn generate<K: Value>(self, rows: usize, seed: u64) -> Vec<K> {
        let key = |row: u64| {
            let number = scramble(row + (seed << 40)) % self.domain;
            truncate(match self.pattern {
                Pattern::Dense => number,
                Pattern::Sparse => scramble(number),
                Pattern::Negative => !number,
                Pattern::SharedLowBits => number << (8 * size_of::<K>().clamp(3, 8) - 20),
                Pattern::HalfOneKey => number * (row % 2),
            })
        };
        (0..rows as u64).map(key).collect()
    }

    /// Runs of about `rows / domain` equal keys, in no order.
    pub(crate) fn in_runs<K: Value>(self, rows: usize) -> Vec<K> {
        let (keys, mut run) = (self.generate(rows + 1, 1), 0);
        let key = |row| {
            run += usize::from(scramble(row) % (rows as u64) < self.domain);
            keys[run]
        };
        (0..rows as u64).map(key).collect()
    }
}

pub(crate) fn rows() -> impl Strategy<Value = usize> {
    prop_oneof![select(&EDGES), 0..3000usize, 0..scaled(200_000)]
}

/// Where and how an operator runs.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub(crate) execution: Execution,
    pub(crate) tuning: Tuning,
    /// One for each chunk of an input.
    pub(crate) placements: Vec<Placement>,
}

impl Setting {
    pub(crate) fn strategy(devices: Devices) -> impl Strategy<Value = Self> {
        let mut placements = vec![Placement::pageable(), Placement::pageable().numa(Numa::Interleave)];
        let mut executions = vec![Execution::on(devices), Execution::on(devices).threads(1)];
        if devices != Devices::Cpu {
            placements.extend([Placement::pinned(), Placement::device(0), Placement::unified(), Placement::hybrid(0)]);
            executions.extend([Execution::on(devices).gpus([0, 0]), Execution::on(devices).gpu_memory(4 << 20)]);
        }
        let sets = [InstructionSet::Portable, InstructionSet::Avx2, InstructionSet::Avx512];
        let morsel_rows = select(&[None, None, Some(5000), Some(65_536)]);
        let placements = prop::collection::vec(select(placements), 1..4);
        (select(executions), morsel_rows, select(sets.to_vec()), placements).prop_map(
            |(execution, rows, set, placements)| Self {
                execution: rows.into_iter().fold(execution, Execution::morsel_rows),
                tuning: Tuning::default().instruction_set(set),
                placements,
            },
        )
    }

    pub(crate) fn plain(execution: Execution, placement: Placement) -> Self {
        Self { execution, tuning: Tuning::default(), placements: vec![placement] }
    }

    /// One chunk, which a GPU by itself takes as one morsel.
    pub(crate) fn usual(devices: Devices) -> Self {
        let placement = if devices == Devices::Gpu { Placement::device(0) } else { Placement::pageable() };
        Self::plain(Execution::on(devices), placement)
    }

    /// Tiles of 256 rows, or 512 for the buckets of a radix sort, so that small inputs have many.
    pub(crate) fn with_small_tiles(self) -> Self {
        let threads = [("radix_threads", 256), ("merge_threads", 64), ("scan_threads", 64)];
        let items = [("radix_items", 1), ("bucket_items", 1), ("merge_items", 4), ("scan_items", 4)];
        let set = |tuning: Tuning, (name, value)| tuning.set(name, value).unwrap();
        Self { tuning: threads.into_iter().chain(items).fold(self.tuning, set), ..self }
    }

    /// A budget grows with the width of the rows, and must hold a result that stays on the GPU.
    pub(crate) fn with_room_for(self, values: Values) -> Self {
        match values {
            Values::Several if self.placements.contains(&Placement::device(0)) => {
                Self { execution: self.execution.gpu_memory(256 << 20), ..self }
            }
            Values::Several => Self { execution: self.execution.gpu_memory(32 << 20), ..self },
            _ => self,
        }
    }

    /// These keys, in one chunk for each placement, with the columns that `values` makes for a range of rows.
    pub(crate) fn relation<K: Value>(
        &self,
        keys: &[K],
        values: impl Fn(std::ops::Range<usize>) -> Vec<Column>,
    ) -> Relation<K> {
        let count = self.placements.len();
        let chunks = self.placements.iter().enumerate().flat_map(|(index, placement)| {
            let rows = keys.len() * index / count..keys.len() * (index + 1) / count;
            let on_host = Relation::from(Chunk::new(keys[rows.clone()].to_vec(), values(rows)).unwrap());
            on_host.copy_to(&RUNTIME, placement).unwrap().into_chunks()
        });
        Relation::new(chunks).unwrap()
    }
}

/// Makes a test of `fn(Devices)` for the CPU, the GPU and both.
#[macro_export]
macro_rules! on_all_devices {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crosslane_operators::runtime::schedule::Devices;

            #[test]
            fn cpu() {
                super::$test(Devices::Cpu);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$test(Devices::Gpu);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cpu_and_gpu() {
                super::$test(Devices::CpuAndGpu);
            }
        }
    )+};
}
