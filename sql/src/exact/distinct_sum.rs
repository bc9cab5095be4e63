//! `sum(distinct ...)` over a sliding window, which DataFusion has only for `Int64`, and so cannot be widened.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use crosslane_runtime::Error;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use crate::failure::to_datafusion;

#[derive(Debug)]
pub(super) struct DistinctSum {
    name: String,
    /// How often each value is in the window.
    counts: HashMap<i64, i64>,
    sum: i128,
}

impl DistinctSum {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), counts: HashMap::new(), sum: 0 }
    }

    fn count(&mut self, values: &ArrayRef, change: i64) -> Result<()> {
        for value in values.as_primitive::<Int64Type>().iter().flatten() {
            let before = self.counts.remove(&value).unwrap_or(0);
            self.counts.extend((before + change > 0).then_some((value, before + change)));
            if before == 0 || before + change == 0 {
                self.sum += i128::from(value) * i128::from(change);
            }
        }
        Ok(())
    }
}

impl Accumulator for DistinctSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count(&values[0], 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count(&values[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let overflow = |_| to_datafusion(Error::Overflow(format!("`{}` overflows Int64", self.name)));
        Ok(Some(i64::try_from(self.sum).map_err(overflow)?).filter(|_| !self.counts.is_empty()).into())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.counts.capacity() * size_of::<(i64, i64)>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}
