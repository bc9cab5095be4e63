//! A pipeline as a phase. A morsel is a range of the table's rows.

use std::ops::RangeInclusive;

use crosslane_runtime::Result;
use crosslane_runtime::gpu::Argument;
use crosslane_runtime::schedule::*;

use super::cpu::Vectors;
use super::cuda::{Arguments, Generator};
use super::route::Route;
use super::work::{Input, columns, inputs};
use super::{Context, Flow, Sink, SinkMemory, Slice};
use crate::expression::Compiled;
use crate::source::scan_morsel_rows;
use crate::table::{Bytes, Table, starts, typed, typed_mut};

pub(super) struct Scan<'a> {
    context: &'a Context<'a>,
    table: &'a Table,
    /// The position of each chunk's first row.
    starts: Vec<usize>,
    compiled: &'a Compiled,
    sink: &'a dyn Sink,
    route: &'a Route,
    cached: &'a Cached,
    /// For each block of the program's memories, unless workers read it where it is or where it is cached.
    replicas: Vec<Option<Replicas<'a>>>,
    generator: &'a Generator<'a>,
    vectors: Vectors<'a>,
    work: Vec<Slice>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        Flow { table, first_position, .. }: &'a Flow,
        generator: &'a Generator<'a>,
        route: &'a Route,
        cached: &'a Cached,
        work: Vec<Slice>,
    ) -> Result<Self> {
        let Generator { compiled, memories, sink, .. } = *generator;
        let starts = starts(table.chunks.iter().map(|chunk| chunk.rows)).into_iter();
        let starts = starts.map(|start| first_position + start).collect();
        let (replicas, vectors) = (memories.replicate(context, route, cached)?, Vectors::new(compiled));
        Ok(Self { context, table, starts, compiled, sink, route, cached, replicas, generator, vectors, work })
    }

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
        let parts = columns(self.compiled, &self.compiled.steps).flat_map(|column| chunk.columns[column].parts());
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
        for Input { step, view, is_text, .. } in inputs(self.compiled, chunk, rows)? {
            let view = self.cached.near(worker, view);
            text_bytes += if is_text { view.len() } else { 0 };
            needs = match self.route.sparse_share(step, view, rows.len()) {
                Some(share) => needs.sparse_input(view, share),
                None => needs.input([view]),
            };
        }
        for (block, replicas) in self.generator.memories.blocks().zip(&self.replicas) {
            needs =
                needs.shared(replicas.as_ref().map_or_else(|| self.cached.near(worker, block), |it| it.near(worker)));
        }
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
        let kernel = self.generator.kernel(chunk, gpu)?;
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
