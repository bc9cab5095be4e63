// Joins pairs of partitions: counts the matches, and sums the probe side's payload over them.
//
// The partitions are laid end to end, each as long as its rows on both sides, and every block takes
// an equal share of that line. A partition that is long beside a share is split among blocks.
#include "block/count_table.cuh"
#include "common/radix.cuh"
#include "common/rows.cuh"
#include "warp/segments.cuh"
#include "warp/totals.cuh"

// One side's partitioned chunks. Mirrors `RawSide` in operators/src/join/totals/gpu.rs.
template <class Row>
struct Side {
  const Row* chunks[LANES];  // Each starts at its first bound.
  const u32* bounds;         // partitions + 1 for each chunk
  u32 chunk_count;
  u32 partitions;
};
static_assert(sizeof(Side<u32>) == 272);

// Lane c's view of chunk c.
template <class Row>
class LaneChunk {
 public:
  __device__ explicit LaneChunk(const Side<Row>& side)
      : rows_(side.chunks[lane_id()]),
        bounds_(lane_id() < side.chunk_count ? side.bounds + lane_id() * (side.partitions + 1) : nullptr),
        first_(bounds_ ? bounds_[0] : 0) {}

  __device__ u32 rows_before(u32 partition) const { return bounds_ ? bounds_[partition] - first_ : 0; }
  __device__ const Row* row(u32 index) const { return rows_ + index; }

 private:
  const Row* rows_;
  const u32* bounds_;
  u32 first_;
};

struct Range {
  u32 begin, end;

  __device__ u32 length() const { return end - begin; }

  // The part of this range that corresponds to `part` within `whole`.
  __device__ Range scaled(Range part, Range whole) const {
    const auto at = [&](u32 point) { return begin + u32(u64(length()) * (point - whole.begin) / whole.length()); };
    return {at(part.begin), at(part.end)};
  }
};

// Spreads runs of empty partitions over the blocks too.
constexpr u32 PARTITION_OVERHEAD_ROWS = 256;

// `radix` is that of the partitions.
template <class Build, class Probe, u32 THREADS, u32 ITEMS, u32 SLOT_BITS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void join_totals(const __grid_constant__ Side<Build> build_side,
                                                               const __grid_constant__ Side<Probe> probe_side,
                                                               Radix radix, u32 first_partition, u64 sign,
                                                               Totals* totals) {
  using Table = CountTable<typename Build::Key, SLOT_BITS>;
  constexpr u32 WARPS = THREADS / LANES;
  extern __shared__ uint4 memory[];
  Table table(memory, radix.bits);
  const LaneChunk<Build> build(build_side);
  const LaneChunk<Probe> probe(probe_side);
  ThreadTotals mine;

  // Runs that give every warp about as many rows.
  const auto even_run = [](u32 rows) { return min(ITEMS, div_ceil(rows, THREADS)) * LANES; };

  const auto probe_table = [&](Range range, u32 rows) {
    table.seal();
    const WarpSegments<Probe> segments(probe.row(range.begin), range.length(), even_run(rows));
    for (u32 run = warp_id(), runs = segments.runs(); run < runs; run += WARPS)
      segments.template for_each_in_run<ITEMS>(
          run, [&](Probe row) { mine.add(row, table.count(radix.hash(row.key())), sign); });
  };

  // A build side that might overflow the table goes in by rounds of a row for each thread. The table
  // is probed and emptied only when its distinct keys near the capacity.
  const auto join = [&](u32 partition, Range build_range, Range probe_range) {
    const u32 build_rows = warp_sum(build_range.length()), probe_rows = warp_sum(probe_range.length());
    if (build_rows == 0 || probe_rows == 0) return;
    const bool fits = build_rows <= Table::CAPACITY;
    const WarpSegments<Build> segments(build.row(build_range.begin), build_range.length(),
                                       fits ? even_run(build_rows) : LANES);
    for (u32 round = 0, runs = segments.runs(); round < runs;) {
      table.clear_for(first_partition + partition);
      for (u32 distinct = 0; round < runs && distinct + THREADS <= Table::CAPACITY; round += WARPS) {
        bool is_new = false;
        if (round + warp_id() < runs)
          segments.template for_each_in_run<ITEMS>(round + warp_id(),
                                                   [&](Build row) { is_new = table.insert(radix.hash(row.key())); });
        if (!fits) distinct += __syncthreads_count(is_new);
      }
      probe_table(probe_range, probe_rows);
    }
  };

  const auto line_position = [&](u32 partition, u32 lane_rows) {
    return warp_sum(lane_rows) + partition * PARTITION_OVERHEAD_ROWS;
  };
  const auto start_of = [&](u32 partition) {
    return line_position(partition, build.rows_before(partition) + probe.rows_before(partition));
  };
  const u32 partitions = build_side.partitions;
  const Range share = Range{0, start_of(partitions)}.scaled({blockIdx.x, blockIdx.x + 1}, {0, gridDim.x});
  const u32 longest_unsplit = max(start_of(partitions) / gridDim.x / 4, 4 * Table::SLOTS);

  u32 partition = 0;
  for (u32 step = 1u << (31 - __clz(partitions)); step > 0; step /= 2)
    if (partition + step < partitions && start_of(partition + step) <= share.begin) partition += step;

  for (; partition < partitions; ++partition) {
    Range build_range{build.rows_before(partition), build.rows_before(partition + 1)};
    Range probe_range{probe.rows_before(partition), probe.rows_before(partition + 1)};
    const Range span{line_position(partition, build_range.begin + probe_range.begin),
                     line_position(partition + 1, build_range.end + probe_range.end)};
    if (span.begin >= share.end) break;
    if (span.length() > longest_unsplit) {
      // Matches add up over the parts of either side, so the longer side is the one to split.
      const Range part{max(span.begin, share.begin), min(span.end, share.end)};
      if (warp_sum(build_range.length()) > warp_sum(probe_range.length())) build_range = build_range.scaled(part, span);
      else probe_range = probe_range.scaled(part, span);
    } else if (span.begin < share.begin) {
      continue;
    }
    join(partition, build_range, probe_range);
  }

  mine.publish(totals);
}
