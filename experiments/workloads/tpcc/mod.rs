//! `operator = "tpcc"`: the transactions of TPC-C, with no terminals, think times or durability.

mod consistency;
mod dice;
mod inputs;
mod population;
mod procedures;
mod rows;
mod schema;
mod serial;

use std::time::{Duration, Instant};

use crosslane_operators::{Database, Finished, Requests};
use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

use self::inputs::{Input, Mix};
use self::procedures::Terminal;
use self::rows::{Books, Catalogue};
use self::schema::Schema;
use self::serial::Serial;
use super::epochs::{Epochs, PHASES, count};
use super::{Operator, Workload};
use crate::config::{Common, Keys};
use crate::data::Footprint;
use crate::failure::Result;
use crate::measure::{Bench, Verdict};

const KEYS: &[&str] = &["warehouses", "mix", "transactions", "epochs", "seed", "table", "input"];

pub(super) const OPERATOR: Operator = Operator::new("tpcc", KEYS, parse).phases(PHASES);

const MIXES: &[(&str, Mix)] = &[("full", [45, 43, 4, 4, 4]), ("new-order-payment", [50, 50, 0, 0, 0])];

/// With more, the rows that a run starts from would leave a database no room to grow.
const MOST_WAREHOUSES: u64 = 2000;

struct Tpcc {
    warehouses: u32,
    mix: Mix,
    epochs: Epochs,
    /// The rows of each run stay in the database.
    runs: u64,
}

struct Loaded {
    database: Database,
    schema: Schema,
    terminal: Terminal,
    batches: Vec<Requests>,
    /// The same rows and requests, for serial execution.
    catalogue: Catalogue,
    books: Books,
    inputs: Vec<Input>,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    Ok(Box::new(Tpcc {
        warehouses: count(keys, "warehouses", 1, MOST_WAREHOUSES)? as u32,
        mix: keys.choice("mix", MIXES)?.unwrap_or(MIXES[0].1),
        epochs: Epochs::parse(keys, common)?,
        runs: common.warmup.saturating_add(common.repetitions).saturating_add(1),
    }))
}

impl Workload for Tpcc {
    fn footprint(&self, _: &Common) -> Footprint {
        self.memory()
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common) = (bench.runtime, bench.common);
        let mut loaded = bench.load_alone(|| self.load(runtime))?;
        loaded.terminal.procedures = loaded.terminal.procedures.tuning(common.tuning.clone());
        // The reference must go through every run in the same order as the database has.
        let mut history = Vec::new();
        bench.runs_add_up = true;
        let of_last_run = bench.time(&[], || {
            let (Loaded { database, terminal, batches, .. }, first) = (&mut loaded, history.len());
            let keep = |epoch| {
                history.push(epoch);
                Ok(())
            };
            Ok(terminal
                .procedures
                .run(database, &*batches, runtime, &common.execution, keep)?
                .map(|()| first..history.len()))
        })?;

        let last_run = &history[of_last_run];
        let replies = last_run.iter().map(|epoch| loaded.terminal.replies(epoch)).collect::<Result<Vec<_>>>()?;
        self.epochs.record_rates(bench);
        bench.record("rolled_back", replies.iter().flatten().filter(|(_, reply)| reply.is_err()).count());
        bench.record("deferred", last_run.iter().map(Finished::deferred).sum::<usize>());
        bench.record("epochs", last_run.len());
        let (runs, mut serial_time) = (history.iter().filter(|epoch| epoch.deferred() == 0).count(), Duration::ZERO);
        bench.verify(|| self.verify(loaded, &history, &mut serial_time))?;
        if !serial_time.is_zero() {
            let seconds = serial_time.as_secs_f64() * self.epochs.count as f64 / runs as f64;
            bench.record("serial_transactions_per_second", self.epochs.rate(seconds));
        }
        Ok(())
    }
}

impl Tpcc {
    /// On the host are the reference's rows with a copy to compare, and the requests. The database has two versions of each
    /// row, room for more rows, and for a moment both the old and the new memory of a table that grows.
    fn memory(&self) -> Footprint {
        let (warehouses, all) = (u64::from(self.warehouses), self.epochs.total().saturating_mul(self.runs));
        let size = |for_warehouse: u64, for_transaction| {
            (for_warehouse * warehouses).saturating_add(all.saturating_mul(for_transaction))
        };
        Footprint::default()
            .and(size(170 << 20, 1200), Memory::Pageable)
            .and(self.epochs.total() * 320, Memory::Pageable)
            .and(size(210 << 20, 2200), self.epochs.table.memory())
    }

