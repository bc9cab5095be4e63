// Makes a column from a validity bitmap: `blank` for each null, and for the other rows their values, or else 1.
#include "common/keyed.cuh"

struct Blank {
  u32 words[4];
};

// A value has WORDS words. Without a bitmap, no row is null.
template <u32 WORDS>
__global__ void unpack_validity(const u32* bitmap, const u32* values, const __grid_constant__ Blank blank,
                                Length length, u32* output) {
  const u64 stride = u64(gridDim.x) * blockDim.x, end = u64(length.get()) * WORDS;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < end; i += stride) {
    const u32 row = i / WORDS;
    const bool is_valid = !bitmap || bitmap[row / 32] >> row % 32 & 1;
    output[i] = !is_valid ? blank.words[i % WORDS] : values ? values[i] : 1;
  }
}
