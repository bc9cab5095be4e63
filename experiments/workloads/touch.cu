// Reads, writes or copies every word of a buffer once, in runs that go in order or at random.
// Mirrors touch.rs. A written word is its own index, as every word of the source is.
using u64 = unsigned long long;

template <int WORDS>
struct alignas(8 * WORDS) Unit {
  u64 words[WORDS];
};

__device__ u64 shuffle(u64 run, unsigned bits) {
  for (int round = 0; round < 2; ++round) {
    run = (run * 0x9e3779b97f4a7c15 + 1) & ((1ull << bits) - 1);
    run ^= run >> (bits + 1) / 2;
  }
  return run;
}

// Runs are 2^run_bits units long. With `shuffle_bits` of zero they go in order.
template <int WORDS, bool READS, bool WRITES>
__global__ void touch(const Unit<WORDS>* source, Unit<WORDS>* target, u64 units, u64 first_word, unsigned run_bits,
                      unsigned shuffle_bits, u64* total) {
  u64 sum = 0;
#pragma unroll 4
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < units; i += u64(gridDim.x) * blockDim.x) {
    const u64 index =
        shuffle_bits ? shuffle(i >> run_bits, shuffle_bits) << run_bits | (i & ((1ull << run_bits) - 1)) : i;
    Unit<WORDS> unit;
    if (READS) unit = source[index];
    for (int word = 0; word < WORDS; ++word) {
      if (READS) sum += unit.words[word];
      else unit.words[word] = first_word + index * WORDS + word;
    }
    if (WRITES) target[index] = unit;
  }
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (READS && threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
