//! A stable sort by a comparator on one CPU thread.

use std::cmp::Ordering;

use bytemuck::{Pod, cast_slice_mut};

use crate::order::{Compare, Typed};

pub(super) trait Comparator: Compare {
    /// Sorts keys in place, and says where each came from if there is room for that.
    fn sort(&self, keys: &mut [u8], indices: Option<&mut [u32]>);
}

/// The standard library's sort merges the runs that it finds, so a slice of sorted runs costs only a merge.
impl<K: Pod, F: Fn(&K, &K) -> bool + Send + Sync> Comparator for Typed<K, F> {
    fn sort(&self, keys: &mut [u8], indices: Option<&mut [u32]>) {
        let (keys, is_less) = (cast_slice_mut::<u8, K>(keys), &self.function);
        let compare = |a: &K, b: &K| if is_less(a, b) { Ordering::Less } else { is_less(b, a).cmp(&false) };
        let Some(indices) = indices else { return keys.sort_by(compare) };
        let mut rows: Vec<(K, u32)> = keys.iter().copied().zip(0..).collect();
        rows.sort_by(|a, b| compare(&a.0, &b.0));
        keys.iter_mut().zip(indices).zip(rows).for_each(|((key, index), row)| (*key, *index) = row);
    }
}
