// What the emulated driver and the kernels that it loads agree on. It includes nothing, so kernels compile quickly.
#pragma once

namespace emulator {

// The one symbol that a compiled kernel exports.
struct Entry {
  const char* name;
  unsigned parameters;
  const unsigned* parameter_bytes;
  void (*run)(void* const* arguments);
  void* (*touch_static_shared)();
};

// In place of a source lane, this asks for every lane's vote.
constexpr int BALLOT = -1;

}  // namespace emulator

// The driver's services to a running thread. A thread keeps its place for life, so asking for that is `const`.
extern "C" {
[[gnu::const]] unsigned emulated_thread();
[[gnu::const]] unsigned emulated_block();
[[gnu::const]] unsigned emulated_block_threads();
[[gnu::const]] unsigned emulated_grid_blocks();
[[gnu::const]] unsigned emulated_multiprocessors();
[[gnu::const]] void* emulated_dynamic_shared();

// Waits for the lanes of the mask. Gives the value of the `source` lane, or for BALLOT a bit for each that is not 0.
unsigned long long emulated_exchange(unsigned mask, unsigned long long value, int source);
// Waits for the block, and counts the threads whose vote is true.
unsigned emulated_barrier(bool vote);
void emulated_yield();
void emulated_launch_bound(unsigned threads);
unsigned long long emulated_nanoseconds();
[[noreturn]] void emulated_exit();
[[noreturn]] void emulated_trap();
}
