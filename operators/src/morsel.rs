//! What the phases of sorts and of the operators on sorted data share.
//!
//! Their morsels' outputs are a summary that starts with the number of rows, and then the columns.

use std::ops::Range;

use crosslane_runtime::memory::{ALIGNMENT, Buffer, Location, View};
use crosslane_runtime::schedule::{Demand, Destination, Finished, GpuTask, Morsel, Needs, RowRange, Size, Worker};
use crosslane_runtime::{Error, Result};

use crate::gpu::{self, Algorithm, Lent};
use crate::kernel::Hardware;
use crate::source::Source;
pub(crate) use crate::table::typed;

/// The columns of one chunk of a result.
pub(crate) type Columns = Vec<Buffer<u8>>;

/// Room for the counts and bounds of the morsels in flight, under so many radix bits, and for some thousands of rows in each.
pub(crate) fn smallest_gpu_bytes(bits: u32, row_bytes: u64) -> u64 {
    ((32 << bits) + (row_bytes << 15)).next_multiple_of(1 << 20)
}

pub(crate) fn demand<'a>(
    (operation, phases): (&'static str, &'static [&'static str]),
    inputs: impl IntoIterator<Item = View<'a, u8>>,
    row_bytes: usize,
    has_gpu_code: bool,
) -> Demand {
    let demand =
        Demand::new(operation, phases).inputs(inputs).smallest_gpu_bytes(smallest_gpu_bytes(0, row_bytes as u64));
    if has_gpu_code { demand } else { demand.cpu_only() }
}

pub(crate) fn gpu_code<A>(algorithm: Option<A>) -> Result<A> {
    algorithm.ok_or_else(|| Error::Invalid("this operator has no code for a GPU; give it a `CudaFunction`".to_owned()))
}

/// The most rows to cut, and at least one.
pub(crate) fn wanted_rows(size: Size) -> u64 {
    size.target.min(size.limit).clamp(1, gpu::MOST_ROWS as u64 - 1)
}

pub(crate) fn with_columns<'a>(
    needs: Needs<'a>,
    widths: &[usize],
    rows: usize,
    destination: &Destination,
) -> Needs<'a> {
    widths.iter().fold(needs, |needs, width| needs.output(rows * width, destination.clone()))
}

/// Sets the scratch that this worker needs for inputs of so many rows.
pub(crate) fn with_scratch<'a>(
    needs: Needs<'a>,
    worker: Worker,
    on_cpu: usize,
    on_gpu: Option<&impl Algorithm>,
    inputs: &[usize],
) -> Result<Needs<'a>> {
    Ok(needs.scratch(match worker {
        Worker::Cpu { .. } => on_cpu,
        Worker::Gpu(gpu) => gpu::dry_run(gpu_code(on_gpu)?, Hardware::of(gpu), inputs)?.scratch_bytes(),
    }))
}

/// Queues an algorithm on a morsel whose inputs have so many rows.
pub(crate) fn queue(algorithm: &impl Algorithm, task: &GpuTask, rows: &[usize]) -> Result<()> {
    let (mut inputs, mut rest) = (Vec::new(), &task.inputs[..]);
    for (input, &capacity) in rows.iter().enumerate() {
        let columns = rest.split_off(..algorithm.input_widths(input).len()).unwrap_or_default();
        inputs.push(Lent { columns, capacity, summary: None });
    }
    gpu::queue(algorithm, task.queue, &inputs, (&task.outputs[1..], task.outputs[0]), task.scratch)
}

pub(crate) fn set_count(summary: &mut [u8], rows: usize) {
    summary[..4].copy_from_slice(&(rows as u32).to_ne_bytes());
}

pub(crate) fn count(summary: &Buffer<u8>) -> Result<usize> {
    Ok(bytemuck::pod_read_unaligned::<u32>(&summary.as_slice()?[..4]) as usize)
}

pub(crate) fn keep_rows(columns: &mut [Buffer<u8>], widths: &[usize], rows: Range<usize>) {
    columns.iter_mut().zip(widths).for_each(|(column, width)| column.keep(rows.start * width..rows.end * width));
}

/// The columns of each morsel that has a result, cut to the rows that its summary counts.
pub(crate) fn counted<M>(finished: impl IntoIterator<Item = Finished<M>>, widths: &[usize]) -> Result<Vec<Columns>> {
    let mut chunks = Vec::new();
    for Finished { mut outputs, .. } in finished {
        // Unsorted input can make a set operation count more rows than it has room for.
        let rows = count(&outputs.remove(0))?.min(outputs[0].len() / widths[0]);
        keep_rows(&mut outputs, widths, 0..rows);
        chunks.extend((rows > 0).then_some(outputs));
    }
    Ok(chunks)
}

/// One slice that holds all the pieces: the only one, or else a copy in what it takes from `scratch`.
pub(crate) fn joined<'a>(pieces: &[&'a [u8]], scratch: &mut &'a mut [u8]) -> &'a [u8] {
    if let [only] = pieces {
        return only;
    }
    let bytes = concatenate(pieces, scratch);
    let (room, rest) = std::mem::take(scratch).split_at_mut(joining_bytes(pieces.len(), bytes));
    *scratch = rest;
    &room[..bytes]
}

/// The scratch that [`joined`] takes for so many bytes in so many pieces.
pub(crate) fn joining_bytes(pieces: usize, bytes: usize) -> usize {
    if pieces > 1 { bytes.next_multiple_of(ALIGNMENT) } else { 0 }
}

/// Copies pieces to the start of `target`, and says how many bytes that made.
pub(crate) fn concatenate(pieces: &[&[u8]], target: &mut [u8]) -> usize {
    pieces.iter().fold(0, |start, piece| {
        target[start..start + piece.len()].copy_from_slice(piece);
        start + piece.len()
    })
}

/// Rows that may begin within a run of equal keys.
#[derive(Clone, Debug)]
pub(crate) struct RunRange {
    pub(crate) range: RowRange,
    /// Whether its first row has the key of the row before it. It is set when a morsel is cut.
    pub(crate) continues: bool,
}

impl RunRange {
    pub(crate) fn all(source: &Source) -> Vec<Self> {
        source.work.iter().map(|range| Self { range: range.clone(), continues: false }).collect()
    }

    /// `is_same` gets the position of the morsel's first row, unless that is the first of all.
    pub(crate) fn cut(
        &self,
        source: &Source,
        size: Size,
        is_same: impl FnOnce(u64) -> Result<bool>,
    ) -> Result<(Self, Vec<Self>)> {
        let mut size = size;
        size.limit = wanted_rows(size);
        let (range, rest) = self.range.cut(size);
        let position = source.position(&range);
        let rest = rest.into_iter().map(|range| Self { range, continues: false }).collect();
        Ok((Self { range, continues: position > 0 && is_same(position)? }, rest))
    }

    pub(crate) fn len(&self) -> usize {
        self.range.rows.len()
    }
}

impl Morsel for RunRange {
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
