//! A pipeline as a phase. A morsel is a range of the table's rows.

use std::ops::RangeInclusive;

use crosslane_kernels::File;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Argument, Gpu, Grid};
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::*;

use super::cpu::{Rows, Vectors};
use super::cuda::{Arguments, Generator};
use super::memories::Memories;
use super::{Context, Flow};
use crate::expression::{Compiled, Operation};
use crate::kernel::Hardware;
use crate::source::scan_morsel_rows;
use crate::table::{Bytes, Chunk, Table, starts, typed, typed_mut};

/// A morsel of a pipeline.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub(crate) range: RowRange,
    /// 0 at first. After its pages have proved too small, it is whatever the sink needs to size them better.
    pub(crate) room: usize,
}

/// What becomes of the rows that pass through a pipeline.
///
/// A morsel's only output is a summary, whose words after the first are the sink's counts. They start as zero.
pub(crate) trait Sink: Sync {
    fn counts(&self) -> usize;

    /// The sizes at which the sink is efficient, from those at which the scan is.
    fn morsel_rows(&self, scan: RangeInclusive<u64>, _: Worker) -> RangeInclusive<u64> {
        scan
    }

    /// Adds its pages, state and scratch. The morsel's own text has so many bytes.
    fn needs<'a>(&self, needs: Needs<'a>, morsel: &Slice, worker: Worker, text_bytes: usize) -> Needs<'a>;

    fn run(&self, rows: Rows, memory: SinkMemory) -> Result<()>;

    /// Its kernel, or the reason why it has none.
    fn kernel(&self, hardware: Hardware) -> Result<SinkKernel, String>;

    fn queue<'s>(&self, morsel: &Slice, task: &GpuTask<'s>, launch: Launch<'_, 's>) -> Result<()>;

    fn progress(&self, morsel: &Slice, counts: &[u64], pages: &[usize]) -> Progress<Slice>;
}

/// A kernel whose first template argument is the pipeline, and whose first parameters are its arguments, the number of
/// rows and the summary.
pub(crate) struct SinkKernel {
    pub(crate) file: File,
    pub(crate) template_arguments: String,
    /// The rows that each thread takes at once.
    pub(crate) items: usize,
    /// The addresses that it wants among the pipeline's arguments.
    pub(crate) addresses: usize,
}

pub(crate) struct SinkMemory<'a> {
    pub(crate) counts: &'a mut [u64],
    pub(crate) pages: Vec<&'a mut [u8]>,
    pub(crate) state: &'a mut [u8],
}

/// Launches a sink's kernel, with its addresses and its own parameters.
///
/// The kernel must stay within what the sink has asked for.
pub(crate) type Launch<'a, 's> = &'a dyn Fn(Grid, &[u64], &[&dyn Argument<'s>]) -> Result<()>;

/// Runs a flow's table through a program into a sink. The morsels come in order.
pub(crate) fn scan(
    context: &Context,
    flow: &Flow,
    compiled: &Compiled,
    sink: &dyn Sink,
) -> Result<Vec<Finished<Slice>>> {
    let (table, memories) = (&flow.table, Memories::of(compiled));
    let mut work = work(table, compiled);
    if work.is_empty() {
        return Ok(Vec::new());
    }
    let (generator, vectors) = (Generator::new(compiled, &memories), Vectors::new(compiled));
    let run = |context: &Context, work: Vec<Slice>| {
        let starts = starts(table.chunks.iter().map(|chunk| chunk.rows)).into_iter();
        let (starts, shared) =
            (starts.map(|start| flow.first_position + start).collect(), memories.replicate(context)?);
        context.job.run(&Scan {
            context,
            table,
            starts,
            compiled,
            sink,
            shared,
            generator: &generator,
            vectors: &vectors,
            work,
        })
    };
    let gpus = Vec::from_iter(context.job.gpus(context.phase).map(|(gpu, _)| gpu).filter(|_| !flow.is_tiny()));
    let instance = |chunk, gpu: &Gpu| generator.instance(chunk, &sink.kernel(Hardware::of(gpu))?);
    if context.is_dry {
        // Each way in which a chunk is encoded has a kernel of its own.
        for (chunk, gpu) in table.chunks.iter().flat_map(|chunk| gpus.iter().map(move |gpu| (chunk, gpu))) {
            let Ok(instance) = instance(chunk, gpu) else { continue };
            instance.prepare(context.job.runtime(), gpu);
            context.foresee(instance);
        }
        return Ok(Vec::new());
    }
    let instances = gpus.iter().map(|gpu| instance(&table.chunks[0], gpu)).collect::<Result<Vec<_>, String>>();
    let instances =
        instances.inspect_err(|reason| context.job.note(context.phase, format!("on the CPUs, since {reason}")));
    let instances = instances.unwrap_or_default();
    let is_ready = || instances.iter().zip(&gpus).all(|(instance, gpu)| instance.prepare(context.job.runtime(), gpu));
    if let Some(first) = instances.first() {
        context.look_ahead(first, is_ready());
    }

    // Compiling takes as long as the CPUs need for a great many rows, so where they may, they begin meanwhile.
    let may_begin =
        context.job.is_auto(context.phase) && work.iter().all(|piece| !matches!(piece.location(), Location::Gpu(_)));
    let mut finished = Vec::new();
    while may_begin && !work.is_empty() && !is_ready() {
        let portion = take_portion(&mut work, context.job.runtime().topology().cpus().len() << 21);
        finished.extend(context.on_cpus_if(true, |context| run(context, portion))?);
    }
    if !work.is_empty() {
        finished.extend(context.on_cpus_if(instances.is_empty(), |context| run(context, work))?);
    }
    Ok(finished)
}

