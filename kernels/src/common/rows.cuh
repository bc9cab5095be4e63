// A key with its payload, and the ways in which such rows lie in memory.
#pragma once

#include "common/integers.cuh"

struct NoPayload {};

// Rows have no padding, so one of 12 bytes is three words. The others move in one instruction.
template <class KeyType, class PayloadType>
struct Row {
  using Key = KeyType;
  using Payload = PayloadType;
  static constexpr u32 KEY_WORDS = sizeof(Key) / 4;
  static constexpr u32 PAYLOAD_WORDS = sizeof(Payload) / 4;
  static constexpr u32 WORDS = KEY_WORDS + PAYLOAD_WORDS;

  alignas(WORDS == 3 ? 4 : 4 * WORDS) u32 words[WORDS];

  __device__ Key key() const { return Key(get<0, KEY_WORDS>()); }
  __device__ u64 payload() const { return get<KEY_WORDS, PAYLOAD_WORDS>(); }

  __device__ static Row of(Key key, u64 payload) {
    Row row;
    for (u32 i = 0; i < KEY_WORDS; ++i) row.words[i] = u32(u64(key) >> 32 * i);
    for (u32 i = KEY_WORDS; i < WORDS; ++i) row.words[i] = u32(payload >> 32 * (i - KEY_WORDS));
    return row;
  }

 private:
  template <u32 FIRST, u32 COUNT>
  __device__ u64 get() const {
    if constexpr (COUNT == 2) return words[FIRST] | u64(words[FIRST + 1]) << 32;
    else if constexpr (COUNT == 1) return words[FIRST];
    else return 0;
  }
};

// Each layout is two words, as `RawTable` in operators/src/partition/gpu.rs.

// Whole rows, side by side.
template <class Row>
struct Packed {
  Row* rows;
  void* unused;

  __device__ typename Row::Key key(u64 index) const { return rows[index].key(); }
  __device__ Row load(u64 index) const { return rows[index]; }
  __device__ void store(u32 index, Row row) const { rows[index] = row; }
};

// A column of keys and a column of payloads.
template <class Row>
struct Columns {
  typename Row::Key* keys;
  typename Row::Payload* payloads;

  __device__ typename Row::Key key(u64 index) const { return keys[index]; }

  __device__ Row load(u64 index) const {
    if constexpr (Row::PAYLOAD_WORDS > 0) return Row::of(keys[index], payloads[index]);
    else return Row::of(keys[index], 0);
  }

  __device__ void store(u32 index, Row row) const {
    keys[index] = row.key();
    if constexpr (Row::PAYLOAD_WORDS > 0) payloads[index] = row.payload();
  }
};

// A column of keys, each with its own position as the payload.
template <class Row>
struct Numbered {
  typename Row::Key* keys;
  u64 first;

  __device__ typename Row::Key key(u64 index) const { return keys[index]; }
  __device__ Row load(u64 index) const { return Row::of(keys[index], first + index); }
};
