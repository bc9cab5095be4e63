//! Takes a batch of requests through its epochs.

use std::time::Instant;

use crosslane_runtime::gpu::Kernel;
use crosslane_runtime::memory::{Buffer, Location, Numa, Placement};
use crosslane_runtime::schedule::{Devices, Execution, Report};
use crosslane_runtime::{Error, Result, require};
use rayon::prelude::*;

use super::cpu::CpuSteps;
use super::gpu::{self, GpuSteps};
use super::steps::{Additions, Declared, Steps};
use super::{Finished, Procedures, Requests};
use crate::transactions::executor::{Executor, Processors};
use crate::transactions::index::{Index, Run, Workshop};
use crate::transactions::planner::{Planner, add_planning};
use crate::transactions::store::{SortedKeys, Store};
use crate::transactions::work::{Access, Status, Work, address};
use crate::transactions::{Database, EXECUTE};
use crate::{Aggregate, Chunk, Column, Relation, Scan};

const DECLARE: &str = "declare";
const INDEX: &str = "index";

/// After so many spoiled attempts, an epoch ends before its first spoiler. Nothing can spoil what comes before that.
const MOST_FULL_ATTEMPTS: usize = 2;

pub(super) struct Epochs<'a> {
    database: &'a mut Database,
    workers: Workers<'a>,
    planner: Planner<'a>,
    pub(super) report: Report,
}

/// The processors that declare and execute, which are the same.
struct Workers<'a> {
    procedures: &'a Procedures<'a>,
    database: u64,
    executor: Executor<'a>,
    /// If those are a GPU.
    declaring: Option<Kernel>,
    shop: Workshop<'a>,
}

/// An epoch's additions, in the order of their counters and then of their transactions.
struct Settled {
    keys: Buffer<u64>,
    sums: Buffer<i64>,
    counts: Buffer<u32>,
}

#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
enum Attempt {
    Ran {
        declared: Declared,
        replies: Buffer<u8>,
    },
    /// A transaction was deferred after others had counted on its additions.
    Spoiled {
        statuses: Vec<Status>,
        spoiler: usize,
    },
}

impl Workers<'_> {
    fn steps(&mut self) -> Box<dyn Steps + '_> {
        let Self { procedures, database, executor, declaring, shop } = self;
        match &mut executor.processors {
            Processors::Cpus(cpus, _) => Box::new(CpuSteps { procedures, shop, cpus, database: *database }),
            Processors::Gpu(executor) => {
                Box::new(GpuSteps { executor, declaring: declaring.as_ref().expect("a GPU has that kernel"), shop })
            }
        }
    }
}

impl Settled {
    fn added_to(settled: &Option<Self>, store: Store) -> Store {
        let Some(Self { keys, sums, .. }) = settled else { return store };
        let additions = SortedKeys { keys: address(keys), length: keys.len() as u64 };
        Store { additions, addition_sums: address(sums), ..store }
    }
}

impl<'a> Epochs<'a> {
    pub(super) fn new(
        procedures: &'a Procedures<'a>,
        database: &'a mut Database,
        executor: Executor<'a>,
        planning: Execution,
    ) -> Result<Self> {
        let (runtime, given) = (executor.runtime, executor.execution.clone());
        let (declaring, placed) = match (&executor.processors, procedures.on_gpu()) {
            (Processors::Gpu(own), Some(source)) => (
                Some(gpu::declaring(&source).load(own.gpu)?),
                given.gpus([own.gpu.ordinal()]).phase(EXECUTE, Devices::Gpu),
            ),
            _ => (None, given.phase(EXECUTE, Devices::Cpu)),
        };
        let ([execution], planner, report) =
            (placed.split([EXECUTE])?, Planner::new(&executor, planning), executor.report());
        // Memory in shares of nodes is mapped anew for each size, which would take longer than an epoch.
        let placement = match database.placement.clone() {
            spread @ Placement { numa: Numa::Shares(_), .. } => spread.numa(Numa::Interleave),
            other => other,
        };
        let shop = Workshop { runtime, execution, placement };
        let workers = Workers { procedures, database: database.id, executor, declaring, shop };
        Ok(Self { database, workers, planner, report })
    }

