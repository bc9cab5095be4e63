// Copies rows into a directory in global memory, and enters them.
#include "block/hits.cuh"
#include "common/directory.cuh"

template <Scheme SCHEME, class Row, template <class> class From>
__global__ void build_table(From<Row> input, u32 rows, Directory<SCHEME, Row> directory, Summary* summary) {
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    directory.rows[row] = input.load(row);
    if (!directory.insert(row, [&](u32 other) { return input.key(other); })) summary->has_repeats = true;
  }
}
