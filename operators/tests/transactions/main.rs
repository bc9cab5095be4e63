//! Epochs of transactions against running them one after another.

#[path = "../common/mod.rs"]
mod common;
mod faults;
mod procedures;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use common::*;
use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Cancel, Devices, Execution};
use crosslane_operators::*;
use proptest::sample::select;

type Small = [u32; 3];
type Large = [u32; 75];

/// Bit `i` of a mask is for operation `i`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Script {
    writes: u64,
    large: u64,
    /// Fewer than were declared, at times.
    performed: u32,
    /// It aborts if its digest is a multiple of this.
    aborts: u32,
}

impl Value for Script {}

/// Every word goes into the digest, and a write then changes one of them by it.
fn read(digest: u32, words: &[u32]) -> u32 {
    words.iter().fold(digest, |digest, word| digest.wrapping_mul(31).wrapping_add(*word))
}

fn write(digest: u32, words: &mut [u32]) -> u32 {
    let digest = read(digest, words);
    words[digest as usize % words.len()] ^= digest | 1;
    digest
}

fn follow(transaction: &mut Transaction, script: &Script) -> Result<u32, Abort> {
    let mut digest = script.performed;
    for operation in 0..script.performed {
        digest = match (script.writes >> operation & 1, script.large >> operation & 1) {
            (0, 0) => read(digest, transaction.read::<Small>()?),
            (0, _) => read(digest, transaction.read::<Large>()?),
            (_, 0) => write(digest, transaction.write::<Small>()?),
            _ => write(digest, transaction.write::<Large>()?),
        };
    }
    if digest.is_multiple_of(script.aborts) { Err(Abort) } else { Ok(digest) }
}

const FOLLOW: &str = "
struct Script { u64 writes, large; u32 performed, aborts; };
template <u32 WORDS>
u32 perform(Transaction& transaction, u32 digest, bool writes) {
  struct Record { u32 words[WORDS]; };
  Record* record = writes ? &transaction.write<Record>() : const_cast<Record*>(&transaction.read<Record>());
  if (transaction.lane() > 0) return 0;
  for (u32 word : record->words) digest = digest * 31 + word;
  if (writes) record->words[digest % WORDS] ^= digest | 1;
  return digest;
}
bool follow(Transaction& transaction, const Script& script, u32& digest) {
  digest = script.performed;
  for (u32 i = 0; i < script.performed; ++i) {
    const bool writes = script.writes >> i & 1;
    digest = script.large >> i & 1 ? perform<75>(transaction, digest, writes) : perform<3>(transaction, digest, writes);
  }
  return digest % script.aborts != 0;
}";

fn follower(by_warps: bool) -> Execute<'static, Script, u32> {
    // SAFETY: it touches only its records, and all lanes perform each operation.
    let on_gpu = unsafe { (if by_warps { CudaProcedure::for_warps } else { CudaProcedure::new })(FOLLOW, "follow") };
    // Compute Sanitizer makes a chain of transactions very slow.
    Execute::new(follow, Some(&on_gpu)).patience(Duration::from_secs(60))
}

/// A database, and the same records for serial execution.
struct Twins {
    database: Database,
    tables: (Table<Small>, Table<Large>),
    serial: [Vec<Vec<u32>>; 2],
}

impl Twins {
    fn new(records: u64, placement: &Placement) -> Self {
        let small = Vec::from_iter((0..records).map(|record| truncate::<Small>(scramble(record))));
        let large = Vec::from_iter((0..records).map(|record| truncate::<Large>(scramble(!record))));
        let mut database = Database::new(&RUNTIME, placement).unwrap();
        let tables = (database.add_table(&small).unwrap(), database.add_table(&large).unwrap());
        Self {
            database,
            tables,
            serial: [small.iter().map(Vec::from).collect(), large.iter().map(Vec::from).collect()],
        }
    }

