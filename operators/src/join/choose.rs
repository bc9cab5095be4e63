//! Every choice that a join makes, with its thresholds. They were measured on an H100 and on its host.

use crosslane_runtime::{Result, require};

use super::hash::Layout;
use super::{EquiJoin, JoinAlgorithm, JoinScheme, Kind, Profile, Side, phase};
use crate::pipeline::{Context, Stored};

/// With fewer rows on both sides, looking at their keys takes longer than it could save.
pub(super) const FEWEST_SAMPLED_ROWS: u64 = 1 << 18;

/// Many probe rows share each row of so small a build side, whose text is therefore given codes.
pub(super) const MOST_ENCODED_ROWS: usize = 1024;

/// A GPU that is sent so many keys has their table sooner than the CPUs could make it and send that.
pub(super) const FEWEST_SENT_ROWS: usize = 1 << 17;

/// A table has a row's number in 32 bits, and a kernel counts past the last row in as many.
pub(super) const MOST_BUILD_ROWS: usize = 1 << 31;

/// A block reads its probe rows once for each table that its build partition fills. So if a frequent key makes any of those
/// longer than this, a GPU takes one whole table instead.
pub(super) const MOST_MATCHED_ROWS: u32 = 1 << 17;

/// For each build row at most: its slots, and what listing the members takes.
const TABLE_ROW_BYTES: u64 = 36;

pub(crate) fn build_side(kind: &Kind, profiles: [Profile; 2]) -> Side {
    /// A build side whose unmatched rows count is read again. One whose keys repeat has them listed, and the probe rows stored.
    const PENALTY: f64 = 2.0;
    let cost = |side: Side| {
        let Profile { rows, has_repeats, .. } = profiles[side as usize];
        let is_preserved = kind.keeps(side) || side == Side::Left && *kind == Kind::Semi;
        rows as f64 * PENALTY.powi(i32::from(is_preserved) + i32::from(has_repeats && kind.has_pairs()))
    };
    if cost(Side::Right) < cost(Side::Left) { Side::Right } else { Side::Left }
}

/// Whether a build side is sure to get one table, on any device.
fn is_small(rows: u64) -> bool {
    rows <= 1 << 16
}

/// Whether the `perfect` scheme takes keys that have so many possible values.
pub(super) fn is_dense(range: u128, rows: u64) -> bool {
    range <= (8 * u128::from(rows)).clamp(1024, 1 << 32)
}

/// The bytes of a partition's table and rows. They should fit the L2 cache beside the rows that stream through it.
fn partition_bytes(context: &Context, is_for_gpu: bool) -> u64 {
    if is_for_gpu { 8 << 20 } else { context.core.cache_bytes as u64 / 2 }
}

/// That cut a size into parts of at most `each`.
pub(super) fn bits_for(size: u64, each: u64) -> u32 {
    size.div_ceil(each.max(1)).next_power_of_two().ilog2()
}

/// The bytes that probes read at random.
fn footprint(rows: &Stored, layout: Layout) -> u64 {
    (layout.bytes().iter().sum::<usize>() + rows.rows() * rows.widths().iter().sum::<usize>()) as u64
}

/// The bits by which a radix join with one whole table partitions.
pub(super) fn radix_bits(context: &Context, rows: &Stored, layout: Layout) -> Result<u32> {
    let is_for_gpu = !rows.is_on_host() || context.job.cpus(phase::JOIN).is_empty();
    let wanted = bits_for(footprint(rows, layout), partition_bytes(context, is_for_gpu));
    // One pass with partitions that are too large costs less than a second pass.
    Ok(context.tuning.total_bits()?.unwrap_or(wanted.clamp(1, if is_for_gpu { 9 } else { 11 })))
}

impl EquiJoin {
    /// Whether its words must keep the order of its keys.
    pub(super) fn may_merge(&self) -> bool {
        match self.method.algorithm {
            JoinAlgorithm::Auto => {
                self.method.scheme == JoinScheme::Auto && self.profiles.iter().all(|side| side.is_sorted)
            }
            named => named == JoinAlgorithm::SortMerge,
        }
    }

