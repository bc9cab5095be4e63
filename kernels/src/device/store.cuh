// A database as kernels see it: its tables, indexes, counters and versions. Mirrors
// operators/src/transactions/store.rs.
#pragma once

#include "common/versions.cuh"
#include "device/ordering.cuh"

// The bits of a tag. operators/src/transactions/tag.rs explains them.
constexpr u64 PUBLISHED = 1, PRESENT = 2, TAGS_PER_OPERATION = 4, LOADED_TAG = PUBLISHED | PRESENT;
constexpr u32 NO_INDEX = ~0u, NO_ROW = ~0u;
// Of a table with keys. It stands for every key that the index lacks, and never has a record.
constexpr u32 VACANT_ROW = 0;

// A procedure names a table, or a set of counters, by the number of those that were added to its database before it.
template <class Record>
struct Table {
  u32 number;
};

struct Counters {
  u32 number;
};

// Keys in ascending order.
struct SortedKeys {
  const u64* keys;
  u64 length;

  // A search is a chain of loads that nothing overlaps. So each step probes three places, and for all of the sought
  // keys.
  template <u32 COUNT>
  __device__ void count_below(const u64 (&sought)[COUNT], u32 (&counts)[COUNT]) const {
    for (u32& count : counts) count = 0;
#pragma unroll 1
    for (u32 rest = length; rest > 0;) {
      const u32 stride = max(rest / 4, 1u), probes = min(rest, 3u);
#pragma unroll
      for (u32 i = 0; i < COUNT; ++i) {
        const auto is_below = [&](u32 probe) { return keys[counts[i] + min(probe, probes) * stride - 1] < sought[i]; };
        counts[i] += min(is_below(1) + is_below(2) + is_below(3), int(probes)) * stride;
      }
      rest -= probes * stride;
    }
  }

  __device__ u32 count_below(u64 key) const { return search(*this, key); }

  // A procedure has many searches, which would crowd the instruction cache.
  __device__ __noinline__ static u32 search(SortedKeys sorted, u64 key) {
    u32 counts[1];
    sorted.count_below({key}, counts);
    return counts[0];
  }

  __device__ static u64 pair(u32 high, u32 low) { return u64(high) << 32 | low; }
};

struct Run : SortedKeys {
  const u32* rows;
};

// Which kind of number a record is, or 0 if it is none that Rust has too. Mirrors `number_code`.
template <class Record>
constexpr u32 NUMBER_CODE = 0;
template <class Record>
constexpr u32 NUMBER_CODE<const Record> = NUMBER_CODE<Record>;
template <>
constexpr u32 NUMBER_CODE<i32> = 1;
template <>
constexpr u32 NUMBER_CODE<u32> = 2;
template <>
constexpr u32 NUMBER_CODE<i64> = 3;
template <>
constexpr u32 NUMBER_CODE<long> = 3;
template <>
constexpr u32 NUMBER_CODE<u64> = 4;
template <>
constexpr u32 NUMBER_CODE<unsigned long> = 4;
template <>
constexpr u32 NUMBER_CODE<float> = 5;
template <>
constexpr u32 NUMBER_CODE<double> = 6;

struct RecordType {
  u32 bytes;
  u32 number_code;

  template <class Record>
  __device__ bool is() const {
    return bytes == sizeof(Record) &&
           (NUMBER_CODE<Record> == 0 || number_code == 0 || number_code == NUMBER_CODE<Record>);
  }
};

// Those of a record's two versions.
struct Tags {
  u64 first;
  u64 second;
};

struct RawTable {
  u8* versions;
  u64* tags;
  Run runs[2];
  RecordType type;
  u32 first_record;
  u32 rows;
  u32 stride;
  u32 index;

  __device__ Tags tags_of(u32 row) const {
    return {load_relaxed(tags + 2 * u64(row)), load_relaxed(tags + 2 * u64(row) + 1)};
  }

  __device__ u32 row_of(u64 key) const {
    if (index == NO_INDEX) return key < rows ? key : NO_ROW;
#pragma unroll 1
    for (const Run& run : runs)
      if (const u32 place = run.count_below(key); place < run.length && run.keys[place] == key) return run.rows[place];
    return NO_ROW;
  }

