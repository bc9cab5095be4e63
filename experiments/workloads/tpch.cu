// TPC-H Q12 for one morsel. It mirrors the closure in tpch_q12.rs.
using u8 = unsigned char;
using u64 = unsigned long long;

// 1994, in days since 1970.
__device__ bool is_in_year(int date) { return date >= 8766 && date < 9131; }

// `counts` is high and low for MAIL, then for SHIP.
__global__ void q12(unsigned rows, u64* counts, const long long* keys, const u8* modes, const int* ship_dates,
                    const int* commit_dates, const int* receipt_dates, const long long* order_keys, u64 orders,
                    const u8* priorities, u64) {
  constexpr u8 MAIL = 2, SHIP = 5, MEDIUM = 2;
  for (unsigned row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    const bool is_late = ship_dates[row] < commit_dates[row] && commit_dates[row] < receipt_dates[row];
    if (!is_late || !is_in_year(receipt_dates[row]) || (modes[row] != MAIL && modes[row] != SHIP)) continue;
    u64 order = 0;
    for (u64 end = orders; order < end;) {
      const u64 middle = (order + end) / 2;
      if (order_keys[middle] < keys[row]) order = middle + 1;
      else end = middle;
    }
    if (order < orders && order_keys[order] == keys[row])
      atomicAdd(&counts[2 * (modes[row] == SHIP) + (priorities[order] >= MEDIUM)], 1ull);
  }
}
