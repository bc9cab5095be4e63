// Integer types by the names that the Rust side uses.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using u128 = unsigned __int128;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using i128 = __int128;

template <class T>
constexpr u32 BITS = 8 * sizeof(T);

__device__ inline u32 div_ceil(u32 dividend, u32 divisor) { return (dividend + divisor - 1) / divisor; }
