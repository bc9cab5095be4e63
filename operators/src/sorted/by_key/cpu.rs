//! Reduce and scan on one CPU thread. The heads of a batch's runs are flagged once, and each column
//! then goes through the batch without a branch.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::ends::{AT_EDGE, Ends, INSIDE};
use super::monoid::{Monoid, State, Total, WithMonoid};
use super::{Method, Mode};
use crate::row::with_type;

const BATCH: usize = 1024;

/// One morsel's columns. The keys come first, and may have no width.
pub(super) struct Columns<'a, 'b> {
    pub(super) method: &'a Method,
    pub(super) inputs: &'a [&'a [u8]],
    pub(super) outputs: &'a mut [&'b mut [u8]],
}

/// Some rows that are all in the morsel's first run, or all after it.
struct Batch<'a> {
    rows: Range<usize>,
    /// Whether each row's key is not that of the row before it, in the direction of the scan.
    heads: &'a [bool],
    is_in_first_run: bool,
}

impl Columns<'_, '_> {
    /// Gives the number of runs, and the ends of each column.
    pub(super) fn reduce(self) -> (usize, Vec<Ends>) {
        let Self { method, inputs, outputs } = self;
        let (mut all_ends, mut last_run) = (Vec::from_iter(method.identities().into_iter().map(starting_from)), 0);
        for_each_batch(method, inputs, |Batch { rows, heads, is_in_first_run }| {
            for (column, (fold, ends)) in (1..).zip(method.folds.iter().zip(&mut all_ends)) {
                let input = &inputs[column][rows.start * fold.input_width()..];
                let output = &mut outputs[column][last_run * fold.output_width()..];
                // The first run's total is checked once it is whole, and must not be when its head closes it here.
                let total = if !is_in_first_run && last_run == 0 { fold.identity() } else { ends.last_total };
                let (total, has_overflowed) = fold.run(ReduceBatch { heads, input, output, total });
                ends.last_total = total;
                ends.first_total = if is_in_first_run { total } else { ends.first_total };
                ends.overflows |= if has_overflowed { INSIDE } else { 0 };
            }
            with_type!(key W = method.key_width, {
                let (keys, output) = (&cast_slice::<u8, W>(inputs[0])[rows], cast_slice_mut(outputs[0]));
                let mut run = last_run;
                for (&key, &is_head) in keys.iter().zip(heads) {
                    run += usize::from(is_head);
                    output[run] = key;
                }
                last_run = run;
            });
        });
        (last_run + 1, all_ends)
    }

    /// Goes on from these totals, and gives the ends of each column.
    pub(super) fn scan(self, carries: &[Total]) -> Vec<Ends> {
        let Self { method, inputs, outputs } = self;
        let mut all_ends = Vec::from_iter(carries.iter().copied().map(starting_from));
        for_each_batch(method, inputs, |Batch { rows, heads, is_in_first_run }| {
            for (column, (fold, ends)) in (1..).zip(method.folds.iter().zip(&mut all_ends)) {
                let bytes = |width| rows.start * width..rows.end * width;
                let input = &inputs[column][bytes(fold.input_width())];
                let output = &mut outputs[column][bytes(fold.output_width())];
                let (total, has_overflowed) =
                    fold.run(ScanBatch { heads, input, output, total: ends.last_total, method });
                ends.last_total = total;
                ends.rows_after_first_run += if is_in_first_run { 0 } else { rows.len() as u32 };
                ends.overflows |= u32::from(has_overflowed) * if is_in_first_run { AT_EDGE } else { INSIDE };
            }
        });
        all_ends
    }
}

fn starting_from(total: Total) -> Ends {
    Ends { last_total: total, ..Ends::zeroed() }
}

