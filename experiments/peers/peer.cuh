// What the CUDA peers share: their arguments, loading a column, and timing.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

// Lives until the program ends.
template <class T>
struct DeviceArray {
  T* data = nullptr;
  size_t length;

  explicit DeviceArray(size_t length) : length(length) { check(cudaMalloc(&data, length * sizeof(T))); }

  T first() const {
    T value;
    check(cudaMemcpy(&value, data, sizeof(T), cudaMemcpyDeviceToHost));
    return value;
  }
};

inline size_t loaded_bytes = 0;

template <class T>
DeviceArray<T> load_column(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  file.exceptions(std::ios::failbit);
  DeviceArray<T> column(file.tellg() / sizeof(T));
  std::vector<T> piece(1 << 20);
  file.seekg(0);
  for (size_t row = 0; row < column.length; row += piece.size()) {
    const size_t bytes = std::min(piece.size(), column.length - row) * sizeof(T);
    file.read(reinterpret_cast<char*>(piece.data()), bytes);
    check(cudaMemcpy(column.data + row, piece.data(), bytes, cudaMemcpyHostToDevice));
  }
  loaded_bytes += column.length * sizeof(T);
  return column;
}

// By the rule of experiments/measure/l2.rs, so that both sides start alike.
inline void flush_l2() {
  int l2_bytes;
  check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0));
  if (loaded_bytes >= 4 * size_t(l2_bytes)) return;
  static const DeviceArray<char> filler(2 * size_t(l2_bytes));
  check(cudaMemset(filler.data, 0, filler.length));
  check(cudaDeviceSynchronize());
}

// The median wall time from a call to its finished work, after a warm-up.
template <class Work>
double median_seconds(Work work) {
  constexpr int WARMUP = 2, REPETITIONS = 9;
  std::vector<double> samples;
  for (int run = 0; run < WARMUP + REPETITIONS; ++run) {
    flush_l2();
    const auto start = std::chrono::steady_clock::now();
    work();
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    if (run >= WARMUP)
      samples.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

// The same for a call of CUB's, whose scratch is allocated beforehand.
template <class Call>
double median_seconds_with_scratch(Call call) {
  size_t bytes = 0;
  check(call(nullptr, bytes));
  const DeviceArray<char> scratch(bytes);
  return median_seconds([&] { check(call(scratch.data, bytes)); });
}

inline void report(double seconds, size_t rows) { std::printf("{\"seconds\": %.9f, \"rows\": %zu}\n", seconds, rows); }

// For the arguments FOLDER KEY_BYTES WORK, calls `run(Key{}, folder, work)`.
template <class Run>
int run_peer(int argc, char** argv, Run run) {
  if (argc != 4) return 2;
  if (std::stoi(argv[2]) == 4) run(uint32_t{}, std::string(argv[1]), std::string(argv[3]));
  else run(uint64_t{}, std::string(argv[1]), std::string(argv[3]));
  return 0;
}
