// Restores data from the parcels that frames.rs describes, reading them in pinned memory. A warp takes a frame.
using u32 = unsigned;

constexpr u32 WARP = 32, FRAME_BYTES = 1024;

struct __align__(16) Frame {
  u32 bases[2];
  unsigned short planes[2];
  u32 first_plane;
};

template <u32 FRAMES>
struct Parcel {
  Frame frames[FRAMES];
  u32 planes[8 * FRAMES][WARP];
};

__device__ u32 distance(const u32 (&planes)[4], u32 quarter) {
  u32 sum = 0;
#pragma unroll
  for (u32 byte = 0; byte < 4; ++byte) sum |= (planes[byte] >> 8 * quarter & 0xff) << 8 * byte;
  return sum;
}

template <u32 WARPS, u32 PARCEL_FRAMES, u32 PARCEL_SIZE>
__global__ void unpack(const Parcel<PARCEL_FRAMES>* parcels, unsigned char* data, u32 bytes) {
  static_assert(sizeof(*parcels) == PARCEL_SIZE && PARCEL_FRAMES % WARPS == 0);
  const u32 first_frame = blockIdx.x * WARPS;
  const auto& parcel = parcels[first_frame / PARCEL_FRAMES];

  // In one read, since the link is slow on many small ones.
  __shared__ Frame frames[WARPS];
  if (threadIdx.x < WARPS) frames[threadIdx.x] = parcel.frames[first_frame % PARCEL_FRAMES + threadIdx.x];
  __syncthreads();

  // A thread takes one word of each plane, which makes one pair in each quarter of the frame.
  const u32 thread = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const u32 start = (first_frame + warp) * FRAME_BYTES + thread * sizeof(uint2);
  if (start >= bytes) return;
  const Frame frame = frames[warp];
  u32 planes[2][4];
#pragma unroll
  for (u32 lane = 0; lane < 2; ++lane) {
    const u32 first = frame.first_plane + lane * frame.planes[0];
#pragma unroll
    for (u32 byte = 0; byte < 4; ++byte)
      planes[lane][byte] = byte < frame.planes[lane] ? parcel.planes[first + byte][thread] : 0;
  }

#pragma unroll
  for (u32 quarter = 0; quarter < 4; ++quarter) {
    const uint2 pair = {frame.bases[0] + distance(planes[0], quarter), frame.bases[1] + distance(planes[1], quarter)};
    const u32 at = start + quarter * FRAME_BYTES / 4;
    if (at + sizeof(pair) <= bytes) {
      *reinterpret_cast<uint2*>(data + at) = pair;
    } else {
      for (u32 byte = 0; at + byte < bytes; ++byte) data[at + byte] = (byte < 4 ? pair.x : pair.y) >> 8 * (byte % 4);
    }
  }
}
