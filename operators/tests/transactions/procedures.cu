// The twins of the procedures in procedures.rs. They serve threads and warps alike.
struct Note {
  u32 words[75];
};

constexpr Table<u64> ITEMS{0}, CELLS{2};
constexpr Table<Note> NOTES{1};
constexpr Counters TAILS{0}, HEADS{1};
constexpr u64 CELL_COUNT = 13;

struct Given {
  u64 key, value;
};

u64 place_in(u64 queue, i64 number) { return queue * 1000 + number; }

namespace push {
bool declare(Declaration& declaration, const Given& given) {
  const u64 queue = given.key % 3;
  declaration.write(ITEMS, place_in(queue, declaration.add(TAILS, queue, 1)));
  if (given.value % 4 == 0) declaration.write(ITEMS, place_in(queue, declaration.add(TAILS, queue, 1)));
  return given.value % 7 != 0 || declaration.abort(1);
}

bool execute(Transaction& transaction, const Given& given, u64& number) {
  while (transaction.remaining() > 0) transaction.insert(given.value);
  number = transaction.counter(TAILS, given.key % 3);
  return true;
}
}  // namespace push

namespace pop {
bool declare(Declaration& declaration, const u32& queue) {
  if (declaration.counter(HEADS, queue) == declaration.counter(TAILS, queue)) return declaration.abort(2);
  const u64 key = place_in(queue, declaration.add(HEADS, queue, 1));
  const u64* item = declaration.get(ITEMS, key);
  declaration.write(ITEMS, key);
  declaration.write(CELLS, item ? *item % CELL_COUNT : 0);
  return true;
}

bool execute(Transaction& transaction, const u32&, u64& cell) {
  transaction.remove();
  cell = transaction.key();
  u64& count = transaction.write<u64>();
  if (transaction.lane() == 0) count = count * 3 + 1;
  return true;
}
}  // namespace pop

namespace toggle {
bool declare(Declaration& declaration, const Given& given) {
  declaration.write(NOTES, given.key);
  declaration.write(ITEMS, given.key);
  declaration.read(ITEMS, given.key + 1);
  return true;
}

bool execute(Transaction& transaction, const Given& given, u64& seen) {
  if (!transaction.exists()) {
    transaction.insert(Note{{u32(given.value)}});
  } else if (given.value % 2 == 0) {
    transaction.remove();
  } else {
    Note& note = transaction.write<Note>();
    if (transaction.lane() == 0) note.words[74] += given.value;
  }
  if (const Note* own = transaction.get(NOTES, given.key)) seen = own->words[0] + u64(own->words[74]);
  if (given.value % 3 == 0) transaction.skip();
  else if (transaction.exists()) transaction.remove();
  else transaction.insert(given.value);
  if (given.value % 5 == 0) return transaction.abort(3);
  transaction.commit();
  if (transaction.exists()) seen ^= transaction.read<u64>();
  return true;
}
}  // namespace toggle

namespace scan {
bool declare(Declaration&, const Given&) { return true; }

bool execute(Transaction& transaction, const Given& given, u64& digest) {
  transaction.range(ITEMS, given.key, given.key + given.value % 40, [&](u64 key, u64 item) {
    digest = digest * 31 + (key ^ item);
    return true;
  });
  transaction.range(CELLS, given.value % 20, ~0ull, [&](u64, u64 cell) { return digest += cell, true; });
  return true;
}
}  // namespace scan

namespace bump_next {
bool declare(Declaration& declaration, const Given& given) {
  bool is_found = false;
  declaration.range(ITEMS, given.key, given.key + 30, [&](u64 key, u64) {
    declaration.write(ITEMS, key);
    is_found = true;
    return false;
  });
  return is_found;
}

bool execute(Transaction& transaction, const Given& given, u64& key) {
  key = transaction.key();
  u64& item = transaction.write<u64>();
  if (transaction.lane() == 0) item += given.value;
  return true;
}
}  // namespace bump_next

namespace spread {
bool declare(Declaration& declaration, const Given& given) {
  for (u64 part = 0; part < given.value % 45; ++part) {
    declaration.write(CELLS, (given.key + part * part) % CELL_COUNT);
    declaration.write(CELLS, (given.key + 5 * part) % CELL_COUNT);
  }
  declaration.read(CELLS, 0);
  return true;
}

bool execute(Transaction& transaction, const Given& given, u64& sum) {
  transaction.side_by_side(transaction.remaining() / 2, 2, [&](Part& part, u32 index) {
    const u64 first = ++part.write<u64>();
    sum += first * (index + 1) + *part.get(CELLS, 1);
    if (index % 3 != 0) part.write<u64>() ^= first;
  });
  if constexpr (IS_BY_WARPS) sum = warp_sum(sum);
  sum += transaction.read<u64>();
  return true;
}
}  // namespace spread
