//! Checks a result against a reference that says which input row belongs in each place.

use crosslane_operators::{Relation, Value};
use rayon::prelude::*;

use crate::failure::Result;
use crate::measure::Verdict;

/// One column of some relations, end to end on the host.
pub(super) struct HostColumn {
    bytes: Vec<u8>,
    width: usize,
    /// Empty if none is null.
    is_valid: Vec<bool>,
}

impl HostColumn {
    /// Column 0 is the key.
    pub(super) fn of<K: Value>(relations: &[Relation<K>], column: usize) -> crosslane_runtime::Result<Self> {
        let width = column.checked_sub(1).map_or(size_of::<K>(), |value| relations[0].value_types()[value].width());
        let mut bytes = vec![0; relations.iter().map(|relation| relation.len() as usize * width).sum()];
        let (chunks, mut start) = (relations.iter().flat_map(Relation::chunks), 0);
        let values = chunks.clone().filter_map(|chunk| chunk.values().get(column.checked_sub(1)?));
        for chunk in chunks {
            let view =
                if column == 0 { chunk.keys().view().as_bytes() } else { chunk.values()[column - 1].bytes().view() };
            view.copy_to_slice(&mut bytes[start..start + view.len()])?;
            start += view.len();
        }
        let has_nulls = values.clone().any(|values| values.validity().is_some());
        let is_valid =
            values.filter(|_| has_nulls).flat_map(|values| (0..values.len()).map(|row| values.is_valid(row)));
        Ok(Self { bytes, width, is_valid: is_valid.collect() })
    }

    pub(super) fn get(&self, row: usize) -> Option<&[u8]> {
        self.is_valid.get(row).is_none_or(|&is_valid| is_valid).then(|| &self.bytes[row * self.width..][..self.width])
    }
}

/// The first so many columns of each output row must be those of the input row that `sources` names.
/// The inputs' rows are numbered end to end.
pub(super) fn check<K: Value>(
    inputs: &[Relation<K>],
    sources: &[usize],
    output: &Relation<K>,
    columns: usize,
) -> Result<Verdict> {
    if output.len() != sources.len() as u64 {
        return Ok(Err(format!("the result has {} rows, and the reference {}", output.len(), sources.len())));
    }
    for column in 0..columns {
        let (given, found) = (HostColumn::of(inputs, column)?, HostColumn::of(std::slice::from_ref(output), column)?);
        if let Some((row, source)) =
            sources.par_iter().enumerate().find_first(|&(row, &source)| found.get(row) != given.get(source))
        {
            return Ok(Err(format!("column {column} of the result's row {row} is not that of input row {source}")));
        }
    }
    Ok(Ok(()))
}

#[cfg(test)]
mod tests {
    use crosslane_operators::{Chunk, Column};

    use super::*;

    #[test]
    fn a_wrong_key_value_null_or_length_is_found() {
        let relation = |keys: [u32; 2], values: [u64; 2], validity| {
            Relation::from(
                Chunk::new(keys.to_vec(), [Column::new(values.to_vec()).with_validity(vec![validity]).unwrap()])
                    .unwrap(),
            )
        };
        let verdict =
            |sources: &[usize], output| check(&[relation([1, 2], [3, 4], 0b01)], sources, &output, 2).unwrap();
        assert_eq!(verdict(&[1, 0], relation([2, 1], [9, 3], 0b10)), Ok(()));
        assert!(verdict(&[1], relation([2, 1], [4, 3], 0b10)).is_err());
        for wrong in [relation([2, 2], [4, 3], 0b10), relation([2, 1], [4, 4], 0b10), relation([2, 1], [4, 3], 0b11)] {
            assert!(verdict(&[1, 0], wrong).is_err());
        }
    }
}
