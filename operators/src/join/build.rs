//! Builds the one table of a hash join.

use std::ops::RangeInclusive;

use bytemuck::{Zeroable, cast_slice_mut};
use crosslane_kernels::BUILD_TABLE;
use crosslane_runtime::memory::{Buffer, Placement, View};
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Result, require};

use super::directory::{Directory, Scheme};
use super::hits::{Faults, Summary};
use crate::gpu::Launcher;
use crate::kernel::Instance;
use crate::morsel::typed;
use crate::partition::gpu::Table;
use crate::row::{Payload, Row, Word, with_type};
use crate::source::Source;
use crate::whole::Whole;

pub(super) const NAME: &str = "build";

/// The build is one morsel, whose table is indexed with 32 bits.
const MOST_ROWS: u64 = 1 << 30;

#[derive(Debug)]
pub(super) struct HashTable {
    pub(super) directory: Directory,
    pub(super) memory: Buffer<u8>,
    /// Whether the caller chose its place, so that it is probed there.
    pub(super) is_placed: bool,
}

/// The GPU budget that builds and holds a table, with room left to probe it.
pub(super) fn budget_for(directory: &Directory) -> u64 {
    let (table, input) = (directory.bytes() as u64, (directory.rows * directory.shape.bytes()) as u64);
    table + input.max(table.min(1 << 30)) + (1 << 16)
}

impl HashTable {
    /// Of at least one row. A table that no GPU has room for is built on the host.
    pub(super) fn build(
        job: &Job,
        source: &Source,
        scheme: Scheme,
        placement: Option<&Placement>,
    ) -> Result<(Self, Faults)> {
        require!(source.rows() <= MOST_ROWS, "a hash join builds from at most 2^30 rows; use the radix join");
        let directory = Directory::whole(scheme, source.packed_shape(), source.rows() as usize);
        let (build, runtime) = (Build { source, directory }, job.runtime());
        let fits = job.unused_gpu_bytes(&[NAME]).map(|unused| budget_for(&directory) <= unused);
        job.expect_host_bytes(if fits == Some(true) { 0 } else { directory.bytes() as u64 })?;
        let (mut memory, has_repeats) = match fits {
            Some(false) if job.cpus(NAME).is_empty() => build.on_this_thread(job),
            Some(false) => job.run_preferring(Devices::Cpu, &build),
            // One GPU builds far faster than one CPU thread.
            _ => job.run_preferring(Devices::Gpu, &build),
        }?;
        if let Some(placement) = placement {
            let built = std::mem::replace(&mut memory, runtime.buffer(directory.bytes(), placement)?);
            memory.write(0, &built)?;
        }
        Ok((Self { directory, memory, is_placed: placement.is_some() }, Faults { has_repeats, overflows: false }))
    }
}

struct Build<'a> {
    source: &'a Source<'a>,
    directory: Directory,
}

pub(super) fn instance(directory: &Directory, layout: &str) -> Instance {
    Instance::new(BUILD_TABLE, format_args!("{}, {}, {layout}", directory.scheme.on_gpu(), directory.shape.cuda_type()))
}

