// Has each transaction of an epoch that is to run declare what it will do.
#include "device/declaration.cuh"

// Defines `Request` and `declare_request`. See operators/src/transactions/procedures/source.rs.
#include "user.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void declare_epoch(const __grid_constant__ Store store,
                                                         const __grid_constant__ Pass pass, Control* control) {
  const u64 number = element();
  if (number >= pass.transactions) return;
  if (pass.given[number] == Status::RUNNING) {
    Declaration declaration(store, pass, *control, number);
    declaration.finish(declare_request(declaration, static_cast<const Request*>(pass.requests)[number]));
  } else if (pass.statuses) {
    pass.statuses[number] = pass.given[number];
    pass.operation_counts[number] = pass.reasons[number] = 0;
  }
}
