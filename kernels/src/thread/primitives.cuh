// What a generated pipeline does to its registers. Mirrors operators/src/expression/primitive.rs.
#pragma once

#include "thread/dates.cuh"
#include "thread/look_up.cuh"

// A register of 64 bits. It converts to and from each type that a primitive has, and keeps its bits as it does.
struct Word {
  u64 bits;

  Word() = default;
  __device__ Word(u64 number) : bits(number) {}
  __device__ Word(i64 number) : bits(number) {}
  __device__ Word(bool truth) : bits(truth) {}
  __device__ Word(double number) : bits(__double_as_longlong(number)) {}
  __device__ operator u64() const { return bits; }
  __device__ operator i64() const { return bits; }
  __device__ operator bool() const { return bits != 0; }
  __device__ operator double() const { return __longlong_as_double(bits); }
};

__device__ inline i128 wide(u64 low, u64 high) { return u128(high) << 64 | low; }

namespace primitive {

__device__ inline u64 add(u64 a, u64 b) { return a + b; }
__device__ inline u64 subtract(u64 a, u64 b) { return a - b; }
__device__ inline u64 multiply(u64 a, u64 b) { return a * b; }
__device__ inline i64 divide(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? i64(-u64(a)) : a / b; }
__device__ inline i64 remainder(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
__device__ inline u64 bit_and(u64 a, u64 b) { return a & b; }
__device__ inline u64 bit_or(u64 a, u64 b) { return a | b; }
__device__ inline u64 bit_xor(u64 a, u64 b) { return a ^ b; }
__device__ inline u64 shift_left(u64 a, u64 bits) { return a << bits % 64; }
__device__ inline i64 shift_right(i64 a, u64 bits) { return a >> bits % 64; }
__device__ inline u64 shift_right_unsigned(u64 a, u64 bits) { return a >> bits % 64; }
__device__ inline u64 swap_bytes(u64 a) {
  return u64(__byte_perm(a, 0, 0x0123)) << 32 | __byte_perm(a >> 32, 0, 0x0123);
}
__device__ inline bool equal(u64 a, u64 b) { return a == b; }
__device__ inline bool less(i64 a, i64 b) { return a < b; }
__device__ inline bool less_unsigned(u64 a, u64 b) { return a < b; }
__device__ inline u64 select(bool condition, u64 a, u64 b) { return condition ? a : b; }

__device__ inline i128 widen(i64 a) { return a; }
__device__ inline i128 widen_unsigned(u64 a) { return a; }
__device__ inline u64 truncate(i128 a) { return a; }
__device__ inline i128 add_wide(i128 a, i128 b) { return u128(a) + u128(b); }
__device__ inline i128 subtract_wide(i128 a, i128 b) { return u128(a) - u128(b); }
__device__ inline i128 multiply_wide(i128 a, i128 b) { return u128(a) * u128(b); }
__device__ inline i128 divide_wide(i128 a, i128 b) { return b == 0 ? 0 : b == -1 ? subtract_wide(0, a) : a / b; }
__device__ inline i128 remainder_wide(i128 a, i128 b) { return b == 0 || b == -1 ? 0 : a % b; }
__device__ inline i128 shift_right_wide(i128 a, u64 bits) { return a >> bits % 128; }
__device__ inline bool add_overflows(i128 a, i128 b) { return ((a ^ add_wide(a, b)) & (b ^ add_wide(a, b))) < 0; }
__device__ inline bool subtract_overflows(i128 a, i128 b) { return ((a ^ b) & (a ^ subtract_wide(a, b))) < 0; }
__device__ inline bool equal_wide(i128 a, i128 b) { return a == b; }
__device__ inline bool less_wide(i128 a, i128 b) { return a < b; }
__device__ inline i128 select_wide(bool condition, i128 a, i128 b) { return condition ? a : b; }

__device__ inline u128 size_of(i128 a) { return a < 0 ? -u128(a) : u128(a); }

__device__ inline bool multiply_overflows(i128 a, i128 b) {
  const u128 larger = size_of(a) > size_of(b) ? size_of(a) : size_of(b), smaller = larger ^ size_of(a) ^ size_of(b);
  const u128 low = u128(u64(larger)) * u64(smaller), high = (larger >> 64) * u64(smaller) + (low >> 64);
  const u128 largest = (u128(1) << 127) - ((a < 0) == (b < 0));
  return smaller >> 64 != 0 || high >> 64 != 0 || (high << 64 | u64(low)) > largest;
}

// The leading 64 bits round as the whole does, if their last one also says whether any bit follows.
template <class Float>
__device__ Float nearest(i128 a) {
  const u128 size = size_of(a);
  const int dropped = 64 - __clzll(u64(size >> 64));
  const u64 leading = u64(size >> dropped) | (size >> dropped << dropped != size);
  const Float rounded = double(Float(leading)) * __longlong_as_double(u64(1023 + dropped) << 52);
  return a < 0 ? -rounded : rounded;
}

// Whole numbers of 2^63 and more have no bits below their 53rd.
__device__ inline i128 float_to_wide(double a) {
  if (fabs(a) < 0x1p63) return i64(a);
  if (!(fabs(a) < 0x1p127)) return 0;
  const u64 bits = __double_as_longlong(fabs(a));
  const i128 size = i128((bits & ((1ull << 52) - 1)) | 1ull << 52) << ((bits >> 52) - 1075);
  return a < 0 ? -size : size;
}

// A GPU's own conversions lose the sign and the payload of a NaN, which a CPU's keep.
__device__ inline double from_single(u64 bits) {
  const float single = __uint_as_float(bits);
  return single == single ? single : __longlong_as_double(bits >> 31 << 63 | 0xfffull << 51 | (bits & 0x3fffff) << 29);
}

__device__ inline u64 to_single(double a) {
  const u64 bits = __double_as_longlong(a);
  return a == a ? __float_as_uint(a) : bits >> 63 << 31 | 0x1ff << 22 | (bits >> 29 & 0x3fffff);
}

__device__ inline double one_nan(double a) { return a == a ? a : __longlong_as_double(0xfffull << 51); }
__device__ inline double to_float(i64 a) { return a; }
__device__ inline double wide_to_float(i128 a) { return nearest<double>(a); }
__device__ inline u64 wide_to_single(i128 a) { return __float_as_uint(nearest<float>(a)); }
__device__ inline i64 float_to_integer(double a) { return fabs(a) < 0x1p63 ? i64(a) : 0; }
__device__ inline double add_float(double a, double b) { return a + b; }
__device__ inline double subtract_float(double a, double b) { return a - b; }
__device__ inline double multiply_float(double a, double b) { return a * b; }
__device__ inline double divide_float(double a, double b) { return a / b; }
__device__ inline double remainder_float(double a, double b) { return one_nan(fmod(a, b)); }
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }
__device__ inline bool less_float(double a, double b) { return a < b; }
__device__ inline double round(double a) { return ::round(a); }
__device__ inline double floor(double a) { return ::floor(a); }
__device__ inline double ceil(double a) { return ::ceil(a); }
__device__ inline double trunc(double a) { return ::trunc(a); }
__device__ inline double sqrt(double a) { return one_nan(::sqrt(a)); }
__device__ inline double cbrt(double a) { return one_nan(::cbrt(a)); }
__device__ inline double exp(double a) { return one_nan(::exp(a)); }
__device__ inline double log(double a) { return one_nan(::log(a)); }
__device__ inline double log2(double a) { return one_nan(::log2(a)); }
__device__ inline double log10(double a) { return one_nan(::log10(a)); }
__device__ inline double sin(double a) { return one_nan(::sin(a)); }
__device__ inline double cos(double a) { return one_nan(::cos(a)); }
__device__ inline double tan(double a) { return one_nan(::tan(a)); }
__device__ inline double asin(double a) { return one_nan(::asin(a)); }
__device__ inline double acos(double a) { return one_nan(::acos(a)); }
__device__ inline double atan(double a) { return one_nan(::atan(a)); }
__device__ inline double sinh(double a) { return one_nan(::sinh(a)); }
__device__ inline double cosh(double a) { return one_nan(::cosh(a)); }
__device__ inline double tanh(double a) { return one_nan(::tanh(a)); }
__device__ inline double pow(double a, double b) { return one_nan(::pow(a, b)); }
__device__ inline double atan2(double a, double b) { return one_nan(::atan2(a, b)); }

}  // namespace primitive
