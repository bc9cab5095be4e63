//! Equi-joins.

mod cpu;
pub(crate) mod gpu;
mod hash;
pub(crate) mod hash_gpu;
mod phase;
mod radix;
mod sides;
mod table;
mod totals;

use crosslane_runtime::schedule::{Demand, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime};

use self::sides::Sides;
use self::totals::Totals;
use crate::row::Shape;
use crate::source::Source;
use crate::{Chunk, Column, Key, Relation, Tuning, ValueType};

type Shapes = Sides<Shape>;

/// Joins two sides, with a sign to XOR into the probe side's payloads.
type Algorithm = fn(&Job, Sides<&Source>, u64, &Tuning) -> Result<Totals>;
type ChosenAlgorithm<'a> = &'a dyn Fn(Sides<&Source>, u64) -> Result<Totals>;

const PHASES: [&str; 4] = [radix::PHASES[0], radix::PHASES[1], hash::PHASES[0], hash::PHASES[1]];

/// How a join is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinAlgorithm {
    /// The hash join if its table is small, and otherwise the radix join.
    #[default]
    Auto,
    /// Partitions both sides until their tables fit a cache. Its phases are `partition` and `join`.
    Radix,
    /// Builds one table, which must fit each GPU's budget. Its phases are `build` and `probe`.
    Hash,
}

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

/// The inner join of two relations on equal keys, as in SQL.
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
    algorithm: JoinAlgorithm,
    tuning: Tuning,
}

impl<'a, K: Key> Join<'a, K> {
    /// The join of these two.
    pub fn new(left: &'a Relation<K>, right: &'a Relation<K>) -> Self {
        Self { left, right, algorithm: JoinAlgorithm::Auto, tuning: Tuning::default() }
    }

    /// Sets the algorithm.
    pub fn algorithm(self, algorithm: JoinAlgorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Overrides the operator's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Counts the rows of the join.
    pub fn count(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<u64>> {
        let probe = if self.left.len() > self.right.len() { Side::Left } else { Side::Right };
        self.execute(runtime, execution, probe, |sides, join| {
            Ok(join(sides.map(|side| Source::new(side, carried_column(side))).as_ref(), 0)?.matches)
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
        self.execute(runtime, execution, side, |Sides { build, probe }, join| {
            let build = Source::new(build, carried_column(build));
            let totals =
                |probe, column: Option<usize>| join(Sides { build: &build, probe: &Source::new(probe, column) }, sign);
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
        join: impl Fn(Sides<&'a Relation<K>>, ChosenAlgorithm) -> Result<R>,
    ) -> Result<Outcome<R>> {
        let sides = self.sides(probe);
        let (key_bytes, build_rows) = (size_of::<K>(), sides.build.len());
        let (algorithm, is_forced) = self.choose(sides.map(Relation::len), execution)?;
        let for_radix = radix::smallest_budget(self.left.bytes() + self.right.bytes(), &self.tuning)?;
        let for_hash = hash::smallest_budget(build_rows, key_bytes);
        let demand = match algorithm {
            JoinAlgorithm::Hash => Demand::new("hash join", &PHASES)
                .cpu_bytes_per_second(2e9)
                .smallest_gpu_bytes(if is_forced { for_hash } else { for_hash.min(for_radix) }),
            _ => Demand::new("radix join", &PHASES)
                .cpu_bytes_per_second(0.8e9)
                .exchanges_data()
                .smallest_gpu_bytes(for_radix),
        };
        runtime.execute(execution, &demand.inputs(self.left.views().chain(self.right.views())), |job| {
            let table_fits =
                hash::PHASES.iter().flat_map(|phase| job.gpus(phase)).all(|(_, budget)| budget >= for_hash);
            let (name, algorithm): (_, Algorithm) = match algorithm {
                JoinAlgorithm::Hash if table_fits => ("hash", hash::totals),
                _ => ("radix", radix::totals),
            };
            job.note("algorithm", name);
            job.note("build", if probe == Side::Left { "right" } else { "left" });
            join(sides, &|sources, sign| match sources.into_iter().any(|source| source.rows() == 0) {
                true => Ok(Totals::default()),
                false => algorithm(job, sources, sign, &self.tuning),
            })
        })
    }

    /// The algorithm, and whether the caller insists on it. Setting one's own options does so.
    fn choose(&self, rows: Sides<u64>, execution: &Execution) -> Result<(JoinAlgorithm, bool)> {
        /// A larger table leaves a GPU's L2 cache, and a server's L3.
        const MOST_TABLE_BYTES: u64 = 32 << 20;
        /// One thread builds the table, and all of them probe.
        const PROBES_PER_BUILD_ROW: u64 = 16;
        const QUICK_BUILD_ROWS: u64 = 1 << 15;
        let is_placed = |phases: [&str; 2]| phases.iter().any(|phase| execution.places(phase));
        let wants_radix = is_placed(radix::PHASES) || self.tuning.radix_bits.is_some();
        let is_small = hash::table_bytes(rows.build, size_of::<K>()) <= MOST_TABLE_BYTES
            && rows.build <= QUICK_BUILD_ROWS.max(rows.probe / PROBES_PER_BUILD_ROW);
        Ok(match (self.algorithm, wants_radix, is_placed(hash::PHASES)) {
            (JoinAlgorithm::Auto, true, true) => {
                return Err(Error::Invalid(
                    "the options are those of both the radix and the hash join; name an algorithm".to_owned(),
                ));
            }
            (JoinAlgorithm::Auto, false, false) => {
                (if is_small { JoinAlgorithm::Hash } else { JoinAlgorithm::Radix }, false)
            }
            (JoinAlgorithm::Auto, true, _) => (JoinAlgorithm::Radix, true),
            (JoinAlgorithm::Auto, ..) => (JoinAlgorithm::Hash, true),
            (named, ..) => (named, true),
        })
    }
}

/// A side's rows move with a value even when the result does not need one, so that timings
/// compare with those of joins that return rows.
fn carried_column<K: Key>(relation: &Relation<K>) -> Option<usize> {
    relation.value_types().iter().position(|value_type| !matches!(value_type, ValueType::Bytes(_)))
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
