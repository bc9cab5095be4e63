// Has each transaction of an epoch that is to run declare what it will do.
#include "device/declaration.cuh"

// Defines `Request` and `declare_request`. See operators/src/transactions/procedures/source.rs.
#include "user.cuh"

// The threads of a warp take turns where they run different procedures. So a block deals its transactions out in the
// order of those.
template <u32 THREADS>
__device__ u64 own_transaction(const Pass& pass) {
  __shared__ u32 procedures[THREADS], order[THREADS];
  const u32 own = element() < pass.transactions ? static_cast<const Request*>(pass.requests)[element()].procedure : 0;
  procedures[threadIdx.x] = own;
  __syncthreads();
  u32 rank = 0;
  for (u32 other = 0; other < THREADS; ++other) rank += procedures[other] < own + (other < threadIdx.x);
  order[rank] = threadIdx.x;
  __syncthreads();
  return u64(blockIdx.x) * THREADS + order[threadIdx.x];
}

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void declare_epoch(const __grid_constant__ Store store,
                                                         const __grid_constant__ Pass pass, Control* control) {
  const u64 number = own_transaction<THREADS>(pass);
  if (number >= pass.transactions) return;
  if (pass.given[number] == Status::RUNNING) {
    Declaration::Additions additions;
    Declaration declaration(store, pass, *control, number, additions);
    declaration.finish(declare_request(declaration, static_cast<const Request*>(pass.requests)[number]));
  } else if (pass.statuses) {
    pass.statuses[number] = pass.given[number];
    pass.operation_counts[number] = pass.reasons[number] = 0;
  }
}
