// The parts of the emulated driver. One lock covers them all, and is held while a kernel or a copy runs.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "kernel.h"

namespace emulator {

// The limits are those of sm_75. There are few multiprocessors, so that a kernel's threads loop over their work.
constexpr unsigned MULTIPROCESSORS = 2, BLOCK_THREADS = 1024, LANES = 32;
constexpr size_t SHARED_BYTES = 64 << 10, USUAL_SHARED_BYTES = 48 << 10, PARAMETER_BYTES = 4096;
constexpr size_t DEVICE_BYTES = size_t(4) << 30, GRANULE = 2 << 20;
constexpr int HOST = -1, MOST_DEVICES = 2;
constexpr unsigned char POISON = 0xCB;

// Thrown within a driver call, which returns the status.
struct Refusal {
  CUresult status;
  std::string reason;
};

// For what correct code never does. It is also logged, since callers may ignore a status or fall back on the CPUs.
Refusal violation(CUresult status, const std::string& reason);

inline void require(bool condition, const char* reason, CUresult status = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw violation(status, reason);
}

// Runs the body of a driver call under the lock.
CUresult call(const std::function<void()>& body);

// The only source of chance, so that a seed repeats a run as far as the host's own threads allow.
std::mt19937_64& chance();

// The context of the calling thread. It throws if there is none, or if that has faulted.
CUctx_st& current_context();

// An allocation, a mapping or a registration.
struct Region {
  uintptr_t start;
  size_t bytes;
  int device;  // The only one that may touch it, or HOST if all may.
};

// The region that holds these bytes. Else it throws, with what is wrong for this device.
Region reachable(int device, uintptr_t address, size_t bytes, const char* access);

// A copy of each of a launch's arguments.
using Arguments = std::vector<std::vector<std::max_align_t>>;

// Runs a kernel to its end, or throws its fault.
void run_grid(int device, const CUfunc_st& kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
              const Arguments& arguments);

// Queues work on a stream of the current context.
void enqueue(CUstream stream, std::function<void()> work);

// Whether a stream of the current context has no work.
bool is_idle(CUstream stream);

}  // namespace emulator

struct CUctx_st {
  int device;
  // After a fault, every call in the context fails with it.
  emulator::Refusal fault{CUDA_SUCCESS};
};

struct CUfunc_st {
  CUctx_st* context;
  void* library;
  const emulator::Entry* entry;
  size_t static_shared_bytes, most_dynamic_shared_bytes;
};