    fn load(&self, runtime: &Runtime) -> Result<Loaded> {
        let (warehouses, mix, epochs, seed) = (self.warehouses, self.mix, &self.epochs, self.epochs.seed);
        let mut database = Database::new(runtime, &epochs.table.resolve(runtime))?;
        let (needed, free) = (self.memory().host, runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free).into());
        }
        let (catalogue, books) = (population::catalogue(warehouses, seed), population::books(warehouses, seed));
        let schema = Schema::load(&mut database, &catalogue, &books)?;
        let (terminal, place) = (Terminal::new(schema), epochs.input.resolve(runtime));
        let inputs: Vec<_> =
            (0..epochs.total()).into_par_iter().map(|number| Input::draw(mix, warehouses, seed, number)).collect();
        let batch = |inputs: &[Input]| {
            Requests::new(&terminal.procedures, inputs.iter().map(|input| terminal.request(input)))?
                .copy_to(runtime, &place)
        };
        let batches = inputs.par_chunks(epochs.transactions as usize).map(batch).collect::<Result<_, _>>()?;
        Ok(Loaded { database, schema, terminal, batches, catalogue, books, inputs })
    }

    fn verify(&self, loaded: Loaded, history: &[Finished], serial_time: &mut Duration) -> Result<Verdict> {
        let Loaded { database, schema, terminal, catalogue, books, inputs, .. } = loaded;
        let (mut serial, mut finished) = (Serial::new(&catalogue, books), Vec::new());
        for epoch in history {
            let (replies, start) = (terminal.replies(epoch)?, Instant::now());
            let batch = inputs.chunks(self.epochs.transactions as usize).nth(epoch.batch()).unwrap_or_default();
            for (&number, found) in &replies {
                let expected = serial.run(&batch[number]);
                if *found != expected {
                    return Ok(Err(format!("{:?} gives {found:?}, and serially {expected:?}", batch[number])));
                }
            }
            *serial_time += start.elapsed();
            finished.extend(replies.into_keys());
            if epoch.deferred() == 0 {
                finished.sort_unstable();
                if !finished.drain(..).eq(0..batch.len()) {
                    return Ok(Err(format!("not every transaction of batch {} has finished once", epoch.batch())));
                }
            }
        }
        let books = schema.books(&database)?;
        Ok(match consistency::broken_conditions(&books)[..] {
            [first, ..] => Err(format!("the database breaks consistency condition {first}")),
            [] if books != serial.books => Err("the database is not what serial execution leaves".to_owned()),
            [] => Ok(()),
        })
    }
}

#[cfg(test)]
mod tests {
    use crosslane_runtime::memory::Placement;
    use crosslane_runtime::schedule::Execution;

    use super::*;

    /// Gives what came of a delivery at each point, which is the number of districts that it served.
    fn deliver_until_no_order_is_left(placement: Placement) -> Vec<u32> {
        let (table, input) = (placement.clone().into(), placement.into());
        let epochs = Epochs { transactions: 600, count: 2, seed: 1, table, input };
        let (tpcc, runtime) = (Tpcc { warehouses: 1, mix: [7, 0, 2, 90, 1], epochs, runs: 1 }, Runtime::new().unwrap());
        let (mut loaded, mut history) = (tpcc.load(&runtime).unwrap(), Vec::new());
        let keep = |epoch| {
            history.push(epoch);
            Ok(())
        };
        let Loaded { database, terminal, batches, inputs, .. } = &mut loaded;
        terminal.procedures.run(database, &*batches, &runtime, &Execution::default(), keep).unwrap();
        let mut served = Vec::new();
        for epoch in &history {
            let is_delivery = |number: usize| matches!(inputs[600 * epoch.batch() + number], Input::Delivery(_));
            let deliveries = terminal.replies(epoch).unwrap().into_iter().filter(|reply| is_delivery(reply.0));
            served.extend(deliveries.map(|(_, reply)| reply.unwrap().number));
        }
        assert!(history.len() > 2);
        assert_eq!(tpcc.verify(loaded, &history, &mut Duration::default()), Ok(Ok(())));
        served
    }

    fn assert_districts_are_skipped(served: &[u32]) {
        assert!(
            served[..900] == [10; 900] && served.contains(&0) && served.iter().any(|count| (1..10).contains(count))
        );
    }

    #[test]
    fn a_delivery_skips_the_districts_that_have_no_new_order() {
        assert_districts_are_skipped(&deliver_until_no_order_is_left(Placement::pageable()));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn so_does_a_delivery_on_a_gpu() {
        assert_districts_are_skipped(&deliver_until_no_order_is_left(Placement::device(0)));
    }

    #[test]
    fn requests_have_the_shares_that_the_specification_asks_for() {
        let inputs = Vec::from_iter((0..200_000).map(|number| Input::draw(MIXES[0].1, 4, 1, number)));
        let share = |of: &dyn Fn(&Input) -> Option<bool>| {
            let asked = Vec::from_iter(inputs.iter().filter_map(of));
            (asked.iter().filter(|&&is| is).count() as f64 * 100.0 / asked.len() as f64).round()
        };
        let new_order = |input: &Input| if let Input::NewOrder(it) = *input { Some(it) } else { None };
        let payment = |input: &Input| if let Input::Payment(it) = *input { Some(it) } else { None };
        let shares = [
            share(&|input| Some(new_order(input).is_some())),
            share(&|input| Some(payment(input).is_some())),
            share(&|input| Some(matches!(input, Input::OrderStatus(_)))),
            share(&|input| Some(matches!(input, Input::Delivery(_)))),
            share(&|input| new_order(input).map(|it| it.lines().iter().any(|line| line.item >= rows::ITEMS))),
            share(&|input| new_order(input).map(|it| u32::from(it.lines[0].supplier) != it.district / 10)),
            share(&|input| payment(input).map(|it| it.who.district / 10 != it.district / 10)),
            share(&|input| payment(input).map(|it| it.who.customer == inputs::BY_NAME)),
        ];
        assert_eq!(shares, [45.0, 43.0, 4.0, 4.0, 1.0, 1.0, 15.0, 60.0]);
    }

    #[test]
    fn the_procedures_compile() {
        let (catalogue, books) = (population::catalogue(0, 1), Books::default());
        let mut database = Database::new(&Runtime::new().unwrap(), &Placement::pageable()).unwrap();
        let terminal = Terminal::new(Schema::load(&mut database, &catalogue, &books).unwrap());
        [75, 90]
            .into_iter()
            .try_for_each(|architecture| terminal.procedures.check(architecture))
            .unwrap_or_else(|error| panic!("{error}"));
    }
}
