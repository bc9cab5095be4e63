//! Lists the rows of a vector that pass a filter.

use crate::cpu::{Isa, Vectorised};

/// For each byte, the places of its set bits.
static PLACES_OF_BITS: [[u8; 8]; 256] = {
    let (mut table, mut byte) = ([[0; 8]; 256], 1usize);
    while byte < 256 {
        let (mut rest, mut count) = (byte, 0);
        while rest != 0 {
            table[byte][count] = rest.trailing_zeros() as u8;
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        byte += 1;
    }
    table
};

/// Writes the places of the lanes that hold 1, and counts them. It goes eight lanes at a time, and so `places` must be as
/// long as the next multiple of eight.
pub(super) struct FindPassing<'a> {
    pub(super) condition: &'a [u64],
    pub(super) places: &'a mut [u32],
}

impl Vectorised for FindPassing<'_> {
    type Output = usize;

    #[inline(always)]
    fn run(self, _: impl Isa) -> usize {
        let mut count = 0;
        for (lanes, first) in self.condition.chunks(64).zip((0..).step_by(64)) {
            let bits = lanes.iter().zip(0..64).fold(0, |bits, (&passes, lane)| bits | passes << lane);
            if bits == 0 {
                continue;
            }
            for (byte, first) in bits.to_le_bytes().into_iter().take(lanes.len().div_ceil(8)).zip((first..).step_by(8))
            {
                let places = PLACES_OF_BITS[usize::from(byte)].map(|place| first + u32::from(place));
                self.places[count..][..8].copy_from_slice(&places);
                count += byte.count_ones() as usize;
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::InstructionSet;

    #[test]
    fn the_places_are_those_of_the_passing_lanes_at_any_length() {
        for (rows, period) in (0..200).flat_map(|rows| [1, 2, 3, 7, 70, 1000].map(|period| (rows, period))) {
            let passes = |row: &u32| (row * row + 1).is_multiple_of(period) || row % period == 5;
            let condition = &Vec::from_iter((0..rows).map(|row| u64::from(passes(&row))));
            let places = &mut vec![0; condition.len().next_multiple_of(8)];
            let count = InstructionSet::detect().run(FindPassing { condition, places });
            assert_eq!(places[..count], Vec::from_iter((0..rows).filter(passes)));
        }
    }
}
