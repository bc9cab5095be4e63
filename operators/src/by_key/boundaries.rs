//! Mends the runs that morsels have cut.

use std::ops::RangeInclusive;

use crosslane_runtime::Result;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Job, Needs, Phase, RowRange, Size, Worker};

use super::Method;
use super::aggregate::Fold;
use super::cpu::{ApplyCarry, read_word, write_word};
use super::gpu::GpuCarry;
use super::phase::{ENDS_START, Ends};
use crate::morsel::{self, Columns, RunRange};
use crate::options::Options;
use crate::source::{Source, scan_morsel_rows};

pub(super) const CARRY: &str = "carry";

/// Moves the last row of a reduced morsel into the first of the next, where they are of one run.
pub(super) fn join_reduced(method: &Method, finished: Vec<Finished<RunRange>>) -> Result<Vec<Columns>> {
    let (widths, continues) =
        (method.output_widths(), Vec::from_iter(finished.iter().map(|done| done.morsel.continues)));
    let mut chunks = morsel::counted(finished, &widths)?;
    for index in (1..chunks.len()).filter(|&index| continues[index]) {
        let [earlier, later] = &mut chunks[index - 1..=index] else { unreachable!("these are two") };
        let last = earlier[0].len() / widths[0] - 1;
        for ((earlier, later), fold) in earlier[1..].iter().zip(&mut later[1..]).zip(&method.folds) {
            let open = earlier.view().slice(last * fold.width()..earlier.len()).to_vec()?;
            let mut first = later.view().slice(0..fold.width()).to_vec()?;
            write_word(fold.total(&[read_word(&open), read_word(&first)]), &mut first);
            later.write(0, &first[..])?;
        }
        morsel::keep_rows(earlier, &widths, 0..last);
    }
    chunks.retain(|columns| !columns[0].is_empty());
    Ok(chunks)
}

/// A scanned morsel.
struct Scanned {
    columns: Columns,
    /// Its first run in the scan's direction, if that began in another morsel, or else no rows.
    carried: std::ops::Range<usize>,
    /// The total of that run's earlier rows, for each column.
    carries: Vec<u64>,
}

fn find_carries(method: &Method, mut finished: Vec<Finished<RunRange>>) -> Result<Vec<Scanned>> {
    let (mut all, mut open, mut follower_continues) = (Vec::new(), Vec::new(), false);
    if method.is_reversed {
        finished.reverse();
    }
    for Finished { morsel, mut outputs, .. } in finished {
        let ends: Vec<Ends> = bytemuck::pod_collect_to_vec(&outputs.remove(0).as_slice()?[ENDS_START..]);
        let continues = if method.is_reversed { follower_continues } else { morsel.continues };
        follower_continues = morsel.continues;
        let length = if continues { morsel.len() - ends[0].rows_after_first_run as usize } else { 0 };
        let carries = std::mem::replace(&mut open, Vec::from_iter(ends.iter().map(|ends| ends.last_total)));
        if length == morsel.len() {
            for ((open, &carry), fold) in open.iter_mut().zip(&carries).zip(&method.folds) {
                *open = fold.total(&[carry, *open]);
            }
        }
        let start = if method.is_reversed { morsel.len() - length } else { 0 };
        all.push(Scanned { columns: outputs, carried: start..start + length, carries });
    }
    if method.is_reversed {
        all.reverse();
    }
    Ok(all)
}

/// Carries each open run's total over the rows that go on with it in later morsels.
pub(super) fn join_scanned(
    job: &Job,
    method: &Method,
    options: &Options,
    finished: Vec<Finished<RunRange>>,
) -> Result<Vec<Columns>> {
    let (scanned, widths) = (find_carries(method, finished)?, method.output_widths());
    let carried_views = scanned.iter().map(|Scanned { columns, carried, .. }| {
        columns
            .iter()
            .zip(&widths)
            .map(|(column, width)| column.view().slice(carried.start * width..carried.end * width))
            .collect()
    });
    let source = &Source::of_views(widths.clone(), carried_views.collect());
    let phase = CarryPhase { source, scanned: &scanned, folds: &method.folds, options };
    let mut mended = if source.rows() > 0 { job.run(&phase)? } else { Vec::new() }.into_iter().peekable();

    let mut chunks = Vec::new();
    for (index, Scanned { mut columns, carried, .. }) in scanned.into_iter().enumerate() {
        let (rows, place) = (columns[1].len() / widths[1], chunks.len());
        chunks
            .extend(std::iter::from_fn(|| mended.next_if(|done| done.morsel.chunk == index)).map(|done| done.outputs));
        if carried.len() < rows {
            morsel::keep_rows(
                &mut columns,
                &widths,
                if method.is_reversed { 0..carried.start } else { carried.end..rows },
            );
            chunks.insert(if method.is_reversed { place } else { chunks.len() }, columns);
        }
    }
    Ok(chunks)
}

struct CarryPhase<'a> {
    /// The carried rows of each scanned morsel.
    source: &'a Source<'a>,
    scanned: &'a [Scanned],
    folds: &'a [Fold],
    options: &'a Options,
}

impl Phase for CarryPhase<'_> {
    type Morsel = RowRange;
    type Output = Vec<Finished<RowRange>>;

    fn name(&self) -> &'static str {
        CARRY
    }

    fn work(&self) -> Vec<RowRange> {
        self.source.work.clone()
    }

    fn morsel_rows(&self, work: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.location, worker, self.source.row_bytes())
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, _: Worker) -> Result<Needs<'_>> {
        let destination = self.options.destination(self.source, self.source.position(morsel));
        let needs = self.source.inputs(morsel).output(4, Destination::Host);
        Ok(morsel::with_columns(needs, &self.source.widths, morsel.rows.len(), &destination))
    }

    fn run(&self, morsel: &RowRange, mut task: CpuTask) -> Result<()> {
        let columns = task.inputs[1..].iter().zip(&mut task.outputs[2..]);
        for ((input, output), (fold, &carry)) in columns.zip(self.folds.iter().zip(&self.scanned[morsel.chunk].carries))
        {
            fold.run(ApplyCarry { carry, input: input[0], output });
        }
        Ok(())
    }

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<()> {
        let algorithm =
            GpuCarry { widths: &self.source.widths, folds: self.folds, carries: &self.scanned[morsel.chunk].carries };
        morsel::queue(&algorithm, &task, &[morsel.rows.len()])
    }

    fn combine(&self, mut finished: Vec<Finished<RowRange>>) -> Result<Self::Output> {
        finished.iter_mut().for_each(|done| drop(done.outputs.remove(0)));
        Ok(finished)
    }
}
