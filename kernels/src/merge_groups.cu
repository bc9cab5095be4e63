// Brings the records of each partition together in one block's table, and writes the finished groups.
#include "block/group_table.cuh"
#include "block/items.cuh"
#include "block/scan.cuh"
#include "common/records.cuh"

// These mirror operators/src/group/merge.rs.
constexpr u32 MOST_PAGES = 128, MOST_SLOTS = 64;

// A page's records begin at its first bound. The pages of rows come before those of states.
struct Pages {
  struct {
    void *heads, *payloads;
    const u32* bounds;
  } pages[MOST_PAGES];
  u32 of_rows, count;
};

// The keys have all their words side by side, and each slot is a column.
struct Groups {
  u64 *keys, *slots[MOST_SLOTS];
  u64 room;  // Groups past it are counted, and not written.
};

// One partition's runs in all pages, taken end to end.
struct Runs {
  u32 ends[MOST_PAGES], shifts[MOST_PAGES];
};

template <class Format>
__device__ void load_record(void* heads, void* payloads, u32 index, u64* words) {
  Format{decltype(Format::heads)(heads), decltype(Format::payloads)(payloads)}.load(index, words);
}

template <u32 KEYS, class Folds, class RowFormat, class StateFormat, u32 THREADS, u32 ITEMS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void merge_groups(const __grid_constant__ Pages input, u32 partitions,
                                                                u64 seed, u32 room,
                                                                const __grid_constant__ Groups output, u64* count) {
  using Table = GroupTable<KEYS, Folds>;
  static_assert(THREADS >= MOST_PAGES);
  Runs& runs = dynamic_shared<Runs>();
  Table table(reinterpret_cast<u64*>(&runs + 1), room);

  // Takes the keys whose hash, mixed once more, begins with the `bits` bits of `part`. Says whether all found a place.
  const auto add_part = [&](u32 total, u32 part, u32 bits) {
    table.clear();
    bool is_full = false;
    for (u32 start = 0, page = 0; start < total; start += THREADS * ITEMS) {
      u64 records[ITEMS][Table::WORDS] = {};
#pragma unroll
      for (u32 i = 0; i < ITEMS; ++i) {
        const u32 index = start + i * THREADS + threadIdx.x;
        if (index >= total) continue;
        while (runs.ends[page] <= index) ++page;
        void *const heads = input.pages[page].heads, *const payloads = input.pages[page].payloads;
        if (page < input.of_rows) load_record<RowFormat>(heads, payloads, index + runs.shifts[page], records[i]);
        else load_record<StateFormat>(heads, payloads, index + runs.shifts[page], records[i]);
      }
#pragma unroll
      for (u32 i = 0; i < ITEMS; ++i) {
        const u64 hash = hash_words<KEYS>(records[i], seed);
        const bool is_wanted =
            start + i * THREADS + threadIdx.x < total && !is_full && (bits == 0 || hash * seed >> (64 - bits) == part);
        is_full |= !table.add(records[i], hash, is_wanted) && is_wanted;
      }
    }
    return !__syncthreads_or(is_full);
  };

  for (u32 partition = blockIdx.x; partition < partitions; partition += gridDim.x) {
    const u32* const bounds = threadIdx.x < input.count ? input.pages[threadIdx.x].bounds : nullptr;
    const u32 length = bounds ? bounds[partition + 1] - bounds[partition] : 0;
    const Prefix prefix = block_exclusive_sum(length);
    if (bounds) {
      runs.ends[threadIdx.x] = prefix.before + length;
      runs.shifts[threadIdx.x] = bounds[partition] - bounds[0] - prefix.before;
    }
    // A part with more groups than the estimate allowed for is split in two, and so are all that follow it.
    for (u32 part = 0, bits = 0; part < 1u << bits;) {
      if (!add_part(prefix.total, part, bits)) {
        part *= 2, ++bits;
        continue;
      }
      table.list(count, [&](u64 place, const u64* words) {
        if (place >= output.room) return;
#pragma unroll
        for (u32 i = 0; i < KEYS; ++i) output.keys[place * KEYS + i] = words[i];
#pragma unroll
        for (u32 i = 0; i < Folds::SIZE; ++i) output.slots[i][place] = words[KEYS + i];
      });
      ++part;
    }
  }
}
