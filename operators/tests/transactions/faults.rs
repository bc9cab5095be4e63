//! Procedures that break the rules, and tables that are full.

use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::*;

use crate::common::*;
use crate::{home, on_all_devices};

/// Each transaction counts itself and inserts a record. Its argument says what it then does wrong, if anything.
const SOURCE: &str = "
constexpr Table<u64> LOG{0}, CELLS{1};
constexpr Counters COUNTS{0};
struct Nothing {};
namespace misbehave {
bool declare(Declaration& declaration, const u32& fault) {
  declaration.write(LOG, declaration.add(COUNTS, 0, 1));
  declaration.write(LOG, ~0ull);
  if (fault == 1) declaration.read(CELLS, 1);
  if (fault == 2) declaration.add(COUNTS, 40, 1);
  if (fault == 3) declaration.add(COUNTS, 0, 0x7fffffffffffffff);
  for (u32 index = 1; fault == 4 && index < 40; ++index) declaration.add(COUNTS, index, 1);
  return true;
}
bool execute(Transaction& transaction, const u32& fault, Nothing&) {
  transaction.side_by_side(2, 1, [&](Part& part, u32 index) {
    if (index == 0) part.insert(u64(fault));
    else if (fault == 5) part.write<u64>();
    else if (fault == 6) part.read<u64>();
  });
  return fault != 7;
}
}";

const FAULTS: [&str; 7] = [
    "a numbered record or a counter that its database lacks",
    "a numbered record or a counter that its database lacks",
    "took a counter past 64 bits",
    "added to more than 32 counters",
    "a record that does not exist",
    "did not keep to its declared operations",
    "aborted after it had committed, or had added to a counter",
];

struct Log {
    database: Database,
    log: Table<u64>,
    counts: Counters,
    procedures: Procedures<'static>,
    misbehave: Procedure<u32, ()>,
}

impl Log {
    fn new(runtime: &Runtime, placement: &Placement) -> Self {
        let (mut database, mut procedures) = (Database::new(runtime, placement).unwrap(), Procedures::new());
        let (log, cells) = (database.add_keyed_table::<u64>(&[]).unwrap(), database.add_table(&[0u64]).unwrap());
        let counts = database.add_counters(&[0; 40]).unwrap();
        let declare = move |declaration: &mut Declaration, &fault: &u32| {
            let number = declaration.add(counts, 0, 1)?;
            declaration.write(log, number as u64).and(declaration.write(log, u64::MAX))?;
            match fault {
                1 => declaration.read(cells, 1),
                2 => declaration.add(counts, 40, 1).map(drop),
                3 => declaration.add(counts, 0, i64::MAX).map(drop),
                4 => (1..40).try_for_each(|index| declaration.add(counts, index, 1).map(drop)),
                8 => panic!("oops"),
                _ => Ok(()),
            }
        };
        let misbehave = procedures.add("misbehave", declare, |transaction, &fault| {
            transaction.side_by_side(2, 1, |part, index| match (index, fault) {
                (0, _) => part.insert(u64::from(fault)),
                (_, 5) => part.write::<u64>().map(drop),
                (_, 6) => part.read::<u64>().map(drop),
                _ => Ok(()),
            })?;
            if fault == 7 { Err(Abort) } else { Ok(()) }
        });
        // SAFETY: it touches only its records, and all lanes perform each operation.
        Self { database, log, counts, procedures: unsafe { procedures.for_warps(SOURCE) }, misbehave }
    }

    /// The last of so many transactions has the fault.
    fn run(&mut self, transactions: usize, fault: u32, runtime: &Runtime, devices: Devices) -> Result<()> {
        let faults = std::iter::repeat_n(0, transactions - 1).chain([fault]);
        let requests = Requests::new(&self.procedures, faults.map(|fault| self.misbehave.call(fault)))?;
        self.procedures.run(&mut self.database, [requests], runtime, &Execution::on(devices), |_| Ok(())).map(drop)
    }

    #[track_caller]
    fn assert_has(&self, records: u64) {
        assert!(self.database.entries(self.log).unwrap().into_iter().eq((0..records).map(|key| (key, 0))));
        assert_eq!(self.database.counters(self.counts).unwrap()[..2], [records as i64, 0]);
    }
}

