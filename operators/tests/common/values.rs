//! Value columns that tell rows apart, and the comparison of whole rows.

use std::fmt::Debug;
use std::ops::Range;

use bytemuck::bytes_of;
use crosslane_operators::{Column, Relation, Value};
use proptest::prelude::*;
use proptest::sample::select;

use super::{scramble, truncate};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Values {
    None,
    Narrow,
    Wide,
    /// Columns of 4, 3 and 256 bytes, the second with nulls.
    Several,
}

impl Values {
    pub(crate) fn strategy() -> impl Strategy<Value = Self> {
        select(&[Self::None, Self::Narrow, Self::Wide, Self::Several])
    }

    pub(crate) fn columns(self, rows: Range<usize>) -> Vec<Column> {
        fn column<T: Value>(rows: Range<usize>) -> Column {
            Column::new(Vec::from_iter(rows.map(|row| truncate::<T>(row as u64))))
        }
        match self {
            Self::None => Vec::new(),
            Self::Narrow => vec![column::<u32>(rows)],
            Self::Wide => vec![column::<u64>(rows)],
            Self::Several => {
                let nullable =
                    column::<[u8; 3]>(rows.clone()).with_validity(bitmap(rows.clone(), |row| row % 3 > 0)).unwrap();
                vec![column::<u32>(rows.clone()), nullable, column::<[u64; 32]>(rows)]
            }
        }
    }
}

/// Each row's key, with a digest of its values and their validity.
pub(crate) fn fingerprints<K: Value>(relation: &Relation<K>) -> Vec<(K, u64)> {
    let mut all = Vec::new();
    for chunk in relation.chunks() {
        let mut digests = vec![0; chunk.len()];
        for column in chunk.values() {
            let bytes = column.bytes().to_vec().unwrap();
            for (row, (digest, value)) in digests.iter_mut().zip(bytes.chunks(column.value_type().width())).enumerate()
            {
                let start = scramble(*digest + u64::from(column.is_valid(row)));
                *digest =
                    value.iter().fold(start, |digest, &byte| digest.wrapping_mul(257).wrapping_add(byte.into())) >> 1;
            }
        }
        all.extend(chunk.keys().to_vec().unwrap().into_iter().zip(digests));
    }
    all
}

pub(crate) fn bitmap(rows: Range<usize>, is_valid: impl Fn(usize) -> bool) -> Vec<u8> {
    rows.step_by(8).map(|first| (0..8).map(|bit| u8::from(is_valid(first + bit)) << bit).sum()).collect()
}

/// Keys are compared by their bits.
#[track_caller]
pub(crate) fn assert_rows<K: Value + Debug>(found: &Relation<K>, expected: &[(K, u64)]) {
    let found = fingerprints(found);
    assert_eq!(found.len(), expected.len(), "the number of rows");
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_same = bytes_of(&found.0) == bytes_of(&expected.0) && found.1 == expected.1;
        assert!(is_same, "row {row} is {found:?}, not {expected:?}");
    }
}
