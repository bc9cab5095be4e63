//! Plans where each read and write of an epoch finds or puts its version.
//!
//! A worker sorts some operations by record, and scans them. A GPU takes a whole table's at once.
//! Otherwise CPUs first partition them into ranges of records, and put the plans together afterwards.

mod cpu;
pub(crate) mod gpu;
mod phase;
mod ranges;

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::schedule::{Demand, Devices, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime, require};

use self::phase::{Group, PlanPhase};
use self::ranges::Ranges;
use crate::cpu::Core;
use crate::gpu::MOST_ROWS;
use crate::options::{Options, options};
use crate::order::Natural;
use crate::partition::phase as partition;
use crate::source::Source;
use crate::{Key, Relation, Value, ValueType};

/// One version of a record. As an `i32` it is -1 for the previous, -2 for the final, or else the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Version(i32);

impl Version {
    /// What the last epoch left.
    pub const PREVIOUS: Self = Self(-1);
    /// What this epoch's last write leaves.
    pub const FINAL: Self = Self(-2);

    /// Its number, if it is a temporary slot.
    pub fn slot(self) -> Option<usize> {
        self.0.try_into().ok()
    }

    pub(super) fn of_slot(slot: usize) -> Self {
        Self(slot as i32)
    }

    fn after_slots(self, slots: u32) -> Self {
        Self(self.0 + if self.0 < 0 { 0 } else { slots as i32 })
    }
}

impl From<Version> for i32 {
    fn from(version: Version) -> Self {
        version.0
    }
}

/// The plan of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Versions {
    /// What the nearest earlier write to its record wrote, or else the previous version.
    pub source: Version,
    /// For a read the same. For a write a slot, or the final version if no write follows.
    pub version: Version,
}

impl Value for Versions {}

/// The plan of one table's operations.
#[derive(Debug)]
#[non_exhaustive]
pub struct VersionPlan {
    /// One for each operation, in their own order.
    pub versions: Buffer<Versions>,
    /// The temporary slots, which are numbered from 0 by record, and then in serial order.
    pub slots: u64,
}

/// Plans an epoch's operations, so that they can run with no locks, version search or conflicts.
///
/// A table's operations are a relation in serial order. The key is the record, and the first value is
/// an integer: 1 for a write and 0 for a read.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Chunk, Column, PlanVersions, Relation};
///
/// let operations = Relation::from(Chunk::new(vec![7u32, 7, 7, 3], [Column::new(vec![1u8, 0, 1, 0])])?);
/// let plans = PlanVersions::new(&operations, 10).run(&Runtime::new()?, &Execution::default())?.value;
/// let versions = plans[0].versions.to_vec()?.into_iter().map(|planned| i32::from(planned.version));
/// assert_eq!((Vec::from_iter(versions), plans[0].slots), (vec![0, 0, -2, -1], 1));
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct PlanVersions<'a, I> {
    tables: Vec<(&'a I, u64)>,
    options: Options,
}

options!(PlanVersions, options);

/// One table's operations.
struct Operations<'a> {
    source: Source<'a>,
    records: u64,
    /// Of the plan.
    placement: Placement,
}

impl Operations<'_> {
    fn order(&self) -> Natural {
        Natural::of(if self.source.widths[0] == 4 { ValueType::U32 } else { ValueType::U64 })
    }
}

impl<'a, K: Key> PlanVersions<'a, Relation<K>> {
    /// For a table of so many records, which are numbered from 0.
    pub fn new(operations: &'a Relation<K>, records: u64) -> Self {
        Self { tables: vec![(operations, records)], options: Options::default() }
    }

    /// Plans one more table in the same call. Its slots count from 0 again.
    pub fn table(mut self, operations: &'a Relation<K>, records: u64) -> Self {
        self.tables.push((operations, records));
        self
    }

    /// Finds the mistakes that running it would refuse without reading the operations.
    pub fn check(&self) -> Result<()> {
        for (table, (operations, _)) in self.tables.iter().enumerate() {
            use ValueType::*;
            require!(
                matches!(operations.value_types(), [I32 | U32 | I64 | U64 | Bytes(1), ..]),
                "the operations of table {table} need integers as their first value: 1 for a write and 0 for a read"
            );
            let rows = operations.len();
            require!(rows <= MOST_ROWS as u64, "an epoch has at most {MOST_ROWS} operations on a table, not {rows}");
        }
        self.options.tuning.check()
    }

