//! Finishes a scan: the rows whose run began in an earlier morsel are scanned again, from that run's total so far.
//!
//! Adding the total to their first results would not do, since those are rounded or may have overflowed.

use std::ops::RangeInclusive;

use crosslane_runtime::Result;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::{CpuTask, Finished, GpuTask, Job, Morsel, Needs, Phase, RowRange, Size, Worker};

use super::ends::{AT_EDGE, Ends, INSIDE};
use super::monoid::Total;
use super::phase::{ByKeyPhase, run_on_cpu};
use crate::morsel::{self, Columns, RunRange};

pub(super) const PHASE: &str = "carry";

/// The most rows that a scan's morsel may have, so that any GPU of this phase can take them again in one piece.
pub(super) fn most_rows(job: &Job, row_bytes: usize) -> u64 {
    /// The rest of the budget is for results that stay on the GPU.
    const BUDGET_PARTS: u64 = 4;
    job.unused_gpu_bytes(&[PHASE]).map_or(u64::MAX, |bytes| bytes / BUDGET_PARTS / row_bytes as u64)
}

/// The chunks of the result, from the morsels that `scan` has finished.
pub(super) fn join(job: &Job, scan: &ByKeyPhase, mut finished: Vec<Finished<RunRange>>) -> Result<Vec<Columns>> {
    let method = &scan.algorithm.method;
    let (widths, mut open_totals, mut follower_continues) = (method.output_widths(), method.identities(), false);
    let (mut chunks, mut work) = (Vec::new(), Vec::new());
    if method.is_reversed {
        finished.reverse();
    }
    for Finished { morsel, outputs: mut columns, .. } in finished {
        let all_ends = Ends::of(columns.remove(0).as_slice()?);
        let continues = if method.is_reversed { follower_continues } else { morsel.continues };
        follower_continues = morsel.continues;
        Ends::check(&all_ends, &method.folds, if continues { INSIDE } else { INSIDE | AT_EDGE })?;

        let rows = morsel.len();
        let settled = if continues { all_ends[0].rows_after_first_run as usize } else { rows };
        let (settled, carried) =
            if method.is_reversed { (0..settled, settled..rows) } else { (rows - settled..rows, 0..rows - settled) };
        let in_chunk = |rows: &std::ops::Range<usize>| {
            let RowRange { chunk, rows: ref all, location, .. } = morsel.range;
            RowRange::new(chunk, all.start + rows.start..all.start + rows.end, location)
        };
        if !carried.is_empty() {
            work.push(Carried { range: in_chunk(&carried), carries: open_totals.clone() });
        }
        for ((open, ends), fold) in open_totals.iter_mut().zip(all_ends).zip(&method.folds) {
            *open = if settled.is_empty() { fold.combine(*open, ends.last_total) } else { ends.last_total };
        }
        if !settled.is_empty() {
            morsel::keep_rows(&mut columns, &widths, settled.clone());
            chunks.push((in_chunk(&settled), columns));
        }
    }
    if !work.is_empty() {
        chunks.extend(job.run(&CarryPhase { scan, work })?);
    }
    chunks.sort_by_key(|(range, _)| range.position());
    Ok(chunks.into_iter().map(|(_, columns)| columns).collect())
}

/// The rows of one scanned morsel that go on with an earlier run. They are never cut, since the totals
/// before a second part would not be known.
#[derive(Clone)]
struct Carried {
    range: RowRange,
    /// For each column, the total of the run's earlier rows.
    carries: Vec<Total>,
}

impl Morsel for Carried {
    fn rows(&self) -> u64 {
        self.range.rows()
    }

    fn location(&self) -> Location {
        self.range.location
    }

    fn position(&self) -> impl Ord + use<> {
        self.range.position()
    }
}

struct CarryPhase<'a> {
    scan: &'a ByKeyPhase<'a>,
    work: Vec<Carried>,
}

impl Phase for CarryPhase<'_> {
    type Morsel = Carried;
    type Output = Vec<(RowRange, Columns)>;

    fn name(&self) -> &'static str {
        PHASE
    }

    fn work(&self) -> Vec<Carried> {
        self.work.clone()
    }

    fn morsel_rows(&self, work: &Carried, worker: Worker) -> RangeInclusive<u64> {
        let usual = crate::source::scan_morsel_rows(work.location(), worker, self.scan.source.row_bytes());
        work.rows().max(*usual.start())..=work.rows().max(*usual.end())
    }

    fn cut(&self, work: &Carried, _: Size) -> Result<(Carried, Vec<Carried>)> {
        Ok((work.clone(), Vec::new()))
    }

    fn needs(&self, morsel: &Carried, worker: Worker) -> Result<Needs<'_>> {
        self.scan.needs_of(&self.scan.algorithm.continuing(&morsel.carries), &morsel.range, worker)
    }

    fn run(&self, morsel: &Carried, task: CpuTask) -> Result<()> {
        run_on_cpu(&self.scan.algorithm.continuing(&morsel.carries), task);
        Ok(())
    }

    fn queue(&self, morsel: &Carried, task: GpuTask) -> Result<()> {
        morsel::queue(&self.scan.algorithm.continuing(&morsel.carries), &task, &[morsel.range.rows.len()])
    }

    fn combine(&self, finished: Vec<Finished<Carried>>) -> Result<Self::Output> {
        let checked = |Finished { morsel, mut outputs, .. }: Finished<Carried>| {
            Ends::check(&Ends::of(outputs.remove(0).as_slice()?), &self.scan.algorithm.method.folds, AT_EDGE)?;
            Ok((morsel.range, outputs))
        };
        finished.into_iter().map(checked).collect()
    }
}
