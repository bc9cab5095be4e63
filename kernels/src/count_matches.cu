// Probes a table on a stream, and says how many rows of the result each probe row makes.
#include "common/keyed.cuh"
#include "thread/join_table.cuh"

// Mirrors `Yield` in operators/src/join/operator/stream.rs.
struct Yield {
  u32 most_if_matched, if_unmatched;
};

// `found` gets one more than each row's representative, or 0. The counts and the flags must start as zero.
template <class Key>
__global__ void count_matches(const Key* keys, Length length, LinearTable table, const u32* starts, Yield yield,
                              u32* found, u32* counts, bool* is_matched) {
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x, rows = length.get(); row < rows;
       row += gridDim.x * blockDim.x) {
    const u32 after = found[row] = table.find(keys[row]) + 1;
    counts[row] = after > 0 ? min(yield.most_if_matched, 1 + starts[after] - starts[after - 1]) : yield.if_unmatched;
    if (after > 0 && is_matched) is_matched[after - 1] = true;
  }
}