impl Build<'_> {
    fn on_this_thread(&self, job: &Job) -> Result<(Buffer<u8>, bool)> {
        let placement =
            job.gpus(NAME).next().map_or_else(Placement::pageable, |(gpu, _)| Placement::pinned().gpu(gpu.ordinal()));
        let (mut memory, mut first) = (job.runtime().buffer(self.directory.bytes(), &placement)?, 0);
        for range in &self.source.work {
            let on_host = |(column, &width): (&View<u8>, &usize)| {
                let mut copy = job.runtime().buffer(range.rows.len() * width, &Placement::pageable())?;
                copy.write(0, column.slice(range.rows.start * width..range.rows.end * width)).map(|()| copy)
            };
            let columns = self.source.chunks[range.chunk].iter().zip(&self.source.widths).map(on_host);
            let columns = columns.collect::<Result<Vec<Buffer<u8>>>>()?;
            let payloads = columns.get(1).map(Buffer::as_slice).transpose()?;
            first = self.pack(memory.as_mut_slice()?, first, columns[0].as_slice()?, payloads);
        }
        let has_repeats = self.directory.build(memory.as_mut_slice()?);
        Ok((memory, has_repeats))
    }

    /// Puts rows in the table from row `first` on, and says where the next go.
    fn pack(&self, memory: &mut [u8], first: usize, keys: &[u8], payloads: Option<&[u8]>) -> usize {
        fn pack<K: Word, V: Payload>(rows: &mut [Row<K, V>], first: usize, keys: &[K], payloads: Option<&[u8]>) {
            let payloads = payloads.map(typed::<V>);
            for (index, (row, &key)) in rows[first..].iter_mut().zip(keys).enumerate() {
                *row = Row {
                    key,
                    payload: payloads.map_or(V::narrow((first + index) as u64), |payloads| payloads[index]),
                };
            }
        }
        let (shape, [.., rows]) = (self.directory.shape, self.directory.places());
        with_type!(key K = shape.key, with_type!(payload V = shape.payload,
            pack::<K, V>(cast_slice_mut(&mut memory[rows]), first, typed(keys), payloads)));
        first + keys.len() / shape.key
    }
}

impl Phase for Build<'_> {
    type Morsel = Whole;
    type Output = (Buffer<u8>, bool);

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<Whole> {
        vec![Whole { rows: self.source.rows(), location: self.source.work[0].location }]
    }

    fn morsel_rows(&self, work: &Whole, _: Worker) -> RangeInclusive<u64> {
        work.rows..=work.rows
    }

    fn cut(&self, work: &Whole, _: Size) -> Result<(Whole, Vec<Whole>)> {
        Ok((*work, Vec::new()))
    }

    fn needs(&self, _: &Whole, _: Worker) -> Result<Needs<'_>> {
        let needs =
            (0..self.source.widths.len()).map(|index| self.source.column(index)).fold(Needs::default(), Needs::input);
        let needs = needs.output(size_of::<Summary>(), Destination::Host).alone(true);
        Ok(needs.output(self.directory.bytes(), Destination::Worker { headroom: 0 }))
    }

    fn run(&self, _: &Whole, mut task: CpuTask) -> Result<()> {
        let mut first = 0;
        for (piece, keys) in task.inputs[0].iter().enumerate() {
            first = self.pack(task.outputs[1], first, keys, task.inputs.get(1).map(|payloads| payloads[piece]));
        }
        let mut summary = Summary::zeroed();
        summary.has_repeats = self.directory.build(task.outputs[1]).into();
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&summary));
        Ok(())
    }

    fn queue(&self, _: &Whole, task: GpuTask) -> Result<()> {
        let (directory, summary, memory) = (&self.directory, task.outputs[0], task.outputs[1]);
        let (input, [_, links, _]) = (Table::of_columns(&task.inputs, directory.shape, 0), directory.places());
        [summary, memory.slice(0..links.end)].into_iter().try_for_each(|zeroed| task.queue.fill(&zeroed.cast()?, 0))?;
        // SAFETY: `raw` checks the input's length, the memory is the directory's, and that has a free slot.
        let mut launcher = unsafe { Launcher::on(task.queue, task.scratch) };
        let (rows, grid) = (input.raw(directory.shape, directory.rows)?, launcher.strided(directory.rows));
        let arguments = (directory.rows as u32, directory.at(memory.address()));
        launcher.launch(instance(directory, input.layout()), grid, &[&rows, &arguments.0, &arguments.1, &summary])
    }

    fn combine(&self, mut finished: Vec<Finished<Whole>>) -> Result<(Buffer<u8>, bool)> {
        let mut outputs = finished.remove(0).outputs;
        let summary: Summary = bytemuck::pod_read_unaligned(outputs[0].as_slice()?);
        Ok((outputs.remove(1), summary.has_repeats != 0))
    }
}
