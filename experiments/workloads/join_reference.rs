//! Checks a join's totals by sorting and merging, which shares no code with the operator.

use crosslane_operators::{Chunk, Column, Key, Relation, Side, ValueType};
use crosslane_runtime::Runtime;
use rayon::prelude::*;

use super::join_call::{Answer, Call, Summed};
use crate::data::low_bits;
use crate::data::random::random;
use crate::failure::Result;
use crate::measure::{Verdict, expect_room};

/// A count or a sum can be right with the wrong rows matched. So the join is also run with a
/// random tag on each row in place of its value, and the sum of the tags must be right too.
pub(super) fn check<K: Key>(
    call: &Call,
    sides: [&Relation<K>; 2],
    summed: Option<Summed>,
    answers: &[Answer],
) -> Result<Verdict> {
    let (runtime, options) = (call.runtime, call.options);
    let longer = if !options.keeps_pairs() || sides[0].len() > sides[1].len() { Side::Left } else { Side::Right };
    let side = summed.map_or(longer, |summed| summed.side);
    let other = if side == Side::Left { Side::Right } else { Side::Left };
    let matches_of = |side: Side| -> Result<Vec<u64>> {
        let (probe, build) = (sides[side as usize], sides[1 - side as usize]);
        expect_room(runtime, probe.len() * (24 + size_of::<K>() as u64) + build.len() * size_of::<K>() as u64)?;
        Ok(matches_of_each_row(probe.keys_to_vec()?, build.keys_to_vec()?))
    };
    let lone_others = match options.copies(other, 0) {
        0 => 0,
        _ => matches_of(other)?.into_par_iter().filter(|&matches| matches == 0).count() as u64,
    };
    let (probe, mut copies) = (sides[side as usize], matches_of(side)?);
    copies.par_iter_mut().for_each(|matches| *matches = options.copies(side, *matches));
    let total = |value: &(dyn Fn(usize) -> Option<i128> + Sync)| {
        let terms = copies.par_iter().enumerate().filter(|&(_, &count)| count > 0);
        terms.filter_map(|(row, &count)| Some(value(row)? * i128::from(count))).reduce_with(|a, b| a + b)
    };

    let sum = summed.map(|summed| values(probe, summed.column)).transpose()?.and_then(|value| total(&value));
    let expected = (copies.par_iter().sum::<u64>() + lone_others, sum);
    if let Some(wrong) = answers.iter().find(|&&answer| answer != expected) {
        return Ok(Err(format!("the join gave (rows, sum) = {wrong:?}, and the reference {expected:?}")));
    }

    let tag = |row: usize| random(0, row as u64);
    let is_narrow =
        probe.value_types().get(summed.map_or(0, |summed| summed.column)).is_none_or(|moved| moved.width() == 4);
    let expected = total(&|row| Some(if is_narrow { (tag(row) as u32).into() } else { tag(row).into() }));
    drop(copies);
    let tagged = if is_narrow { tagged::<K, u32>(runtime, probe, tag) } else { tagged::<K, u64>(runtime, probe, tag) }?;
    let mut sides = sides;
    sides[side as usize] = &tagged;
    // A perfect table holds for the side that was built, and summing may build the other.
    let call = Call { options: options.without_perfect(), ..call.clone() };
    let found = if probe.is_empty() { None } else { call.totals(sides, Some((side, 0)))?.value.1 };
    Ok(if found == expected { Ok(()) } else { Err("the totals are right, but the wrong rows matched".to_owned()) })
}

fn matches_of_each_row<K: Key>(probe: Vec<K>, mut build: Vec<K>) -> Vec<u64> {
    const ROWS_PER_TASK: usize = 1 << 16;
    let mut sorted: Vec<_> = probe.into_par_iter().enumerate().collect();
    sorted.par_sort_unstable_by_key(|&(_, key)| key);
    build.par_sort_unstable();

    let matches: Vec<_> = sorted.par_iter().map(|_| std::sync::atomic::AtomicU64::new(0)).collect();
    sorted.par_chunks(ROWS_PER_TASK).for_each(|task| {
        let mut rest = &build[build.partition_point(|key| *key < task[0].1)..];
        for run in task.chunk_by(|a, b| a.1 == b.1) {
            rest = &rest[gallop(rest, |key| *key < run[0].1)..];
            let count = gallop(rest, |key| *key == run[0].1) as u64;
            run.iter().for_each(|&(row, _)| matches[row].store(count, std::sync::atomic::Ordering::Relaxed));
        }
    });
    matches.into_iter().map(|count| count.into_inner()).collect()
}

/// `partition_point`, in time that grows with the answer and not with the slice.
fn gallop<K>(keys: &[K], is_before: impl Fn(&K) -> bool) -> usize {
    let mut reach = 1;
    while keys.get(reach).is_some_and(&is_before) {
        reach *= 2;
    }
    keys[..reach.min(keys.len())].partition_point(is_before)
}

type Values = Box<dyn Fn(usize) -> Option<i128> + Sync>;

/// The value of each row of a column, unless it is null.
fn values<K: Key>(relation: &Relation<K>, column: usize) -> Result<Values> {
    fn widen<K: Key, T: crosslane_operators::Value + Into<i128>>(
        relation: &Relation<K>,
        column: usize,
    ) -> Result<Values> {
        if relation.chunks().iter().any(|chunk| chunk.values()[column].validity().is_some()) {
            let values = relation.nullable_values_to_vec::<T>(column)?;
            return Ok(Box::new(move |row| values[row].map(T::into)));
        }
        let values = relation.values_to_vec::<T>(column)?;
        Ok(Box::new(move |row| Some(values[row].into())))
    }
    match relation.value_types()[column] {
        ValueType::I32 => widen::<K, i32>(relation, column),
        ValueType::U32 => widen::<K, u32>(relation, column),
        ValueType::I64 => widen::<K, i64>(relation, column),
        _ => widen::<K, u64>(relation, column),
    }
}

/// The same keys in the same places, with a tag as each row's one value.
fn tagged<K: Key, T: crosslane_operators::Value>(
    runtime: &Runtime,
    relation: &Relation<K>,
    tag: impl Fn(usize) -> u64 + Sync,
) -> Result<Relation<K>> {
    let mut start = 0;
    let chunks = relation.chunks().iter().map(|chunk| {
        let tags: Vec<T> = (start..start + chunk.len()).into_par_iter().map(|row| low_bits(tag(row))).collect();
        start += chunk.len();
        let (placement, mut keys) = (chunk.keys().placement(), runtime.buffer(chunk.len(), chunk.keys().placement())?);
        keys.write(0, chunk.keys())?;
        Chunk::new(keys, [Column::new(runtime.buffer_from(&tags, placement)?)])
    });
    Ok(Relation::new(chunks.collect::<Result<Vec<_>, _>>()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_gets_the_count_of_its_key() {
        assert_eq!(matches_of_each_row(vec![5, -1, 9, 5, 0], vec![5, 5, -1, 5, 7, 5, 5]), [5, 1, 0, 5, 0]);
    }

    #[test]
    fn a_wrong_answer_is_caught() {
        let (runtime, keys) = (&Runtime::new().unwrap(), Relation::from(vec![1u32, 1, 2]));
        let verdict = |rows| check(&Call::plain(runtime), [&keys; 2], None, &[(5, None), (rows, None)]).unwrap();
        assert!(verdict(5).is_ok() && verdict(4).is_err());
    }
}