/// The columns that a program reads, in the order of its instructions, each with whether that is for its validity.
fn reads(compiled: &Compiled) -> impl Iterator<Item = (usize, bool)> {
    compiled.instructions().filter_map(|(_, instruction)| match instruction.operation {
        Operation::Load(column) => Some((column, false)),
        Operation::Validity(column) => Some((column, true)),
        _ => None,
    })
}

/// A chunk's rows are where the first column that is read has them.
fn work(table: &Table, compiled: &Compiled) -> Vec<Slice> {
    let column = reads(compiled).next().map_or(0, |(column, _)| column);
    let mut work = Vec::new();
    for (index, Chunk { rows, columns }) in table.chunks.iter().enumerate() {
        let part = columns.get(column).and_then(|column| column.parts().next()).filter(|part| part.len() > 0);
        let row = |byte: usize| (byte as u128 * *rows as u128 / part.map_or(1, Bytes::len) as u128) as usize;
        let stretches = part.map_or_else(|| vec![(0..1, Location::Host)], |part| part.locations().collect());
        let ranges =
            stretches.into_iter().map(|(bytes, at)| RowRange::new(index, row(bytes.start)..row(bytes.end), at));
        work.extend(ranges.filter(|range| !range.rows.is_empty()).map(|range| Slice { range, room: 0 }));
    }
    work
}

/// Takes about so many rows from the start of the work.
fn take_portion(work: &mut Vec<Slice>, rows: usize) -> Vec<Slice> {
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

struct Scan<'a> {
    context: &'a Context<'a>,
    table: &'a Table,
    /// The position of each chunk's first row.
    starts: Vec<usize>,
    compiled: &'a Compiled,
    sink: &'a dyn Sink,
    shared: Vec<Replicas<'a>>,
    generator: &'a Generator<'a>,
    vectors: &'a Vectors<'a>,
    work: Vec<Slice>,
}

impl Scan<'_> {
    fn check(&self, summary: &[u8]) -> Result<()> {
        match typed::<u64>(summary)[0] {
            0 => Ok(()),
            fault => Err(self.compiled.program.error(fault)),
        }
    }
}

