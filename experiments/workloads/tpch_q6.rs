//! `operator = "tpch-q6"`: the revenue from small discounted orders shipped in 1994.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int32Type};
use crosslane_operators::{Batch, Chunk, Pipeline, Relation};
use serde_json::json;

use super::join::decimal;
use super::tpch::{self, Database, YEAR};
use super::{Operator, Workload};
use crate::failure::Result;
use crate::measure::{Bench, Measurement};

pub(super) const OPERATOR: Operator = Operator {
    keys: tpch::KEYS,
    phases: tpch::PHASES,
    parse: |keys, common, _| Ok(Box::new(Q6(Database::parse(keys, common)?))),
};

const COLUMNS: &[&str] = &["l_shipdate", "l_discount", "l_quantity", "l_extendedprice"];

struct Q6(Database);

/// Decimals are in hundredths, so the revenue is in ten-thousandths.
#[inline(always)]
fn revenue(batch: &Batch) -> crosslane_operators::Result<u64> {
    let (discounts, quantities, prices) = (batch.values::<i32>(0)?, batch.values::<i32>(1)?, batch.values::<i32>(2)?);
    let mut revenue = 0;
    for (((&date, &discount), &quantity), &price) in
        batch.keys::<i32>()?.iter().zip(discounts).zip(quantities).zip(prices)
    {
        let counts = YEAR.contains(&date) & (5..=7).contains(&discount) & (quantity < 2400);
        revenue += u64::from(u32::from(counts) * discount as u32) * u64::from(price as u32);
    }
    Ok(revenue)
}

/// The columns as 32-bit numbers, and the revenue by the query's own words, from the originals.
fn convert(batch: &[ArrayRef]) -> (Vec<ArrayRef>, Option<i128>) {
    let dates = batch[0].as_primitive::<Date32Type>();
    let decimals @ [discounts, quantities, prices] =
        [1, 2, 3].map(|column| batch[column].as_primitive::<Decimal128Type>());
    let rows = (0..dates.len()).filter(|&row| {
        (discounts.value(row) - 6).abs() <= 1
            && quantities.value(row) < 24 * 100
            && dates.value_as_date(row).is_some_and(|date| date.to_string().starts_with("1994"))
    });
    let narrow = decimals.map(|column| Arc::new(column.unary::<_, Int32Type>(|digits| digits as i32)) as ArrayRef);
    let reference = rows.map(|row| prices.value(row) * discounts.value(row)).reduce(|a, b| a + b);
    ([batch[0].clone()].into_iter().chain(narrow).collect(), reference)
}

impl Workload for Q6 {
    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        let (runtime, execution) = (bench.runtime, &bench.common.execution);
        let loaded = bench.load_shared(format!("q6 {:?}", self.0), || {
            let loaded = self.0.load(runtime, ("lineitem", COLUMNS), convert)?;
            let chunk = Chunk::<i32>::new(
                self.0.buffer(runtime, &loaded, 0)?,
                self.0.columns::<i32, _>(runtime, &loaded, 1..4)?,
            )?;
            Ok((Relation::from(chunk), loaded.0.iter().filter_map(|batch| batch.1).sum::<i128>()))
        })?;
        let (lineitem, expected) = &*loaded;
        let inputs = bench.input("input", lineitem);

        // SAFETY: the relation has the kernel's four columns of `int`.
        let query = Pipeline::new(lineitem, 0, revenue, |a, b| a + b).on_gpu(unsafe { tpch::kernel("q6") });
        let (revenue, mut measurement) = bench
            .time(&inputs, || Ok(query.run(runtime, execution).map(|outcome| (outcome.value, outcome.report))?))?;

        measurement.input_rows = lineitem.len();
        measurement.result = json!({ "rows": 1, "sum": (revenue > 0).then(|| decimal(revenue.into(), 4)) });
        bench.verify(&mut measurement, || Ok(crate::measure::compare(i128::from(revenue), *expected)))?;
        Ok(measurement)
    }
}
