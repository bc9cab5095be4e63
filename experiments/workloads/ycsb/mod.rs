//! `operator = "ycsb"`: epochs of YCSB transactions, planned and executed.

mod transactions;

use std::time::Instant;

use crosslane_operators::{Database, Epoch, Operation, Table};
use crosslane_runtime::memory::{Buffer, Memory};
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

use self::transactions::*;
use super::epochs::{Epochs, PHASES, count};
use super::{Operator, Workload};
use crate::config::{Common, Keys, PlacementKeys};
use crate::data::{Footprint, zipf_keys};
use crate::failure::Result;
use crate::measure::{Bench, Seconds};

const KEYS: &[&str] =
    &["workload", "theta", "records", "transactions", "epochs", "seed", "plan_ahead", "split_fields", "table", "input"];

pub(super) const OPERATOR: Operator = Operator::new("ycsb", KEYS, parse).phases(PHASES);

const MIXES: &[(&str, Mix)] = &[
    ("A", Mix { write_percent: 50, writes_read_first: false }),
    ("B", Mix { write_percent: 5, writes_read_first: false }),
    ("C", Mix { write_percent: 0, writes_read_first: false }),
    ("F", Mix { write_percent: 50, writes_read_first: true }),
];

struct Ycsb {
    mix: Mix,
    theta: f64,
    records: u64,
    epochs: Epochs,
    plans_ahead: bool,
    splits_fields: bool,
}

/// The table, by what has versions.
#[derive(Clone, Copy)]
enum Layout {
    Records(Table<Record>),
    Fields(Table<Field>),
}

impl Layout {
    fn operations(self, &(arguments, records): &Request) -> Vec<Operation> {
        fn declare<R>(table: Table<R>, number: u64, is_write: bool) -> Operation {
            if is_write { table.write(number) } else { table.read(number) }
        }
        match self {
            Self::Records(table) => {
                (0..OPERATIONS).map(|at| declare(table, records[at].into(), arguments.writes(at))).collect()
            }
            Self::Fields(table) => {
                let number =
                    |access: FieldAccess| u64::from(records[access.operation]) * FIELDS as u64 + access.field as u64;
                arguments.field_accesses().map(|access| declare(table, number(access), access.is_write)).collect()
            }
        }
    }

    fn to_vec(self, database: &Database) -> Result<Vec<Record>> {
        Ok(match self {
            Self::Records(table) => database.to_vec(table)?,
            Self::Fields(table) => {
                database.to_vec(table)?.as_chunks::<FIELDS>().0.iter().map(|&it| bytemuck::cast(it)).collect()
            }
        })
    }
}

struct Loaded {
    database: Database,
    table: Layout,
    epochs: Vec<Epoch<Arguments>>,
    /// The same records and transactions, for serial execution.
    serial: Buffer<Record>,
    requests: Vec<Request>,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let theta = keys.get("theta")?.unwrap_or(0.0);
    if !(0.0..=100.0).contains(&theta) {
        return Err(keys.error("theta", "must be from 0 to 100"));
    }
    let (records, epochs) = (count(keys, "records", 1_000_000, u32::MAX.into())?, Epochs::parse(keys, common)?);
    // Each field then counts as a record, and each access to one as an operation.
    let can_split = (2 * OPERATIONS as u64 * epochs.transactions).max(records) * FIELDS as u64 <= u32::MAX.into();
    let splits_fields = keys.get("split_fields")?.unwrap_or(can_split);
    if splits_fields && !can_split {
        return Err(keys.error("split_fields", "that takes at most 429M records, and 21M transactions in an epoch"));
    }
    Ok(Box::new(Ycsb {
        mix: keys.choice("workload", MIXES)?.unwrap_or(MIXES[0].1),
        theta,
        records,
        epochs,
        plans_ahead: keys.get("plan_ahead")?.unwrap_or(true),
        splits_fields,
    }))
}