    /// Makes an epoch, runs it serially, and gives its outputs.
    fn epoch(&mut self, transactions: u64, most_operations: u64, seed: u64) -> (Epoch<Script>, Vec<Option<u32>>) {
        let (mut all, mut outputs, records) = (Vec::new(), Vec::new(), self.serial[0].len() as u64);
        for number in 0..transactions {
            let random = |purpose: u64| scramble(seed << 40 | number << 8 | purpose);
            let declared = random(64) % (most_operations + 1);
            let performed = declared.min(random(65) % (4 * most_operations)) as u32;
            let script = Script { writes: random(66), large: random(67), performed, aborts: 5 };
            let named =
                Vec::from_iter((0..declared).map(|index| {
                    (script.large >> index & 1, random(index) % records, script.writes >> index & 1 == 1)
                }));
            let (mut digest, mut undo) = (performed, Vec::new());
            for &(table, record, is_write) in &named[..performed as usize] {
                let words = &mut self.serial[table as usize][record as usize];
                undo.push((table as usize, record as usize, words.clone()));
                digest = if is_write { write(digest, words) } else { read(digest, words) };
            }
            outputs.push(Some(digest).filter(|digest| !digest.is_multiple_of(script.aborts)));
            for (table, record, words) in undo.into_iter().rev().filter(|_| outputs[number as usize].is_none()) {
                self.serial[table][record] = words;
            }
            let (small, large) = self.tables;
            let declare = move |(table, record, is_write)| match (table, is_write) {
                (0, false) => small.read(record),
                (0, true) => small.write(record),
                (_, false) => large.read(record),
                (_, true) => large.write(record),
            };
            all.push((script, named.into_iter().map(declare)));
        }
        (Epoch::new(&self.database, all).unwrap(), outputs)
    }

    #[track_caller]
    fn assert_same(&self) {
        assert!(self.database.to_vec(self.tables.0).unwrap().iter().eq(self.serial[0].iter().map(|words| &words[..])));
        assert!(self.database.to_vec(self.tables.1).unwrap().iter().eq(self.serial[1].iter().map(|words| &words[..])));
    }
}

fn home(devices: Devices) -> Placement {
    if devices == Devices::Gpu { Placement::device(0) } else { Placement::pageable() }
}

fn epochs_give_what_serial_execution_does(devices: Devices) {
    let shape = (
        select(&[1, 2, 50, 5000]),
        select(vec![0, 1, 33, scaled(700) as u64, scaled(4000) as u64]),
        select(&[1, 6, 64]),
    );
    check(
        20,
        (Setting::strategy(devices), shape, 0..8u64),
        |(setting, (records, transactions, operations), options)| {
            let placement =
                if options & 4 == 0 || devices == Devices::Cpu { home(devices) } else { Placement::pinned() };
            let mut twins = Twins::new(records, &placement);
            let (epochs, expected): (Vec<_>, Vec<_>) =
                (0..4).map(|seed| twins.epoch(transactions, operations, seed)).unzip();
            let epochs = epochs.iter().zip(setting.placements.iter().cycle());
            let epochs = epochs.map(|(epoch, placement)| epoch.copy_to(&RUNTIME, placement).unwrap());
            let execute = follower(options & 1 == 0).plan_ahead(options & 2 == 0).tuning(setting.tuning);
            let (execution, mut found) = (setting.execution.gpu_memory(32 << 20), Vec::new());
            let keep = |executed: Executed<u32>| executed.to_vec().map(|outputs| found.push(outputs));
            execute.epochs(&mut twins.database, epochs, &RUNTIME, &execution, keep).unwrap();
            assert!(found == expected && twins.database.epochs() == 4);
            twins.assert_same();
        },
    );
}

fn a_failed_epoch_leaves_no_trace(devices: Devices) {
    for by_warps in [false, true] {
        let (mut twins, execution, execute) =
            (Twins::new(20, &home(devices)), Execution::on(devices), follower(by_warps));
        let (small, large) = twins.tables;
        let misuses = [vec![], vec![small.read(0)], vec![large.write(0)]];
        for (seed, misuse) in (0..).zip(misuses) {
            let script = Script { writes: 1, large: 0, performed: 1, aborts: u32::MAX };
            let declared = |number: u64| if number == 250 { misuse.clone() } else { vec![small.write(number % 20)] };
            let failing = Epoch::new(&twins.database, (0..300).map(|number| (script, declared(number)))).unwrap();
            let error = execute.run(&mut twins.database, &failing, &RUNTIME, &execution).unwrap_err();
            assert!(error.to_string().contains("transaction 250 did not keep to its declared"), "{error}");
            twins.assert_same();

            let (epoch, expected) = twins.epoch(300, 6, seed);
            let executed = execute.run(&mut twins.database, &epoch, &RUNTIME, &execution).unwrap().value;
            assert!(executed.to_vec().unwrap() == expected && twins.database.epochs() == seed + 1);
            twins.assert_same();
        }
    }
}