on_all_devices!(a_fault_is_named_and_leaves_no_trace, any_allocation_of_a_growing_epoch_may_fail);

fn a_fault_is_named_and_leaves_no_trace(devices: Devices) {
    let mut log = Log::new(&RUNTIME, &home(devices));
    for (fault, message) in (1..).zip(FAULTS) {
        let error = log.run(40, fault, &RUNTIME, devices).unwrap_err().to_string();
        assert!(error.starts_with("transaction 39 ") && error.contains(message), "{error}");
        log.assert_has(30 * u64::from(fault - 1));
        log.run(30, 0, &RUNTIME, devices).unwrap();
    }
    log.assert_has(210);
}

fn any_allocation_of_a_growing_epoch_may_fail(devices: Devices) {
    let (runtime, placement) = (Runtime::new().unwrap(), home(devices));
    let (pool, mut was_full) = (runtime.pool(&placement).unwrap(), false);
    for nth in 1.. {
        let mut log = Log::new(&runtime, &placement);
        log.run(3, 0, &runtime, devices).unwrap();
        pool.fail_allocation(nth);
        let outcome = log.run(20, 0, &runtime, devices);
        if pool.fail_allocation(0) > 0 {
            break;
        }
        if let Err(error) = outcome {
            assert!(error.to_string().contains(&format!("out of {} memory", placement.memory)), "{error}");
            was_full |= error.to_string().starts_with("table 0 is full");
            log.assert_has(3);
            log.run(20, 0, &runtime, devices).unwrap();
        }
        log.assert_has(23);
    }
    assert!(was_full);
}

#[test]
fn a_panic_in_a_declaration_fails_only_its_epoch() {
    let mut log = Log::new(&RUNTIME, &Placement::pageable());
    assert_eq!(log.run(900, 8, &RUNTIME, Devices::Cpu), Err(Error::Panicked("oops".to_owned())));
    log.run(5, 0, &RUNTIME, Devices::Cpu).unwrap();
    log.assert_has(5);
}

#[test]
fn a_declaration_that_never_settles_is_an_error() {
    let (mut database, mut procedures) = (Database::new(&RUNTIME, &Placement::pageable()).unwrap(), Procedures::new());
    let (counts, calls) = (database.add_counters(&[0]).unwrap(), std::sync::atomic::AtomicI64::new(1));
    let declare = move |declaration: &mut Declaration, (): &()| {
        declaration.add(counts, 0, calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed)).map(drop)
    };
    let fickle = procedures.add("fickle", declare, |_, ()| Ok(()));
    let requests = Requests::new(&procedures, [fickle.call(())]).unwrap();
    let error = procedures.run(&mut database, [requests], &RUNTIME, &Execution::default(), |_| Ok(())).unwrap_err();
    assert_eq!(error.to_string(), "transaction 0 made other additions each time that it was declared");
    assert_eq!(database.counters(counts).unwrap(), [0]);
}

#[test]
fn what_does_not_belong_together_is_refused() {
    let [mut own, other] = [(); 2].map(|()| Log::new(&RUNTIME, &Placement::pageable()));
    let refusal = |outcome: Result<()>| outcome.unwrap_err().to_string();
    let database = &mut own.database;
    assert_eq!(refusal(database.add_keyed_table(&[(4, 0u8), (4, 1)]).map(drop)), "two records have the key 4");
    assert_eq!(refusal(database.add_group(own.log, &[(4, 0u8)]).map(drop)), "the table of the group has no key 4");
    assert!(refusal(Epoch::new(database, [((), [own.log.read(0)])]).map(drop)).contains("only `Procedures` can use"));
    assert!(refusal(database.counters(other.counts).map(drop)).contains("another database"));
    assert!(refusal(Requests::new(&own.procedures, [other.misbehave.call(0)]).map(drop)).contains("another set"));

    let mut run = |procedures: &Procedures| {
        let requests = Requests::new(&other.procedures, [other.misbehave.call(0)])?;
        procedures.run(database, [requests], &RUNTIME, &Execution::default(), |_| Ok(())).map(drop)
    };
    assert!(refusal(run(&own.procedures)).contains("made for other procedures"));
    assert!(refusal(run(&other.procedures)).contains("that its database lacks"));
}
