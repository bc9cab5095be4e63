//! A naive join, and the comparison of its rows in any order.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;

use crosslane_operators::{JoinKind, Key, Relation};

use super::scramble;

pub(crate) const KINDS: [JoinKind; 6] =
    [JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Full, JoinKind::Semi, JoinKind::Anti];

/// The sides whose values the result has.
pub(crate) fn sides_in(kind: JoinKind) -> usize {
    if matches!(kind, JoinKind::Semi | JoinKind::Anti) { 1 } else { 2 }
}

/// Each row of the result, as its positions on the two sides.
pub(crate) fn naive_join<K: Key>(sides: &[Relation<K>; 2], kind: JoinKind) -> Vec<[Option<usize>; 2]> {
    let mut by_key = BTreeMap::<K, [Vec<Option<usize>>; 2]>::new();
    for (side, relation) in sides.iter().enumerate() {
        for (row, key) in relation.keys_to_vec().unwrap().into_iter().enumerate() {
            by_key.entry(key).or_default()[side].push(Some(row));
        }
    }
    let mut pairs = Vec::new();
    for [mut left, mut right] in by_key.into_values() {
        match (kind, left.is_empty(), right.is_empty()) {
            (JoinKind::Left | JoinKind::Full | JoinKind::Anti, _, true) | (JoinKind::Semi, _, false) => {
                right = vec![None]
            }
            (JoinKind::Right | JoinKind::Full, true, _) => left = vec![None],
            (JoinKind::Anti, ..) => continue,
            _ => {}
        }
        pairs.extend(left.iter().flat_map(|&left| right.iter().map(move |&right| [left, right])));
    }
    pairs
}

/// Of each row's values in these columns. It is zero if all are null.
fn digests<K: Key>(relation: &Relation<K>, columns: Range<usize>) -> Vec<u64> {
    let mut all = Vec::new();
    for chunk in relation.chunks() {
        let mut digests = vec![0; chunk.len()];
        for column in &chunk.values()[columns.clone()] {
            let bytes = column.bytes().to_vec().unwrap();
            for (row, value) in
                bytes.chunks(column.value_type().width()).enumerate().filter(|&(row, _)| column.is_valid(row))
            {
                digests[row] = value
                    .iter()
                    .fold(scramble(digests[row]), |digest, &byte| digest.wrapping_mul(257) ^ u64::from(byte));
            }
        }
        all.extend(digests);
    }
    all
}

#[track_caller]
pub(crate) fn assert_joined<K: Key + Debug>(
    found: &Relation<K>,
    sides: &[Relation<K>; 2],
    kind: JoinKind,
    are_positions: bool,
) {
    let positions = |side: &Relation<K>| {
        let column = crosslane_operators::Column::new(Vec::from_iter(0..side.len()));
        Relation::from(crosslane_operators::Chunk::new(side.keys_to_vec().unwrap(), [column]).unwrap())
    };
    let numbered = are_positions.then(|| sides.each_ref().map(positions));
    let sides = numbered.as_ref().unwrap_or(sides);
    let types = Vec::from_iter(sides[..sides_in(kind)].iter().flat_map(|side| side.value_types().to_vec()));
    assert_eq!(found.value_types(), types);

    let keys = sides.each_ref().map(|side| side.keys_to_vec().unwrap());
    let given = sides.each_ref().map(|side| digests(side, 0..side.value_types().len()));
    let row = |pair: [Option<usize>; 2]| {
        let key = pair[0].map_or_else(|| keys[1][pair[1].unwrap()], |row| keys[0][row]);
        (key, [0, 1].map(|side| pair[side].map_or(0, |row| given[side][row])))
    };
    let mut expected = Vec::from_iter(naive_join(sides, kind).into_iter().map(row));
    let middle = sides[0].value_types().len();
    let values = digests(found, 0..middle).into_iter().zip(digests(found, middle..types.len()));
    let mut found = Vec::from_iter(found.keys_to_vec().unwrap().into_iter().zip(values.map(<[u64; 2]>::from)));
    [&mut found, &mut expected].into_iter().for_each(|rows| rows.sort_unstable());
    assert_eq!(found.len(), expected.len(), "the rows of a {kind:?} join");
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None, "{kind:?}");
}
