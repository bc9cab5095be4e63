//! `operator = "ycsb"`: epochs of YCSB transactions, planned and executed.

use std::path::Path;
use std::time::Instant;

use crosslane_operators::{Database, Epoch, Table};
use crosslane_runtime::memory::{Buffer, Memory, Placement};
use crosslane_runtime::schedule::Devices;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;
use serde_json::json;

use super::ycsb_transactions::*;
use super::{Operator, Workload};
use crate::config::{Common, Count, Keys, PlacementKeys};
use crate::data::zipf_keys;
use crate::failure::Result;
use crate::measure::{Bench, Measurement};

pub(super) const OPERATOR: Operator = Operator {
    keys: &["workload", "theta", "records", "transactions", "epochs", "seed", "plan_ahead", "table", "input"],
    phases: &["plan", "execute"],
    parse,
};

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

fn parse(keys: &Keys, common: &Common, _: &Path) -> Result<Box<dyn Workload>> {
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
        seed: keys.get("seed")?.map_or(1, |Count(seed)| seed),
        plans_ahead: keys.get("plan_ahead")?.unwrap_or(true),
        input: PlacementKeys::parse_table(keys, "input", common)?.unwrap_or(table.clone()),
        table,
    }))
}

impl Workload for Ycsb {
    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        let (runtime, common) = (bench.runtime, bench.common);
        let Loaded { mut database, table, epochs, mut serial, requests } = bench.load(|| self.load(runtime))?;
        let execute = executor().plan_ahead(self.plans_ahead).tuning(common.tuning.clone());
        let (executed, mut measurement) = bench.time(&[], || {
            let mut all = Vec::new();
            let keep = |executed| {
                all.push(executed);
                Ok(())
            };
            let report = execute.epochs(&mut database, &epochs, runtime, &common.execution, keep)?.report;
            Ok((all, report))
        })?;

        let rate = |seconds: f64| (requests.len() as f64 / seconds).round();
        let chains =
            requests.par_chunks(self.transactions as usize).map(|epoch| longest_chain(self.records as usize, epoch));
        let mut result = json!({
            "transactions": requests.len(),
            "transactions_per_second": rate(measurement.seconds.median),
            "chained_transactions": chains.map(u64::from).sum::<u64>(),
        });
        for phase in &measurement.phases {
            result[format!("{}_transactions_per_second", phase.name)] = rate(phase.seconds).into();
        }
        bench.verify(&mut measurement, || {
            // The database has been through every run, so the reference goes through as many.
            let (mut expected, mut times) = (Vec::new(), Vec::new());
            for _ in 0..database.epochs() / self.epochs {
                let start = Instant::now();
                expected = run_serially(serial.as_mut_slice()?, &requests);
                times.push(start.elapsed());
            }
            times.sort_unstable();
            result["serial_transactions_per_second"] = rate(times[times.len() / 2].as_secs_f64()).into();
            let found = executed.iter().map(|epoch| epoch.to_vec()).collect::<Result<Vec<_>, _>>()?.concat();
            Ok(
                match (
                    first_difference(&found, &expected),
                    first_difference(&database.to_vec(table)?, serial.as_slice()?),
                ) {
                    (Some(transaction), _) => {
                        Err(format!("transaction {transaction} read other values than it does serially"))
                    }
                    (_, Some(record)) => Err(format!("record {record} is not what serial execution leaves")),
                    _ => Ok(()),
                },
            )
        })?;
        Ok(Measurement { input_rows: requests.len() as u64, result, ..measurement })
    }
}

impl Ycsb {
    fn load(&self, runtime: &Runtime) -> Result<Loaded> {
        let (placement, transactions) = (self.table.resolve(runtime), self.transactions * self.epochs);
        let mut database = Database::new(runtime, &placement)?;
        // The reference's records, a copy to compare, and perhaps the two versions.
        let copies = if placement.memory.is_host_accessible() { 4 } else { 2 };
        let (needed, free) =
            (copies * self.records * size_of::<Record>() as u64 + 256 * transactions, runtime.free_host_memory());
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
