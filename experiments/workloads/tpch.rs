//! The 22 queries of TPC-H, which run from their text.

use std::path::Path;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use crosslane_runtime::Runtime;
use crosslane_sql::Rows;
use serde_json::json;

use super::sql::{PHASES, Sql};
use super::{Operator, Workload};
use crate::config::{Common, Keys};
use crate::data::tpch::parse_scale;
use crate::data::{Footprint, NamedTable, input_placement};
use crate::failure::Result;
use crate::measure::Bench;
use crate::sql::Settings;

const KEYS: &[&str] = &["scale", "input", "engine", "encode", "gpu_cache"];

macro_rules! operators {
    ($($number:literal)+) => {
        pub(super) const OPERATORS: &[Operator] = &[$(
            Operator::new(concat!("tpch-q", $number), KEYS, |keys, common| parse($number, keys, common)).phases(PHASES)
        ),+];
    };
}
operators!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22);

/// For each query, the parameters with which the specification validates it, and the most rows that it gives.
const PARAMETERS: [(&[&str], Option<u32>); 22] = [
    (&["90"], None),
    (&["15", "BRASS", "EUROPE"], Some(100)),
    (&["BUILDING", "1995-03-15"], Some(10)),
    (&["1993-07-01"], None),
    (&["ASIA", "1994-01-01"], None),
    (&["1994-01-01", "0.06", "24"], None),
    (&["FRANCE", "GERMANY"], None),
    (&["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"], None),
    (&["green"], None),
    (&["1993-10-01"], Some(20)),
    (&["GERMANY"], None),
    (&["MAIL", "SHIP", "1994-01-01"], None),
    (&["special", "requests"], None),
    (&["1995-09-01"], None),
    (&["1996-01-01"], None),
    (&["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"], None),
    (&["Brand#23", "MED BOX"], None),
    (&["300"], Some(100)),
    (&["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"], None),
    (&["forest", "1994-01-01", "CANADA"], None),
    (&["SAUDI ARABIA"], Some(100)),
    (&["13", "31", "23", "29", "30", "18", "17"], None),
];

/// The text of a query of TPC-H, for tables of this scale. It fills in the specification's template.
///
/// # Panics
/// Unless the number is from 1 to 22.
pub fn text(number: usize, scale: f64) -> String {
    let (template, (parameters, limit)) = (tpchgen::q_and_a::queries::query(number as i32), PARAMETERS[number - 1]);
    // The second parameter of Q11 follows the scale.
    let fraction = format!("{:.12}", 0.0001 / scale);
    let parameters = Vec::from_iter(parameters.iter().copied().chain([fraction.as_str()]).enumerate());
    let fill = |text: String, &(index, value): &(usize, &str)| text.replace(&format!(":{}", index + 1), value);
    let text = parameters.iter().rev().fold(template.expect("there are 22").to_owned(), fill);
    // DataFusion takes no precision for an interval, and a view lasts only as long as its point.
    let text = text.replace("day (3)", "day").replace("drop view revenue:s", "").replace("revenue:s", "revenue");
    let limit = limit.map_or_else(String::new, |rows| format!(" limit {rows}"));
    format!("{}{limit}", text.trim_end_matches(|last: char| last == ';' || last.is_whitespace()))
}

fn parse(number: usize, keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let scale = parse_scale(keys)?;
    let tables = NamedTable::tpch(scale, &input_placement(keys, common)?.unwrap_or_default(), keys)?;
    let sql = Sql::new(&text(number, scale), tables, Settings::parse(keys, common)?, common)?;
    Ok(Box::new(Tpch { number, sql }))
}

struct Tpch {
    number: usize,
    sql: Sql,
}

impl Workload for Tpch {
    fn footprint(&self, common: &Common) -> Footprint {
        self.sql.footprint(common)
    }

    fn query(&self) -> Option<&str> {
        self.sql.query()
    }

    fn export(&self, runtime: &Runtime, common: &Common, folder: &Path) -> Result<()> {
        self.sql.export(runtime, common, folder)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let rows = self.sql.measure(bench)?;
        name_placement(bench);
        match self.number {
            6 => record_revenue(bench, &rows),
            12 => record_groups(bench, &rows),
            _ => Ok(()),
        }
    }
}

/// All tables have one placement, which a result calls `input`. It describes the largest.
fn name_placement(bench: &mut Bench) {
    let placements = &mut bench.measurement.placement;
    let largest = ["lineitem", "orders", "partsupp"].iter().find_map(|&name| placements.remove(name));
    *placements = largest.map(|largest| ("input".to_owned(), largest)).into_iter().collect();
}

fn record_revenue(bench: &mut Bench, rows: &Rows) -> Result<()> {
    let batches = rows.batches()?;
    let revenue = batches[0].column(0).as_primitive::<Decimal128Type>();
    bench.record("sum", revenue.is_valid(0).then(|| revenue.value_as_string(0)));
    Ok(())
}

fn record_groups(bench: &mut Bench, rows: &Rows) -> Result<()> {
    let batches = rows.batches()?;
    let groups = batches.iter().flat_map(|batch| {
        let (modes, [high, low]) = (batch.column(0).as_string_view(), [1, 2].map(|it| batch.column(it).as_primitive::<Int64Type>()));
        (0..batch.num_rows()).map(move |row| json!({ "l_shipmode": modes.value(row), "high_line_count": high.value(row), "low_line_count": low.value(row) }))
    });
    bench.record("groups", Vec::from_iter(groups));
    Ok(())
}
