// Functions of keys: orders, equalities and predicates. Each names its `Key` and has a static `holds`.
#pragma once

#include "common/radix.cuh"

// The order of a number's bits. Mirrors `Natural` in operators/src/order/natural.rs.
template <class Word, Word FLIP, Word NEGATIVE_FLIP, u32 FIRST_BIT, u32 KEY_BITS>
struct Natural {
  using Key = Word;
  static constexpr u32 RANK_BITS = KEY_BITS;

  __device__ static Word unfold(Word key) { return key ^ (-(key >> (BITS<Word> - 1)) & NEGATIVE_FLIP); }

  // An unsigned number with the key's place in the order.
  __device__ static Word rank(Word key) {
    if constexpr (KEY_BITS == 0) return 0;
    else return ((unfold(key) ^ FLIP) >> FIRST_BIT) & (~Word(0) >> (BITS<Word> - KEY_BITS));
  }

  __device__ static Word last() { return unfold(~FLIP); }
  __device__ static bool holds(Word a, Word b) { return rank(a) < rank(b); }
};

// For keys whose top BY bits are all the same. A radix sort's first digit then splits them fully.
template <class Order, u32 BY>
struct Raised : Order {
  __device__ static typename Order::Key rank(typename Order::Key key) { return Order::rank(key) << BY; }
};

// The order of a key's partition. LAST is a key of the last one.
template <class Word, u64 FOLD, u64 MULTIPLIER, u32 SHIFT, u32 PARTITION_BITS, Word LAST>
struct ByPartition {
  using Key = Word;
  static constexpr u32 RANK_BITS = PARTITION_BITS;

  __device__ static Word rank(Word key) { return Radix{FOLD, MULTIPLIER, SHIFT, PARTITION_BITS}.digit(key); }
  __device__ static Word last() { return LAST; }
};

template <class Word>
struct SameBits {
  using Key = Word;

  __device__ static bool holds(Word a, Word b) { return a == b; }
};

template <class Order>
struct Reversed {
  using Key = typename Order::Key;

  __device__ static bool holds(const Key& a, const Key& b) { return Order::holds(b, a); }
};

// For records too wide for a tile, whose addresses take their place.
template <class Function>
struct Indirect {
  using Key = const typename Function::Key*;

  template <class... Keys>
  __device__ static bool holds(Keys... keys) {
    return Function::holds(*keys...);
  }
};

// Defines `User` if the caller has given a function. See operators/src/order/cuda.rs.
#include "user.cuh"
