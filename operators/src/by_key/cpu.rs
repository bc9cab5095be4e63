//! Reduce and scan on one CPU thread. The heads of a batch's runs are flagged once, and each column
//! then goes through the batch without a branch.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::aggregate::{Monoid, WithMonoid};
use super::phase::Ends;
use super::{Method, Mode};
use crate::row::{Payload, with_type};

const BATCH: usize = 1024;

/// One morsel's columns. The keys come first, and may have no width.
pub(super) struct Columns<'a, 'b> {
    pub(super) method: &'a Method,
    pub(super) inputs: &'a [&'a [u8]],
    pub(super) outputs: &'a mut [&'b mut [u8]],
}

impl Columns<'_, '_> {
    fn batches(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
        let rows = self.inputs[1].len() / self.method.folds[0].width();
        (0..rows).step_by(BATCH).map(move |start| start..rows.min(start + BATCH))
    }

    /// Flags the rows whose key is not that of the row before them, or after them in reverse. A row
    /// with no such neighbour is no head.
    fn heads(&self, batch: Range<usize>) -> [bool; BATCH] {
        let mut heads = [false; BATCH];
        if self.method.key_width > 0 {
            with_type!(key W = self.method.key_width, {
                let keys = cast_slice::<u8, W>(self.inputs[0]);
                let (seen, skipped) = match self.method.is_reversed {
                    false => (batch.start.max(1) - 1..batch.end, usize::from(batch.start == 0)),
                    true => (batch.start..keys.len().min(batch.end + 1), 0),
                };
                let pairs = keys[seen].windows(2);
                heads[skipped..].iter_mut().zip(pairs).for_each(|(head, pair)| *head = pair[0] != pair[1]);
            });
        }
        heads
    }

    fn identities(&self) -> Vec<u64> {
        self.method.folds.iter().map(|fold| fold.total(&[])).collect()
    }

    /// Gives the number of runs.
    pub(super) fn reduce(self) -> usize {
        let (mut totals, mut last_run) = (self.identities(), 0);
        for batch in self.batches() {
            let heads = &self.heads(batch.clone())[..batch.len()];
            for (column, (fold, total)) in (1..).zip(self.method.folds.iter().zip(&mut totals)) {
                let (input, output) = (&self.inputs[column][batch.start * fold.width()..], &mut self.outputs[column]);
                *total = fold.run(ReduceBatch {
                    heads,
                    input,
                    output: &mut output[last_run * fold.width()..],
                    total: *total,
                });
            }
            with_type!(key W = self.method.key_width, {
                let (keys, output) = (&cast_slice::<u8, W>(self.inputs[0])[batch], cast_slice_mut(self.outputs[0]));
                for (&key, &is_head) in keys.iter().zip(heads) {
                    last_run += usize::from(is_head);
                    output[last_run] = key;
                }
            });
        }
        last_run + 1
    }

    /// Gives the ends of each column.
    pub(super) fn scan(self) -> Vec<Ends> {
        let (method, is_reversed) = (self.method, self.method.is_reversed);
        let (mut totals, mut batches, mut rows_after_first_run) = (self.identities(), self.batches(), 0);
        while let Some(batch) = if is_reversed { batches.next_back() } else { batches.next() } {
            let heads = &self.heads(batch.clone())[..batch.len()];
            for (column, (fold, total)) in (1..).zip(self.method.folds.iter().zip(&mut totals)) {
                let bytes = batch.start * fold.width()..batch.end * fold.width();
                let (input, output) = (&self.inputs[column][bytes.clone()], &mut self.outputs[column][bytes]);
                *total = fold.run(ScanBatch { heads, input, output, total: *total, method });
            }
            rows_after_first_run += match rows_after_first_run {
                0 if is_reversed => heads.iter().rposition(|&head| head).map_or(0, |row| row + 1),
                0 => heads.iter().position(|&head| head).map_or(0, |row| heads.len() - row),
                _ => heads.len(),
            };
        }
        totals.into_iter().map(|total| Ends::new(total, rows_after_first_run)).collect()
    }
}

/// `output` starts at the run that is open, whose `total` so far is given.
struct ReduceBatch<'a> {
    heads: &'a [bool],
    input: &'a [u8],
    output: &'a mut [u8],
    total: u64,
}

impl WithMonoid for ReduceBatch<'_> {
    type Output = u64;

    fn run(self, monoid: impl Monoid) -> u64 {
        let (output, mut total, mut run) = (cast_slice_mut(self.output), Payload::narrow(self.total), 0);
        for (&value, &is_head) in cast_slice(self.input).iter().zip(self.heads) {
            total = select_unpredictable(is_head, value, monoid.combine(total, value));
            run += usize::from(is_head);
            output[run] = total;
        }
        total.widen()
    }
}

struct ScanBatch<'a> {
    heads: &'a [bool],
    input: &'a [u8],
    output: &'a mut [u8],
    total: u64,
    method: &'a Method,
}

impl WithMonoid for ScanBatch<'_> {
    type Output = u64;

    fn run(self, monoid: impl Monoid) -> u64 {
        let rows = cast_slice_mut(self.output).iter_mut().zip(cast_slice(self.input).iter().zip(self.heads));
        let (total, identity) = (Payload::narrow(self.total), monoid.identity());
        let is_inclusive = self.method.mode == Mode::Inclusive;
        let step = |total, (output, (&value, &is_head)): (&mut _, (&_, &bool))| {
            let before = select_unpredictable(is_head, identity, total);
            let after = monoid.combine(before, value);
            *output = if is_inclusive { after } else { before };
            after
        };
        if self.method.is_reversed { rows.rfold(total, step) } else { rows.fold(total, step) }.widen()
    }
}

/// Combines the total of a run's earlier morsels with each value that a later morsel scanned.
pub(super) struct ApplyCarry<'a> {
    pub(super) carry: u64,
    pub(super) input: &'a [u8],
    pub(super) output: &'a mut [u8],
}

impl WithMonoid for ApplyCarry<'_> {
    type Output = ();

    fn run(self, monoid: impl Monoid) {
        for (output, &value) in cast_slice_mut(self.output).iter_mut().zip(cast_slice(self.input)) {
            *output = monoid.combine(Payload::narrow(self.carry), value);
        }
    }
}

/// A value of 4 or 8 bytes.
pub(super) fn read_word(bytes: &[u8]) -> u64 {
    with_type!(key W = bytes.len(), bytemuck::pod_read_unaligned::<W>(bytes).widen())
}

pub(super) fn write_word(word: u64, bytes: &mut [u8]) {
    with_type!(key W = bytes.len(), bytes.copy_from_slice(bytemuck::bytes_of(&W::narrow(word))));
}
