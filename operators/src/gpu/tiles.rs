//! The tile of each kind of kernel, by architecture and row width.

use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use self::Family::*;
use crate::kernel::Hardware;
use crate::tuning::{Knob, Tuning};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    RadixPass,
    /// For too few rows to fill the GPU, where the time of one tile counts.
    ShortPass,
    Buckets,
    Merge,
    Sets,
    Scan,
    Reduce,
    Versions,
}

const ANY: usize = usize::MAX;

/// The family, the oldest architecture, the widest row in bytes, threads, and the rows and the
/// registers of each thread. The first line that fits holds.
///
/// For sorts, merges and scans of rows of 4, 8 and 16 bytes, a line is the fastest of a sweep on an
/// H100. The others are about the largest that spill no registers. Where a thread owns neighbouring
/// rows, an odd number keeps lanes in different banks.
const TILES: &[(Family, u32, usize, usize, usize, usize)] = &[
    (RadixPass, 80, 4, 512, 28, 64),
    (RadixPass, 80, 8, 512, 14, 64),
    (RadixPass, 80, ANY, 384, 12, 80),
    // sm_75 has 64 KiB of shared memory.
    (RadixPass, 75, 8, 256, 16, 64),
    (RadixPass, 75, ANY, 256, 10, 64),
    (ShortPass, 75, ANY, 256, 8, 64),
    // These hold the largest of the 2^16 buckets that two passes make of 2^28 rows.
    (Buckets, 80, 4, 512, 9, 40),
    (Buckets, 80, ANY, 512, 9, 64),
    (Buckets, 75, 8, 512, 9, 64),
    (Buckets, 75, ANY, 512, 5, 64),
    (Merge, 75, 4, 256, 31, 64),
    (Merge, 75, 8, 256, 17, 64),
    (Merge, 75, 16, 256, 11, 64),
    (Merge, 75, ANY, 256, 3, 64),
    (Sets, 75, 4, 256, 31, 48),
    (Sets, 75, 8, 256, 19, 64),
    (Sets, 75, 16, 256, 11, 64),
    (Sets, 75, ANY, 256, 3, 64),
    (Scan, 75, 8, 256, 19, 64),
    (Scan, 75, 16, 256, 11, 64),
    (Scan, 75, 24, 256, 7, 64),
    (Scan, 75, ANY, 256, 3, 64),
    (Reduce, 75, 8, 256, 21, 64),
    (Reduce, 75, 16, 256, 11, 64),
    (Reduce, 75, ANY, 256, 7, 64),
    (Versions, 80, 8, 512, 15, 64),
    (Versions, 75, ANY, 512, 9, 64),
];

/// It prints as a kernel's last template arguments: `THREADS, ITEMS, BLOCKS`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub(crate) threads: usize,
    items: usize,
    resident_blocks: usize,
    shared_bytes: usize,
}

impl Tile {
    /// `shared_bytes` gives a block's memory from its threads and its rows, padding aside.
    pub(crate) fn choose(
        family: Family,
        row_bytes: usize,
        hardware: Hardware,
        tuning: &Tuning,
        shared_bytes: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        const PADDING_BYTES: usize = 32;
        let fits =
            |line: &&(_, _, _, _, _, _)| line.0 == family && line.1 <= hardware.architecture && row_bytes <= line.2;
        let &(.., threads, items, registers) =
            TILES.iter().find(fits).expect("every family has a line for sm_75 and any row");
        let (threads_knob, items_knob) = match family {
            RadixPass | ShortPass => (Some(Knob::RadixThreads), Knob::RadixItems),
            Buckets => (None, Knob::BucketItems),
            Merge | Sets => (Some(Knob::MergeThreads), Knob::MergeItems),
            Scan | Reduce | Versions => (Some(Knob::ScanThreads), Knob::ScanItems),
        };
        let threads = threads_knob.and_then(|knob| tuning.get(knob)).unwrap_or(threads);
        let items = tuning.get(items_knob).unwrap_or(items);
        let shared_bytes = shared_bytes(threads, threads * items) + PADDING_BYTES;
        let resident_blocks = hardware.resident_blocks(threads, registers, shared_bytes)?;
        Ok(Self { threads, items, resident_blocks, shared_bytes })
    }

    pub(crate) fn rows(self) -> usize {
        self.threads * self.items
    }

    /// The tiles of so many rows. Even none have one, whose block writes the count.
    pub(crate) fn count(self, rows: usize) -> usize {
        rows.div_ceil(self.rows()).max(1)
    }

    pub(crate) fn grid(self, blocks: usize) -> Grid {
        Grid::new(blocks, self.threads).shared_bytes(self.shared_bytes)
    }

    /// No more blocks than can run at once.
    pub(crate) fn resident_grid(self, blocks: usize, hardware: Hardware) -> Grid {
        self.grid(blocks.min(hardware.multiprocessors * self.resident_blocks))
    }
}

impl std::fmt::Display for Tile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}, {}, {}", self.threads, self.items, self.resident_blocks)
    }
}
