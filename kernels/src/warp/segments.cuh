// Up to 32 ranges of rows, one held by each lane, dealt out to warps in runs.
#pragma once

#include "warp/scan.cuh"

template <class Row>
class WarpSegments {
 public:
  // No run is longer than `run_rows`, or spans two segments.
  __device__ WarpSegments(const Row* rows, u32 length, u32 run_rows)
      : rows_(rows), length_(length), run_rows_(run_rows) {
    const u32 runs = div_ceil(length, run_rows);
    runs_through_ = warp_inclusive_sum(runs);
    runs_before_ = runs_through_ - runs;
  }

  __device__ u32 runs() const { return __shfl_sync(ALL_LANES, runs_through_, LANES - 1); }

  // Calls `visit` on each row of a run. All loads are issued first, so that they overlap.
  template <u32 ITEMS, class Visit>
  __device__ void for_each_in_run(u32 run, Visit visit) const {
    const u32 segment = __popc(__ballot_sync(ALL_LANES, runs_through_ <= run));
    const u32 start = (run - __shfl_sync(ALL_LANES, runs_before_, segment)) * run_rows_;
    const u32 length = min(run_rows_, __shfl_sync(ALL_LANES, length_, segment) - start);
    const Row* mine = reinterpret_cast<const Row*>(__shfl_sync(ALL_LANES, u64(rows_), segment)) + start + lane_id();
    __builtin_assume(__isGlobal(mine));

    Row loaded[ITEMS];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i)
      if (i * LANES + lane_id() < length) loaded[i] = mine[i * LANES];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      if (i * LANES + lane_id() < length) visit(loaded[i]);
      __syncwarp();
    }
  }

 private:
  const Row* rows_;
  u32 length_, run_rows_, runs_before_, runs_through_;
};
