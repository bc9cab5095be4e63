//! Queries from the builder, against naive references. `crosslane-sql` compares random SQL with DataFusion.

#![cfg(feature = "arrow")]

#[path = "../common/mod.rs"]
mod common;
mod expressions;
mod groups;
mod joins;
mod lazy;
mod orders;
mod sharing;
mod tables;

use common::{RUNTIME, Setting};
use crosslane_operators::Result;
use crosslane_operators::query::{LazyTable, Piece, Query, Storage, Table};
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Outcome, Processor, Report};

impl Setting {
    /// The table in one chunk for each placement. Every other chunk is encoded, each in its own way.
    fn table(&self, table: &Table, encodes: bool) -> Table {
        let (rows, count) = (table.rows(), self.placements.len() as u64);
        let chunks = self.placements.iter().zip(0..).map(|(placement, index)| {
            let storage = Storage::new(placement.clone()).encode(encodes && index % 2 == 0);
            table.slice(rows * index / count..rows * (index + 1) / count)?.store(&RUNTIME, &storage)
        });
        Table::concatenate(chunks.collect::<Result<Vec<_>>>().unwrap()).unwrap()
    }

    fn run(&self, query: &Query) -> Result<Outcome<Table>> {
        query.clone().tuning(self.tuning.clone()).run(&RUNTIME, &self.execution)
    }
}

/// Runs a query on one encoded chunk, and checks that the devices did its first pipelines.
fn answer(devices: Devices, table: &Table, query: impl Fn(Query) -> Result<Query>) -> Result<Outcome<Table>> {
    let setting = Setting::usual(devices);
    let outcome = setting.run(&query(Query::scan(&setting.table(table, true)))?)?;
    if devices != Devices::CpuAndGpu && table.rows() > 0 && !outcome.report.decisions.contains_key("skipped") {
        let is_on_gpu = ["pipeline", "pipeline 2"].iter().any(|phase| ran_on_gpu(&outcome.report, phase));
        assert_eq!(is_on_gpu, devices == Devices::Gpu, "{:?}", outcome.report);
    }
    Ok(outcome)
}

/// A table that is read in so many portions of two pieces each.
fn in_portions(table: &Table, portions: u64) -> Query {
    let (own, rows, count) = (table.clone(), table.rows(), 2 * portions);
    let read = move |piece: usize| {
        let rows = own.slice(rows * piece as u64 / count..rows * (piece as u64 + 1) / count)?;
        rows.store(&RUNTIME, &Storage::new(Placement::pageable()))
    };
    let pieces = vec![Piece::new(rows / count, 1); count as usize];
    Query::scan_lazily(&LazyTable::new(table.fields().to_vec(), pieces, read).portion_bytes(2))
}

fn ran_on_gpu(report: &Report, phase: &str) -> bool {
    let phases = report.phases.iter().filter(|other| other.name == phase);
    phases.flat_map(|phase| phase.rows.keys()).any(|processor| matches!(processor, Processor::Gpu { .. }))
}

fn rows_in(report: &Report, phase: &str) -> u64 {
    report.phases.iter().filter(|other| other.name == phase).flat_map(|phase| phase.rows.values()).sum()
}

fn texts(texts: &[&str]) -> Vec<Option<String>> {
    texts.iter().map(|&text| Some(text.to_owned())).collect()
}
