// Copies every stride-th element. A stride may be negative, or zero.
template <class T>
__global__ void compact(const T* first, long long stride, long long length, T* target) {
  const long long index = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < length) target[index] = first[index * stride];
}
