// Readies operations for the sort by record, and checks them.
#include "common/versions.cuh"

template <class Record, class Flag>
__global__ void mark_operations(const Record* records, const Flag* writes, u32 rows, u64 table_records, Marked* marked,
                                u32* has_faults) {
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    const Flag flag = writes[row];
    if (records[row] >= table_records || flag > 1) *has_faults = 1;
    marked[row] = Marked::of(row, flag);
  }
}
