//! Surveys keys on one CPU thread.

use bytemuck::cast_slice;

use super::Survey;
use crate::cpu::{Isa, Vectorised};
use crate::order::Natural;
use crate::row::{Word, with_type};

/// Of at least one key.
pub(super) struct SurveyKeys<'a> {
    pub(super) keys: &'a [u8],
    pub(super) order: Natural,
}

impl Vectorised for SurveyKeys<'_> {
    type Output = Survey;

    #[inline(always)]
    fn run(self, _: impl Isa) -> Survey {
        with_type!(key K = self.order.width, survey::<K>(cast_slice(self.keys), self.order))
    }
}

#[inline(always)]
fn survey<K: Word>(keys: &[K], order: Natural) -> Survey {
    let (mut lowest, mut highest) = (order.encode(keys[0]), order.encode(keys[0]));
    let (mut has_descents, mut has_ties) = (0, 0);
    for (&before, &key) in keys.iter().zip(&keys[1..]) {
        let (before, rank) = (order.encode(before), order.encode(key));
        (lowest, highest) = (lowest.min(rank), highest.max(rank));
        has_descents |= u32::from(rank < before);
        has_ties |= u32::from(rank == before);
    }
    Survey { inverted_lowest: !lowest.widen(), highest: highest.widen(), has_descents, has_ties }
}
