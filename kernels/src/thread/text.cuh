// The primitives on text and other bytes. Mirrors operators/src/expression/scalar.rs.
#pragma once

#include "thread/hash.cuh"

// Mirrors `Text` in operators/src/expression/vector.rs.
struct Text {
  const u8* bytes;
  u64 length;

  __device__ Text from(u64 offset) const { return {bytes + offset, length - offset}; }
  __device__ Text first(u64 count) const { return {bytes, count}; }

  template <class T>
  __device__ const T* array() const {
    return reinterpret_cast<const T*>(bytes);
  }
};

// The heap begins at the first offset.
template <class Offset>
__device__ Text text_at(const Offset* offsets, const u8* heap, u64 row) {
  const Offset start = offsets[row];
  return {heap + (start - offsets[0]), u64(offsets[row + 1] - start)};
}

namespace primitive {

__device__ inline u64 common_prefix(Text a, Text b) {
  u64 same = 0;
  while (same < a.length && same < b.length && a.bytes[same] == b.bytes[same]) ++same;
  return same;
}

__device__ inline bool starts_with(Text text, Text prefix) {
  return text.length >= prefix.length && common_prefix(text, prefix) == prefix.length;
}

__device__ inline bool ends_with(Text text, Text suffix) {
  return text.length >= suffix.length && starts_with(text.from(text.length - suffix.length), suffix);
}

// The first place from `at` on that has this byte, or the end of the text.
__device__ inline u64 find_byte(Text text, u64 at, u8 byte) {
  while (at < text.length && text.bytes[at] != byte) ++at;
  return at;
}

__device__ inline bool contains(Text text, Text part) {
  if (part.length == 0) return true;
  for (u64 at = 0; (at = find_byte(text, at, part.bytes[0])) < text.length; ++at)
    if (starts_with(text.from(at), part)) return true;
  return false;
}

__device__ inline bool equal_text(Text a, Text b) { return a.length == b.length && starts_with(a, b); }

__device__ inline bool less_text(Text a, Text b) {
  const u64 same = common_prefix(a, b);
  return same < b.length && (same == a.length || a.bytes[same] < b.bytes[same]);
}

__device__ inline Text select_text(bool condition, Text a, Text b) { return condition ? a : b; }
__device__ inline u64 count_bytes(Text text) { return text.length; }
__device__ inline bool starts_character(u8 byte) { return (byte & 0xc0) != 0x80; }

__device__ inline i64 count_characters(Text text) {
  i64 count = 0;
  for (u64 i = 0; i < text.length; ++i) count += starts_character(text.bytes[i]);
  return count;
}

// Where the character of this index begins, or the end of the text if there are fewer.
__device__ inline u64 character_offset(Text text, i64 index) {
  for (u64 offset = 0; offset < text.length; ++offset)
    if (starts_character(text.bytes[offset]) && index-- <= 0) return offset;
  return text.length;
}

__device__ inline Text characters(Text text, i64 first, i64 end) {
  const i64 skipped = max(first, 0ll), count = end > skipped ? end - skipped : 0;
  const Text rest = text.from(character_offset(text, skipped));
  return u64(count) >= rest.length ? rest : rest.first(character_offset(rest, count));
}

__device__ inline Text slice(Text text, u64 offset, u64 length) {
  return offset <= text.length && length <= text.length - offset ? text.from(offset).first(length) : Text{};
}

__device__ inline bool like(Text text, Text pattern) {
  const auto after_character = [&](u64 at) { return at + 1 + character_offset(text.from(at + 1), 0); };
  // What follows a `%` is mostly a plain byte, before whose next occurrence nothing can match.
  const auto candidate = [&](u64 at, u64 next) {
    if (next == pattern.length) return text.length;
    const u8 byte = pattern.bytes[next];
    return byte == '%' || byte == '_' || byte == '\\' ? at : find_byte(text, at, byte);
  };
  // A mismatch goes back to just after the latest `%`. There has been none while `resumed` is 0.
  u64 at = 0, next = 0, start = 0, resumed = 0;
  while (at < text.length) {
    const int wanted = next < pattern.length ? pattern.bytes[next] : -1;
    const bool escapes = wanted == '\\' && next + 1 < pattern.length;
    if (wanted == '%') resumed = ++next, at = start = candidate(at, next);
    else if (wanted == '_') at = after_character(at), ++next;
    else if (wanted >= 0 && pattern.bytes[next + escapes] == text.bytes[at]) ++at, next += escapes + 1;
    else if (resumed > 0) at = start = candidate(after_character(start), resumed), next = resumed;
    else return false;
  }
  while (next < pattern.length && pattern.bytes[next] == '%') ++next;
  return next == pattern.length;
}

__device__ inline u64 word_at(Text text, u64 offset) {
  if (offset + 8 <= text.length && u64(text.bytes + offset) % 8 == 0) return *text.from(offset).array<u64>();
  u64 word = 0;
#pragma unroll
  for (u32 i = 0; i < 8; ++i)
    if (offset + i < text.length) word |= u64(text.bytes[offset + i]) << 8 * i;
  return word;
}

__device__ inline u64 hash_word(u64 word, u64 seed) { return hash_words<1>(&word, seed); }

__device__ inline u64 hash_text(Text text, u64 seed) {
  u64 hash = hash_word(text.length, seed);
  for (u64 offset = 0; offset < text.length; offset += 8) hash = hash_word(hash ^ word_at(text, offset), seed);
  return hash;
}

}  // namespace primitive