impl Workload for Ycsb {
    fn footprint(&self, _: &Common) -> Footprint {
        self.memory()
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common) = (bench.runtime, bench.common);
        let Loaded { mut database, table, epochs, mut serial, requests } = bench.load_alone(|| self.load(runtime))?;
        let execute = executor(self.splits_fields).plan_ahead(self.plans_ahead).tuning(common.tuning.clone());
        bench.runs_add_up = true;
        let executed = bench.time(&[], || {
            let mut all = Vec::new();
            let keep = |executed| {
                all.push(executed);
                Ok(())
            };
            Ok(execute.epochs(&mut database, &epochs, runtime, &common.execution, keep)?.map(|()| all))
        })?;

        let chain = |epoch| longest_chain(self.records as usize, epoch);
        self.epochs.record_rates(bench);
        bench.record(
            "chained_transactions",
            requests.par_chunks(self.epochs.transactions as usize).map(chain).map(u64::from).sum::<u64>(),
        );
        let mut times = Vec::new();
        bench.verify(|| {
            // The database has been through every run, so the reference goes through as many.
            let mut expected = Vec::new();
            for _ in 0..database.epochs() / self.epochs.count {
                let start = Instant::now();
                expected = run_serially(serial.as_mut_slice()?, &requests);
                times.push(start.elapsed().as_secs_f64());
            }
            let found = executed.iter().map(|epoch| epoch.to_vec()).collect::<Result<Vec<_>, _>>()?.concat();
            let transaction = first_difference(&found, &expected);
            let record = first_difference(&table.to_vec(&database)?, serial.as_slice()?);
            Ok(match (transaction, record) {
                (Some(transaction), _) => {
                    Err(format!("transaction {transaction} read other values than it does serially"))
                }
                (_, Some(record)) => Err(format!("record {record} is not what serial execution leaves")),
                _ => Ok(()),
            })
        })?;
        if !times.is_empty() {
            bench.record("serial_transactions_per_second", self.epochs.rate(Seconds::of(times).median));
        }
        Ok(())
    }
}

impl Ycsb {
    /// The reference's records with a copy to compare, the transactions, and the two versions.
    fn memory(&self) -> Footprint {
        let twice = 2 * self.records * size_of::<Record>() as u64;
        let requests = self.epochs.total() * if self.splits_fields { 1024 } else { 256 };
        Footprint::default().and(twice + requests, Memory::Pageable).and(twice, self.epochs.table.memory())
    }

    fn load(&self, runtime: &Runtime) -> Result<Loaded> {
        let Epochs { transactions, seed, ref table, ref input, .. } = self.epochs;
        let mut database = Database::new(runtime, &table.resolve(runtime))?;
        let (needed, free) = (self.memory().host, runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free).into());
        }
        let mut serial = runtime.buffer(self.records as usize, &PlacementKeys::default().resolve(runtime))?;
        let records = serial.as_mut_slice()?.par_iter_mut().enumerate();
        records.for_each(|(number, record)| *record = initial_record(seed, number as u64));
        let table = match self.splits_fields {
            true => Layout::Fields(database.add_table(bytemuck::cast_slice(serial.as_slice()?))?),
            false => Layout::Records(database.add_table(serial.as_slice()?)?),
        };

        let keys = zipf_keys(self.epochs.total() * OPERATIONS as u64, self.records, self.theta, seed);
        let requests = keys.as_chunks().0.par_iter().enumerate();
        let requests: Vec<Request> =
            requests.map(|(number, &records)| (Arguments::new(self.mix, seed, number as u64), records)).collect();
        let declare = |request: &Request| (request.0, table.operations(request));
        let epoch = |requests: &[Request]| {
            Epoch::new(&database, requests.iter().map(declare))?.copy_to(runtime, &input.resolve(runtime))
        };
        let epochs = requests.par_chunks(transactions as usize).map(epoch).collect::<Result<_, _>>()?;
        Ok(Loaded { database, table, epochs, serial, requests })
    }
}

fn first_difference<T: PartialEq + Sync>(found: &[T], expected: &[T]) -> Option<usize> {
    (0..expected.len()).into_par_iter().find_first(|&index| found.get(index) != Some(&expected[index]))
}
