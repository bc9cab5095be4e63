//! Hands out scratch and launches kernels, or only notes both. One piece of code thus sizes an
//! algorithm's scratch and uses it.

use crosslane_kernels::NUMBER_ROWS;
use crosslane_runtime::gpu::{Argument, Grid, Launchable, Queue, Write};
use crosslane_runtime::{Result, require};

use super::{Length, Rows};
use crate::gather::Gather;
use crate::kernel::{Hardware, Instance};
use crate::scratch::Layout;

/// The size and the alignment of `TileStatus` in kernels/src/device/look_back.cuh.
pub(crate) const STATUS_BYTES: usize = 128;

pub(crate) struct Launcher<'s> {
    pub(crate) hardware: Hardware,
    layout: Layout,
    live: Option<(Queue<'s>, Launchable<'s, u8, Write>)>,
    /// What a dry run would have launched.
    pub(crate) instances: Vec<Instance>,
}

impl<'s> Launcher<'s> {
    pub(super) fn for_dry_run(hardware: Hardware) -> Self {
        Self { hardware, layout: Layout::default(), live: None, instances: Vec::new() }
    }

    pub(crate) fn on(queue: Queue<'s>, scratch: Launchable<'s, u8, Write>) -> Self {
        Self { live: Some((queue, scratch)), ..Self::for_dry_run(Hardware::of(queue.gpu())) }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.layout.bytes()
    }

    /// The address of so many more bytes of scratch.
    pub(crate) fn scratch(&mut self, bytes: usize) -> Result<u64> {
        let range = self.layout.take(bytes);
        let Some((_, scratch)) = self.live else { return Ok(range.start as u64) };
        require!(range.end <= scratch.len(), "{} bytes of scratch are too few", scratch.len());
        Ok(scratch.slice(range).address())
    }

    /// The same for a multiple of 4 bytes, which the stream sets to zero first.
    pub(crate) fn zeroed(&mut self, bytes: usize) -> Result<u64> {
        let (start, address) = (self.layout.bytes(), self.scratch(bytes)?);
        if let Some((queue, scratch)) = self.live {
            queue.fill(&scratch.slice(start..start + bytes).cast()?, 0)?;
        }
        Ok(address)
    }

    /// For the look-back among so many tiles.
    pub(crate) fn statuses(&mut self, tiles: usize) -> Result<u64> {
        self.zeroed(tiles * STATUS_BYTES)
    }

    /// # Safety
    /// It must meet the terms of [`Queue::launch`].
    pub(crate) unsafe fn launch(
        &mut self,
        instance: Instance,
        grid: Grid,
        arguments: &[&dyn Argument<'s>],
    ) -> Result<()> {
        let Some((queue, _)) = self.live else {
            self.instances.push(instance);
            return Ok(());
        };
        // SAFETY: passed on to the caller.
        unsafe { queue.launch(&instance.load(queue.gpu())?, grid, arguments) }
    }

    /// For a kernel whose threads stride over so many elements.
    pub(crate) fn strided(&self, elements: usize) -> Grid {
        const THREADS: usize = 256;
        const BLOCKS_PER_MULTIPROCESSOR: usize = 64;
        Grid::new(elements.div_ceil(THREADS).min(self.hardware.multiprocessors * BLOCKS_PER_MULTIPROCESSOR), THREADS)
    }

    /// Writes `first + step * index` as a `u64` for each row.
    ///
    /// # Safety
    /// The output, and the indices if there are any, must have so many rows.
    pub(crate) unsafe fn number(
        &mut self,
        indices: Option<u64>,
        length: Length,
        (first, step): (u64, u64),
        output: u64,
    ) -> Result<()> {
        let (instance, grid) = (Instance::new(NUMBER_ROWS, format_args!("u64")), self.strided(length.capacity()));
        // SAFETY: passed on to the caller.
        unsafe { self.launch(instance, grid, &[&indices.unwrap_or(0), &length, &first, &step, &output]) }
    }

    /// # Safety
    /// Both columns must have so many values of this width.
    pub(crate) unsafe fn copy(&mut self, first: u64, length: Length, width: usize, output: u64) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { Gather { first, second: None, indices: None, length, width, output }.launch(self) }
    }

    /// Gives an output its input's count, if the input has one.
    ///
    /// # Safety
    /// The output must have a count.
    pub(crate) unsafe fn keep_count(&mut self, input: &Rows, output: &Rows) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match input.length.count {
                0 => Ok(()),
                count => self.copy(count, Length::exactly(1), 4, output.length.count),
            }
        }
    }
}