    /// What the scheduler should expect, before it is known which devices there are.
    pub(super) fn likely_algorithm(&self) -> JoinAlgorithm {
        match self.method.algorithm {
            JoinAlgorithm::Auto if is_small(self.profile(self.build).rows) => JoinAlgorithm::Hash,
            JoinAlgorithm::Auto if self.may_merge() => JoinAlgorithm::SortMerge,
            JoinAlgorithm::Auto => JoinAlgorithm::Radix,
            named => named,
        }
    }

    /// For so many build rows, whose words have a `range` unless they are hashes.
    pub(super) fn choose_layout(&self, rows: usize, range: Option<u128>) -> Result<Layout> {
        /// A direct table may take so many bytes for each row that is built, and for each that probes.
        const BYTES_PER_ROW: [u128; 2] = [32, 4];
        const ALWAYS_DIRECT_BYTES: u128 = 1 << 16;
        /// A small table stays in a cache anyway, and a sparser one ends a search sooner.
        const MOST_SPARSE_ROWS: usize = 1 << 14;
        /// About one miss in a hundred then passes the filter.
        const KEYS_PER_FILTER_WORD: usize = 4;
        let (probe, has_rows) = (self.build.other(), self.lists_matches() || self.build == Side::Left);
        let allowed = ALWAYS_DIRECT_BYTES
            + BYTES_PER_ROW[0] * rows as u128
            + BYTES_PER_ROW[1] * u128::from(self.profile(probe).scanned);
        let is_direct = |range: &u128| match self.method.scheme {
            JoinScheme::Auto => *range < 1 << 32 && range * if has_rows { 4 } else { 1 } <= allowed,
            scheme => scheme == JoinScheme::Perfect && is_dense(*range, rows as u64),
        };
        if let Some(range) = range.filter(is_direct) {
            return Ok(Layout::Direct { range: range as usize, has_rows });
        }
        require!(
            self.method.scheme != JoinScheme::Perfect,
            "a perfect table needs dense keys, and the {rows} of the {} side span over eight values for each row",
            self.build.name()
        );
        let is_filtered = self.is_selective && !self.kind.keeps(probe);
        Ok(match self.method.scheme {
            JoinScheme::Chaining => Layout::Chained { rows },
            _ => Layout::Linear {
                slots: rows * if rows <= MOST_SPARSE_ROWS { 4 } else { 2 },
                filter_words: if is_filtered { rows.div_ceil(KEYS_PER_FILTER_WORD) } else { 0 },
            },
        })
    }

    /// A GPU cuts a direct table by the keys' range, which gives partitions of the right length only if that is about as
    /// long as the rows are many.
    pub(super) fn partitioned_layout(&self, rows: &Stored, layout: Layout) -> Result<Layout> {
        let is_even = matches!(layout, Layout::Direct { range, .. } if range.next_power_of_two() == rows.rows().next_power_of_two());
        let is_kept = is_even || rows.is_on_host() || self.method.scheme != JoinScheme::Auto;
        if is_kept { Ok(layout) } else { self.choose_layout(rows.rows(), None) }
    }

    pub(super) fn choose_algorithm(&self, context: &Context, rows: &Stored, layout: Layout) -> JoinAlgorithm {
        let (is_direct, is_on_host) = (matches!(layout, Layout::Direct { .. }), rows.is_on_host());
        // Up to these sizes, the misses in the last cache cost less than moving both sides.
        let most_bytes: u64 = if is_direct { 128 << 20 } else { 48 << 20 };
        let is_seldom_read = (rows.rows() as u64).max(self.profile(self.build.other()).rows) <= 1 << 22;
        let has_few_keys_alone =
            rows.widths().len() == 1 && rows.rows() as u64 <= self.most_keys_for_one_table(!is_on_host, is_direct);
        let is_cached = footprint(rows, layout) <= most_bytes || is_seldom_read || has_few_keys_alone;
        let is_read_in_order = is_direct && self.profile(self.build.other()).is_sorted;
        // Over the link, a GPU gets rows more slowly than it can probe any table.
        let waits_for_link = (is_on_host || self.profile(self.build.other()).is_on_host) && context.has_gpus();
        match self.method.algorithm {
            JoinAlgorithm::Auto if is_read_in_order || self.is_selective => JoinAlgorithm::Hash,
            JoinAlgorithm::Auto if self.may_merge() && !is_small(rows.rows() as u64) => JoinAlgorithm::SortMerge,
            JoinAlgorithm::Auto if is_cached || waits_for_link => JoinAlgorithm::Hash,
            JoinAlgorithm::Auto => JoinAlgorithm::Radix,
            named => named,
        }
    }

