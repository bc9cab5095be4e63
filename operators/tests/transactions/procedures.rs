//! Procedures that find their own records, against plain maps.

use std::collections::BTreeMap;
use std::time::Duration;

use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::*;
use proptest::sample::select;

use crate::common::*;
use crate::{home, on_all_devices};

type Note = [u32; 75];
/// A key and a value.
type Given = [u64; 2];
const CELLS: u64 = 13;

fn place_in(queue: u64, number: i64) -> u64 {
    queue * 1000 + number as u64
}

fn note(value: u64) -> Note {
    std::array::from_fn(|word| if word == 0 { value as u32 } else { 0 })
}

fn cells_of_part(key: u64, part: u64) -> [u64; 2] {
    [(key + part * part) % CELLS, (key + 5 * part) % CELLS]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Push,
    Pop,
    Toggle,
    Scan,
    BumpNext,
    Spread,
}

const KINDS: [Kind; 6] = [Kind::Push, Kind::Pop, Kind::Toggle, Kind::Scan, Kind::BumpNext, Kind::Spread];

/// Three queues of items, whose keys other transactions reach too.
#[derive(Clone, Debug, Default, PartialEq)]
struct Plain {
    items: BTreeMap<u64, u64>,
    notes: BTreeMap<u64, Note>,
    cells: Vec<u64>,
    tails: Vec<i64>,
    heads: Vec<i64>,
}

impl Plain {
    fn new(items: u64) -> Self {
        let items = BTreeMap::from_iter((0..items).map(|number| (scramble(number) % 3000, scramble(!number) >> 8)));
        let notes = items.iter().step_by(3).map(|(&key, &item)| (key, note(item))).collect();
        Self { items, notes, cells: (0..CELLS).collect(), tails: vec![0, 5, 20], heads: vec![0; 3] }
    }

