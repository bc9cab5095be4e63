// Copies small pieces of pinned memory into device memory. Each piece has BLOCKS blocks.
using u32 = unsigned;
using u64 = unsigned long long;

struct Piece {
  const unsigned char* from;
  unsigned char* to;
  u64 bytes;
};

template <u32 PIECES>
struct Pieces {
  Piece all[PIECES];
};

template <u32 PIECES, u32 BLOCKS>
__global__ void gather(const __grid_constant__ Pieces<PIECES> pieces) {
  const Piece piece = pieces.all[blockIdx.x / BLOCKS];
  const u32 thread = blockIdx.x % BLOCKS * blockDim.x + threadIdx.x, bytes = piece.bytes;

  // The link is slow on narrow reads, so the reads are aligned and the writes are not.
  const u32 head = min(bytes, u32(-reinterpret_cast<u64>(piece.from) % sizeof(uint4)));
  const u32 tail = bytes - (bytes - head) % sizeof(uint4);
  for (u32 at = head + thread * sizeof(uint4); at < tail; at += BLOCKS * blockDim.x * sizeof(uint4)) {
    const uint4 vector = *reinterpret_cast<const uint4*>(piece.from + at);
    const u32 words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (u32 byte = 0; byte < sizeof(uint4); ++byte) piece.to[at + byte] = words[byte / 4] >> 8 * (byte % 4);
  }
  if (thread < head) piece.to[thread] = piece.from[thread];
  if (tail + thread < bytes) piece.to[tail + thread] = piece.from[tail + thread];
}
