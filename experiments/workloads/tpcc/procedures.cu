// The five transactions of TPC-C, each run by a warp. Mirrors procedures.rs, rows.rs, inputs.rs and schema.rs.
constexpr u32 ITEM_COUNT = 100000, DISTRICT_COUNT = 10, CUSTOMER_COUNT = 3000, MOST_LINES = 15, BY_NAME = ~0u;
constexpr u8 UNKNOWN_ITEM = 1;

template <u32 BYTES>
struct alignas(4) Text {
  char letters[BYTES];
};

struct Item {
  u32 image, price;
  Text<24> name;
  Text<52> data;
};

using Address = Text<72>;

struct Site {
  u32 tax;
  Text<12> name;
  Address address;
};

struct Customer {
  Text<16> first, last;
  char middle[2], credit[2];
  Address address;
  Text<16> phone;
  u32 since, credit_limit, discount;
};

struct Account {
  i64 balance, paid;
  u32 payments, deliveries;
};

struct Remarks {
  Text<200> shown;
  Text<300> rest;
};

struct Name {
  Text<16> last;
  u32 customer;
};

struct StockText {
  Text<24> districts[DISTRICT_COUNT];
  Text<52> data;
};

struct Stock {
  u32 quantity, sold, orders, remote_orders;
};

struct Order {
  u32 customer, date, lines, is_all_local;
};

struct Line {
  u32 item, supplier, quantity, amount;
  Text<24> district_text;
};

struct History {
  u32 customer, date, amount;
  Text<24> data;
};

struct Reply {
  u32 number, digest;
  i64 amount;
};

struct Who {
  u32 district, customer;
  Text<16> last_name;
};

constexpr Table<Order> ORDERS{0};
constexpr Table<Line> LINES{1};
constexpr Table<Item> ITEMS{2};
constexpr Table<Site> WAREHOUSES{3}, DISTRICTS{4};
constexpr Table<Customer> CUSTOMERS{5};
constexpr Table<Account> ACCOUNTS{6};
constexpr Table<Remarks> REMARKS{7};
constexpr Table<u32> LATEST_ORDERS{8};
constexpr Table<Name> NAMES{9};
constexpr Table<StockText> STOCK_TEXTS{10};
constexpr Table<Stock> STOCK{11};
constexpr Table<u8> NEW_ORDERS{12};
constexpr Table<u32> CARRIERS{13}, DELIVERY_DATES{14};
constexpr Table<History> HISTORY{15};
constexpr Counters WAREHOUSE_TAKINGS{0}, DISTRICT_TAKINGS{1}, NEXT_ORDERS{2}, NEXT_DELIVERIES{3}, PAYMENTS{4};

u64 key_in(u32 district, i64 number) { return u64(district) << 32 | number; }
u64 line_key(u64 order, u32 line) { return order << 4 | line; }
u64 stock_number(u32 warehouse, u32 item) { return u64(warehouse) * ITEM_COUNT + item; }

template <class Fields>
u32 digest(const Fields& fields) {
  u32 words[sizeof(Fields) / 4], digest = 0;
  memcpy(words, &fields, sizeof words);
  for (u32 word : words) digest = ((digest << 5 | digest >> 27) ^ word) * 0x9e3779b1;
  return digest;
}

template <class... Words>
u32 digest_of(Words... words) {
  const u32 all[] = {u32(words)...};
  return digest(all);
}

// Of several with that last name, it is the one in the middle by first name. It gives BY_NAME if there is none.
template <class Reader>
u32 find_customer(Reader& reader, const Who& who) {
  if (who.customer != BY_NAME) return who.customer;
  constexpr u32 RANK_BITS = 12;
  const u64 first = key_in(who.district, digest(who.last_name)) << RANK_BITS;
  u32 found = BY_NAME;
  const auto count_namesakes = [&](u32 most) {
    u32 count = 0;
    reader.range(NAMES, first, first + (1 << RANK_BITS) - 1, [&](u64, const Name& name) {
      bool is_same = true;
      for (u32 i = 0; i < sizeof name.last; ++i) is_same &= name.last.letters[i] == who.last_name.letters[i];
      if (is_same) found = name.customer, ++count;
      return count < most;
    });
    return count;
  };
  count_namesakes((count_namesakes(~0u) + 1) / 2);
  return found;
}

