//! The bounds of each stretch of a long column, by which a scan skips rows (a zone map).

use std::ops::Range;
use std::sync::Arc;

use super::Bounds;

pub(crate) const ZONE_ROWS: usize = 1 << 20;

/// A column has none unless some tell much more than its own bounds do.
#[derive(Clone, Debug, Default)]
pub(crate) struct Zones {
    bounds: Option<Arc<[Bounds]>>,
    /// The place of the column's first row among the zones' rows, which is not 0 in a slice.
    first_row: usize,
}

impl Zones {
    /// The rows of each zone of a column with so many.
    pub(crate) fn of_rows(rows: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..rows).step_by(ZONE_ROWS).map(move |start| start..rows.min(start + ZONE_ROWS))
    }

    pub(super) fn new(zones: Vec<Bounds>, all: Bounds) -> Self {
        let is_telling = zones.iter().any(|zone| zone.span() < all.span() - all.span() / 4);
        Self { bounds: is_telling.then(|| zones.into()), first_row: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bounds.is_none()
    }

    pub(super) fn skipping(&self, row: usize) -> Self {
        Self { bounds: self.bounds.clone(), first_row: self.first_row + row }
    }

    pub(super) fn bounds_in(&self, rows: &Range<usize>) -> Option<Bounds> {
        let zones = (self.first_row + rows.start) / ZONE_ROWS..(self.first_row + rows.end).div_ceil(ZONE_ROWS);
        self.bounds.as_ref()?[zones].iter().copied().reduce(Bounds::union)
    }
}
