//! Equi-joins.

mod cpu;
pub(crate) mod gpu;
mod phase;
mod radix;
mod sides;
mod table;
mod totals;

use crosslane_runtime::schedule::{Demand, Execution, Job, Outcome, RowRange};
use crosslane_runtime::{Error, Result, Runtime};

use self::sides::Sides;
use self::totals::Totals;
use crate::partition::phase::Source;
use crate::row::Shape;
use crate::{Chunk, Column, Key, Relation, Tuning, ValueType};

type Shapes = Sides<Shape>;

/// One of a join's two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The first.
    Left,
    /// The second.
    Right,
}

/// SQL's `COUNT(*)` and `SUM(column)` over a join. Both are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sum {
    /// The rows of the join.
    pub rows: u64,
    /// The sum of the values that are not null, if there are any.
    pub sum: Option<i128>,
}

/// The inner join of two relations on equal keys, as in SQL. Its phases are `partition` and `join`.
///
/// The time grows with the inputs alone, however many pairs match.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Chunk, Column, Join, Relation, Side};
///
/// let orders = Relation::from(vec![1i64, 2]);
/// let items = Chunk::new(vec![1i64, 1, 3], [Column::new(vec![10i32, 20, 40])])?.into();
/// let total = Join::new(&orders, &items).sum(Side::Right, 0, &Runtime::new()?, &Execution::default())?;
/// assert_eq!((total.value.rows, total.value.sum), (2, Some(30)));
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Debug)]
pub struct Join<'a, K> {
    left: &'a Relation<K>,
    right: &'a Relation<K>,
    tuning: Tuning,
}

impl<'a, K: Key> Join<'a, K> {
    /// The join of these two.
    pub fn new(left: &'a Relation<K>, right: &'a Relation<K>) -> Self {
        Self { left, right, tuning: Tuning::default() }
    }

    /// Overrides the operator's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Counts the rows of the join.
    pub fn count(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<u64>> {
        let probe = if self.left.len() > self.right.len() { Side::Left } else { Side::Right };
        self.execute(runtime, execution, probe, |job, sides| {
            Ok(self.totals(job, sides.map(|side| source(side, carried_column(side))).as_ref(), 0)?.matches)
        })
    }

    /// Counts the rows of the join, and sums an integer value column of one side over them.
    pub fn sum(&self, side: Side, column: usize, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Sum>> {
        let sign = match self.sides(side).probe.value_type(column)? {
            ValueType::U32 | ValueType::U64 => 0,
            ValueType::I32 => 1 << 31,
            ValueType::I64 => 1 << 63,
            other => return Err(Error::Invalid(format!("a join sums integers of 32 or 64 bits, not {other:?}"))),
        };
        // The summed side probes, so that tables need only count their keys.
        self.execute(runtime, execution, side, |job, Sides { build, probe }| {
            let build = source(build, carried_column(build));
            let totals = |probe, column| self.totals(job, Sides { build: &build, probe: &source(probe, column) }, sign);
            let split = split_nulls(probe, column)?;
            let (valid, null_rows) = match &split {
                None => (totals(probe, Some(column))?, 0),
                Some((valid, nulls)) => (totals(valid, Some(0))?, totals(nulls, None)?.matches),
            };
            let sum = valid.sum as i128 - i128::from(sign) * i128::from(valid.matches);
            Ok(Sum {
                rows: valid.add(Totals { matches: null_rows, sum: 0 })?.matches,
                sum: (valid.matches > 0).then_some(sum),
            })
        })
    }

    fn sides(&self, probe: Side) -> Sides<&'a Relation<K>> {
        match probe {
            Side::Left => Sides { build: self.right, probe: self.left },
            Side::Right => Sides { build: self.left, probe: self.right },
        }
    }

    fn execute<R>(
        &self,
        runtime: &Runtime,
        execution: &Execution,
        probe: Side,
        join: impl Fn(&Job, Sides<&'a Relation<K>>) -> Result<R>,
    ) -> Result<Outcome<R>> {
        let demand = Demand::new("radix join", &radix::PHASES)
            .inputs(self.left.views().chain(self.right.views()))
            .cpu_bytes_per_second(1.2e9)
            .exchanges_data()
            .smallest_gpu_bytes(radix::smallest_budget(self.left.bytes() + self.right.bytes(), &self.tuning)?);
        runtime.execute(execution, &demand, |job| {
            job.note("build", if probe == Side::Left { "right" } else { "left" });
            join(job, self.sides(probe))
        })
    }

    fn totals(&self, job: &Job, sources: Sides<&Source>, sign: u64) -> Result<Totals> {
        if sources.into_iter().any(|source| source.rows() == 0) {
            return Ok(Totals::default());
        }
        radix::totals(job, sources, sign, &self.tuning)
    }
}

/// A side's rows move with a value even when the result does not need one, so that timings
/// compare with those of joins that return rows.
fn carried_column<K: Key>(relation: &Relation<K>) -> Option<usize> {
    relation.value_types().iter().position(|value_type| !matches!(value_type, ValueType::Bytes(_)))
}

fn source<K: Key>(relation: &Relation<K>, column: Option<usize>) -> Source<'_> {
    let columns = |chunk| Chunk::views(chunk).take(1).chain(column.map(|column| chunk.values()[column].bytes().view()));
    Source {
        widths: [size_of::<K>()]
            .into_iter()
            .chain(column.map(|column| relation.value_types()[column].width()))
            .collect(),
        chunks: relation.chunks().iter().map(|chunk| columns(chunk).collect()).collect(),
        work: RowRange::covering(relation.chunks().iter().map(Chunk::keys)),
    }
}

/// If a column has nulls: the rows with a value, and the keys of the others. Kernels know no nulls.
fn split_nulls<K: Key>(relation: &Relation<K>, column: usize) -> Result<Option<(Relation<K>, Relation<K>)>> {
    if relation.chunks().iter().all(|chunk| chunk.values()[column].validity().is_none()) {
        return Ok(None);
    }
    let value_type = relation.value_types()[column];
    let (mut valid_keys, mut null_keys, mut values) = (Vec::new(), Vec::new(), Vec::<u8>::new());
    for chunk in relation.chunks() {
        let column = &chunk.values()[column];
        let bytes = column.bytes().to_vec()?;
        for (row, (key, value)) in chunk.keys().to_vec()?.into_iter().zip(bytes.chunks(value_type.width())).enumerate()
        {
            if column.is_valid(row) {
                valid_keys.push(key);
                values.extend(value);
            } else {
                null_keys.push(key);
            }
        }
    }
    let aligned = crate::row::with_type!(key W = value_type.width(), {
        crosslane_runtime::memory::Buffer::from(bytemuck::pod_collect_to_vec::<u8, W>(&values)).into_bytes()
    });
    Ok(Some((Chunk::new(valid_keys, [Column::from_bytes(aligned, value_type)])?.into(), null_keys.into())))
}