namespace new_order {
struct Input {
  u32 district, customer, date, line_count;
  struct {
    u32 item;
    u16 supplier, quantity;
  } lines[MOST_LINES];
};

bool is_original(const Text<52>& data) {
  // The letters of ORIGINAL, as a number.
  constexpr u64 WORD = 0x4f524947494e414c;
  u64 last_eight = 0;
  bool is_found = false;
  for (char letter : Text<52>(data).letters) is_found |= (last_eight = last_eight << 8 | u8(letter)) == WORD;
  return is_found;
}

bool declare(Declaration& declaration, const Input& input) {
  const u64 order = key_in(input.district, declaration.add(NEXT_ORDERS, input.district, 1));
  declaration.write(ORDERS, order);
  declaration.write(NEW_ORDERS, order);
  declaration.write(LATEST_ORDERS, input.customer);
  for (u32 number = 0; number < input.line_count; ++number) {
    const auto wanted = input.lines[number];
    if (!declaration.get(ITEMS, wanted.item)) return declaration.abort(UNKNOWN_ITEM);
    declaration.write(STOCK, stock_number(wanted.supplier, wanted.item));
    declaration.write(LINES, line_key(order, number));
  }
  return true;
}

bool execute(Transaction& transaction, const Input& input, Reply& reply) {
  const u32 warehouse = input.district / DISTRICT_COUNT, lane = transaction.lane();
  const bool is_all_local = !__any_sync(ALL_LANES, lane < input.line_count && input.lines[lane].supplier != warehouse);
  reply.number = transaction.key();
  transaction.insert(Order{input.customer, input.date, input.line_count, is_all_local});
  transaction.insert(u8(0));
  transaction.insert(reply.number);

  transaction.side_by_side(input.line_count, 2, [&](Part& part, u32 index) {
    const auto [item, supplier, quantity] = input.lines[index];
    Stock& version = part.write<Stock>();
    const Stock before = version;
    const u32 left = before.quantity - quantity + (before.quantity >= quantity + 10u ? 0 : 91);
    version = {left, before.sold + quantity, before.orders + 1, before.remote_orders + (supplier != warehouse)};
    // The next order of this item need not wait for the rest.
    part.commit();

    const Item& listed = *part.get(ITEMS, item);
    const StockText& text = *part.get(STOCK_TEXTS, stock_number(supplier, item));
    const u32 amount = quantity * listed.price;
    reply.amount += amount;
    reply.digest +=
        digest_of(index, digest(listed.name), left, is_original(listed.data) && is_original(text.data), amount);
    part.insert(Line{item, supplier, quantity, amount, text.districts[input.district % DISTRICT_COUNT]});
  });

  const Customer& customer = *transaction.get(CUSTOMERS, input.customer);
  const u32 tax = transaction.get(WAREHOUSES, warehouse)->tax + transaction.get(DISTRICTS, input.district)->tax;
  reply.amount = warp_sum(reply.amount) * (10000 - customer.discount) * (10000 + tax) / 100000000;
  reply.digest = warp_sum(reply.digest) + digest(customer.last) + customer.credit[0];
  return true;
}
}  // namespace new_order

namespace payment {
struct Input {
  u32 district, amount, date;
  Who who;
};

bool declare(Declaration& declaration, const Input& input) {
  const u32 number = find_customer(declaration, input.who);
  const Customer* customer = declaration.get(CUSTOMERS, number);
  if (!customer) return false;
  declaration.add(WAREHOUSE_TAKINGS, input.district / DISTRICT_COUNT, input.amount);
  declaration.add(DISTRICT_TAKINGS, input.district, input.amount);
  declaration.write(ACCOUNTS, number);
  declaration.write(HISTORY, key_in(input.district, declaration.add(PAYMENTS, input.district, 1)));
  if (customer->credit[0] == 'B') declaration.write(REMARKS, number);
  return true;
}

Text<24> both_names(const Site& warehouse, const Site& district) {
  Text<24> text = {};
  u32 length = 0;
  for (const char* letter = warehouse.name.letters; *letter; ++letter) text.letters[length++] = *letter;
  for (u32 space = 0; space < 4; ++space) text.letters[length++] = ' ';
  for (const char* letter = district.name.letters; *letter; ++letter) text.letters[length++] = *letter;
  return text;
}

void add_remark(Remarks& remarks, u32 customer, const Input& input) {
  constexpr u32 ENTRY_WORDS = 8;
  u32* words = reinterpret_cast<u32*>(&remarks);
  for (u32 word = sizeof(Remarks) / 4; word-- > ENTRY_WORDS;) words[word] = words[word - ENTRY_WORDS];
  char* place = remarks.shown.letters;
  const auto write = [&](u32 number, u32 digits) {
    for (u32 digit = digits; digit-- > 0; number /= 10) place[digit] = '0' + number % 10;
    place[digits] = ' ';
    place += digits + 1;
  };
  const auto write_district = [&](u32 district) {
    write(district % DISTRICT_COUNT, 2), write(district / DISTRICT_COUNT, 5);
  };
  write(customer % CUSTOMER_COUNT, 4);
  write_district(customer / CUSTOMER_COUNT);
  write_district(input.district);
  write(input.amount, 8);
}

bool execute(Transaction& transaction, const Input& input, Reply& reply) {
  transaction.side_by_side(1, transaction.remaining(), [&](Part& part, u32) {
    reply.number = part.key();
    Account& account = part.write<Account>();
    reply.amount = account.balance -= input.amount;
    account.paid += input.amount;
    ++account.payments;
    part.commit();

    const Site &warehouse = *part.get(WAREHOUSES, input.district / DISTRICT_COUNT),
               &district = *part.get(DISTRICTS, input.district);
    reply.digest = digest(warehouse.address) + digest(district.address) + digest(*part.get(CUSTOMERS, reply.number));
    part.insert(History{reply.number, input.date, input.amount, both_names(warehouse, district)});
    if (part.remaining() == 0) return;
    Remarks& remarks = part.write<Remarks>();
    add_remark(remarks, reply.number, input);
    reply.digest += digest(remarks.shown);
  });
  return true;
}
}  // namespace payment