    /// Whether a hash join copies the values of each build row side by side, so that a probe reads them in one access.
    pub(super) fn fetches_records(&self, rows: &Stored) -> bool {
        let (widths, probe) = (&rows.widths()[1..], self.profile(self.build.other()));
        let is_wide = (2..=16).contains(&widths.len()) && widths.iter().sum::<usize>() >= 4 * widths.len();
        let is_read_often =
            probe.rows >= (4 * rows.rows() as u64).max(1 << 24) && !self.is_selective && !probe.is_sorted;
        is_wide && is_read_often && rows.rows() > MOST_ENCODED_ROWS
    }

    /// The bits of the rounds in which so many build rows are joined. Each round then leaves a GPU room to work in.
    pub(super) fn round_bits(&self, context: &Context, rows: u64, row_bytes: usize) -> u32 {
        const MOST_BITS: u32 = 12;
        let may_partition = matches!(self.method.algorithm, JoinAlgorithm::Auto | JoinAlgorithm::Radix)
            && self.method.scheme != JoinScheme::Perfect
            // A key is computed once for its round, and again within it.
            && !self.keys.is_empty() && !self.keys.iter().flatten().any(|key| key.has_call());
        let (bytes, room) = (rows * (2 * row_bytes as u64 + TABLE_ROW_BYTES), context.in_phase(phase::JOIN).headroom());
        let is_cramped = context.job.cpus(phase::JOIN).is_empty() && bytes > room;
        let for_gpu = if is_cramped { bits_for(bytes, room / 2).min(MOST_BITS) } else { 0 };
        let for_numbers = if rows > MOST_BUILD_ROWS as u64 { bits_for(rows, 1 << 30) } else { 0 };
        if may_partition { for_gpu.max(for_numbers) } else { 0 }
    }

    /// For a build side that has nothing but its keys, as in a count.
    fn most_keys_for_one_table(&self, is_on_gpu: bool, is_dense: bool) -> u64 {
        let probe = self.profile(self.build.other()).rows;
        match (is_on_gpu, is_dense) {
            // Only the table's bits are read.
            (true, true) => (probe / 32).clamp(1 << 22, 1 << 24),
            // Beyond the L1 cache a look-up takes two trips to the L2, which only saved launches make up for.
            (true, false) if probe > 1 << 22 => 1 << 13,
            (true, false) => 1 << 20,
            (false, true) => (probe / 16).clamp(1 << 20, 1 << 24),
            (false, false) => 1 << 16,
        }
    }

    /// Whether its count or sum goes through tables of counts in partitions, and not through a probe of one table.
    pub(super) fn counts_in_partitions(&self, is_on_gpu: bool, is_dense: bool) -> bool {
        let is_large = self.profile(self.build).rows > self.most_keys_for_one_table(is_on_gpu, is_dense);
        let has_counts = matches!(self.method.scheme, JoinScheme::Auto | JoinScheme::Linear);
        let is_radix = match self.method.algorithm {
            JoinAlgorithm::Auto => is_large && !self.may_merge(),
            named => named == JoinAlgorithm::Radix,
        };
        self.kind == Kind::INNER && !self.nulls_equal && self.condition.is_none() && has_counts && is_radix
    }
}

/// Whether those counts are kept in bitmaps, where they can be. Clearing them takes a fixed time, which only many rows
/// beyond the cache make up for.
pub(super) fn suits_bitmaps(build_rows: u64, probe_rows: u64) -> bool {
    build_rows > 1 << 22 && build_rows + probe_rows >= 1 << 25
}

/// The same for a GPU's one pass, in which a bitmap with many repeated keys takes several rounds.
pub(super) fn suits_tiles(build_rows: u64, probe_rows: u64, has_repeats: bool) -> bool {
    suits_bitmaps(build_rows, probe_rows) && build_rows <= 1 << 28 && !has_repeats
}

/// Every worker that shares a partition reads all of its shorter side. So tables of counts give way to a probe if a key
/// floods both sides, and leaves more than so many rows of each in one of `2^bits` partitions.
pub(super) fn flood_rows(all_rows: u64, bits: u32) -> u64 {
    (all_rows / 256).max(2 * (all_rows >> bits)).max(1 << 16)
}
