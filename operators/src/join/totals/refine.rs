//! Partitions both sides of a morsel again on a GPU, down to tables that fit shared memory.

use std::ops::Range;

use crosslane_runtime::gpu::{Launchable, Queue, Write};
use crosslane_runtime::{Result, require};

use super::{Shapes, Sides};
use crate::Tuning;
use crate::kernel::Hardware;
use crate::partition::gpu::{Memory, Partitioner, Table};
use crate::partition::radix::{Digits, Radix};
use crate::scratch::Layout;

/// One side's packed rows, and the bounds of its partitions.
pub(crate) type Refined<'s> = (Launchable<'s, u8>, Launchable<'s, u32>);

pub(crate) struct Refinement {
    pub(crate) radix: Radix,
    lengths: Sides<usize>,
    partitioners: Sides<Partitioner>,
    rows: Sides<Range<usize>>,
    bounds: Sides<Range<usize>>,
    passes: Range<usize>,
    pub(crate) scratch_bytes: usize,
}

impl Refinement {
    pub(crate) fn new(
        shapes: Shapes,
        lengths: Sides<usize>,
        radix: Radix,
        hardware: Hardware,
        tuning: &Tuning,
    ) -> Self {
        let partitioners = shapes.map(|shape| Partitioner::new(shape, radix, true, hardware, tuning));
        let passes = partitioners.as_ref().zip(lengths).map(|(partitioner, rows)| partitioner.scratch_bytes(rows));
        let mut layout = Layout::default();
        Self {
            rows: lengths.zip(shapes).map(|(rows, shape)| layout.take(rows * shape.bytes())),
            bounds: lengths.map(|_| layout.take(4 * (radix.fanout() + 1))),
            passes: layout.take(passes.build.max(passes.probe)),
            scratch_bytes: layout.bytes(),
            radix,
            lengths,
            partitioners,
        }
    }

    pub(crate) fn queue<'s>(
        &self,
        queue: Queue<'s>,
        inputs: Sides<Launchable<'s, u8>>,
        scratch: Launchable<'s, u8, Write>,
    ) -> Result<Sides<Refined<'s>>> {
        require!(self.lengths.build + self.lengths.probe <= 1 << 31, "a join's morsel is too large");
        let places = self.rows.clone().zip(self.bounds.clone());
        self.partitioners.as_ref().zip(self.lengths).zip(inputs.zip(places)).try_map(
            |((partitioner, rows), (input, places))| {
                let (output, bounds) = (scratch.slice(places.0), scratch.slice(places.1).cast()?);
                let (input, scratch) = (Table::Packed(input), scratch.slice(self.passes.clone()));
                partitioner.queue(
                    queue,
                    rows,
                    Memory { input, output: Table::Packed(output), followers: &[], bounds, scratch },
                )?;
                Ok((output.read_only(), bounds.read_only()))
            },
        )
    }
}