    pub(super) fn run_batch(
        &mut self,
        batch: usize,
        requests: &Requests,
        each: &mut dyn FnMut(Finished) -> Result<()>,
    ) -> Result<()> {
        let (shop, from) = (&self.workers.shop, requests.bytes.view());
        let is_near = match self.workers.executor.gpu() {
            Some(gpu) => from.location() == Location::Gpu(gpu),
            None => from.placement().memory.is_host_accessible(),
        };
        let copy = (!is_near).then(|| requests.copy_to(shop.runtime, &shop.placement)).transpose()?;
        let (requests, mut given) = (copy.as_ref().unwrap_or(requests), vec![Status::RUNNING; requests.len()]);
        while let Some(first) = given.iter().position(|&status| status == Status::RUNNING) {
            let (declared, replies) = self.run_epoch(requests, given)?;
            let (statuses, procedures) = (declared.statuses.to_vec()?, requests.procedures.clone());
            let (is_stuck, next) = (statuses[first] == Status::DEFERRED, |&it| {
                if it == Status::DEFERRED { Status::RUNNING } else { Status::DONE }
            });
            given = statuses.iter().map(next).collect();
            each(Finished { set: requests.set, batch, procedures, statuses, replies, reasons: declared.reasons })?;
            // Nothing comes before the first, so no guess of its can be stale.
            require!(!is_stuck, "transaction {first} made other additions each time that it was declared");
        }
        Ok(())
    }

    fn run_epoch(&mut self, requests: &Requests, mut given: Vec<Status>) -> Result<(Declared, Buffer<u8>)> {
        for attempts in 1.. {
            let (statuses, spoiler) = match self.attempt(requests, &given)? {
                Attempt::Ran { declared, replies } => return Ok((declared, replies)),
                Attempt::Spoiled { statuses, spoiler } => (statuses, spoiler),
            };
            let end = if attempts < MOST_FULL_ATTEMPTS { given.len() } else { spoiler };
            for (number, own) in given.iter_mut().enumerate().filter(|(_, own)| **own == Status::RUNNING) {
                if number >= end || statuses[number] == Status::DEFERRED {
                    *own = Status::DEFERRED;
                }
            }
        }
        unreachable!("each attempt defers a transaction")
    }

    fn attempt(&mut self, requests: &Requests, given: &[Status]) -> Result<Attempt> {
        let spoiled =
            |declared: &Declared, spoiler| Ok(Attempt::Spoiled { statuses: declared.statuses.to_vec()?, spoiler });
        let (settled, mut declared) = self.phase(DECLARE, given.len(), |this| this.declare(requests, given))?;
        if let Some(spoiler) = declared.spoiler {
            return spoiled(&declared, spoiler);
        }
        let operations = self.phase(INDEX, declared.accesses.len(), |this| this.resolve(&declared.accesses))?;
        let (start, shop, records) = (Instant::now(), &self.workers.shop, operations.chunks()[0].keys());
        let planned = self.planner.versions(&operations, self.database.records(), shop.placement.clone())?;
        let (plan, mut slot_writers) = (planned.value.versions, shop.buffer(planned.value.slots as usize)?);
        let replies = shop.buffer(given.len() * self.workers.procedures.reply_bytes())?;

        let mut store = Settled::added_to(&settled, self.database.begin_epoch(planned.value.slots)?);
        // SAFETY: the store is the database's, with room for the plan, and the rest comes from this epoch's earlier steps.
        unsafe {
            self.workers.steps().note_writers(store, records, &plan, Some(&mut slot_writers))?;
            store.slot_writers = SortedKeys { keys: address(&slot_writers), length: slot_writers.len() as u64 };
            self.workers.steps().check_guesses(store, &mut declared)?;
            add_planning(&mut self.report, &planned.report, start.elapsed());
            if let Some(spoiler) = declared.spoiler {
                self.workers.steps().note_writers(store, records, &plan, None)?;
                self.database.abandon_epoch();
                return spoiled(&declared, spoiler);
            }
        }
        let work = Work {
            starts: address(&declared.starts),
            records: address(records),
            plan: address(&plan),
            accesses: address(&declared.accesses),
            arguments: address(&requests.bytes),
            outputs: address(&replies),
            statuses: address(&declared.statuses),
            reasons: address(&declared.reasons),
            transactions: given.len() as u64,
            patience_nanoseconds: 0,
        };
        // SAFETY: the same, and the requests are those of these procedures.
        unsafe {
            self.workers.executor.execute(self.database, store, work, &mut self.report)?;
            self.workers.steps().apply_additions(store)?;
        }
        self.database.end_epoch(plan.len());
        Ok(Attempt::Ran { declared, replies })
    }

    fn phase<T>(&mut self, name: &'static str, rows: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (_span, start) = (tracing::info_span!("phase", name).entered(), Instant::now());
        let outcome = self.workers.shop.runtime.activity("executor", name, rows as u64, || work(self));
        self.report.add_phase(name, start.elapsed(), []);
        outcome
    }

    fn declare(&mut self, requests: &Requests, given: &[Status]) -> Result<(Option<Settled>, Declared)> {
        let (store, shop) = (self.database.store()?, &self.workers.shop);
        let given = &shop.runtime.buffer_from(given, &shop.placement)?;
        // SAFETY: the store is the database's, and the buffers are near the processors.
        let find = || unsafe { self.workers.steps().find_additions(store, requests, given) };
        let settled = self
            .database
            .has_counters()
            .then(find)
            .transpose()?
            .map(|it| settle(it, &self.workers.shop))
            .transpose()?;
        let (store, counts) = (Settled::added_to(&settled, store), settled.as_ref().map(|it| &it.counts));
        // SAFETY: the same.
        let declared = unsafe { self.workers.steps().declare(store, requests, given, counts) }?;
        Ok((settled, declared))
    }

