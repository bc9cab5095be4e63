//! Crosslane's CUDA kernels, as source text for NVRTC.
//!
//! `common/` holds what the host and the kernels agree on, `thread/`, `warp/`, `block/` and `device/` the pieces
//! at each level, and each `.cu` file one kernel. Their safe wrappers are in `crosslane-operators`.

/// A source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// Every file that a kernel may include, apart from `user.cuh`, which holds the caller's function or a pipeline.
pub const HEADERS: &[File] = &[
    embed!("common/aggregate.cuh"),
    embed!("common/bundle.cuh"),
    embed!("common/integers.cuh"),
    embed!("common/keyed.cuh"),
    embed!("common/list.cuh"),
    embed!("common/order.cuh"),
    embed!("common/paths.cuh"),
    embed!("common/radix.cuh"),
    embed!("common/records.cuh"),
    embed!("common/rows.cuh"),
    embed!("common/search.cuh"),
    embed!("common/versions.cuh"),
    embed!("thread/dates.cuh"),
    embed!("thread/hash.cuh"),
    embed!("thread/join_table.cuh"),
    embed!("thread/look_up.cuh"),
    embed!("thread/primitives.cuh"),
    embed!("thread/text.cuh"),
    embed!("warp/exchange.cuh"),
    embed!("warp/scan.cuh"),
    embed!("warp/search.cuh"),
    embed!("warp/segments.cuh"),
    embed!("warp/slots.cuh"),
    embed!("warp/totals.cuh"),
    embed!("block/copy.cuh"),
    embed!("block/count_table.cuh"),
    embed!("block/followers.cuh"),
    embed!("block/group_table.cuh"),
    embed!("block/items.cuh"),
    embed!("block/merge.cuh"),
    embed!("block/prefetch.cuh"),
    embed!("block/regroup.cuh"),
    embed!("block/row_tables.cuh"),
    embed!("block/runs.cuh"),
    embed!("block/scan.cuh"),
    embed!("block/tile.cuh"),
    embed!("block/tiled_rows.cuh"),
    embed!("block/vector_copy.cuh"),
    embed!("device/declaration.cuh"),
    embed!("device/epoch.cuh"),
    embed!("device/look_back.cuh"),
    embed!("device/merges.cuh"),
    embed!("device/ordering.cuh"),
    embed!("device/pipeline.cuh"),
    embed!("device/procedures.cuh"),
    embed!("device/running.cuh"),
    embed!("device/sort_plan.cuh"),
    embed!("device/store.cuh"),
    embed!("device/transaction.cuh"),
];