    fn run(&mut self, kind: Kind, [key, value]: Given) -> Result<u64, u8> {
        let queue = key as usize % 3;
        match kind {
            Kind::Push if value.is_multiple_of(7) => Err(1),
            Kind::Push => {
                let first = self.tails[queue];
                self.tails[queue] += if value.is_multiple_of(4) { 2 } else { 1 };
                self.items.extend((first..self.tails[queue]).map(|number| (place_in(key % 3, number), value)));
                Ok(first as u64)
            }
            Kind::Pop if self.heads[queue] == self.tails[queue] => Err(2),
            Kind::Pop => {
                let cell = self.items.remove(&place_in(key % 3, self.heads[queue])).unwrap_or(0) % CELLS;
                self.heads[queue] += 1;
                self.cells[cell as usize] = self.cells[cell as usize].wrapping_mul(3).wrapping_add(1);
                Ok(cell)
            }
            Kind::Toggle if value.is_multiple_of(5) => Err(3),
            Kind::Toggle => {
                match self.notes.get_mut(&key) {
                    None => _ = self.notes.insert(key, note(value)),
                    Some(_) if value.is_multiple_of(2) => _ = self.notes.remove(&key),
                    Some(note) => note[74] = note[74].wrapping_add(value as u32),
                }
                if !value.is_multiple_of(3) && self.items.remove(&key).is_none() {
                    self.items.insert(key, value);
                }
                let seen = self.notes.get(&key).map_or(0, |note| u64::from(note[0]) + u64::from(note[74]));
                Ok(seen ^ self.items.get(&(key + 1)).unwrap_or(&0))
            }
            Kind::Scan => {
                let items = self.items.range(key..=key + value % 40);
                let digest = items.fold(0u64, |digest, (key, item)| digest.wrapping_mul(31).wrapping_add(key ^ item));
                Ok(self.cells.iter().skip(value as usize % 20).fold(digest, |digest, cell| digest.wrapping_add(*cell)))
            }
            Kind::BumpNext => {
                let (&found, item) = self.items.range_mut(key..=key + 30).next().ok_or(0)?;
                *item = item.wrapping_add(value);
                Ok(found)
            }
            Kind::Spread => {
                let (before, mut sum) = (self.cells[1], 0u64);
                for part in 0..value % 45 {
                    let [first, second] = cells_of_part(key, part).map(|cell| cell as usize);
                    self.cells[first] = self.cells[first].wrapping_add(1);
                    sum = sum.wrapping_add(self.cells[first].wrapping_mul(part + 1)).wrapping_add(before);
                    self.cells[second] ^= if part.is_multiple_of(3) { 0 } else { self.cells[first] };
                }
                Ok(sum.wrapping_add(self.cells[0]))
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Schema {
    items: Table<u64>,
    notes: Table<Note>,
    cells: Table<u64>,
    tails: Counters,
    heads: Counters,
}

impl Schema {
    fn load(plain: &Plain, placement: &Placement) -> (Database, Self) {
        let mut database = Database::new(&RUNTIME, placement).unwrap();
        let items = database.add_keyed_table(&Vec::from_iter(plain.items.clone().into_iter().rev())).unwrap();
        let notes = database.add_group(items, &Vec::from_iter(plain.notes.clone())).unwrap();
        let cells = database.add_table(&plain.cells).unwrap();
        let [tails, heads] = [&plain.tails, &plain.heads].map(|values| database.add_counters(values).unwrap());
        (database, Self { items, notes, cells, tails, heads })
    }

    fn read(self, database: &Database) -> Plain {
        Plain {
            items: database.entries(self.items).unwrap().into_iter().collect(),
            notes: database.entries(self.notes).unwrap().into_iter().collect(),
            cells: database.to_vec(self.cells).unwrap(),
            tails: database.counters(self.tails).unwrap(),
            heads: database.counters(self.heads).unwrap(),
        }
    }

    fn push(self, procedures: &mut Procedures) -> Procedure<Given, u64> {
        let declare = move |declaration: &mut Declaration, &[key, value]: &Given| {
            for _ in 0..if value.is_multiple_of(4) { 2 } else { 1 } {
                let number = declaration.add(self.tails, key % 3, 1)?;
                declaration.write(self.items, place_in(key % 3, number))?;
            }
            if value.is_multiple_of(7) { Err(declaration.abort(1)) } else { Ok(()) }
        };
        procedures.add("push", declare, move |transaction, &[key, value]| {
            (0..transaction.remaining()).try_for_each(|_| transaction.insert(value))?;
            Ok(transaction.counter(self.tails, key % 3)? as u64)
        })
    }

    fn pop(self, procedures: &mut Procedures) -> Procedure<u32, u64> {
        let declare = move |declaration: &mut Declaration, &queue: &u32| {
            let queue = u64::from(queue);
            if declaration.counter(self.heads, queue)? == declaration.counter(self.tails, queue)? {
                return Err(declaration.abort(2));
            }
            let key = place_in(queue, declaration.add(self.heads, queue, 1)?);
            declaration.write(self.items, key)?;
            declaration.write(self.cells, declaration.get(self.items, key).unwrap_or(&0) % CELLS)
        };
        procedures.add("pop", declare, |transaction, _| {
            transaction.remove()?;
            let (cell, count) = (transaction.key()?, transaction.write::<u64>()?);
            *count = count.wrapping_mul(3).wrapping_add(1);
            Ok(cell)
        })
    }

    fn toggle(self, procedures: &mut Procedures) -> Procedure<Given, u64> {
        let declare = move |declaration: &mut Declaration, &[key, _]: &Given| {
            declaration.write(self.notes, key)?;
            declaration.write(self.items, key)?;
            declaration.read(self.items, key + 1)
        };
        procedures.add("toggle", declare, move |transaction, &[key, value]| {
            match transaction.exists()? {
                false => transaction.insert(note(value))?,
                true if value.is_multiple_of(2) => transaction.remove()?,
                true => transaction.write::<Note>().map(|note| note[74] = note[74].wrapping_add(value as u32))?,
            }
            let seen = transaction.get(self.notes, key).map_or(0, |note| u64::from(note[0]) + u64::from(note[74]));
            match transaction.exists()? {
                _ if value.is_multiple_of(3) => transaction.skip()?,
                true => transaction.remove()?,
                false => transaction.insert(value)?,
            }
            if value.is_multiple_of(5) {
                return Err(transaction.abort(3));
            }
            transaction.commit();
            Ok(if transaction.exists()? { seen ^ transaction.read::<u64>()? } else { seen })
        })
    }

    fn scan(self, procedures: &mut Procedures) -> Procedure<Given, u64> {
        let execute = move |transaction: &mut Transaction, &[key, value]: &Given| {
            let items = transaction.range(self.items, key..=key + value % 40);
            let digest = items.fold(0u64, |digest, (key, item)| digest.wrapping_mul(31).wrapping_add(key ^ item));
            Ok(transaction
                .range(self.cells, value % 20..=u64::MAX)
                .fold(digest, |sum, (_, cell)| sum.wrapping_add(*cell)))
        };
        procedures.add("scan", |_, _| Ok(()), execute)
    }

    fn bump_next(self, procedures: &mut Procedures) -> Procedure<Given, u64> {
        let declare = move |declaration: &mut Declaration, &[key, _]: &Given| {
            let (found, _) = declaration.range(self.items, key..=key + 30).next().ok_or(Abort)?;
            declaration.write(self.items, found)
        };
        procedures.add("bump_next", declare, |transaction, &[_, value]| {
            let (key, item) = (transaction.key()?, transaction.write::<u64>()?);
            *item = item.wrapping_add(value);
            Ok(key)
        })
    }

    fn spread(self, procedures: &mut Procedures) -> Procedure<Given, u64> {
        let declare = move |declaration: &mut Declaration, &[key, value]: &Given| {
            let mut cells = (0..value % 45).flat_map(|part| cells_of_part(key, part));
            cells.try_for_each(|cell| declaration.write(self.cells, cell))?;
            declaration.read(self.cells, 0)
        };
        procedures.add("spread", declare, move |transaction, _| {
            let mut sum = 0u64;
            transaction.side_by_side(transaction.remaining() / 2, 2, |part, index| {
                let cell = part.write::<u64>()?;
                *cell = cell.wrapping_add(1);
                let (first, before) = (*cell, part.get(self.cells, 1).ok_or(Abort)?);
                sum = sum.wrapping_add(first.wrapping_mul(index as u64 + 1)).wrapping_add(*before);
                if index.is_multiple_of(3) { Ok(()) } else { part.write::<u64>().map(|cell| *cell ^= first) }
            })?;
            Ok(sum.wrapping_add(*transaction.read()?))
        })
    }
}

/// A database, and the same in plain maps.
struct Twins {
    database: Database,
    schema: Schema,
    plain: Plain,
    procedures: Procedures<'static>,
    pop: Procedure<u32, u64>,
    /// By [`KINDS`], with a stand-in for `pop`.
    others: [Procedure<Given, u64>; 6],
}

impl Twins {
    fn new(items: u64, placement: &Placement, by_warps: bool) -> Self {
        let (plain, mut all) = (Plain::new(items), Procedures::new());
        let (database, schema) = Schema::load(&plain, placement);
        let (push, pop) = (schema.push(&mut all), schema.pop(&mut all));
        let others = [
            push,
            push,
            schema.toggle(&mut all),
            schema.scan(&mut all),
            schema.bump_next(&mut all),
            schema.spread(&mut all),
        ];
        let source = format!("constexpr bool IS_BY_WARPS = {by_warps};\n{}", include_str!("procedures.cu"));
        // SAFETY: they touch only their records, and all lanes perform each operation.
        let procedures = unsafe { if by_warps { all.for_warps(&source) } else { all.for_threads(&source) } };
        // Compute Sanitizer makes a chain of transactions very slow.
        Self { database, schema, plain, procedures: procedures.patience(Duration::from_secs(60)), pop, others }
    }

    /// Runs a batch on both in the order that the database chose, and gives the transactions that finished in each epoch.
    fn run(&mut self, calls: &[(Kind, Given)], execution: &Execution) -> Vec<Vec<usize>> {
        let Self { database, schema, plain, procedures, pop, others } = self;
        let call = |&(kind, given): &(Kind, Given)| match kind {
            Kind::Pop => pop.call((given[0] % 3) as u32),
            _ => others[kind as usize].call(given),
        };
        let (requests, mut epochs) = (Requests::new(procedures, calls.iter().map(call)).unwrap(), Vec::new());
        let replay = |finished: Finished| {
            let mut found = BTreeMap::from_iter(finished.outcomes(*pop)?);
            others.iter().try_for_each(|&procedure| finished.outcomes(procedure).map(|own| found.extend(own)))?;
            for number in finished.numbers() {
                assert_eq!(
                    found[&number],
                    plain.run(calls[number].0, calls[number].1),
                    "{number}: {:?}",
                    calls[number]
                );
            }
            epochs.push(Vec::from_iter(finished.numbers()));
            assert_eq!(epochs.concat().len() + finished.deferred(), calls.len());
            Ok(())
        };
        procedures.run(database, [requests], &RUNTIME, execution, replay).unwrap();
        assert!(schema.read(database) == *plain && epochs.concat().len() == calls.len());
        epochs
    }
}

on_all_devices!(
    mixed_procedures_give_what_serial_execution_does,
    additions_and_undeclared_reads_defer_nothing,
    only_a_stale_guess_is_deferred,
);

fn mixed_procedures_give_what_serial_execution_does(devices: Devices) {
    let shape = (select(&[0, 40, 2500]), select(&[1, 12, 3000]), select(vec![0, 1, 40, scaled(300), scaled(1200)]));
    check(24, (shape, 1..64usize, 0..4u64), |((items, keys, transactions), kinds, options)| {
        let placement = if options & 2 == 0 || devices == Devices::Cpu { home(devices) } else { Placement::pinned() };
        let mut twins = Twins::new(items, &placement, options & 1 == 0);
        let kinds = Vec::from_iter(KINDS.into_iter().filter(|&kind| kinds >> kind as usize & 1 == 1));
        for batch in 0..3 {
            let random = |number: usize, purpose: u64| scramble(batch << 40 | (number as u64) << 2 | purpose);
            let call = |at| (kinds[random(at, 0) as usize % kinds.len()], [random(at, 1) % keys, random(at, 2) >> 8]);
            twins.run(&Vec::from_iter((0..transactions).map(call)), &Execution::on(devices));
        }
        for key in 0..12 {
            assert_eq!(twins.database.get(twins.schema.items, key), Ok(twins.plain.items.get(&key).copied()));
            assert_eq!(
                twins.database.get(twins.schema.cells, 2 * key),
                Ok(twins.plain.cells.get(2 * key as usize).copied())
            );
        }
    });
}

fn additions_and_undeclared_reads_defer_nothing(devices: Devices) {
    for by_warps in [false, true] {
        let mut twins = Twins::new(0, &home(devices), by_warps);
        let kinds = [Kind::Push, Kind::Scan, Kind::Toggle, Kind::Push, Kind::Spread].into_iter().cycle();
        let calls =
            Vec::from_iter(kinds.zip(0..200).map(|(kind, number)| (kind, [number % 30, scramble(number) >> 8])));
        assert_eq!(twins.run(&calls, &Execution::on(devices)).len(), 1);
    }
}

fn only_a_stale_guess_is_deferred(devices: Devices) {
    use Kind::*;
    for by_warps in [false, true] {
        let (mut twins, execution) = (Twins::new(0, &home(devices), by_warps), Execution::on(devices));
        // The first look-up misses an insert, and the second comes before one.
        let look_ups = [(Toggle, [510, 1]), (BumpNext, [500, 1]), (BumpNext, [600, 1]), (Toggle, [610, 1])];
        assert_eq!(twins.run(&look_ups, &execution), [vec![0, 2, 3], vec![1]]);
        // A guess ends at the record that it found.
        assert_eq!(twins.run(&[(Toggle, [511, 1]), (BumpNext, [500, 1])], &execution), [[0, 1]]);
        // The first pop has added when its guess proves stale, so the second takes its place in the queue.
        let pops = [(Toggle, [1000, 1]), (Pop, [1, 0]), (Pop, [1, 0]), (Pop, [2, 0])];
        assert_eq!(twins.run(&pops, &execution)[0], [0]);
        // A queue that was empty needs another addition than the pop first made.
        assert_eq!(twins.run(&[(Push, [0, 1]), (Pop, [0, 0]), (Push, [0, 1])], &execution), [vec![0, 2], vec![1]]);
    }
}

#[test]
fn a_queue_takes_no_more_memory_as_time_goes_on() {
    let runtime = runtime::Runtime::new().unwrap();
    let (mut database, mut procedures) = (Database::new(&runtime, &Placement::pageable()).unwrap(), Procedures::new());
    let (queue, next) = (database.add_keyed_table::<u64>(&[]).unwrap(), database.add_counters(&[1000]).unwrap());
    let declare = move |declaration: &mut Declaration, (): &()| {
        let number = declaration.add(next, 0, 1)? as u64;
        declaration.write(queue, number).and(declaration.write(queue, number - 1000))
    };
    let shift = procedures.add("shift", declare, |transaction, ()| transaction.insert(7u64).and(transaction.remove()));
    let requests = Requests::new(&procedures, (0..500).map(|_| shift.call(()))).unwrap();
    let mut bytes_after = |batches| {
        let batches = std::iter::repeat_n(&requests, batches);
        procedures.run(&mut database, batches, &runtime, &Execution::on(Devices::Cpu), |_| Ok(())).unwrap();
        runtime.pool(&Placement::pageable()).unwrap().usage().current
    };
    assert!(bytes_after(10) * 2 > bytes_after(100));
    assert_eq!(database.entries(queue).unwrap(), Vec::from_iter((55_000..56_000).map(|key| (key, 7))));
}

#[test]
fn the_procedures_compile() {
    for (by_warps, architecture) in [(false, 75), (true, 90)] {
        let checked = Twins::new(0, &Placement::pageable(), by_warps).procedures.check(architecture);
        checked.unwrap_or_else(|error| panic!("{error}"));
    }
}
