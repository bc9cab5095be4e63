//! Takes a GPU's outputs and pages to their destinations.

use super::{GpuWorker, InFlight, charged};
use crate::Result;
use crate::gpu::Stream;
use crate::memory::{Buffer, Memory, Placement};
use crate::schedule::needs::is_worth_trimming;
use crate::schedule::{Destination, Morsel, Needs, Phase};

pub(super) struct Output {
    pub(super) on_gpu: Buffer<u8>,
    /// Where it goes, unless it stays.
    pub(super) target: Option<Buffer<u8>>,
}

impl<P: Phase> GpuWorker<'_, P> {
    /// Where a result must be copied to, if the budget would have so many bytes left should it stay.
    fn leaves_for(&self, destination: &Destination, left_if_kept: u64) -> Option<Placement> {
        let (job, gpu) = (self.shift.job, &self.lease.gpu);
        match destination {
            Destination::Worker { headroom } if left_if_kept >= *headroom => None,
            Destination::Placed(placement) if placement.memory == Memory::Device && placement.gpu == gpu.ordinal() => {
                None
            }
            Destination::Placed(placement) => Some(placement.clone()),
            Destination::Worker { .. } if let Some(spill) = &job.execution.spill => Some(spill.clone()),
            Destination::Worker { .. } | Destination::Host => Some(job.host_placement(gpu.node())),
        }
    }

    pub(super) fn allocate_outputs(&self, needs: &Needs) -> Result<Vec<Output>> {
        let left_if_kept = self.working_bytes().saturating_sub(self.morsel_bytes(needs).1);
        let output = |(bytes, destination): &(usize, Destination)| {
            let target = self.leaves_for(destination, left_if_kept);
            let target = target.map(|placement| self.shift.job.runtime.buffer(*bytes, &placement)).transpose()?;
            Ok(Output { on_gpu: self.allocate(*bytes)?, target })
        };
        needs.outputs.iter().map(output).collect()
    }

    /// Delivers the filled parts of a morsel's pages. The morsel has run, and is no longer in flight.
    pub(super) fn deliver(
        &mut self,
        pages: Vec<(Buffer<u8>, Destination)>,
        filled: &[usize],
        rows: u64,
    ) -> Result<Vec<Buffer<u8>>> {
        let room: u64 = pages.iter().map(|(page, _)| charged(page.len())).sum();
        let left_if_kept = (self.working_bytes() + room).saturating_sub(filled.iter().copied().map(charged).sum());
        let mut delivered = Vec::new();
        for ((mut page, destination), &filled) in pages.into_iter().zip(filled) {
            let (elsewhere, is_loose) =
                (self.leaves_for(&destination, left_if_kept), is_worth_trimming(page.len(), filled));
            page.keep(0..filled);
            let target = match elsewhere {
                Some(placement) => Some(self.shift.job.runtime.buffer(filled, &placement)?),
                None if is_loose && charged(filled) <= self.unused_bytes() => Some(self.allocate(filled)?),
                None => None,
            };
            delivered.push(Output { on_gpu: page, target });
        }
        self.copy_now(delivered.iter(), rows)?;
        Ok(delivered.into_iter().map(Output::into_result).collect())
    }

    pub(super) fn queue_downloads(&mut self) -> Result<()> {
        /// These take less time than a hand-over between streams.
        const FEW_BYTES: usize = 4096;
        let (newest, streams) = (self.in_flight.len() - 1, &self.streams);
        let bytes: usize =
            self.in_flight[newest].outputs.iter().flat_map(|output| &output.target).map(Buffer::len).sum();
        let stream = match bytes {
            ..=FEW_BYTES => streams.compute.clone(),
            _ => streams.copy_out.after(&streams.compute.mark()?).map(|()| streams.copy_out.clone())?,
        };
        let began = self.stamp(&stream)?.filter(|_| bytes > FEW_BYTES);
        for Output { on_gpu, target } in &self.in_flight[newest].outputs {
            if let Some(target) = target.as_ref().filter(|target| !self.mover.blocks(target.placement())) {
                // SAFETY: the morsel stays in flight until its copies end, and the target is new.
                unsafe { self.mover.download(&stream, &[[on_gpu.view(), target.view()]]) }?;
            }
        }
        self.note("copy out", began, self.stamp(&stream)?);
        self.in_flight[newest].done = Some(stream.mark()?);
        Ok(())
    }

    /// Downloads that occupy the feeder wait until their morsel has run, so that the feeder can start others.
    pub(super) fn finish_downloads(&mut self, flight: &InFlight<P::Morsel>) -> Result<()> {
        let blocks = |output: &&Output| output.target.iter().any(|target| self.mover.blocks(target.placement()));
        let waiting = Vec::from_iter(flight.outputs.iter().filter(blocks));
        self.copy_now(waiting.into_iter(), flight.morsel.rows())
    }

    /// The copy-out stream may already be waiting for later morsels, so these copies have a stream of their own.
    fn copy_now<'b>(&mut self, outputs: impl Iterator<Item = &'b Output>, rows: u64) -> Result<()> {
        let copies = outputs.filter_map(|output| Some([output.on_gpu.view(), output.target.as_ref()?.view()]));
        let copies = Vec::from_iter(copies.filter(|[from, _]| !from.is_empty()));
        if copies.is_empty() {
            return Ok(());
        }
        let (stream, mover) = (self.lease.gpu.take_stream("stage out")?, &mut self.mover);
        let mut copy = |stream: &Stream| {
            // SAFETY: the targets are new, and the stream is waited for below, even after an error.
            unsafe { mover.download(stream, &copies) }.and(stream.wait())
        };
        let worker = format_args!("{} staged copy out", self.name);
        self.shift.job.runtime.activity(worker, self.shift.phase.name(), rows, || copy(&stream))?;
        self.lease.gpu.return_stream("stage out", stream);
        Ok(())
    }
}

impl Output {
    pub(super) fn into_result(self) -> Buffer<u8> {
        self.target.unwrap_or(self.on_gpu)
    }
}
