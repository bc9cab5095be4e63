//! The rows that a scan has to read, and where they are.

use std::ops::Range;

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Location, View};
use crosslane_runtime::schedule::{Cached, Morsel, RowRange};

use super::Context;
use crate::expression::{Compiled, Operation, Step};
use crate::table::{Bytes, Chunk, Table, Zones};

/// A cache keeps a column in segments of so many rows, so that a long one can be partly there.
const SEGMENT_ROWS: usize = 1 << 24;

/// A morsel of a pipeline.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub(crate) range: RowRange,
    /// 0 at first. After its pages have proved too small, it is whatever the sink needs to size them better.
    pub(crate) room: usize,
}

/// Memory that one of a program's steps reads in order.
pub(super) struct Input<'a> {
    pub(super) step: usize,
    pub(super) part: &'a Bytes,
    pub(super) view: View<'a, u8>,
    pub(super) is_text: bool,
}

/// All that a program reads for these rows of a chunk, in the order of its steps.
pub(super) fn inputs<'a>(compiled: &Compiled, chunk: &'a Chunk, rows: &Range<usize>) -> Result<Vec<Input<'a>>> {
    let mut all = Vec::new();
    for (step, operation) in operations(compiled, &compiled.steps) {
        let input = |part: &'a Bytes, bytes, is_text| Input { step, part, view: part.view().slice(bytes), is_text };
        match operation {
            Operation::Load(column) => {
                let (column, first) = (&chunk.columns[column], all.len());
                let parts = column.encoding.parts().zip(column.encoding.locate(rows)?);
                all.extend(parts.map(|(part, bytes)| input(part, bytes, false)));
                all[first..]
                    .iter_mut()
                    .rev()
                    .take(1)
                    .for_each(|last| last.is_text = column.data_type.is_text_or_bytes());
            }
            Operation::Validity(column) => {
                let validity = chunk.columns[column].validity.iter();
                all.extend(validity.map(|bits| input(&bits.bytes, bits.locate(rows).0, false)));
            }
            _ => {}
        }
    }
    Ok(all)
}

/// Those among some of a program's first steps, each with the number of its step.
pub(super) fn operations<'a>(
    compiled: &'a Compiled,
    steps: &'a [Step],
) -> impl Iterator<Item = (usize, Operation)> + 'a {
    steps.iter().enumerate().filter_map(|(place, step)| match *step {
        Step::Compute(index) => Some((place, compiled.program.instructions[index].operation)),
        _ => None,
    })
}

/// The columns that these steps read.
pub(super) fn columns<'a>(compiled: &'a Compiled, steps: &'a [Step]) -> impl Iterator<Item = usize> + 'a {
    operations(compiled, steps).filter_map(|(_, operation)| match operation {
        Operation::Load(column) | Operation::Validity(column) => Some(column),
        _ => None,
    })
}

/// The rows of a table that the statistics do not rule out. A chunk's are where the first column that is read has them.
pub(super) fn work(table: &Table, compiled: &Compiled) -> Vec<Slice> {
    let (column, mut work) = (columns(compiled, &compiled.steps).next().unwrap_or(0), Vec::new());
    for (index, chunk @ Chunk { rows, columns }) in table.chunks.iter().enumerate() {
        let part = columns.get(column).and_then(|column| column.parts().next()).filter(|part| part.len() > 0);
        let row = |byte: usize| (byte as u128 * *rows as u128 / part.map_or(1, Bytes::len) as u128) as usize;
        let stretches = part.map_or_else(|| vec![(0..1, Location::Host)], |part| part.locations().collect());
        for kept in unskipped(chunk, compiled) {
            let within = |byte: usize| row(byte).clamp(kept.start, kept.end);
            let ranges =
                stretches.iter().map(|(bytes, at)| RowRange::new(index, within(bytes.start)..within(bytes.end), *at));
            work.extend(ranges.filter(|range| !range.rows.is_empty()).map(|range| Slice { range, room: 0 }));
        }
    }
    work
}

fn unskipped(chunk: &Chunk, compiled: &Compiled) -> Vec<Range<usize>> {
    let has_zones = columns(compiled, compiled.filtering_steps()).any(|it| !chunk.columns[it].zones.is_empty());
    let zones = if has_zones { Zones::of_rows(chunk.rows).collect() } else { vec![0..chunk.rows; 1] };
    let zones = Vec::from_iter(zones.into_iter().filter(|rows| compiled.may_pass(&chunk.columns, rows)));
    zones.chunk_by(|zone, next| zone.end == next.start).map(|run| run[0].start..run[run.len() - 1].end).collect()
}

/// Cuts work on the host into segments, and finds the copies that GPUs have of them. Where one has all that a segment
/// reads, the work is there.
pub(super) fn find_cached(
    context: &Context,
    table: &Table,
    compiled: &Compiled,
    work: &mut Vec<Slice>,
    cached: &mut Cached,
) -> Result<()> {
    let gpus = Vec::from_iter(context.job.gpus(context.phase).map(|(gpu, _)| gpu));
    let (mut wanted, mut segments) = (Vec::from_iter(gpus.iter().map(|_| Vec::new())), Vec::new());
    for Slice { range: piece @ RowRange { chunk, location, .. }, .. } in std::mem::take(work) {
        if matches!(location, Location::Gpu(_)) {
            work.push(Slice { range: piece, room: 0 });
            continue;
        }
        let mut near = Vec::from_iter((0..gpus.len()).filter(|&gpu| location == Location::Node(gpus[gpu].node())));
        near.extend(if near.is_empty() { 0..gpus.len() } else { 0..0 });
        for segment in piece.rows.start / SEGMENT_ROWS..piece.rows.end.div_ceil(SEGMENT_ROWS) {
            let whole = segment * SEGMENT_ROWS..table.chunks[chunk].rows.min((segment + 1) * SEGMENT_ROWS);
            let (gpu, inputs) = (near[(chunk + segment) % near.len()], inputs(compiled, &table.chunks[chunk], &whole)?);
            wanted[gpu].extend(inputs.iter().map(|input| (input.part.owner(), input.view)));
            let rows = whole.start.max(piece.rows.start)..whole.end.min(piece.rows.end);
            segments.push((RowRange::new(chunk, rows, location), gpus[gpu].ordinal(), inputs));
        }
    }
    gpus.iter().zip(wanted).try_for_each(|(gpu, wanted)| context.job.find_cached(gpu.ordinal(), wanted, cached))?;
    for (mut range, ordinal, inputs) in segments {
        let is_there = |input: &Input| input.view.is_empty() || cached.on_gpu(ordinal, input.view).is_some();
        if !inputs.is_empty() && inputs.iter().all(is_there) {
            range.location = Location::Gpu(ordinal);
        }
        work.push(Slice { range, room: 0 });
    }
    Ok(())
}

/// Takes about so many rows from the start of the work.
pub(super) fn take_portion(work: &mut Vec<Slice>, rows: usize) -> Vec<Slice> {
    let (mut portion, mut wanted) = (Vec::new(), rows);
    work.retain_mut(|Slice { range, .. }| {
        let middle = range.rows.start + wanted.min(range.rows.len());
        let taken =
            RowRange::new(range.chunk, std::mem::replace(&mut range.rows.start, middle)..middle, range.location);
        wanted -= taken.rows.len();
        portion.extend((!taken.rows.is_empty()).then_some(Slice { range: taken, room: 0 }));
        !range.rows.is_empty()
    });
    portion
}

impl Slice {
    pub(super) fn is_on_host(&self) -> bool {
        !matches!(self.range.location, Location::Gpu(_))
    }
}

impl Morsel for Slice {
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
