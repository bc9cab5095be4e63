// What reduce and scan apply to values. Mirrors operators/src/sorted/by_key/monoid.rs.
//
// An aggregate lifts each `Input` to a `Value`, over which it is a monoid, and narrows the total to an `Output`.
#pragma once

#include "common/order.cuh"

// A running total of any aggregate, as the host sees it. Mirrors `Total` in operators/src/sorted/by_key/monoid.rs.
struct Total {
  u64 words[3];
};

// The parts that most aggregates share. `Self` gives `combine`, and may hide any of these.
template <class Self, class InputType, class ValueType = InputType, class OutputType = InputType>
struct Aggregate {
  using Input = InputType;
  using Value = ValueType;
  using Output = OutputType;

  __device__ static Input neutral() { return 0; }
  __device__ static Value lift(Input input) { return input; }
  __device__ static Value identity() { return Self::lift(Self::neutral()); }
  __device__ static Output narrow(Value total) { return total; }
  __device__ static bool fits(Value) { return true; }
  __device__ static bool is_negative(Value) { return false; }

  __device__ static Value load(Total total) {
    Value value;
    memcpy(&value, &total, sizeof(Value));
    return value;
  }

  __device__ static Total store(Value value) {
    const u64 sign = Self::is_negative(value) ? ~0ull : 0;
    Total total = {{sign, sign, sign}};
    memcpy(&total, &value, sizeof(Value));
    return total;
  }
};

template <class Word>
struct WrappingSum : Aggregate<WrappingSum<Word>, Word> {
  __device__ static Word combine(Word a, Word b) { return a + b; }
};

template <class Input, class Output, bool IS_CHECKED>
struct FloatSum : Aggregate<FloatSum<Input, Output, IS_CHECKED>, Input, double, Output> {
  __device__ static double combine(double a, double b) { return a + b; }
  __device__ static bool fits(double total) { return !IS_CHECKED || isinf(Output(total)) == isinf(total); }
};

// An integer in two's complement with 32 bits more than a word, which is room for the sum of a morsel's rows.
#pragma pack(push, 4)
template <class Word>
struct Extended {
  Word low;
  u32 high;
};
#pragma pack(pop)

// Adds as one number of twice the width where there is such a type, so that the carry takes no instruction.
template <class Word, class Twice>
__device__ Extended<Word> add_as(Extended<Word> a, Extended<Word> b) {
  const Twice sum = (Twice(a.high) << BITS<Word> | a.low) + (Twice(b.high) << BITS<Word> | b.low);
  return {Word(sum), u32(sum >> BITS<Word>)};
}

template <class Integer>
constexpr bool IS_SIGNED = Integer(-1) < Integer(1);

// The exact sum of integers. `Word` is the unsigned type as wide as the output.
template <class Input, class Output, class Word>
struct ExactSum : Aggregate<ExactSum<Input, Output, Word>, Input, Extended<Word>, Output> {
  using Value = Extended<Word>;

  template <class Integer>
  __device__ static u32 sign_of(Integer number) {
    if constexpr (IS_SIGNED<Integer>) return u32(number >> (BITS<Integer> - 1));
    else return 0;
  }

  __device__ static Value lift(Input input) { return {Word(input), sign_of(input)}; }
  __device__ static Output narrow(Value total) { return Output(total.low); }
  __device__ static bool fits(Value total) { return total.high == sign_of(narrow(total)); }
  __device__ static bool is_negative(Value total) { return int(total.high) < 0; }

  __device__ static Value combine(Value a, Value b) {
    if constexpr (sizeof(Word) == 4) return add_as<Word, u64>(a, b);
    else if constexpr (sizeof(Word) == 8) return add_as<Word, u128>(a, b);
    else return {a.low + b.low, a.high + b.high + (a.low + b.low < a.low)};
  }
};

// The order of integers of 128 bits, by their words.
template <bool IS_DESCENDING>
struct WideOrder {
  using Key = u128;

  __device__ static u128 last() { return (u128(1) << 127) - !IS_DESCENDING; }
  __device__ static bool holds(u128 a, u128 b) { return IS_DESCENDING ? i128(b) < i128(a) : i128(a) < i128(b); }
};

// The minimum, or the maximum if the order descends.
template <class Order, class Key = typename Order::Key>
struct Least : Aggregate<Least<Order>, Key> {
  __device__ static Key neutral() { return Order::last(); }
  __device__ static Key combine(Key a, Key b) { return Order::holds(b, a) ? b : a; }
};
