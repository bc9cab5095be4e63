// Looks rows up in a directory in global memory.
#include "block/hits.cuh"
#include "common/directory.cuh"

template <Scheme SCHEME, class Build, class Probe, template <class> class From, u32 THREADS, u32 ITEMS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void probe_table(From<Probe> input, u32 rows,
                                                               Directory<SCHEME, Build> directory,
                                                               Hits<Probe, typename Build::Payload> hits) {
  ThreadTotals totals;
  for (u32 first = blockIdx.x * THREADS * ITEMS + threadIdx.x; first < rows; first += gridDim.x * THREADS * ITEMS) {
    Probe probes[ITEMS];
    Build matches[ITEMS] = {};
    u32 found = 0;
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) probes[i] = input.load(min(first + i * THREADS, rows - 1));
    directory.find(probes, hits.needs_values(), [&](u32 i, Build row) { matches[i] = row, found |= 1u << i; });
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i)
      if (first + i * THREADS < rows)
        hits.add(totals, first + i * THREADS, probes[i], found >> i & 1, matches[i].payload());
  }
  hits.publish(totals);
}
