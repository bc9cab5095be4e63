//! Checks a join's rows by a checksum that ignores their order, and needs no list of the right ones.
//!
//! Each row adds the product of three odd digests: of its key, its left values and its right values.
//! The pairs of one key thus add up to the product of three sums.

use std::num::Wrapping;
use std::ops::Range;

use crosslane_operators::{Key, Relation, Side};
use crosslane_runtime::Result;
use rayon::prelude::*;

use super::join_call::{Answer, Call};
use super::moved_rows::HostColumn;
use crate::data::random::random;
use crate::measure::{Verdict, expect_room};

type Digest = Wrapping<u64>;

pub(super) struct Check {
    /// The value columns of each side in the result.
    columns: [usize; 2],
    /// The rows and the checksum.
    expected: (u64, Digest),
    found: (u64, Digest),
}

fn digest<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> Digest {
    let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let add = |seed, value: Option<&[u8]>| {
        value.map_or(random(seed, 0), |bytes| bytes.chunks(8).map(word).fold(!seed, random))
    };
    Wrapping(values.fold(0, add) | 1)
}

/// Of each row's values in some columns, where 0 is the key.
fn digests<K: Key>(
    relation: &Relation<K>,
    columns: Range<usize>,
) -> Result<impl IndexedParallelIterator<Item = Digest>> {
    let columns =
        columns.map(|column| HostColumn::of(std::slice::from_ref(relation), column)).collect::<Result<Vec<_>>>()?;
    Ok((0..relation.len() as usize)
        .into_par_iter()
        .map(move |row| digest(columns.iter().map(|column| column.get(row)))))
}

impl Check {
    pub(super) fn new<K: Key>(
        call: &Call,
        sides: [&Relation<K>; 2],
        are_positions: bool,
    ) -> crate::failure::Result<Self> {
        expect_room(call.runtime, sides.iter().map(|side| side.bytes() + 32 * side.len()).sum())?;
        let options = call.options;
        let columns = [0, 1].map(|side| {
            usize::from(side == 0 || options.keeps_pairs())
                * if are_positions { 1 } else { sides[side].value_types().len() }
        });
        let sorted = |side: usize| -> Result<Vec<(K, Digest)>> {
            let keys = sides[side].keys_to_vec()?.into_par_iter();
            let mut rows: Vec<_> = match are_positions {
                true => keys
                    .enumerate()
                    .map(|(row, key)| (key, digest([Some(&(row as u64).to_ne_bytes()[..])].into_iter())))
                    .collect(),
                false => keys.zip(digests(sides[side], 1..1 + columns[side])?).collect(),
            };
            rows.par_sort_unstable_by_key(|row| row.0);
            Ok(rows)
        };
        let (all, nulls) = ([sorted(0)?, sorted(1)?], columns.map(|count| digest(std::iter::repeat_n(None, count))));

        let (mut rest, mut expected) = (all.each_ref().map(Vec::as_slice), (0, Wrapping(0)));
        while let Some(key) = rest.iter().filter_map(|rows| rows.first()).map(|row| row.0).min() {
            let [left, right] = rest.each_mut().map(|rows| {
                let run = rows.split_off(..rows.iter().take_while(|row| row.0 == key).count()).unwrap_or_default();
                (run.len() as u64, run.iter().map(|row| row.1).sum::<Digest>())
            });
            let alone = |side, (rows, sum): (u64, Digest), matches| {
                (rows * options.copies(side, matches), sum * Wrapping(options.copies(side, matches)))
            };
            let (rows, sum) = match (left.0, right.0) {
                (1.., 1..) if options.keeps_pairs() => (left.0 * right.0, left.1 * right.1),
                (1.., matches) => alone(Side::Left, (left.0, left.1 * nulls[1]), matches),
                _ => alone(Side::Right, (right.0, nulls[0] * right.1), 0),
            };
            expected = (expected.0 + rows, expected.1 + sum * digest([Some(bytemuck::bytes_of(&key))].into_iter()));
        }
        Ok(Self { columns, expected, found: (0, Wrapping(0)) })
    }

    pub(super) fn add<K: Key>(&mut self, rows: &Relation<K>) -> Result<()> {
        let middle = 1 + self.columns[0];
        let [keys, left, right] =
            [0..1, 1..middle, middle..middle + self.columns[1]].map(|columns| digests(rows, columns));
        let sum: Digest = keys?.zip(left?).zip(right?).map(|((key, left), right)| key * left * right).sum();
        self.found = (self.found.0 + rows.len(), self.found.1 + sum);
        Ok(())
    }

    pub(super) fn verdict(self, answers: &[Answer]) -> Verdict {
        match answers.iter().map(|answer| answer.0).chain([self.found.0]).find(|&rows| rows != self.expected.0) {
            Some(rows) => Err(format!("the join gave {rows} rows, and the reference {}", self.expected.0)),
            None if self.found != self.expected => {
                Err("the number of rows is right, but not what they hold".to_owned())
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crosslane_operators::{Chunk, Column};
    use crosslane_runtime::Runtime;

    use super::*;

    #[test]
    fn rows_that_are_paired_wrongly_are_found() {
        let relation = |values: &[&[u32]]| {
            Relation::from(
                Chunk::new(vec![7u32; values[0].len()], values.iter().map(|column| Column::new(column.to_vec())))
                    .unwrap(),
            )
        };
        let (runtime, sides) = (Runtime::new().unwrap(), [relation(&[&[1, 2]]), relation(&[&[3, 4]])]);
        let verdict = |right_values: &[u32]| {
            let mut check = Check::new(&Call::plain(&runtime), sides.each_ref(), false).unwrap();
            check.add(&relation(&[&[1, 2, 1, 2], right_values])).unwrap();
            check.verdict(&[(4, None)])
        };
        assert!(verdict(&[3, 3, 4, 4]).is_ok() && verdict(&[3, 4, 3, 4]).is_err());
    }
}
