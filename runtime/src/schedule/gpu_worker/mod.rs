//! Feeds one GPU, within its budget. While one morsel computes, the next is copied in and the
//! last is copied out, each on a stream of its own.

mod outputs;

use std::collections::VecDeque;
use std::ops::Range;

use self::outputs::Output;
use super::needs::Input;
use super::run::Shift;
use super::timeline::GpuClock;
use super::transfer::Mover;
use super::workers::GpuLease;
use super::{Activity, Destination, Finished, GpuTask, Morsel, Needs, Phase, Transfer};
use crate::gpu::{Event, Gpu, Ledger, Lent, Queue, Stream};
use crate::memory::{ALIGNMENT, Buffer, Location, Placement, View, prefetch};
use crate::{Result, require};

const ROLES: [&str; 3] = ["copy in", "compute", "copy out"];

/// One morsel for each stream, and one more so that a late copy out does not stall the copies in.
const MOST_IN_FLIGHT: usize = ROLES.len() + 1;

pub(super) fn work<P: Phase>(shift: &Shift<P>, lease: &GpuLease, name: &str) -> Result<()> {
    let _current = lease.gpu.context().enter()?;
    let [copy_in, compute, copy_out] = ROLES.map(|role| lease.gpu.take_stream(role));
    let mut worker = GpuWorker {
        streams: Streams { gpu: &lease.gpu, copy_in: copy_in?, compute: compute?, copy_out: copy_out?, idle: false },
        mover: Mover::new(shift.job.runtime, &lease.gpu, lease.transfer),
        scratch: shift.job.runtime.buffer(0, &Placement::device(lease.gpu.ordinal()))?,
        state: shift.job.runtime.buffer(0, &Placement::device(lease.gpu.ordinal()))?,
        in_flight: VecDeque::new(),
        clock: None,
        shift,
        lease,
        name,
    };
    if shift.job.runtime.timeline().is_recording() {
        worker.clock = Some(GpuClock::start(&worker.streams.compute)?);
    }
    let mut needs = Needs::default();
    loop {
        let next = shift.next(|morsel| {
            needs = shift.phase.needs(morsel, shift.worker)?;
            Ok(worker.share(morsel, &needs))
        })?;
        match next {
            Some(morsel) => worker.start(morsel, &needs)?,
            None if worker.in_flight.is_empty() => break,
            // A morsel in flight may yet run out of room, and leave work to do.
            None => worker.retire_all()?,
        }
        while worker.in_flight.len() >= MOST_IN_FLIGHT || worker.oldest_is_done()? {
            worker.retire_oldest()?;
        }
    }
    shift.leave(worker.state);
    worker.streams.idle = true;
    Ok(())
}

struct GpuWorker<'a, P: Phase> {
    // Declared first, so that after an error or a panic the streams drain before any memory goes.
    streams: Streams<'a>,
    mover: Mover<'a>,
    /// Shared by all morsels, since their kernels run in turn.
    scratch: Buffer<u8>,
    state: Buffer<u8>,
    in_flight: VecDeque<InFlight<P::Morsel>>,
    /// Present while the runtime records a timeline.
    clock: Option<GpuClock>,
    shift: &'a Shift<'a, P>,
    lease: &'a GpuLease,
    name: &'a str,
}

struct Streams<'a> {
    gpu: &'a Gpu,
    copy_in: Stream,
    compute: Stream,
    copy_out: Stream,
    idle: bool,
}

struct InFlight<M> {
    morsel: M,
    /// Device copies of the inputs that need one.
    inputs: Vec<Option<Buffer<u8>>>,
    outputs: Vec<Output>,
    pages: Vec<(Buffer<u8>, Destination)>,
    done: Option<Event>,
    /// For the timeline, by the role of a stream.
    stamps: Vec<(&'static str, Range<Event>)>,
    _span: tracing::Span,
}

fn charged(bytes: usize) -> u64 {
    bytes.next_multiple_of(ALIGNMENT) as u64
}

fn total_bytes(input: &Input) -> usize {
    input.pieces.iter().map(View::len).sum()
}

impl<P: Phase> GpuWorker<'_, P> {
    /// How an input in one piece reaches the GPU.
    fn sole_method(&self, Input { pieces, share }: &Input) -> Option<Transfer> {
        let [only] = &pieces[..] else { return None };
        let stays = share.is_some() && self.lease.gpu.reaches(only.placement());
        Some(if stays { Transfer::ZeroCopy } else { self.mover.method(only.placement()) })
    }

    fn is_used_in_place(&self, input: &Input) -> bool {
        matches!(self.sole_method(input), Some(Transfer::ZeroCopy | Transfer::Prefetch))
    }

