// Calls one of several procedures, whose arguments and outputs share their places in an epoch.
#pragma once

#include "device/declaration.cuh"
#include "device/transaction.cuh"

template <u32 BYTES>
struct alignas(16) RequestOf {
  u8 arguments[BYTES - 1];
  u8 procedure;
};

template <u32 BYTES>
struct alignas(16) ReplyOf {
  u8 output[BYTES];
};

template <u32 ARGUMENT_BYTES, class Arguments>
__device__ __forceinline__ bool call(bool (*declare)(Declaration&, const Arguments&), Declaration& declaration,
                                     const void* request) {
  static_assert(HAS_LAYOUT<Arguments, ARGUMENT_BYTES, 16>, "the arguments are not laid out as the Rust type is");
  return declare(declaration, *static_cast<const Arguments*>(request));
}

template <u32 ARGUMENT_BYTES, u32 OUTPUT_BYTES, class Transaction, class Arguments, class Output>
__device__ __forceinline__ bool call(bool (*execute)(Transaction&, const Arguments&, Output&), Transaction& transaction,
                                     const void* request, void* reply) {
  static_assert(HAS_LAYOUT<Arguments, ARGUMENT_BYTES, 16>, "the arguments are not laid out as the Rust type is");
  static_assert(HAS_LAYOUT<Output, OUTPUT_BYTES, 16>, "the output's size is not that of the Rust type");
  Output output{};
  const bool commits = execute(transaction, *static_cast<const Arguments*>(request), output);
  memcpy(reply, &output, OUTPUT_BYTES);
  return commits;
}
