//! A quicksort in AVX-512 for whole keys without values, whose ties cannot be told apart.
//!
//! A pivot halves the span of the keys, so no input takes more rounds than a key has bits. What
//! fits a few registers is finished by a bitonic network.

use std::ops::Range;

use crate::cpu::{Avx512, Vector};
use crate::order::Natural;
use crate::row::Word;

/// Rows of one of the two buffers, and bounds on their keys.
struct Part {
    rows: Range<usize>,
    buffer: usize,
    bounds: [u64; 2],
}

/// The first buffer has the encoded keys, and all three slices have one length.
#[inline(always)]
pub(super) fn sort<K: Word>(proof: Avx512, order: Natural, mut buffers: [&mut [K]; 2], output: &mut [K]) {
    let [flip, negative_flip] = order.flips();
    let flips = [Vector::splat(proof, flip), Vector::splat(proof, negative_flip)];
    let mut parts = Vec::with_capacity(8 * size_of::<K>() + 1);
    parts.push(Part { rows: 0..output.len(), buffer: 0, bounds: bounds_of(buffers[0]) });
    while let Some(Part { rows, buffer, bounds: [lowest, highest] }) = parts.pop() {
        let [from, to] = buffers.get_disjoint_mut([buffer, 1 - buffer]).expect("there are two buffers");
        let (from, to, output) = (&from[rows.clone()], &mut to[rows.clone()], &mut output[rows.clone()]);
        match rows.len().div_ceil(Vector::<K>::LANES) {
            0..=2 => finish::<K, 2>(proof, flips, from, output),
            3..=4 => finish::<K, 4>(proof, flips, from, output),
            5..=6 => finish::<K, 6>(proof, flips, from, output),
            7..=8 => finish::<K, 8>(proof, flips, from, output),
            _ if lowest == highest => output.fill(order.decode(from[0])),
            _ => {
                let pivot = highest - (highest - lowest) / 2;
                let less = split(proof, Vector::splat(proof, pivot), from, to);
                for (part, bounds) in [(less..to.len(), [pivot, highest]), (0..less, [lowest, pivot - 1])] {
                    // A lopsided split shows that the bounds are loose.
                    let bounds = if part.len() > to.len() / 8 * 7 { bounds_of(&to[part.clone()]) } else { bounds };
                    parts.push(Part {
                        rows: rows.start + part.start..rows.start + part.end,
                        buffer: 1 - buffer,
                        bounds,
                    });
                }
            }
        }
    }
}

#[inline(always)]
fn bounds_of<K: Word>(keys: &[K]) -> [u64; 2] {
    let (mut lowest, mut highest) = (K::narrow(u64::MAX), K::narrow(0));
    for &key in keys {
        (lowest, highest) = (lowest.min(key), highest.max(key));
    }
    [lowest.widen(), highest.widen()]
}

/// Puts the keys below the pivot at the start and the others at the end, and counts the former.
#[inline(always)]
fn split<K: Word>(proof: Avx512, pivot: Vector<K>, from: &[K], to: &mut [K]) -> usize {
    let (lanes, mut free) = (Vector::<K>::LANES, 0..to.len());
    // The odd keys go first, so that a whole vector is always free.
    let (odd, whole) = from.split_at(from.len() % lanes);
    place(Vector::load_padded(proof, odd), odd.len(), pivot, to, &mut free);
    for keys in whole.chunks_exact(lanes) {
        place(Vector::load(proof, keys), lanes, pivot, to, &mut free);
    }
    free.start
}

#[inline(always)]
fn place<K: Word>(keys: Vector<K>, count: usize, pivot: Vector<K>, to: &mut [K], free: &mut Range<usize>) {
    let mask = keys.less(pivot);
    let less = mask.count_ones() as usize;
    keys.compress(mask).store(&mut to[free.start..]);
    keys.compress(!mask).store_first(&mut to[free.end - (count - less)..free.end]);
    *free = free.start + less..free.end - (count - less);
}

#[inline(always)]
fn finish<K: Word, const VECTORS: usize>(proof: Avx512, flips: [Vector<K>; 2], from: &[K], output: &mut [K]) {
    let rows = |vector: usize| [vector, vector + 1].map(|vector| from.len().min(vector * Vector::<K>::LANES));
    let mut vectors = [flips[0]; VECTORS];
    for (index, vector) in vectors.iter_mut().enumerate() {
        let [start, end] = rows(index);
        *vector = Vector::load_padded(proof, &from[start..end]).exchange([1, 3, 1, 7, 2, 1, 15]);
        if Vector::<K>::LANES == 16 {
            *vector = vector.exchange([4, 2, 1]);
        }
    }
    merge_runs(&mut vectors, 1);
    merge_runs(&mut vectors, 2);
    merge_runs(&mut vectors, 4);
    for (index, vector) in vectors.iter().enumerate() {
        let [start, end] = rows(index);
        vector.decode(flips).store_first(&mut output[start..end]);
    }
}

/// Merges each two runs of so many vectors. Those past the end count as the largest keys.
#[inline(always)]
fn merge_runs<K: Word, const VECTORS: usize>(vectors: &mut [Vector<K>; VECTORS], run: usize) {
    if run < VECTORS {
        order_pairs(vectors, 2 * run - 1, true);
        order_pairs(vectors, run / 2, false);
        order_pairs(vectors, run / 4, false);
        for vector in vectors {
            *vector = vector.exchange([8, 4, 2, 1]);
        }
    }
}

/// Orders the lanes of each two vectors whose numbers differ by these bits.
#[inline(always)]
fn order_pairs<K: Word, const VECTORS: usize>(vectors: &mut [Vector<K>; VECTORS], bits: usize, mirrors: bool) {
    for low in 0..VECTORS {
        let high = low ^ bits;
        if low < high && high < VECTORS {
            let other = if mirrors { vectors[high].swapped(Vector::<K>::LANES - 1) } else { vectors[high] };
            [vectors[low], vectors[high]] = vectors[low].ordered(other);
        }
    }
}
