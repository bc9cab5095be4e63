//! `operator = "tpch-q12"`: late lines received in 1994, by ship mode and their order's priority.
//!
//! Few lines pass the filter, so each finds its order by binary search. The orders are in key order.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{ArrayRef, UInt8Array};
use crosslane_operators::{Batch, Chunk, Pipeline, Relation};
use crosslane_runtime::Runtime;
use serde_json::json;

use super::tpch::{self, Database, Loaded, YEAR};
use super::{Operator, Workload};
use crate::config::Common;
use crate::data::{Footprint, Table};
use crate::failure::Result;
use crate::measure::{Bench, compare};

pub(super) const OPERATOR: Operator =
    Operator::new("tpch-q12", tpch::KEYS, |keys, common| Ok(Box::new(Q12(Database::parse(keys, common)?))))
        .phases(tpch::PHASES);

const LINE_COLUMNS: &[&str] = &["l_orderkey", "l_shipmode", "l_shipdate", "l_commitdate", "l_receiptdate"];
const ORDER_COLUMNS: &[&str] = &["o_orderkey", "o_orderpriority"];

/// Text is stored as its index in these dictionaries.
const MODES: &[&str] = &["AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"];
const PRIORITIES: &[&str] = &["1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"];
const MAIL: u8 = 2;
const SHIP: u8 = 5;
const MEDIUM: u8 = 2;

/// High and low, for MAIL and for SHIP.
type Counts = [[u64; 2]; 2];

struct Q12(Database);

#[inline(always)]
fn count(batch: &Batch) -> crosslane_operators::Result<Counts> {
    const BLOCK: usize = 64;
    let (keys, modes) = (batch.keys::<i64>()?, batch.values::<u8>(0)?);
    let (shipped, committed, received) = (batch.values::<i32>(1)?, batch.values::<i32>(2)?, batch.values::<i32>(3)?);
    let (order_keys, priorities) = (batch.shared::<i64>(0)?, batch.shared::<u8>(1)?);
    let mut counts = Counts::default();
    // The filter runs over a block with no branch, so that it vectorises.
    for first in (0..keys.len()).step_by(BLOCK) {
        let mut passes = [false; BLOCK];
        let lines = modes[first..].iter().zip(&shipped[first..]).zip(&committed[first..]).zip(&received[first..]);
        for (passes, (((&mode, shipped), committed), received)) in passes.iter_mut().zip(lines) {
            *passes = ((mode == MAIL) | (mode == SHIP))
                & (shipped < committed)
                & (committed < received)
                & YEAR.contains(received);
        }
        if passes == [false; BLOCK] {
            continue;
        }
        for (row, _) in (first..).zip(passes).filter(|row| row.1) {
            if let Ok(order) = order_keys.binary_search(&keys[row]) {
                counts[usize::from(modes[row] == SHIP)][usize::from(priorities[order] >= MEDIUM)] += 1;
            }
        }
    }
    Ok(counts)
}

fn encode(column: &ArrayRef, dictionary: &[&str]) -> ArrayRef {
    let code = |text: Option<&str>| {
        dictionary.iter().position(|entry| Some(*entry) == text).expect("TPC-H has no other value") as u8
    };
    Arc::new(UInt8Array::from_iter_values(column.as_string_view().iter().map(code)))
}

/// The reference works from the original text and dates, and joins through a hash map.
fn passing_lines(batch: &[ArrayRef]) -> Vec<(i64, usize)> {
    let [shipped, committed, received] = [2, 3, 4].map(|column| batch[column].as_primitive::<Date32Type>());
    let late = (0..shipped.len())
        .filter(|&row| shipped.value(row) < committed.value(row) && committed.value(row) < received.value(row));
    let passing = late.filter_map(|row| {
        let mode = ["MAIL", "SHIP"].iter().position(|mode| *mode == batch[1].as_string_view().value(row))?;
        received
            .value_as_date(row)?
            .to_string()
            .starts_with("1994")
            .then(|| (batch[0].as_primitive::<Int64Type>().value(row), mode))
    });
    passing.collect()
}

impl Q12 {
    fn load_orders(&self, runtime: &Runtime, lines: &Loaded<Vec<(i64, usize)>>) -> Result<Loaded<Counts>> {
        let mut modes_by_order = HashMap::<i64, Vec<usize>>::new();
        lines
            .0
            .iter()
            .flat_map(|batch| &batch.1)
            .for_each(|&(key, mode)| modes_by_order.entry(key).or_default().push(mode));
        self.0.load(runtime, ("orders", ORDER_COLUMNS), |batch| {
            let mut counts = Counts::default();
            for (key, priority) in batch[0].as_primitive::<Int64Type>().values().iter().zip(batch[1].as_string_view()) {
                let is_low = !matches!(priority, Some("1-URGENT" | "2-HIGH"));
                modes_by_order.get(key).into_iter().flatten().for_each(|&mode| counts[mode][usize::from(is_low)] += 1);
            }
            (vec![batch[0].clone(), encode(&batch[1], PRIORITIES)], counts)
        })
    }
}

fn add(a: Counts, b: Counts) -> Counts {
    [0, 1].map(|mode| [0, 1].map(|class| a[mode][class] + b[mode][class]))
}

impl Workload for Q12 {
    fn footprint(&self, _: &Common) -> Footprint {
        self.0.footprint(LINE_COLUMNS.len())
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, execution, database) = (bench.runtime, &bench.common.execution, &self.0);
        let loaded = bench.load_shared(format!("q12 {database:?}"), None, || {
            let lines = database.load(runtime, ("lineitem", LINE_COLUMNS), |batch| {
                ([&[batch[0].clone(), encode(&batch[1], MODES)], &batch[2..]].concat(), passing_lines(batch))
            })?;
            let orders = self.load_orders(runtime, &lines)?;
            let values = database
                .columns::<u8, _>(runtime, &lines, 1..2)?
                .into_iter()
                .chain(database.columns::<i32, _>(runtime, &lines, 2..5)?);
            Ok((
                Relation::from(Chunk::<i64>::new(database.buffer(runtime, &lines, 0)?, values)?),
                database.buffer::<i64, _>(runtime, &orders, 0)?,
                database.buffer::<u8, _>(runtime, &orders, 1)?,
                orders.0.iter().map(|batch| batch.1).fold(Counts::default(), add),
            ))
        })?;
        let (lineitem, order_keys, priorities, expected) = &*loaded;
        let inputs = Vec::from_iter(lineitem.views().chain([order_keys.view().as_bytes(), priorities.view()]));
        bench.note_relation("input", lineitem);

        let query = Pipeline::new(lineitem, Counts::default(), count, add).share(order_keys).share(priorities);
        // SAFETY: the columns and the shared arrays are the kernel's, and those two are equally long.
        let query = query.on_gpu(unsafe { tpch::kernel("q12") });
        let counts = bench.time(&inputs, || query.run(runtime, execution))?;

        let names @ [name, high, low] = ["l_shipmode", "high_line_count", "low_line_count"];
        let groups = ["MAIL", "SHIP"].into_iter().zip(counts).filter(|group| group.1 != [0, 0]);
        let groups =
            Vec::from_iter(groups.map(|(mode, counts)| json!({ name: mode, high: counts[0], low: counts[1] })));
        bench.measurement.input_rows = lineitem.len() + order_keys.len() as u64;
        bench.record("rows", groups.len());
        bench.record("groups", &groups);
        bench.verify(|| Ok(compare(counts, *expected)))?;
        bench.write(|_| Ok(Table::of_records(&names, &groups)))
    }
}