on_all_devices!(
    epochs_give_what_serial_execution_does,
    a_failed_epoch_leaves_no_trace,
    a_record_of_another_type_and_the_same_size_fails_the_epoch
);

fn a_record_of_another_type_and_the_same_size_fails_the_epoch(devices: Devices) {
    let placement = if devices == Devices::Gpu { Placement::device(0) } else { Placement::pageable() };
    let mut database = Database::new(&RUNTIME, &placement).unwrap();
    let table = database.add_table(&[1.5f64]).unwrap();
    let epoch = Epoch::new(&database, [(1u32, [table.write(0)])]).unwrap();
    let source = "struct None {}; bool add(Transaction& t, const u32& n, None&) { return t.write<u64>() += n; }";
    // SAFETY: it touches only its record.
    let on_gpu = unsafe { CudaProcedure::new(source, "add") };
    let add = |transaction: &mut Transaction, n: &u32| transaction.write::<u64>().map(|sum| *sum += u64::from(*n));
    let failed = Execute::new(add, Some(&on_gpu)).run(&mut database, &epoch, &RUNTIME, &Execution::on(devices));
    assert!(matches!(failed, Err(Error::Invalid(message)) if message.contains("record types")));
    assert_eq!(database.to_vec(table).unwrap(), [1.5]);
}

#[test]
fn an_epoch_that_changes_after_its_plan_is_refused() {
    struct Fickle([Epoch<u32>; 2], AtomicBool);

    impl std::borrow::Borrow<Epoch<u32>> for Fickle {
        fn borrow(&self) -> &Epoch<u32> {
            &self.0[usize::from(self.1.swap(true, Relaxed))]
        }
    }
    let (mut database, table, planned) = counter(&RUNTIME, &Placement::pageable(), 1);
    let longer = Epoch::new(&database, (0..1000).map(|number| (number, [table.write(0)]))).unwrap();
    let (fickle, cpu) = (Fickle([planned, longer], AtomicBool::new(false)), Execution::on(Devices::Cpu));
    let failed = Execute::new(count, None).epochs(&mut database, [fickle], &RUNTIME, &cpu, |_| Ok(()));
    assert!(matches!(failed, Err(Error::Invalid(message)) if message.contains("one epoch to plan")));
    assert_eq!(database.to_vec(table).unwrap(), [0]);
}

/// A counter at 0, and so many transactions that each write it. Their argument is their number.
fn counter(runtime: &Runtime, placement: &Placement, transactions: u32) -> (Database, Table<u32>, Epoch<u32>) {
    let mut database = Database::new(runtime, placement).unwrap();
    let table = database.add_table(&[0u32]).unwrap();
    let epoch = Epoch::new(&database, (0..transactions).map(|number| (number, [table.write(0)]))).unwrap();
    (database, table, epoch)
}

fn count(transaction: &mut Transaction, _: &u32) -> Result<(), Abort> {
    transaction.write::<u32>().map(|counter| *counter += 1)
}

#[test]
fn a_panic_or_a_cancellation_fails_only_its_epoch() {
    let (mut database, table, epoch) = counter(&RUNTIME, &Placement::pageable(), 1000);
    let (cancel, cpu) = (Cancel::default(), Execution::on(Devices::Cpu));
    let stoppers: [(&(dyn Fn() + Sync), _); 2] =
        [(&|| panic!("oops"), Error::Panicked("oops".to_owned())), (&|| cancel.cancel(), Error::Cancelled)];
    for (done, (stop, expected)) in (1..).zip(stoppers) {
        let stopping = |transaction: &mut Transaction, number: &u32| {
            count(transaction, number).inspect(|()| (*number == 500).then(stop).unwrap_or(()))
        };
        let stopped =
            Execute::new(stopping, None).run(&mut database, &epoch, &RUNTIME, &cpu.clone().cancel_with(cancel.clone()));
        assert_eq!(stopped.unwrap_err(), expected);
        Execute::new(count, None).run(&mut database, &epoch, &RUNTIME, &cpu).unwrap();
        assert_eq!(database.to_vec(table).unwrap(), [done * 1000]);
    }
}

