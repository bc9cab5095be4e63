//! `operator = "ycsb"`: epochs of YCSB transactions, planned and executed.

use std::time::Instant;

use crosslane_operators::{Database, Epoch, Table};
use crosslane_runtime::memory::{Buffer, Memory, Placement};
use crosslane_runtime::schedule::Devices;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

use super::ycsb_transactions::*;
use super::{Operator, Workload};
use crate::config::{Common, Keys, PlacementKeys};
use crate::data::{Footprint, input_placement, zipf_keys};
use crate::failure::Result;
use crate::measure::{Bench, Seconds};

const KEYS: &[&str] =
    &["workload", "theta", "records", "transactions", "epochs", "seed", "plan_ahead", "table", "input"];

pub(super) const OPERATOR: Operator = Operator::new("ycsb", KEYS, parse).phases(&["plan", "execute"]);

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
    /// In each epoch.
    transactions: u64,
    /// In each sample.
    epochs: u64,
    seed: u64,
    plans_ahead: bool,
    table: PlacementKeys,
    /// Of the transactions.
    input: PlacementKeys,
}

struct Loaded {
    database: Database,
    table: Table<Record>,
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
    let count = |key, usual, most| match keys.positive(key)?.unwrap_or(usual) {
        count if count > most => Err(keys.error(key, format!("must be at most {most}"))),
        count => Ok(count),
    };
    let [_, executing] = common.execution.split(["plan", "execute"])?;
    let usual =
        if executing.devices() == Devices::Gpu { Placement::device(common.first_gpu) } else { Placement::pageable() };
    let table = PlacementKeys::parse_table(keys, "table", common)?.unwrap_or(usual.into());
    Ok(Box::new(Ycsb {
        mix: keys.choice("workload", MIXES)?.unwrap_or(MIXES[0].1),
        theta,
        records: count("records", 1_000_000, u32::MAX.into())?,
        transactions: count("transactions", 100_000, 200_000_000)?,
        epochs: count("epochs", 10, 1_000_000)?,
        seed: keys.get("seed")?.unwrap_or(1),
        plans_ahead: keys.get("plan_ahead")?.unwrap_or(true),
        input: input_placement(keys, common)?.unwrap_or(table.clone()),
        table,
    }))
}

impl Workload for Ycsb {
    fn footprint(&self, _: &Common) -> Footprint {
        self.memory()
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common) = (bench.runtime, bench.common);
        let Loaded { mut database, table, epochs, mut serial, requests } = bench.load_alone(|| self.load(runtime))?;
        let execute = executor().plan_ahead(self.plans_ahead).tuning(common.tuning.clone());
        let executed = bench.time(&[], || {
            let mut all = Vec::new();
            let keep = |executed| {
                all.push(executed);
                Ok(())
            };
            Ok(execute.epochs(&mut database, &epochs, runtime, &common.execution, keep)?.map(|()| all))
        })?;

        let rate = |seconds: f64| (requests.len() as f64 / seconds).round();
        let chains =
            requests.par_chunks(self.transactions as usize).map(|epoch| longest_chain(self.records as usize, epoch));
        bench.measurement.input_rows = requests.len() as u64;
        bench.record("transactions", requests.len());
        bench.record("transactions_per_second", rate(bench.measurement.seconds.median));
        bench.record("chained_transactions", chains.map(u64::from).sum::<u64>());
        for phase in bench.measurement.phases.clone() {
            bench.record(&format!("{}_transactions_per_second", phase.name), rate(phase.seconds));
        }
        let mut times = Vec::new();
        bench.verify(|| {
            // The database has been through every run, so the reference goes through as many.
            let mut expected = Vec::new();
            for _ in 0..database.epochs() / self.epochs {
                let start = Instant::now();
                expected = run_serially(serial.as_mut_slice()?, &requests);
                times.push(start.elapsed().as_secs_f64());
            }
            let found = executed.iter().map(|epoch| epoch.to_vec()).collect::<Result<Vec<_>, _>>()?.concat();
            let transaction = first_difference(&found, &expected);
            let record = first_difference(&database.to_vec(table)?, serial.as_slice()?);
            Ok(match (transaction, record) {
                (Some(transaction), _) => {
                    Err(format!("transaction {transaction} read other values than it does serially"))
                }
                (_, Some(record)) => Err(format!("record {record} is not what serial execution leaves")),
                _ => Ok(()),
            })
        })?;
        if !times.is_empty() {
            bench.record("serial_transactions_per_second", rate(Seconds::of(times).median));
        }
        Ok(())
    }
}

impl Ycsb {
    /// The reference's records with a copy to compare, the transactions, and the two versions.
    fn memory(&self) -> Footprint {
        let (twice, requests) = (2 * self.records * size_of::<Record>() as u64, 256 * self.transactions * self.epochs);
        Footprint::default().and(twice + requests, Memory::Pageable).and(twice, self.table.memory())
    }

    fn load(&self, runtime: &Runtime) -> Result<Loaded> {
        let (placement, transactions) = (self.table.resolve(runtime), self.transactions * self.epochs);
        let mut database = Database::new(runtime, &placement)?;
        let (needed, free) = (self.memory().host, runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free).into());
        }
        let mut serial = runtime.buffer(self.records as usize, &PlacementKeys::default().resolve(runtime))?;
        let records = serial.as_mut_slice()?.par_iter_mut().enumerate();
        records.for_each(|(number, record)| *record = initial_record(self.seed, number as u64));
        let table = database.add_table(serial.as_slice()?)?;

        let keys = zipf_keys(transactions * OPERATIONS as u64, self.records, self.theta, self.seed);
        let requests = keys.as_chunks().0.par_iter().enumerate();
        let requests: Vec<Request> =
            requests.map(|(number, &records)| (Arguments::new(self.mix, self.seed, number as u64), records)).collect();
        let declare = |&(arguments, records): &Request| {
            let declare = move |operation| if arguments.writes(operation) { Table::write } else { Table::read };
            (arguments, (0..OPERATIONS).map(move |operation| declare(operation)(&table, records[operation].into())))
        };
        let epoch = |requests: &[Request]| {
            Epoch::new(&database, requests.iter().map(declare))?.copy_to(runtime, &self.input.resolve(runtime))
        };
        let epochs = requests.par_chunks(self.transactions as usize).map(epoch).collect::<Result<_, _>>()?;
        Ok(Loaded { database, table, epochs, serial, requests })
    }
}

fn first_difference<T: PartialEq + Sync>(found: &[T], expected: &[T]) -> Option<usize> {
    (0..expected.len()).into_par_iter().find_first(|&index| found.get(index) != Some(&expected[index]))
}