/// Visits the rows in the direction of the scan.
fn for_each_batch(method: &Method, inputs: &[&[u8]], mut visit: impl FnMut(Batch)) {
    let length = inputs[1].len() / method.folds[0].input_width();
    let (mut starts, mut is_in_first_run) = ((0..length).step_by(BATCH), true);
    while let Some(start) = if method.is_reversed { starts.next_back() } else { starts.next() } {
        let end = length.min(start + BATCH);
        let heads = &flag_heads(method, inputs[0], start..end)[..end - start];
        let (in_first_run, after_it) = match (is_in_first_run, method.is_reversed) {
            (false, _) => (start..start, start..end),
            (true, false) => {
                let head = heads.iter().position(|&is_head| is_head).map_or(end, |row| start + row);
                (start..head, head..end)
            }
            (true, true) => {
                let past_head = heads.iter().rposition(|&is_head| is_head).map_or(start, |row| start + row + 1);
                (past_head..end, start..past_head)
            }
        };
        is_in_first_run = after_it.is_empty();
        for (rows, is_in_first_run) in [(in_first_run, true), (after_it, false)] {
            if !rows.is_empty() {
                visit(Batch { heads: &heads[rows.start - start..rows.end - start], rows, is_in_first_run });
            }
        }
    }
}

/// A row with no neighbour before it is no head.
fn flag_heads(method: &Method, keys: &[u8], batch: Range<usize>) -> [bool; BATCH] {
    let mut heads = [false; BATCH];
    if method.key_width > 0 {
        with_type!(key W = method.key_width, {
            let keys = cast_slice::<u8, W>(keys);
            let (seen, skipped) = match method.is_reversed {
                false => (batch.start.max(1) - 1..batch.end, usize::from(batch.start == 0)),
                true => (batch.start..keys.len().min(batch.end + 1), 0),
            };
            let pairs = keys[seen].windows(2);
            heads[skipped..].iter_mut().zip(pairs).for_each(|(head, pair)| *head = pair[0] != pair[1]);
        });
    }
    heads
}

/// `output` starts at the run that is open, whose `total` so far is given.
struct ReduceBatch<'a> {
    heads: &'a [bool],
    input: &'a [u8],
    output: &'a mut [u8],
    total: Total,
}

impl WithMonoid for ReduceBatch<'_> {
    /// The total of the run that is then open, and whether one that was closed did not fit.
    type Output = (Total, bool);

    fn run(self, monoid: impl Monoid) -> (Total, bool) {
        let (output, identity) = (cast_slice_mut(self.output), monoid.identity());
        let (mut total, mut run, mut has_overflowed) = (State::load(self.total), 0, false);
        for (&input, &is_head) in cast_slice(self.input).iter().zip(self.heads) {
            // Totals nearly always fit, so this branch is predicted even where the heads are not.
            if !monoid.fits(total) {
                std::hint::cold_path();
                has_overflowed |= std::hint::black_box(is_head);
            }
            total = monoid.combine(select_unpredictable(is_head, identity, total), monoid.lift(input));
            run += usize::from(is_head);
            output[run] = monoid.narrow(total);
        }
        (total.store(), has_overflowed)
    }
}

struct ScanBatch<'a> {
    heads: &'a [bool],
    input: &'a [u8],
    output: &'a mut [u8],
    total: Total,
    method: &'a Method,
}

impl WithMonoid for ScanBatch<'_> {
    /// The total of the run that is then open, and whether any result did not fit.
    type Output = (Total, bool);

    fn run(self, monoid: impl Monoid) -> (Total, bool) {
        let rows = cast_slice_mut(self.output).iter_mut().zip(cast_slice(self.input).iter().zip(self.heads));
        let (total, identity, mut has_overflowed) = (State::load(self.total), monoid.identity(), false);
        let is_inclusive = self.method.mode == Mode::Inclusive;
        let step = |total, (output, (&input, &is_head)): (&mut _, (&_, &bool))| {
            let before = select_unpredictable(is_head, identity, total);
            let after = monoid.combine(before, monoid.lift(input));
            let result = if is_inclusive { after } else { before };
            has_overflowed |= !monoid.fits(result);
            *output = monoid.narrow(result);
            after
        };
        let total = if self.method.is_reversed { rows.rfold(total, step) } else { rows.fold(total, step) };
        (total.store(), has_overflowed)
    }
}