impl Phase for Scan<'_> {
    type Morsel = Slice;
    type Output = Vec<Finished<Slice>>;

    fn name(&self) -> &'static str {
        self.context.phase
    }

    fn work(&self) -> Vec<Slice> {
        self.work.clone()
    }

    fn morsel_rows(&self, work: &Slice, worker: Worker) -> RangeInclusive<u64> {
        /// A row's work is more than reading it, however narrow it is.
        const LEAST_ROW_BYTES: usize = 16;
        let chunk = &self.table.chunks[work.range.chunk];
        let parts = reads(self.compiled).flat_map(|(column, _)| chunk.columns[column].parts());
        let row_bytes = parts.map(Bytes::len).sum::<usize>() / chunk.rows;
        let least = if matches!(worker, Worker::Cpu { .. }) { LEAST_ROW_BYTES } else { 1 };
        let (smallest, largest) = scan_morsel_rows(work.location(), worker, row_bytes.max(least)).into_inner();
        let most = crate::gpu::MOST_ROWS as u64 / 2;
        self.sink.morsel_rows(smallest.min(most)..=largest.min(most), worker)
    }

    fn cut(&self, work: &Slice, size: Size) -> Result<(Slice, Vec<Slice>)> {
        let ((first, rest), slice) = (work.range.cut(size), |range| Slice { range, room: work.room });
        Ok((slice(first), rest.into_iter().map(slice).collect()))
    }

    fn needs(&self, morsel: &Slice, worker: Worker) -> Result<Needs<'_>> {
        let (chunk, rows) = (&self.table.chunks[morsel.range.chunk], &morsel.range.rows);
        let mut needs = Needs::default().output(8 * (1 + self.sink.counts()), Destination::Host);
        let mut text_bytes = 0;
        for (column, is_validity) in
            reads(self.compiled).map(|(column, is_validity)| (&chunk.columns[column], is_validity))
        {
            if !is_validity {
                let views = column
                    .encoding
                    .parts()
                    .zip(column.encoding.locate(rows)?)
                    .map(|(part, bytes)| part.view().slice(bytes));
                let views = Vec::from_iter(views);
                text_bytes += if column.data_type.is_text_or_bytes() { views[views.len() - 1].len() } else { 0 };
                needs = views.into_iter().fold(needs, |needs, view| needs.input([view]));
            } else if let Some(validity) = &column.validity {
                needs = needs.input([validity.bytes.view().slice(validity.locate(rows).0)]);
            }
        }
        let needs = self.shared.iter().fold(needs, |needs, block| needs.shared(block.near(worker)));
        Ok(self.sink.needs(needs, morsel, worker, text_bytes))
    }

    fn run(&self, morsel: &Slice, mut task: CpuTask) -> Result<()> {
        let (RowRange { chunk, rows, .. }, memories) = (&morsel.range, self.generator.memories);
        let memory = |index: usize| &task.shared[memories.places[index].0][memories.places[index].1.clone()];
        let (inputs, summary) = (task.inputs.concat(), typed_mut::<u64>(task.outputs[0]));
        let rows = self.vectors.start(
            self.context.core,
            &self.table.chunks[*chunk],
            rows.clone(),
            self.starts[*chunk],
            &inputs,
            memory,
        );
        summary.fill(0);
        self.sink.run(rows, SinkMemory { counts: &mut summary[1..], pages: task.pages, state: task.state })
    }

    fn queue(&self, morsel: &Slice, task: GpuTask) -> Result<()> {
        let (RowRange { chunk, rows, .. }, gpu, summary) = (&morsel.range, task.queue.gpu(), task.outputs[0]);
        let (first_position, chunk) = (self.starts[*chunk] + rows.start, &self.table.chunks[*chunk]);
        let instance = self.sink.kernel(Hardware::of(gpu)).and_then(|kernel| self.generator.instance(chunk, &kernel));
        let kernel = instance.map_err(crosslane_runtime::Error::Invalid)?.load(gpu)?;
        let words = self.generator.arguments(chunk, rows, first_position, &task);
        task.queue.fill(&summary.cast()?, 0)?;
        self.sink.queue(morsel, &task, &|grid, addresses, own| {
            let (arguments, count) = (Arguments::new(words.iter().chain(addresses)), rows.len() as u32);
            let common: [&dyn Argument; 3] = [&arguments, &count, &summary];
            // SAFETY: the pipeline reads only these rows of its inputs, and the memories. The sink answers for the rest.
            unsafe { task.queue.launch(&kernel, grid, &[&common, own].concat()) }
        })
    }

    fn progress(&self, morsel: &Slice, summary: &[u8], pages: &[usize]) -> Result<Progress<Slice>> {
        self.check(summary).map(|()| self.sink.progress(morsel, &typed(summary)[1..], pages))
    }

    fn combine(&self, finished: Vec<Finished<Slice>>) -> Result<Self::Output> {
        finished.iter().try_for_each(|morsel| self.check(morsel.outputs[0].as_slice()?)).map(|()| finished)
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
