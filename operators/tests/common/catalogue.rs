//! One small call of every operator, with the rows that it must give.

use std::collections::{BTreeMap, HashMap};

use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::Execution;
use crosslane_operators::*;

use super::{Keys, Pattern, naive_join, scaled};

const DOMAIN: u64 = 9000;

/// Each row's key, and the sum of its values.
type Rows = Vec<(u32, u32)>;

type Run = dyn Fn(&Inputs, &Runtime, &Execution) -> Result<Rows> + Sync;

pub(crate) struct Call {
    pub(crate) name: String,
    expected: Rows,
    run: Box<Run>,
    /// One of its phases, if it would otherwise go to whichever kind of device was faster lately.
    phase_to_place: Option<&'static str>,
}

pub(crate) struct Inputs {
    sides: [Relation<u32>; 2],
    sorted: [Relation<u32>; 2],
    /// The left's keys, of which every odd row writes.
    operations: Relation<u32>,
    placement: Placement,
}

impl Call {
    /// An execution under which each try of this call runs on the same devices.
    pub(crate) fn on_fixed_devices(&self, execution: &Execution) -> Execution {
        self.phase_to_place.iter().fold(execution.clone(), |placed, phase| placed.phase(phase, execution.devices()))
    }

    /// Passes an error on, and panics at a wrong answer.
    pub(crate) fn check(&self, inputs: &Inputs, runtime: &Runtime, execution: &Execution) -> Result<()> {
        (self.run)(inputs, runtime, execution).map(|rows| assert!(rows == self.expected, "{} is wrong", self.name))
    }
}

impl Inputs {
    pub(crate) fn new(runtime: &Runtime, placement: Placement) -> Self {
        let placed = |rows: Rows| relation(rows).copy_to(runtime, &placement).unwrap();
        Self {
            sides: sides().map(placed),
            sorted: sides().map(sorted).map(placed),
            operations: placed(sides()[0].iter().map(|&(key, row)| (key, row % 2)).collect()),
            placement,
        }
    }
}

/// Keys with their positions.
fn sides() -> [Rows; 2] {
    let keys = Keys { pattern: Pattern::Dense, domain: DOMAIN };
    [(12_000, 1), (20_000, 2)].map(|(rows, seed)| keys.generate(scaled(rows), seed).into_iter().zip(0..).collect())
}

fn sorted(mut rows: Rows) -> Rows {
    rows.sort_unstable();
    rows
}

