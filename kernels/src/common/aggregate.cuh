// What reduce and scan apply to values. Mirrors operators/src/by_key/aggregate.rs.
#pragma once

#include "common/order.cuh"

template <class Number>
struct Sum {
  using Value = Number;

  __device__ static Value identity() { return 0; }
  __device__ static Value combine(Value a, Value b) { return a + b; }
};

// The minimum, or the maximum if the order descends.
template <class Order>
struct Least {
  using Value = typename Order::Key;

  __device__ static Value identity() { return Order::last(); }
  __device__ static Value combine(Value a, Value b) { return Order::holds(b, a) ? b : a; }
};
