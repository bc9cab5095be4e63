// The primitives that read or search arrays. Mirrors operators/src/expression/look_up.rs.
#pragma once

#include "thread/join_table.cuh"
#include "thread/text.cuh"

namespace primitive {

// The index of a null may be any number, and then finds zero.
template <class T>
__device__ T element(Text array, u64 index) {
  return index < array.length / sizeof(T) ? array.array<T>()[index] : 0;
}

__device__ inline bool look_up_bit(Text bits, u64 index) { return element<u8>(bits, index / 8) >> index % 8 & 1; }
__device__ inline u64 look_up8(Text array, u64 index) { return element<u8>(array, index); }
__device__ inline u64 look_up16(Text array, u64 index) { return element<u16>(array, index); }
__device__ inline u64 look_up32(Text array, u64 index) { return element<u32>(array, index); }
__device__ inline i64 look_up(Text array, u64 index) { return element<i64>(array, index); }
__device__ inline i128 look_up_wide(Text array, u64 index) { return element<i128>(array, index); }

template <class Offset>
__device__ Text entry(Text offsets, Text heap, u64 code) {
  return code < offsets.length / sizeof(Offset) - 1 ? text_at(offsets.array<Offset>(), heap.bytes, code) : Text{};
}

__device__ inline Text look_up_text(Text offsets, Text heap, u64 code) { return entry<u32>(offsets, heap, code); }
__device__ inline Text look_up_large_text(Text offsets, Text heap, u64 code) { return entry<u64>(offsets, heap, code); }

// The first of so many sorted entries that is not below the wanted one.
template <class IsBelow>
__device__ u64 first_not_below(u64 count, IsBelow is_below) {
  u64 low = 0;
  for (u64 high = count; low < high;) {
    const u64 middle = (low + high) / 2;
    if (is_below(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

template <class Number>
__device__ bool has_number(Text sorted, Number wanted) {
  const u64 count = sorted.length / sizeof(Number);
  const u64 found = first_not_below(count, [&](u64 index) { return sorted.array<Number>()[index] < wanted; });
  return found < count && sorted.array<Number>()[found] == wanted;
}

__device__ inline bool search(Text sorted, i64 wanted) { return has_number(sorted, wanted); }
__device__ inline bool search_wide(Text sorted, i128 wanted) { return has_number(sorted, wanted); }

__device__ inline bool search_text(Text offsets, Text heap, Text wanted) {
  const u64 count = offsets.length / 8 - 1;
  const u64 found =
      first_not_below(count, [&](u64 code) { return less_text(entry<u64>(offsets, heap, code), wanted); });
  return found < count && equal_text(entry<u64>(offsets, heap, found), wanted);
}

__device__ inline u64 bisect(Text sorted, u64 wanted, u64 first, u64 count) {
  for (count = min(count, sorted.length / 8); count > 1; count -= count / 2)
    if (first + count / 2 < sorted.length / 8 && sorted.array<u64>()[first + count / 2] <= wanted) first += count / 2;
  return first;
}

// The first of some sorted numbers that is not below the wanted one.
template <class Number>
__device__ u64 seek_in(Text sorted, u64 wanted) {
  u32 first = 0, count = sorted.length / sizeof(Number);
  for (; count > 1; count -= count / 2)
    if (sorted.array<Number>()[first + count / 2 - 1] < wanted) first += count / 2;
  return first + (count > 0 && sorted.array<Number>()[first] < wanted);
}

__device__ inline u64 seek32(Text sorted, u64 wanted) { return seek_in<u32>(sorted, wanted); }
__device__ inline u64 seek(Text sorted, u64 wanted) { return seek_in<u64>(sorted, wanted); }

__device__ inline TableParts table_of(Text first, Text second, Text wide_keys, u64 seed) {
  const auto words = [](Text part) { return const_cast<u64*>(part.array<u64>()); };
  const u64* const keys = wide_keys.length > 0 ? words(wide_keys) : nullptr;
  return {words(first), words(second), first.length / 8, second.length / 8, keys, seed};
}

__device__ inline u64 home_entry(Text words, u64 key, u64 seed) {
  return words.array<u64>()[__umul64hi(table_hash(key, seed), words.length / 8)];
}

__device__ inline u64 find_row(Text slots, Text wide_keys, u64 key, u64 seed, u64 entry) {
  return LinearTable{table_of(slots, {}, wide_keys, seed)}.find_or_zero(key, entry);
}

__device__ inline u64 find_in_chain(Text heads, Text links, Text wide_keys, u64 key, u64 seed) {
  return ChainedTable{table_of(heads, links, wide_keys, seed)}.find_or_zero(key);
}

__device__ inline bool may_have(u64 filter_word, u64 key, u64 seed) {
  return (bloom_bits(table_hash(key, seed)) & ~filter_word) == 0;
}

}  // namespace primitive
