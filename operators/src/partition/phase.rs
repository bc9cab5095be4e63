//! Partitioning as a phase. A morsel is a range of rows, and becomes one partitioned chunk.

use std::ops::RangeInclusive;

use bytemuck::{cast_slice, cast_slice_mut};
use crosslane_runtime::gpu::Gpu;
use crosslane_runtime::memory::{Buffer, Location, Placement};
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Needs, Phase, RowRange, Size, Worker};
use crosslane_runtime::{Error, Result};

use super::gpu::Table;
use super::radix::Digits;
use super::{cpu, gpu};
use crate::cpu::Core;
use crate::kernel::Hardware;
use crate::morsel::with_columns;
use crate::row::Shape;
use crate::scratch::{Layout, split};
use crate::source::Source;
use crate::{Tuning, gather};

pub(crate) const NAME: &str = "partition";

/// A GPU takes host input in about so many morsels. With fewer, the last one's kernels would add
/// to the time of the copies; with more, later phases would read shorter runs.
const GPU_MORSELS: u64 = 16;

/// The form of the result.
pub(crate) enum Target<'a> {
    /// Packed rows for a later phase, kept near whoever made them.
    Packed { headroom: u64 },
    /// Columns like the input's, with this placement or else beside the input.
    Columns(Option<&'a Placement>),
    /// Columns like the input's, for a later phase, kept near whoever made them.
    KeptColumns { headroom: u64 },
}

/// One partitioned chunk.
pub(crate) struct Piece {
    /// Where each partition starts, and the last one ends. Always on the host.
    pub(crate) bounds: Buffer<u32>,
    pub(crate) columns: Vec<Buffer<u8>>,
}

pub(crate) struct PartitionPhase<'a, D> {
    source: &'a Source<'a>,
    shape: Shape,
    gathers: bool,
    radix: D,
    target: Target<'a>,
    on_cpu: cpu::Partitioner<D>,
    tuning: &'a Tuning,
}

impl<'a, D: Digits> PartitionPhase<'a, D> {
    pub(crate) fn new(source: &'a Source, radix: D, target: Target<'a>, core: Core, tuning: &'a Tuning) -> Self {
        let (shape, gathers) = match target {
            Target::Packed { .. } => (source.packed_shape(), false),
            Target::Columns(_) | Target::KeptColumns { .. } => (source.shape(), source.format().gathers),
        };
        Self {
            source,
            shape,
            gathers,
            radix,
            target,
            on_cpu: cpu::Partitioner::new(shape, radix, core, tuning),
            tuning,
        }
    }

    fn on_gpu(&self, gpu: &Gpu) -> Result<gpu::Partitioner> {
        let radix = self.radix.on_gpu().ok_or_else(|| Error::Invalid("only CPUs partition by key range".to_owned()))?;
        let is_packed = matches!(self.target, Target::Packed { .. });
        Ok(gpu::Partitioner::new(self.shape, radix, is_packed, Hardware::of(gpu), self.tuning))
    }

    /// Values are gathered by their index within the morsel.
    fn first_position(&self, morsel: &RowRange) -> u64 {
        if self.gathers { 0 } else { self.source.position(morsel) }
    }

    /// The places of the row indices, if values are gathered, and of the partitioner's own scratch.
    fn scratch(&self, rows: usize, partitioner_bytes: usize) -> [std::ops::Range<usize>; 2] {
        let mut layout = Layout::default();
        [if self.gathers { 4 * rows } else { 0 }, partitioner_bytes].map(|bytes| layout.take(bytes))
    }
}