namespace order_status {
bool declare(Declaration&, const Who&) { return true; }

bool execute(Transaction& transaction, const Who& who, Reply& reply) {
  const u32 number = find_customer(transaction, who);
  const Customer* customer = transaction.get(CUSTOMERS, number);
  if (!customer) return false;
  reply.number = *transaction.get(LATEST_ORDERS, number);
  reply.amount = transaction.get(ACCOUNTS, number)->balance;
  const u64 order = key_in(who.district, reply.number), key = line_key(order, transaction.lane());
  const auto or_null = [](const u32* value) { return value ? *value : ~0u; };
  if (const Line* line = transaction.lane() < MOST_LINES ? transaction.get(LINES, key) : nullptr)
    reply.digest = digest_of(line->item, line->supplier, line->quantity, line->amount,
                             or_null(transaction.get(DELIVERY_DATES, key)));
  reply.digest = warp_sum(reply.digest) + digest(customer->first) + digest(customer->last) +
                 digest_of(transaction.get(ORDERS, order)->date, or_null(transaction.get(CARRIERS, order)));
  return true;
}
}  // namespace order_status

namespace delivery {
struct Input {
  u32 warehouse, carrier, date;
};

template <class Reader>
bool has_new_order(Reader& reader, u32 district) {
  return reader.counter(NEXT_DELIVERIES, district) < reader.counter(NEXT_ORDERS, district);
}

bool declare(Declaration& declaration, const Input& input) {
  u64 keys[DISTRICT_COUNT];
  u32 lines[DISTRICT_COUNT], orders = 0;
  for (u32 district = input.warehouse * DISTRICT_COUNT; district < (input.warehouse + 1) * DISTRICT_COUNT; ++district) {
    if (!has_new_order(declaration, district)) continue;
    const u64 key = key_in(district, declaration.add(NEXT_DELIVERIES, district, 1));
    // An order of this very epoch is not there yet, which defers the delivery.
    const Order* order = declaration.get(ORDERS, key);
    if (!order) return false;
    declaration.write(NEW_ORDERS, key);
    declaration.write(CARRIERS, key);
    declaration.write(ACCOUNTS, order->customer);
    keys[orders] = key;
    lines[orders++] = order->lines;
  }
  for (u32 order = 0; order < orders; ++order)
    for (u32 line = 0; line < lines[order]; ++line) declaration.write(DELIVERY_DATES, line_key(keys[order], line));
  return true;
}

bool execute(Transaction& transaction, const Input& input, Reply& reply) {
  const u32 lane = transaction.lane();
  reply.number =
      warp_sum(u32(lane < DISTRICT_COUNT && has_new_order(transaction, input.warehouse * DISTRICT_COUNT + lane)));
  transaction.side_by_side(reply.number, 3, [&](Part& part, u32) {
    const u64 order = part.key();
    i64 amount = 0;
    part.range(LINES, line_key(order, 0), line_key(order, MOST_LINES), [&](u64, const Line& line) {
      amount += line.amount;
      return true;
    });
    reply.digest += digest(order);
    reply.amount += amount;
    part.remove();
    part.insert(input.carrier);
    Account& account = part.write<Account>();
    account.balance += amount;
    ++account.deliveries;
  });
  transaction.side_by_side(transaction.remaining(), 1, [&](Part& part, u32) { part.insert(input.date); });
  reply = {reply.number, warp_sum(reply.digest), warp_sum(reply.amount)};
  return true;
}
}  // namespace delivery

namespace stock_level {
struct Input {
  u32 district, threshold;
};

bool declare(Declaration&, const Input&) { return true; }

// A lane takes one order. It counts an item unless an earlier line of its own, or an earlier lane, has that too.
bool execute(Transaction& transaction, const Input& input, Reply& reply) {
  constexpr u32 ORDER_COUNT = 20;
  const u32 lane = transaction.lane();
  const u64 order = key_in(input.district, transaction.counter(NEXT_ORDERS, input.district) - 1 - lane);
  u32 low[MOST_LINES] = {}, count = 0, repeats = 0;
  if (lane < ORDER_COUNT)
    transaction.range(LINES, line_key(order, 0), line_key(order, MOST_LINES), [&](u64, const Line& line) {
      const Stock& stock = *transaction.get(STOCK, stock_number(input.district / DISTRICT_COUNT, line.item));
      if (stock.quantity < input.threshold) low[count++] = line.item;
      return true;
    });
  for (u32 other = 0; other < ORDER_COUNT; ++other)
    for (u32 place = 0; place < transaction.broadcast(count, other); ++place) {
      const u32 item = transaction.broadcast(low[place], other);
      for (u32 own = lane == other ? place + 1 : 0; lane >= other && own < count; ++own)
        repeats |= (low[own] == item) << own;
    }
  reply.number = warp_sum(count - __popc(repeats));
  return true;
}
}  // namespace stock_level
