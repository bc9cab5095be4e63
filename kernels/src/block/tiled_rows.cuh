// Reads one partition of rows that `order_tiles` has left as a short run in each tile.
#pragma once

#include "warp/exchange.cuh"

// Mirrors `RawSide` in operators/src/join/totals/bitmaps/gpu.rs.
template <class Row>
struct TiledRows {
  const Row* rows;
  const u16* ends;    // For each partition, in each tile.
  const u32* bounds;  // The rows before each partition, and then all.
  u32 tiles;
  u32 tile_rows;

  __device__ u32 length(u32 partition) const { return bounds[partition + 1] - bounds[partition]; }
};
static_assert(sizeof(TiledRows<u32>) == 32);

// One of so many about equal parts.
struct Part {
  u32 index = 0, count = 1;

  __device__ u32 start(u32 rows, u32 later = 0) const {
    return count == 1 ? later * rows : u64(rows) * (index + later) / count;
  }
};

// One warp's share of a block's rows. It takes a group of tiles at a time, with a lane for each, and
// deals their runs out to the lanes as if they lay end to end.
template <class Row, u32 THREADS>
class RunReader {
 public:
  __device__ RunReader(const TiledRows<Row>& side, u32 partition, Part part)
      : side_(side),
        partition_(partition),
        part_(part),
        group_tiles_(div_ceil(side.tiles, div_ceil(side.tiles, THREADS) * WARPS)),
        coming_tile_(warp_id() * group_tiles_) {
    fetch_coming();
  }

  // Loads the next rows, and gives a bit for each that this lane got. False if the warp has none left.
  template <u32 ITEMS>
  __device__ bool read(Row (&rows)[ITEMS], u32& loaded) {
    while (next_ >= end_) {
      if (coming_tile_ >= side_.tiles) return false;
      start_group();
    }
    loaded = 0;
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i, next_ += LANES) {
      const u32 heads = warp_sum(run_start_ - next_ < LANES ? 1u << (run_start_ - next_) : 0u);
      const u32 run = runs_begun_ + __popc(heads << (LANES - 1 - lane_id())) - 1;
      const u32 row = from_lane(run_move_, run) + next_ + lane_id();
      runs_begun_ += __popc(heads);
      if (next_ + lane_id() < end_) rows[i] = side_.rows[row], loaded |= 1u << i;
    }
    return true;
  }

 private:
  static constexpr u32 WARPS = THREADS / LANES;

  // A group early, so that its latency passes unnoticed.
  __device__ void fetch_coming() {
    coming_begin_ = coming_end_ = 0;
    if (lane_id() >= group_tiles_ || coming_tile_ + lane_id() >= side_.tiles) return;
    const u16* end = side_.ends + u64(partition_) * side_.tiles + coming_tile_ + lane_id();
    if (partition_ > 0) coming_begin_ = *(end - side_.tiles);
    coming_end_ = *end;
  }

  __device__ void start_group() {
    const u32 length = coming_end_ - coming_begin_, through = warp_inclusive_sum(length), start = through - length;
    const u32 move = (coming_tile_ + lane_id()) * side_.tile_rows + coming_begin_ - start;
    coming_tile_ += WARPS * group_tiles_;
    fetch_coming();

    // Lane k takes over the k-th run that has rows.
    const u32 filled = __ballot_sync(ALL_LANES, length > 0), holder = nth_lane(filled, lane_id());
    run_move_ = from_lane(move, holder);
    run_start_ = from_lane(start, holder) | (lane_id() < __popc(filled) ? 0 : 1u << 31);
    const u32 rows = from_lane(through, LANES - 1);
    next_ = part_.start(rows), end_ = part_.start(rows, 1);
    runs_begun_ = __popc(__ballot_sync(ALL_LANES, run_start_ < next_));
  }

  const TiledRows<Row>& side_;
  const u32 partition_;
  const Part part_;
  const u32 group_tiles_;
  u32 coming_tile_, coming_begin_, coming_end_;
  u32 run_start_, run_move_;  // Among the group's rows, and from there to the side's.
  u32 next_ = 0, end_ = 0, runs_begun_;
};