impl<D: Digits> Phase for PartitionPhase<'_, D> {
    type Morsel = RowRange;
    type Output = Vec<Piece>;

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<RowRange> {
        self.source.work.clone()
    }

    fn morsel_rows(&self, work: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            Worker::Cpu { .. } => {
                // A chunk's partitions should be a few cache lines long.
                let smallest = (64 * self.radix.fanout() as u64).clamp(1 << 15, 1 << 22);
                smallest..=1 << 22
            }
            Worker::Gpu(gpu) if work.location == Location::Gpu(gpu.ordinal()) => u64::MAX..=u64::MAX,
            Worker::Gpu(_) => 1 << 20..=(self.source.rows() / GPU_MORSELS).clamp(1 << 20, 1 << 26),
        }
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, worker: Worker) -> Result<Needs<'_>> {
        let rows = morsel.rows.len();
        let needs = self.source.inputs(morsel).output(4 * (self.radix.fanout() + 1), Destination::Host);
        let needs = match self.target {
            Target::Packed { headroom } => needs.output(rows * self.shape.bytes(), Destination::Worker { headroom }),
            Target::Columns(placement) => {
                let placement = placement.cloned().unwrap_or_else(|| self.source.placement_beside(morsel));
                with_columns(needs, &self.source.format().output_widths(), rows, &Destination::Placed(placement))
            }
            Target::KeptColumns { headroom } => {
                with_columns(needs, &self.source.format().output_widths(), rows, &Destination::Worker { headroom })
            }
        };
        let partitioner_bytes = match worker {
            Worker::Cpu { .. } => self.on_cpu.scratch_bytes(rows),
            Worker::Gpu(gpu) => self.on_gpu(gpu)?.scratch_bytes(rows),
        };
        Ok(needs.scratch(self.scratch(rows, partitioner_bytes)[1].end))
    }

    fn run(&self, morsel: &RowRange, mut task: CpuTask) -> Result<()> {
        let (rows, inputs) = (morsel.rows.len(), task.inputs.concat());
        let [bounds, first, values @ ..] = &mut task.outputs[..] else { unreachable!("there are bounds and keys") };
        if self.radix.bits() == 0 {
            cast_slice_mut(bounds).copy_from_slice(&[0, rows as u32]);
            std::iter::once(first).chain(values).zip(inputs).for_each(|(output, input)| output.copy_from_slice(input));
            return Ok(());
        }
        let [indices, scratch] = split(task.scratch, self.scratch(rows, self.on_cpu.scratch_bytes(rows)));
        let input = cpu::Input {
            keys: inputs[0],
            payloads: inputs.get(1).copied().filter(|_| !self.gathers),
            first_position: self.first_position(morsel),
        };
        let output = match (&self.target, &mut *values) {
            (Target::Packed { .. }, _) => cpu::Output::Packed(first),
            (_, [payloads]) if !self.gathers => cpu::Output::Columns { keys: first, payloads },
            _ => cpu::Output::Columns { keys: first, payloads: indices },
        };
        self.on_cpu.run(input, output, cast_slice_mut(bounds), scratch);
        if self.gathers && self.source.is_numbered {
            gather::positions(self.source.position(morsel), cast_slice(indices), values[0]);
        } else if self.gathers {
            for ((output, input), &width) in values.iter_mut().zip(&inputs[1..]).zip(&self.source.widths[1..]) {
                gather::on_cpu::<u32>(input, width, cast_slice(indices), output);
            }
        }
        Ok(())
    }

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<()> {
        let (rows, queue, inputs, outputs) = (morsel.rows.len(), task.queue, &task.inputs, &task.outputs[1..]);
        let bounds = task.outputs[0].cast::<u32>()?;
        if self.radix.bits() == 0 {
            queue.fill(&bounds.slice(0..1), 0)?;
            queue.fill(&bounds.slice(1..2), rows as u32)?;
            return inputs.iter().zip(outputs).try_for_each(|(input, output)| queue.copy(input, output));
        }
        let partitioner = self.on_gpu(queue.gpu())?;
        let [indices, scratch] =
            self.scratch(rows, partitioner.scratch_bytes(rows)).map(|range| task.scratch.slice(range));
        let input = Table::of_columns(
            if self.gathers { &inputs[..1] } else { inputs },
            self.shape,
            self.first_position(morsel),
        );
        let output = match (&self.target, outputs) {
            (Target::Packed { .. }, _) => Table::Packed(outputs[0]),
            (_, &[keys, payloads]) if !self.gathers => Table::Columns { keys, payloads },
            _ => Table::Columns { keys: outputs[0], payloads: indices },
        };
        partitioner.queue(queue, rows, gpu::Memory { input, output, followers: &[], bounds, scratch })?;
        if self.gathers {
            for ((&output, &input), &width) in outputs.iter().zip(inputs).zip(&self.source.widths).skip(1) {
                // SAFETY: the indices are a permutation of the morsel's rows.
                unsafe { gather::on_gpu(queue, input, width, indices.cast()?.read_only(), output) }?;
            }
        }
        Ok(())
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Vec<Piece>> {
        let piece = |mut finished: Finished<_>| {
            Ok(Piece { bounds: finished.outputs.remove(0).cast()?, columns: finished.outputs })
        };
        finished.into_iter().map(piece).collect()
    }
}
