// One YCSB transaction, run by a warp. Mirrors transactions.rs.
constexpr u32 OPERATIONS = 10, FIELDS = 10, FIELD_WORDS = 25, WORDS = FIELDS * FIELD_WORDS, SALT = 0x9e3779b1;

struct alignas(8) Record {
  u32 words[WORDS];
};

struct Arguments {
  u32 seed;
  u16 writes;
  u16 reads;
};

// This lane's part of the sum.
u32 digest(const Record& record, u32 lane) {
  const uint2* pairs = reinterpret_cast<const uint2*>(record.words);
  u32 sum = 0;
#pragma unroll
  for (u32 round = 0; round < (WORDS / 2 + 31) / 32; ++round) {
    const u32 pair = 32 * round + lane;
    const uint2 words = pairs[min(pair, WORDS / 2 - 1)];
    if (pair < WORDS / 2) sum += (words.x ^ 2 * pair * SALT) + (words.y ^ (2 * pair + 1) * SALT);
  }
  return sum;
}

bool on_records(Transaction& transaction, const Arguments& given, u32& checksum) {
  const Arguments arguments = given;
  const u32 lane = transaction.lane();
  u32 sum = 0;
#pragma unroll 1
  for (u32 operation = 0; operation < OPERATIONS; ++operation) {
    const bool reads = arguments.reads >> operation & 1;
    sum *= 3;
    if (!(arguments.writes >> operation & 1)) {
      sum += digest(transaction.read<Record>(), lane);
      continue;
    }
    Record& record = transaction.write<Record>();
    if (reads) sum += digest(record, lane);
    __syncwarp();
    const u32 seed = (arguments.seed + operation) * SALT;
    u32* field = record.words + (seed >> 16) % FIELDS * FIELD_WORDS;
    if (lane < FIELD_WORDS) field[lane] = (reads ? field[lane] * 3 : 0) + (seed ^ lane);
  }
  checksum = warp_sum(sum);
  return true;
}

struct Field {
  u32 words[FIELD_WORDS];
};

// A version starts on a multiple of 16 bytes, which lets it be read in fewer loads.
Field fetch(const Field& version) {
  struct alignas(16) Padded : Field {};
  return Padded(static_cast<const Padded&>(version));
}

// Each lane takes whole accesses to fields, in whichever order their versions come.
bool on_fields(Transaction& transaction, const Arguments& given, u32& checksum) {
  const Arguments arguments = given;
  u32 sum = 0;
  transaction.side_by_side(transaction.remaining(), 1, [&](Part& part, u32 index) {
    u32 operation = 0;
    const auto accesses = [&] { return arguments.reads >> operation & 1 ? FIELDS : 1; };
    for (; index >= accesses(); ++operation) index -= accesses();
    const bool reads = arguments.reads >> operation & 1;
    const u32 seed = (arguments.seed + operation) * SALT;
    Field found = {};
    if (!reads) {
      Field changed;
      for (u32 word = 0; word < FIELD_WORDS; ++word) changed.words[word] = seed ^ word;
      return part.insert(changed);
    }
    if (arguments.writes >> operation & 1 && index == (seed >> 16) % FIELDS) {
      Field& changed = part.write<Field>();
      found = fetch(changed);
      for (u32 word = 0; word < FIELD_WORDS; ++word) changed.words[word] = found.words[word] * 3 + (seed ^ word);
    } else {
      found = fetch(part.read<Field>());
    }
    u32 digest = 0;
    for (u32 word = 0; word < FIELD_WORDS; ++word) digest += found.words[word] ^ (index * FIELD_WORDS + word) * SALT;
    while (++operation < OPERATIONS) digest *= 3;
    sum += digest;
  });
  checksum = warp_sum(sum);
  return true;
}