fn relation(rows: Rows) -> Relation<u32> {
    let (keys, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    Relation::from(Chunk::new(keys, [Column::new(values)]).unwrap())
}

fn rows_of(relation: &Relation<u32>) -> Result<Rows> {
    let mut all = Rows::new();
    for chunk in relation.chunks() {
        let mut rows = Vec::from_iter(chunk.keys().to_vec()?.into_iter().map(|key| (key, 0)));
        for column in chunk.values() {
            let values = column.view::<u32>()?.to_vec()?.into_iter().enumerate();
            values.filter(|&(row, _)| column.is_valid(row)).for_each(|(row, value)| rows[row].1 += value);
        }
        all.extend(rows);
    }
    Ok(all)
}

fn call(
    name: impl Into<String>,
    expected: Rows,
    run: impl Fn(&Inputs, &Runtime, &Execution) -> Result<Rows> + Sync + 'static,
) -> Call {
    Call { name: name.into(), expected, run: Box::new(run), phase_to_place: None }
}

pub(crate) fn catalogue() -> Vec<Call> {
    [joins(), on_keys(), transactions()].into_iter().flatten().collect()
}

fn joins() -> Vec<Call> {
    let (given, mut calls) = (sides(), Vec::new());
    for kind in [JoinKind::Inner, JoinKind::Full] {
        let row = |pair: [Option<usize>; 2]| {
            let found = (0..2).filter_map(|side| Some(given[side][pair[side]?]));
            found.reduce(|left, right| (left.0, left.1 + right.1)).unwrap()
        };
        let expected = sorted(naive_join(&sides().map(relation), kind).into_iter().map(row).collect());
        for algorithm in [JoinAlgorithm::Radix, JoinAlgorithm::Hash, JoinAlgorithm::SortMerge] {
            let name = format!("{kind:?} {algorithm:?} join");
            let count = vec![(0, expected.len() as u32)];
            calls.push(call(format!("the count of a {name}"), count, move |inputs, runtime, execution| {
                let join = Join::new(&inputs.sides[0], &inputs.sides[1]).kind(kind).algorithm(algorithm);
                Ok(vec![(0, join.count(runtime, execution)?.value as u32)])
            }));
            calls.push(call(name, expected.clone(), move |inputs, runtime, execution| {
                let join = Join::new(&inputs.sides[0], &inputs.sides[1]).kind(kind).algorithm(algorithm);
                rows_of(&join.run(runtime, execution)?.value).map(sorted)
            }));
        }
    }
    calls.into_iter().map(|call| Call { phase_to_place: Some("write"), ..call }).collect()
}

fn on_keys() -> Vec<Call> {
    let [left, right] = sides().map(sorted);
    let runs = || left.chunk_by(|a, b| a.0 == b.0);
    let mut merged = [&left[..], &right[..]].concat();
    merged.sort_by_key(|row| row.0);
    let in_right = |key: u32| right.partition_point(|row| row.0 <= key) - right.partition_point(|row| row.0 < key);
    let common = runs().flat_map(|run| run.iter().copied().take(in_right(run[0].0))).collect();
    let sum = |rows: &[(u32, u32)]| rows.iter().map(|row| row.1).sum();
    let sums_before = runs().flat_map(|run| (0..run.len()).map(move |row| (0, sum(&run[..row])))).collect();
    let sort = |algorithm| {
        let sort = call(format!("{algorithm:?} sort"), left.clone(), move |inputs, runtime, execution| {
            rows_of(&Sort::new(&inputs.sides[0]).algorithm(algorithm).run(runtime, execution)?.value)
        });
        Call { phase_to_place: Some("sort"), ..sort }
    };
    vec![
        sort(SortAlgorithm::Radix),
        sort(SortAlgorithm::Merge),
        call("partition", left.clone(), |inputs, runtime, execution| {
            rows_of(Partition::new(&inputs.sides[0], 5).run(runtime, execution)?.value.relation()).map(sorted)
        }),
        call("merge", merged, |Inputs { sorted: [left, right], .. }, runtime, execution| {
            rows_of(&Merge::new(left, right).run(runtime, execution)?.value)
        }),
        call("intersection", common, |Inputs { sorted: [left, right], .. }, runtime, execution| {
            rows_of(&Merge::new(left, right).operation(SetOperation::Intersection).run(runtime, execution)?.value)
        }),
        call("unique", runs().map(|run| run[0]).collect(), |inputs, runtime, execution| {
            rows_of(&Unique::new(&inputs.sorted[0]).run(runtime, execution)?.value)
        }),
        call("reduce", runs().map(|run| (run[0].0, sum(run))).collect(), |inputs, runtime, execution| {
            rows_of(&Reduce::new(&inputs.sorted[0], Aggregate::Sum).run(runtime, execution)?.value)
        }),
        call("scan", sums_before, |inputs, runtime, execution| {
            let sums = Scan::new(&inputs.sorted[0], Aggregate::Sum).run(runtime, execution)?.value.values_to_vec(0)?;
            Ok(sums.into_iter().map(|sum| (0, sum)).collect())
        }),
    ]
}

fn transactions() -> Vec<Call> {
    let [left, _] = sides();
    let last_writes = HashMap::<_, _>::from_iter(left.iter().copied().filter(|(_, row)| row % 2 == 1));
    let mut totals = BTreeMap::from_iter((0..DOMAIN as u32).map(|record| (record, 0)));
    left.iter().for_each(|(record, amount)| *totals.get_mut(record).unwrap() += amount);
    let slots = vec![(0, (left.len() / 2 - last_writes.len()) as u32)];
    vec![
        call("version plan", slots, |inputs, runtime, execution| {
            Ok(vec![(0, PlanVersions::new(&inputs.operations, DOMAIN).run(runtime, execution)?.value[0].slots as u32)])
        }),
        call("epoch", totals.into_iter().collect(), move |inputs, runtime, execution| {
            const ADD: &str =
                "bool add(Transaction& t, const u32& n, u32& sum) { sum = t.write<u32>() += n; return true; }";
            // SAFETY: it returns, and touches only its record.
            let on_gpu = unsafe { CudaProcedure::new(ADD, "add") };
            let add = |transaction: &mut Transaction, amount: &u32| {
                let total = transaction.write::<u32>()?;
                *total += amount;
                Ok(*total)
            };
            let mut database = Database::new(runtime, &inputs.placement)?;
            let table = database.add_table(&[0u32; DOMAIN as usize])?;
            let epoch =
                Epoch::new(&database, left.iter().map(|&(record, amount)| (amount, [table.write(record.into())])))?;
            Execute::new(add, Some(&on_gpu)).run(&mut database, &epoch, runtime, execution)?;
            Ok((0..).zip(database.to_vec(table)?).collect())
        }),
    ]
}