    /// The device memory for a morsel's copied inputs, and for its outputs and pages.
    fn morsel_bytes(&self, needs: &Needs) -> (u64, u64) {
        let copied = needs.inputs.iter().filter(|input| !self.is_used_in_place(input));
        (
            copied.map(|input| charged(total_bytes(input))).sum(),
            needs.outputs.iter().chain(&needs.pages).map(|output| charged(output.0)).sum(),
        )
    }

    /// The budget, less the outputs that stay on the GPU.
    fn working_bytes(&self) -> u64 {
        let passing = self.in_flight.iter().flat_map(|flight| {
            let leaving = flight.outputs.iter().filter(|output| output.target.is_some());
            let pages = flight.pages.iter().map(|(page, _)| page);
            flight.inputs.iter().flatten().chain(leaving.map(|output| &output.on_gpu)).chain(pages)
        });
        self.unused_bytes() + passing.chain([&self.scratch]).map(|buffer| charged(buffer.len())).sum::<u64>()
    }

    fn unused_bytes(&self) -> u64 {
        self.lease.budget.limit() - self.lease.budget.current()
    }

    /// The part of the budget that this morsel takes, with its neighbours if copies should overlap it.
    fn share(&self, morsel: &P::Morsel, needs: &Needs) -> f64 {
        let (inputs, outputs) = self.morsel_bytes(needs);
        let is_here = morsel.location() == Location::Gpu(self.lease.gpu.ordinal());
        let at_once = if is_here || needs.is_alone { 1 } else { MOST_IN_FLIGHT as u64 };
        let state = if self.state.is_empty() { charged(needs.state) } else { 0 };
        (state + charged(needs.scratch) + at_once * (inputs + outputs)) as f64 / self.working_bytes().max(1) as f64
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer<u8>> {
        let charge = self.lease.charge(charged(bytes))?;
        Ok(self.shift.job.runtime.buffer(bytes, &Placement::device(self.lease.gpu.ordinal()))?.keeping(charge))
    }

    /// Finishes earlier morsels until the budget has room for this one.
    fn make_room(&mut self, needs: &Needs) -> Result<()> {
        let (inputs, outputs) = self.morsel_bytes(needs);
        while self.unused_bytes() < inputs + outputs && !self.in_flight.is_empty() {
            self.retire_oldest()?;
        }
        if self.scratch.len() < needs.scratch || self.unused_bytes() < inputs + outputs {
            self.retire_all()?;
            self.scratch = self.allocate(0)?;
            // Morsels differ a little in size, and growing again would stall the pipeline.
            let spare =
                self.unused_bytes().saturating_sub(charged(needs.scratch) + MOST_IN_FLIGHT as u64 * (inputs + outputs));
            let slack = if inputs == 0 { 0 } else { (needs.scratch / 4).min(spare as usize / ALIGNMENT * ALIGNMENT) };
            self.scratch = self.allocate(needs.scratch + slack)?;
        }
        Ok(())
    }

    fn start(&mut self, morsel: P::Morsel, needs: &Needs) -> Result<()> {
        let span = tracing::debug_span!("morsel", rows = morsel.rows());
        let is_new_state = self.state.is_empty() && needs.state > 0;
        if is_new_state {
            self.state = self.allocate(needs.state)?;
        }
        require!(self.state.len() == needs.state, "a worker's state must keep its size");
        self.make_room(needs)?;
        let copy_of =
            |input: &Input| (!self.is_used_in_place(input)).then(|| self.allocate(total_bytes(input))).transpose();
        let inputs = needs.inputs.iter().map(copy_of).collect::<Result<_>>()?;
        let outputs = self.allocate_outputs(needs)?;
        let page = |(bytes, destination): &(usize, Destination)| Ok((self.allocate(*bytes)?, destination.clone()));
        let pages = needs.pages.iter().map(page).collect::<Result<_>>()?;
        // From here on the buffers are in `self`, and outlive whatever is queued on them.
        let stamps = Vec::new();
        self.in_flight.push_back(InFlight { morsel, inputs, outputs, pages, done: None, stamps, _span: span });
        self.queue_uploads(needs)?;
        let began = self.stamp(&self.streams.compute)?;
        self.queue_kernels(needs, is_new_state)?;
        self.note("compute", began, self.stamp(&self.streams.compute)?);
        self.queue_downloads()
    }

    fn stamp(&self, stream: &Stream) -> Result<Option<Event>> {
        self.clock.as_ref().map(|_| stream.timestamp()).transpose()
    }

    /// Of the newest morsel.
    fn note(&mut self, role: &'static str, began: Option<Event>, ended: Option<Event>) {
        if let (Some(newest), Some(began), Some(ended)) = (self.in_flight.back_mut(), began, ended) {
            newest.stamps.push((role, began..ended));
        }
    }

    fn queue_uploads(&mut self, needs: &Needs) -> Result<()> {
        let (stream, newest) = (&self.streams.copy_in, &self.in_flight[self.in_flight.len() - 1]);
        for input in needs.inputs.iter().filter(|input| self.is_used_in_place(input)) {
            let is_far = input.pieces[0].placement().memory.is_host_accessible();
            let share = if is_far { input.share.unwrap_or(1.0) } else { 0.0 };
            stream.context().count_link_bytes((share * total_bytes(input) as f64) as usize);
        }
        if needs.inputs.iter().all(|input| self.sole_method(input) == Some(Transfer::ZeroCopy)) {
            return Ok(());
        }
        let began = self.stamp(stream)?;
        for (input @ Input { pieces, .. }, copy) in needs.inputs.iter().zip(&newest.inputs) {
            if let Some(copy) = copy {
                // SAFETY: the phase's inputs outlive this worker, and the copy is new.
                unsafe { self.mover.upload(stream, pieces, copy.view()) }?;
            } else if self.sole_method(input) == Some(Transfer::Prefetch) {
                let to = Location::Gpu(self.lease.gpu.ordinal());
                // SAFETY: the phase's inputs outlive this worker.
                unsafe { prefetch(stream.context(), stream.handle(), (pieces[0].address, pieces[0].len()), to) }?;
            }
        }
        self.note("copy in", began, self.stamp(stream)?);
        self.streams.compute.after(&self.streams.copy_in.mark()?)
    }

    fn queue_kernels(&self, needs: &Needs, is_new_state: bool) -> Result<()> {
        let (gpu, newest) = (&self.lease.gpu, &self.in_flight[self.in_flight.len() - 1]);
        let ledger = Ledger::new(gpu);
        // SAFETY: all of this memory outlives the streams' work, and events order them.
        let lend = |view| unsafe { Lent::new(gpu, view, None) };
        // SAFETY: outputs are new, and only the compute stream ever uses the scratch and the state.
        let lend_mut = |view| unsafe { lend(view).writable() }.launchable();
        let inputs = needs.inputs.iter().zip(&newest.inputs);
        let task = GpuTask {
            queue: Queue::new(&ledger, &self.streams.compute)?,
            inputs: (inputs
                .map(|(input, copy)| lend(copy.as_ref().map_or_else(|| input.pieces[0], Buffer::view)).launchable()))
            .collect::<Result<_>>()?,
            shared: needs.shared.iter().map(|&memory| lend(memory).launchable()).collect::<Result<_>>()?,
            outputs: newest.outputs.iter().map(|output| lend_mut(output.on_gpu.view())).collect::<Result<_>>()?,
            pages: newest.pages.iter().map(|(page, _)| lend_mut(page.view())).collect::<Result<_>>()?,
            state: lend_mut(self.state.view())?,
            scratch: lend_mut(self.scratch.view().slice(0..needs.scratch))?,
        };
        if is_new_state {
            task.queue.fill(&task.state.cast()?, 0)?;
        }
        self.shift.phase.queue(&newest.morsel, task)
    }

    fn oldest_is_done(&self) -> Result<bool> {
        self.in_flight.front().and_then(|flight| flight.done.as_ref()).map_or(Ok(false), Event::is_done)
    }

    fn retire_oldest(&mut self) -> Result<()> {
        self.in_flight[0].done.as_ref().map_or(Ok(()), Event::wait)?;
        let Some(flight) = self.in_flight.pop_front() else { return Ok(()) };
        self.finish_downloads(&flight)?;
        let InFlight { morsel, inputs, outputs, pages, stamps, .. } = flight;
        for (clock, (role, stamps)) in self.clock.iter().cycle().zip(&stamps) {
            let (worker, phase) = (format!("{} {role}", self.name), self.shift.phase.name());
            let activity = Activity { worker, phase, rows: morsel.rows(), time: clock.read(stamps)? };
            self.shift.job.runtime.timeline().add(activity);
        }
        drop(inputs);
        let outputs = Vec::from_iter(outputs.into_iter().map(Output::into_result));
        let progress = self.shift.progress(&morsel, &outputs, pages.iter().map(|(page, _)| page))?;
        let pages = self.deliver(pages, &progress.filled, morsel.rows())?;
        self.shift.finish(Finished { morsel, outputs, pages, state: None }, progress.rest);
        Ok(())
    }

    fn retire_all(&mut self) -> Result<()> {
        (0..self.in_flight.len()).try_for_each(|_| self.retire_oldest())
    }
}

impl Drop for Streams<'_> {
    fn drop(&mut self) {
        for (role, stream) in ROLES.into_iter().zip([&self.copy_in, &self.compute, &self.copy_out]) {
            if self.idle || stream.wait().is_ok() {
                self.gpu.return_stream(role, stream.clone());
            }
        }
    }
}
