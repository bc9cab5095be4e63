//! Crosslane's CUDA kernels, as source text for NVRTC.
//!
//! `common/` holds what the host and the kernels agree on, `warp/`, `block/` and `device/` the pieces
//! at each level, and each `.cu` file one kernel. Their safe wrappers are in `crosslane-operators`.

/// A source file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct File {
    /// The name by which it is included, and by which Nsight shows it.
    pub name: &'static str,
    /// Its contents.
    pub text: &'static str,
}

macro_rules! embed {
    ($name:literal) => {
        File { name: $name, text: include_str!($name) }
    };
}

/// Every file that a kernel may include.
pub const HEADERS: &[File] = &[
    embed!("common/integers.cuh"),
    embed!("common/radix.cuh"),
    embed!("common/rows.cuh"),
    embed!("common/search.cuh"),
    embed!("warp/scan.cuh"),
    embed!("warp/segments.cuh"),
    embed!("warp/totals.cuh"),
    embed!("block/count_table.cuh"),
    embed!("block/scan.cuh"),
    embed!("block/tile.cuh"),
    embed!("device/count_table.cuh"),
];

/// Counts the rows of each partition.
pub const HISTOGRAM: File = embed!("histogram.cu");
/// Turns counts into the position where each partition starts.
pub const START_CURSORS: File = embed!("start_cursors.cu");
/// Moves rows into their partitions: one radix pass.
pub const SCATTER: File = embed!("scatter.cu");
/// Reads values by row index.
pub const GATHER: File = embed!("gather.cu");
/// Counts and sums the matches in pairs of partitions.
pub const JOIN_TOTALS: File = embed!("join_totals.cu");
/// Counts keys into one table.
pub const BUILD_TABLE: File = embed!("build_table.cu");
/// Counts and sums the matches of rows in that table.
pub const PROBE_TOTALS: File = embed!("probe_totals.cu");
