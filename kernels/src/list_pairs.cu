// Lists the two sides' rows for each row of a join on a stream, as far as there is room. A side that has none gets ~0.
//
// A source is a probe row, or an unmatched build row, and those are numbered on from the probe side's capacity.
#include "common/keyed.cuh"
#include "thread/look_up.cuh"

// The offsets say where each source's rows begin, and end with the number of all. The room's count gets that number.
template <class Row>
__global__ void list_pairs(const u64* offsets, u64 source_count, u32 probe_capacity, const Row* found,
                           const Row* starts, const Row* members, Length room, Row* sources, Row* probe_rows,
                           Row* build_rows) {
  const u32 first = blockIdx.x * blockDim.x + threadIdx.x, rows = min(offsets[source_count], room.capacity);
  if (first == 0) *room.count = min(offsets[source_count], u64(~0u));
  for (u32 row = first; row < rows; row += gridDim.x * blockDim.x) {
    const u32 source = primitive::first_not_below(source_count, [&](u64 index) { return offsets[index + 1] <= row; });
    const bool is_probe = source < probe_capacity;
    const u32 rank = row - offsets[source], representative = is_probe ? found[source] - 1 : source - probe_capacity;
    sources[row] = source;
    probe_rows[row] = is_probe ? source : ~0u;
    build_rows[row] = rank == 0 ? representative : members[starts[representative] + rank - 1];
  }
}