    /// Gives each table's plan. Its phases are `plan`, between `partition` and `restore`, which only CPUs run.
    ///
    /// It is an error if a record is outside its table.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Vec<VersionPlan>>> {
        self.check()?;
        let tables = (0..self.tables.len()).map(|table| self.operations(table)).collect::<Result<Vec<_>>>()?;
        let demand = Demand::new("plan versions", &[partition::NAME, phase::NAME, ranges::RESTORE])
            .inputs(tables.iter().flat_map(|table| table.source.views()))
            .cpu_bytes_per_second(0.3e9);
        // Left to itself, `cpu+gpu` could pick a GPU whose budget holds the operations and not their sort.
        let demand = if execution.devices() == Devices::Auto { demand.exchanges_data() } else { demand };
        runtime.execute(execution, &demand, |job| self.plan(job, &tables))
    }

    fn operations(&self, table: usize) -> Result<Operations<'a>> {
        let (operations, records) = self.tables[table];
        if operations.chunks().iter().any(|chunk| chunk.values()[0].validity().is_some()) {
            self.find_fault(table)?;
        }
        let source = Source::new(operations, [0]);
        let placement = match self.options.placement() {
            Some(placement) => placement.clone(),
            _ if operations.is_empty() => Placement::pageable(),
            _ => source.placement_at(0),
        };
        // As a word, a negative key is then outside every table.
        let is_signed = matches!(K::TYPE, ValueType::I32 | ValueType::I64);
        let records = if is_signed { records.min(1 << (8 * size_of::<K>() - 1)) } else { records };
        Ok(Operations { source, records, placement })
    }

    fn plan(&self, job: &Job, tables: &[Operations]) -> Result<Vec<VersionPlan>> {
        let (tuning, core) = (&self.options.tuning, Core::new(job.runtime().topology(), &self.options.tuning));
        let cut = tables.iter().map(|table| Ranges::partition(job, table, core, tuning)).collect::<Result<Vec<_>>>()?;
        let sources = Vec::from_iter(
            tables.iter().zip(&cut).map(|(table, cut)| cut.as_ref().map(|cut| (cut, cut.source(table)))),
        );
        let groups = Vec::from_iter(tables.iter().zip(&sources).map(|(table, cut)| match cut {
            Some((ranges, source)) => ranges.groups(table, source),
            None => vec![Group::whole(table)],
        }));
        let mut plans = job.run(&PlanPhase { groups: groups.iter().flatten().collect(), core, tuning })?.into_iter();
        let put_together = |table: usize| {
            let Some(mut parts) = plans.by_ref().take(groups[table].len()).collect::<Option<Vec<_>>>() else {
                return Err(self.find_fault(table).expect_err("a worker found a fault"));
            };
            match &cut[table] {
                Some(ranges) => ranges.restore(job, &tables[table], &parts),
                None => Ok(parts.remove(0)),
            }
        };
        (0..tables.len()).map(put_together).collect()
    }

    /// Workers note only that there is one, so it takes this slow search to name it.
    fn find_fault(&self, table: usize) -> Result<()> {
        let ((operations, records), mut row) = (self.tables[table], 0);
        for chunk in operations.chunks() {
            let (column, flags) = (&chunk.values()[0], chunk.values()[0].bytes().to_vec()?);
            let flags = flags.chunks(column.value_type().width()).map(cpu::flag);
            for (index, (record, flag)) in chunk.keys().to_vec()?.into_iter().map(Into::into).zip(flags).enumerate() {
                let fault = match () {
                    _ if !(0..i128::from(records)).contains(&record) => {
                        format!("names record {record}, and the table has {records} records")
                    }
                    _ if flag > 1 || !column.is_valid(index) => "is neither a write (1) nor a read (0)".to_owned(),
                    _ => continue,
                };
                return Err(Error::Invalid(format!("operation {} on table {table} {fault}", row + index)));
            }
            row += chunk.len();
        }
        Ok(())
    }
}