  // Visits the key and the row of all from `first` to `last` in order, for as long as that gives true.
  template <class Visit>
  __device__ void for_rows(u64 first, u64 last, Visit visit) const {
    const Run &a = runs[0], &b = runs[1];
    u32 i = index == NO_INDEX ? min(first, u64(rows)) : a.count_below(first), j = b.count_below(first);
    // Both kinds of table share one call, since `visit` is inlined and may be long.
#pragma unroll 1
    while (index == NO_INDEX ? i < rows : i < a.length || j < b.length) {
      const bool is_in_b = j < b.length && (i == a.length || b.keys[j] < a.keys[i]);
      const u64 key = index == NO_INDEX ? i : is_in_b ? b.keys[j] : a.keys[i];
      if (key > last || !visit(key, index == NO_INDEX ? i++ : is_in_b ? b.rows[j++] : a.rows[i++])) return;
    }
  }
};
static_assert(sizeof(RawTable) == 88);

// One operation.
struct Step {
  const u8* source;
  const u64* source_tag;  // Null if an earlier epoch wrote it.
  u8* target;             // Null for a read.
  u64* target_tag;
  RecordType type;
  bool is_present;  // Of the source, once that is readable.
};

struct Store {
  const RawTable* tables;
  u8* slots;
  u64* slot_tags;
  u64 first_tag;
  SortedKeys slot_writers;
  i64* counters;
  const u32* counter_starts;
  SortedKeys additions;
  const u64* addition_sums;
  u32 table_count;
  u32 slot_stride;
  u64 counter_sets;

  // Null if there is no such table, or if it has other records.
  template <class Record>
  __device__ const RawTable* find(Table<Record> table) const {
    return table.number < table_count && tables[table.number].type.template is<Record>() ? tables + table.number
                                                                                         : nullptr;
  }

  __device__ u64 tag_of(u32 position) const { return first_tag + TAGS_PER_OPERATION * position; }

  __device__ Step locate(u32 record, Versions versions) const {
    const RawTable* table = tables;
    while (record - table->first_record >= table->rows) ++table;
    const u32 row = record - table->first_record;
    return locate(*table, row, table->tags_of(row), versions);
  }

  __device__ Step locate(const RawTable& table, u32 row, Tags found, Versions versions) const {
    u64* tags = table.tags + 2 * u64(row);
    const auto settled = [&](u64 tag) { return tag < first_tag ? tag : 0; };
    const u64 first = settled(found.first), second = settled(found.second);
    const auto side = [&](int version) { return u32(second > first) ^ (version == FINAL); };
    const auto bytes = [&](int version) {
      return version >= 0 ? slots + u64(version) * slot_stride
                          : table.versions + (u64(side(version)) * table.rows + row) * table.stride;
    };
    const auto tag = [&](int version) {
      return version == PREVIOUS ? nullptr : version >= 0 ? slot_tags + version : tags + side(version);
    };
    const auto [source, version] = versions;
    return {bytes(source), tag(source), versions.is_write() ? bytes(version) : nullptr,
            tag(version),  table.type,  bool(max(first, second) & PRESENT)};
  }

  __device__ Step previous(const RawTable& table, u32 row) const {
    return locate(table, row, table.tags_of(row), {PREVIOUS, PREVIOUS});
  }

  // The version that the last write before this position leaves. The epoch's writers must have been noted.
  __device__ int latest(const RawTable& table, u32 row, Tags found, u32 position) const {
    const u64 final_tag = max(found.first, found.second);
    if (final_tag < first_tag) return PREVIOUS;
    if (final_tag < tag_of(position)) return FINAL;
    const u32 record = table.first_record + row, after = slot_writers.count_below(SortedKeys::pair(record, position));
    return after > 0 && slot_writers.keys[after - 1] >> 32 == record ? int(after - 1) : PREVIOUS;
  }

  // Among those of all sets, or NO_ROW.
  __device__ u32 counter_number(Counters set, u64 index) const {
    if (set.number >= counter_sets) return NO_ROW;
    const u32 first = counter_starts[set.number];
    return index < counter_starts[set.number + 1] - first ? first + index : NO_ROW;
  }

  __device__ u64 sum_of_first(u32 count) const { return count > 0 ? addition_sums[count - 1] : 0; }

  // Its value before this transaction.
  __device__ i64 counter(u32 number, u32 transaction) const {
    u32 places[2];
    additions.count_below({SortedKeys::pair(number, 0), SortedKeys::pair(number, transaction)}, places);
    return u64(counters[number]) + sum_of_first(places[1]) - sum_of_first(places[0]);
  }
};
static_assert(sizeof(Store) == 104);
