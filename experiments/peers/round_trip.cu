// Times one copy of an input from pinned memory to the GPU, followed by one copy back. No sort can
// give its first row before it has seen the last, so none that uses the link is faster.
// Usage: round_trip FOLDER KEY_BYTES
#include <filesystem>

#include "peer.cuh"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  size_t bytes = 0;
  for (const auto& column : std::filesystem::directory_iterator(argv[1])) bytes += column.file_size();
  const DeviceArray<char> on_gpu(bytes);
  char *input, *output;
  check(cudaMallocHost(&input, bytes));
  check(cudaMallocHost(&output, bytes));
  const double seconds = median_seconds([&] {
    check(cudaMemcpyAsync(on_gpu.data, input, bytes, cudaMemcpyHostToDevice));
    check(cudaMemcpyAsync(output, on_gpu.data, bytes, cudaMemcpyDeviceToHost));
  });
  std::printf("{\"seconds\": %.9f}\n", seconds);
}