/// Counts the rows of each partition.
pub const HISTOGRAM: File = embed!("histogram.cu");
/// Turns counts into the position where each partition starts.
pub const START_CURSORS: File = embed!("start_cursors.cu");
/// Moves rows into their partitions: one radix pass.
pub const SCATTER: File = embed!("scatter.cu");
/// Reads values by row index.
pub const GATHER: File = embed!("gather.cu");
/// Puts the values of each row side by side.
pub const INTERLEAVE_VALUES: File = embed!("interleave_values.cu");
/// Reads such bundles by row index, and takes them apart.
pub const GATHER_BUNDLES: File = embed!("gather_bundles.cu");
/// Runs a pipeline, and writes its rows as columns.
pub const COLLECT_ROWS: File = embed!("collect_rows.cu");
/// Copies the text of those rows.
pub const COPY_TEXT: File = embed!("copy_text.cu");
/// Runs a pipeline into groups that their keys number.
pub const GROUP_DENSE: File = embed!("group_dense.cu");
/// Runs a pipeline into hash tables, and sets aside the rows that those have no room for.
pub const GROUP_HASHED: File = embed!("group_hashed.cu");
/// Finishes those groups, a partition at a time.
pub const MERGE_GROUPS: File = embed!("merge_groups.cu");
/// Enters the keys of a join's build side in its table.
pub const INSERT_KEYS: File = embed!("insert_keys.cu");
/// Finds the row that stands for each of those keys.
pub const FIND_KEYS: File = embed!("find_keys.cu");
/// Does the same for the keys of two partitioned sides, through tables in shared memory.
pub const MATCH_PARTITIONS: File = embed!("match_partitions.cu");
/// Counts the rows that share each of those keys.
pub const COUNT_MEMBERS: File = embed!("count_members.cu");
/// Lists those rows by their keys.
pub const LIST_MEMBERS: File = embed!("list_members.cu");
/// Turns counts into offsets.
pub const PREFIX_SUMS: File = embed!("prefix_sums.cu");
/// Runs a pipeline, and sets a bit for each row number that it gives.
pub const MARK_ROWS: File = embed!("mark_rows.cu");
/// Probes a table on a stream, and counts each probe row's part of the result.
pub const COUNT_MATCHES: File = embed!("count_matches.cu");
/// Does the same for the build rows that have no match.
pub const COUNT_UNMATCHED: File = embed!("count_unmatched.cu");
/// Lists the rows of both sides that make up that result.
pub const LIST_PAIRS: File = embed!("list_pairs.cu");
/// Makes a column from a validity bitmap.
pub const UNPACK_VALIDITY: File = embed!("unpack_validity.cu");
/// Makes a validity bitmap from a column.
pub const PACK_VALIDITY: File = embed!("pack_validity.cu");
/// Counts and sums the matches in pairs of partitions.
pub const JOIN_TOTALS: File = embed!("join_totals.cu");
/// Partitions each tile by itself.
pub const ORDER_TILES: File = embed!("order_tiles.cu");
/// Lists the runs of those tiles by partition.
pub const TRANSPOSE_ENDS: File = embed!("transpose_ends.cu");
/// Counts and sums the matches among those runs.
pub const JOIN_BITMAPS: File = embed!("join_bitmaps.cu");
/// Finds the range of keys, and whether they are sorted.
pub const SURVEY_KEYS: File = embed!("survey_keys.cu");
/// Finds the bounds of partitions that a sort has made.
pub const FIND_BOUNDS: File = embed!("find_bounds.cu");
/// Numbers rows by a first value and a step.
pub const NUMBER_ROWS: File = embed!("number_rows.cu");
/// Counts the digits of keys, and plans a radix sort.
pub const PLAN_SORT: File = embed!("plan_sort.cu");
/// Runs the stable passes of that plan.
pub const SORT_PASSES: File = embed!("sort_passes.cu");
/// Sorts the buckets that those passes leave.
pub const FINISH_BUCKETS: File = embed!("finish_buckets.cu");
/// Sorts each tile, to start a merge sort.
pub const SORT_TILES: File = embed!("sort_tiles.cu");
/// Finds where the tiles of a merge or a set operation begin.
pub const CUT_MERGES: File = embed!("cut_merges.cu");
/// Merges sorted sequences.
pub const MERGE_TILES: File = embed!("merge_tiles.cu");
/// Intersects, unites or subtracts sorted multisets.
pub const COMBINE_SETS: File = embed!("combine_sets.cu");
/// Keeps the rows that pass a test or start a run.
pub const SELECT_ROWS: File = embed!("select_rows.cu");
/// Scans or reduces a column over runs of equal keys.
pub const SCAN_RUNS: File = embed!("scan_runs.cu");
/// Readies an epoch's operations for their sort.
pub const MARK_OPERATIONS: File = embed!("mark_operations.cu");
/// Finds the write that follows each stretch of the sorted operations.
pub const FIND_NEXT_WRITES: File = embed!("find_next_writes.cu");
/// Gives those operations their versions.
pub const RESOLVE_VERSIONS: File = embed!("resolve_versions.cu");
/// Takes those versions to their places in a large plan.
pub const PLACE_VERSIONS: File = embed!("place_versions.cu");
/// Runs an epoch's transactions by that plan.
pub const EXECUTE_EPOCH: File = embed!("execute_epoch.cu");
/// Has an epoch's transactions declare their additions, operations and guesses.
pub const DECLARE_EPOCH: File = embed!("declare_epoch.cu");
/// Puts those operations in serial order.
pub const ORDER_ACCESSES: File = embed!("order_accesses.cu");
/// Lists the keys among them that an index lacks.
pub const LIST_NEW_KEYS: File = embed!("list_new_keys.cu");
/// Finds the record of each.
pub const RESOLVE_ACCESSES: File = embed!("resolve_accesses.cu");
/// Notes which operation writes each version.
pub const NOTE_WRITERS: File = embed!("note_writers.cu");
/// Defers the transactions whose guesses are stale.
pub const CHECK_GUESSES: File = embed!("check_guesses.cu");
/// Adds an epoch's totals to its counters.
pub const APPLY_ADDITIONS: File = embed!("apply_additions.cu");
/// Finds the keys of an index that still have records.
pub const FIND_LIVE_KEYS: File = embed!("find_live_keys.cu");
/// Moves those records into a larger table.
pub const MOVE_RECORDS: File = embed!("move_records.cu");
