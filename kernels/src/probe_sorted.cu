// Looks sorted rows up among sorted keys. A block first narrows the keys to those that its tile spans.
// Whatever their order, every read is in bounds.
#include "block/hits.cuh"
#include "block/items.cuh"
#include "common/order.cuh"
#include "common/paths.cuh"
#include "warp/search.cuh"

// What a hit holds. Mirrors `Yield` in operators/src/join/sorted.rs.
enum Yield { SPANS, HEADS, VALUES };

// `first_position` is that of the input among the keys, for HEADS. Without `values`, positions take their place.
template <class Order, Yield YIELD, class Value, class Probe, template <class> class From, u32 THREADS, u32 ITEMS,
          u32 BLOCKS, class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void probe_sorted(From<Probe> input, Length length, u64 first_position,
                                                                const Key* keys, const Value* values, Length key_count,
                                                                Hits<Probe, Value> hits) {
  using Tile = Items<THREADS, ITEMS>;
  const u32 begin = blockIdx.x * Tile::TILE, rows = Tile::length(begin, length.get());
  if (rows == 0) return;
  Probe probes[ITEMS];
  Tile::striped(rows, [&](u32 i, u32 place) { probes[i] = input.load(begin + place); });
  __shared__ u32 bounds[2];
  if (warp_id() < 2) {
    const Key key = input.key(begin + warp_id() * (rows - 1));
    const u32 bound = warp_partition_point(key_count.get(), [&](u32 i) {
      return warp_id() == 0 ? Order::holds(keys[i], key) : !Order::holds(key, keys[i]);
    });
    if (lane_id() == 0) bounds[warp_id()] = bound;
  }
  __syncthreads();

  // A thread's searches go in step, so that their loads overlap.
  const u32 low = bounds[0], high = max(low, bounds[1]);
  u32 starts[ITEMS];
  for (u32& start : starts) start = low;
  for (u32 step = high > low ? 1u << (31 - __clz(high - low)) : 0; step > 0; step /= 2)
    Tile::striped(rows, [&](u32 i, u32) {
      if (step <= high - starts[i] && Order::holds(keys[starts[i] + step - 1], probes[i].key())) starts[i] += step;
    });

  ThreadTotals totals;
  Tile::striped(rows, [&](u32 i, u32 place) {
    const u32 start = starts[i];
    const bool is_wanted = YIELD != HEADS || start == first_position + begin + place;
    const u32 copies =
        count_while(is_wanted ? high - start : 0, [&](u32 copy) { return keys[start + copy] == probes[i].key(); });
    u64 value = YIELD == VALUES ? start : span_of(start, copies);
    if constexpr (YIELD == VALUES && IS_CARRIED<Value>)
      if (values && copies > 0) value = values[start];
    hits.add(totals, begin + place, probes[i], copies > 0, value);
  });
  hits.publish(totals);
}