#[test]
fn a_wait_on_a_cpu_ends_in_an_error() {
    // Two workers, whatever the machine.
    let runtime = Runtime::with_topology(runtime::topology::Topology::synthetic("numa:1 core:2 pu:1").unwrap());
    let ((mut database, table, epoch), has_given_up) =
        (counter(&runtime, &Placement::pageable(), 2), AtomicBool::new(false));
    let stalling = |transaction: &mut Transaction, number: &u32| {
        while *number == 0 && !has_given_up.load(Relaxed) {
            std::thread::yield_now();
        }
        count(transaction, number).inspect_err(|Abort| has_given_up.store(true, Relaxed))
    };
    let execute = Execute::new(stalling, None).patience(Duration::from_millis(20));
    let error = execute.run(&mut database, &epoch, &runtime, &Execution::on(Devices::Cpu)).unwrap_err();
    assert!(matches!(&error, Error::TimedOut(message) if message.contains("transaction 1 waited 20ms")), "{error}");
    assert_eq!(database.to_vec(table).unwrap(), [0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_wait_on_a_gpu_ends_in_an_error() {
    let source = "struct None {};
        bool stall(Transaction& transaction, const u32& number, None&) {
          for (const u64 start = nanoseconds(); number == 0 && nanoseconds() - start < 300'000'000;) __nanosleep(1000);
          return ++transaction.write<u32>();
        }";
    // SAFETY: it returns, and touches only its record.
    let execute = Execute::new(count, Some(&unsafe { CudaProcedure::new(source, "stall") }));
    let ((mut database, table, epoch), gpu) = (counter(&RUNTIME, &Placement::device(0), 1000), Execution::default());
    execute.run(&mut database, &epoch, &RUNTIME, &gpu).unwrap();
    let stalled = execute.patience(Duration::from_millis(5)).run(&mut database, &epoch, &RUNTIME, &gpu);
    assert!(matches!(stalled, Err(Error::TimedOut(_))));
    assert_eq!(database.to_vec(table).unwrap(), [1000]);
}

#[test]
fn what_cannot_run_is_refused_beforehand() {
    let (runtime, host, cpu) = (Runtime::new().unwrap(), Placement::pageable(), Execution::on(Devices::Cpu));
    let ((mut database, table, epoch), (other, foreign, _)) =
        (counter(&runtime, &host, 20_000), counter(&runtime, &host, 0));
    let refusal = |operation| Epoch::new(&database, [((), vec![]), ((), vec![operation])]).unwrap_err().to_string();
    assert_eq!(refusal(table.read(1)), "transaction 1 names record 1 of table 0, which has 1 records");
    assert!(refusal(foreign.read(0)).contains("another database") && database.to_vec(foreign).is_err());

    let execute =
        Execute::new(|_: &mut Transaction, _: &u32| -> Result<(), _> { unreachable!("nothing may run") }, None);
    let foreign_epoch = Epoch::new(&other, [(0, [foreign.write(0)])]).unwrap();
    assert!(
        execute
            .run(&mut database, &foreign_epoch, &runtime, &cpu)
            .unwrap_err()
            .to_string()
            .contains("another database")
    );
    database.add_table(&[[0u64; 512]]).unwrap();
    runtime.pool(&host).unwrap().set_limit(Some(8 << 20));
    assert!(matches!(execute.run(&mut database, &epoch, &runtime, &cpu), Err(Error::OutOfMemory { .. })));
    assert_eq!((database.to_vec(table).unwrap(), database.epochs()), (vec![0], 0));
}

#[test]
fn a_mistake_in_a_procedure_is_found_without_a_gpu() {
    let check = |arguments: &str, body: &str| {
        let source = format!("bool f(Transaction& transaction, const {arguments}&, int&) {{\n{body}\n}}");
        // SAFETY: it never runs.
        unsafe { CudaProcedure::<i32, i32>::new(&source, "f") }.check(90).map_err(|error| error.to_string())
    };
    assert_eq!(check("int", "return transaction.read<int>();"), Ok(()));
    assert!(check("int", "return balance;").unwrap_err().contains("procedure.cu(2)"));
    assert!(check("double", "return true;").unwrap_err().contains("not laid out as the Rust type is"));
}
