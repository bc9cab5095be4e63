//! `operator = "tpch-q6"`: the revenue from small discounted orders shipped in 1994.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int32Type};
use arrow_array::{ArrayRef, Decimal128Array};
use crosslane_operators::{Batch, Chunk, Pipeline, Relation};

use super::join::decimal;
use super::tpch::{self, Database, YEAR};
use super::{Operator, Workload};
use crate::config::Common;
use crate::data::{Footprint, Table};
use crate::failure::Result;
use crate::measure::{Bench, compare};

pub(super) const OPERATOR: Operator =
    Operator::new("tpch-q6", tpch::KEYS, |keys, common| Ok(Box::new(Q6(Database::parse(keys, common)?))))
        .phases(tpch::PHASES);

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
    fn footprint(&self, _: &Common) -> Footprint {
        self.0.footprint(COLUMNS.len())
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, execution) = (bench.runtime, &bench.common.execution);
        let loaded = bench.load_shared(format!("q6 {:?}", self.0), None, || {
            let loaded = self.0.load(runtime, ("lineitem", COLUMNS), convert)?;
            let chunk = Chunk::<i32>::new(
                self.0.buffer(runtime, &loaded, 0)?,
                self.0.columns::<i32, _>(runtime, &loaded, 1..4)?,
            )?;
            Ok((Relation::from(chunk), loaded.0.iter().filter_map(|batch| batch.1).sum::<i128>()))
        })?;
        let (lineitem, expected) = &*loaded;
        bench.note_relation("input", lineitem);

        // SAFETY: the relation has the kernel's four columns of `int`.
        let query = Pipeline::new(lineitem, 0, revenue, |a, b| a + b).on_gpu(unsafe { tpch::kernel("q6") });
        let revenue = i128::from(bench.time(&Vec::from_iter(lineitem.views()), || query.run(runtime, execution))?);

        let sum = Some(revenue).filter(|&revenue| revenue > 0);
        bench.measurement.input_rows = lineitem.len();
        bench.record("rows", 1);
        bench.record("sum", sum.map(|sum| decimal(sum, 4)));
        bench.verify(|| Ok(compare(revenue, *expected)))?;
        let column = Decimal128Array::from(vec![sum]).with_data_type(arrow_schema::DataType::Decimal128(38, 4));
        bench.write(|_| Ok(Table::default().with("revenue", Arc::new(column))))
    }
}
