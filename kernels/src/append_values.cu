// Writes one column of some rows behind those that the output already has, as far as it has room.
// A value is `units` Units wide, and `blank` stands in for each that is missing or null.
#include "common/keyed.cuh"

// The halves of a number of up to 16 bytes. A wider value can only be blanked with zeros.
struct Blank {
  u64 low, high;
};

// The output's count gets the sum of the two counts, whether or not the rows fit.
template <class Unit>
__global__ void append_values(const Unit* values, const u32* validity, Blank blank, u32 units, Length length,
                              const u32* count_before, Unit* output, Length room) {
  const u64 before = count_before ? *count_before : 0,
            rows = min(u64(length.get()), room.capacity - min(before, room.capacity));
  const u64 first = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (first == 0 && room.count) *room.count = min(before + (length.count ? *length.count : length.capacity), u64(~0u));
  for (u64 i = first; i < rows * units; i += u64(gridDim.x) * blockDim.x)
    output[before * units + i] =
        values && (!validity || validity[i / units]) ? values[i] : Unit(i % units == 1 ? blank.high : blank.low);
}