    /// Gives every key that is written a row, and then finds the record of each access.
    fn resolve(&mut self, accesses: &Buffer<Access>) -> Result<Relation<u32>> {
        let new = (0..self.database.indexes.len()).map(|index| self.new_keys(index, accesses));
        let new = new.collect::<Result<Vec<_>>>()?;
        let inserts = self.database.indexes.iter_mut().zip(new).filter(|(_, (keys, _))| !keys.is_empty());
        let insert = |(index, (keys, rows)): (&mut Index, _)| index.insert(keys, rows, &self.workers.shop);
        match self.workers.executor.gpu() {
            // Each is a chain of short kernels with a wait after each, and so leaves most of the GPU to the others.
            Some(_) => Vec::from_iter(inserts).into_par_iter().try_for_each(insert)?,
            None => { inserts }.try_for_each(insert)?,
        }
        // SAFETY: the store is the database's, and the accesses are this epoch's.
        let (records, writes) = unsafe { self.workers.steps().resolve(self.database.store()?, accesses) }?;
        Ok(Chunk::new(records, [Column::new(writes)])?.into())
    }

    /// Those that an index lacks, with their rows. Its tables grow until they have those rows.
    fn new_keys(&mut self, index: usize, accesses: &Buffer<Access>) -> Result<(Buffer<u64>, Buffer<u32>)> {
        loop {
            let (store, next_row) = (self.database.store()?, self.database.indexes[index].next_row);
            // SAFETY: the store is the database's, and the accesses are this epoch's.
            let (keys, rows) =
                unsafe { self.workers.steps().new_keys(store, accesses, index as u32, next_row as u32) }?;
            let table =
                self.database.tables.iter().position(|it| it.index == Some(index)).expect("an index has a table");
            match keys.len() {
                count if count == 0 || next_row + count <= self.database.tables[table].rows() => {
                    return Ok((keys, rows));
                }
                // That drops the keys without records, some of which may then be new again.
                count => self.rebuild(index, count).map_err(|error| match error {
                    Error::OutOfMemory { .. } | Error::Invalid(_) => Error::unavailable(
                        format!("table {table} is full, and cannot grow by {count} keys: {error}"),
                        "remove records, or give the database more memory",
                    ),
                    other => other,
                })?,
            }
        }
    }

    /// Moves the records of an index's tables into new memory, with room for so many more keys. Those that have no record
    /// are left behind.
    fn rebuild(&mut self, index: usize, more_keys: usize) -> Result<()> {
        let (database, workers) = (&mut *self.database, &mut self.workers);
        database.indexes[index].unite(&workers.shop)?;
        let (store, run) = (database.store()?, database.indexes[index].older.raw());
        // SAFETY: the store is the database's, and that is the index's only run.
        let places = unsafe { workers.steps().count_live_keys(store, index as u32, run) }?;
        let live = places.view().slice(places.len() - 1..places.len()).to_vec()?[0] as usize;
        let (mut keys, mut rows, mut moved) = (workers.shop.buffer(live)?, workers.shop.buffer(live)?, Vec::new());
        let tables = Vec::from_iter(database.tables.iter().enumerate().filter(|(_, table)| table.index == Some(index)));
        let room = Index::rows_for(live + more_keys);
        database.check_rows(tables.len() * room.saturating_sub(tables[0].1.rows()))?;
        for (number, old) in tables {
            let tags = workers.steps().zeros(2 * room)?;
            let new = old.with_tags(tags, workers.shop.runtime, &database.placement)?;
            let target = (new.raw(0, Default::default()), &mut keys, &mut rows);
            // SAFETY: the new run and the new table have room for every live key.
            unsafe { workers.steps().move_records(store, (number as u32, run), &places, target) }?;
            moved.push((number, new));
        }
        database.indexes[index] = Index::new(Run::new(keys, rows)?);
        moved.into_iter().for_each(|(number, new)| database.tables[number] = new);
        Ok(())
    }
}

/// The additions to one counter lie side by side in serial order, so the differences of their sums give its every value.
fn settle(Additions { keys, amounts, counts }: Additions, shop: &Workshop) -> Result<Settled> {
    let sorted = shop.sorted(keys, amounts)?;
    let scan = Scan::plain(&sorted, Aggregate::WrappingSum).inclusive(true).result_memory(shop.placement.clone());
    let sums = shop.values(scan.run(shop.runtime, &shop.execution)?.value)?;
    Ok(Settled { keys: shop.joined(sorted.into_chunks().into_iter().map(|chunk| chunk.into_parts().0))?, sums, counts })
}
