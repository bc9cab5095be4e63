// Where an epoch's operations find and put their versions. Mirrors operators/src/transactions/store.rs.
#pragma once

#include "common/versions.cuh"
#include "device/ordering.cuh"

struct Table {
  u8* versions;
  u64* tags;
  u32 first_record;
  u32 records;
  u32 record_bytes;
  u32 stride;
  u32 index;
  u32 number;
};
static_assert(sizeof(Table) == 40);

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

struct Step {
  const u8* source;
  const u64* source_tag;  // Null if an earlier epoch wrote it.
  u8* target;             // Null for a read.
  u64* target_tag;
  u32 record_bytes;
  u32 number;

  template <class Record>
  __device__ bool holds() const {
    return record_bytes == sizeof(Record) && (NUMBER_CODE<Record> == 0 || number == 0 || number == NUMBER_CODE<Record>);
  }
};

struct Store {
  const Table* tables;
  u8* slots;
  u64* slot_tags;
  u64 first_tag;
  u32 table_count;
  u32 slot_stride;

  __device__ Step locate(u32 record, Versions versions) const {
    u32 index = table_count - 1;
    while (tables[index].first_record > record) --index;
    const Table table = tables[index];
    record -= table.first_record;
    u64* tags = table.tags + 2 * u64(record);
    const auto settled = [&](u64 tag) { return tag < first_tag ? tag : 0; };
    const u32 previous = settled(load_relaxed(tags + 1)) > settled(load_relaxed(tags));
    const auto side = [&](int version) { return previous ^ (version == FINAL); };
    const auto bytes = [&](int version) {
      return version >= 0 ? slots + u64(version) * slot_stride
                          : table.versions + (u64(side(version)) * table.records + record) * table.stride;
    };
    const auto tag = [&](int version) {
      return version == PREVIOUS ? nullptr : version >= 0 ? slot_tags + version : tags + side(version);
    };
    const auto [source, version] = versions;
    return {bytes(source), tag(source),        versions.is_write() ? bytes(version) : nullptr,
            tag(version),  table.record_bytes, table.number};
  }
};
static_assert(sizeof(Store) == 40);
