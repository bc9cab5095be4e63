//! Runs morsels on one CPU thread.

use super::needs::is_worth_trimming;
use super::run::Shift;
use super::{CpuTask, Destination, Finished, Morsel, Needs, Phase};
use crate::gpu::copy_async;
use crate::memory::{ALIGNMENT, Buffer, Numa, Placement, View};
use crate::topology::Cpu;
use crate::{Result, Runtime, require};

pub(super) fn work<P: Phase>(shift: &Shift<P>, Cpu { id, node, .. }: Cpu) -> Result<()> {
    let (runtime, local) = (shift.job.runtime, Placement::pageable().numa(Numa::Node(node)));
    let near = shift.job.host_placement(node);
    let (mut scratch, mut state) = (runtime.buffer::<u8>(0, &local)?, runtime.buffer::<u8>(0, &local)?);
    while let Some(morsel) = shift.next(|_| Ok(0.0))? {
        let _span = tracing::debug_span!("morsel", rows = morsel.rows()).entered();
        let needs = shift.phase.needs(&morsel, shift.worker)?;
        if scratch.len() < needs.scratch {
            drop(scratch);
            scratch = runtime.buffer(needs.scratch, &local)?;
        }
        if state.is_empty() && needs.state > 0 {
            state = runtime.buffer(needs.state, &local)?;
            state.as_mut_slice()?.fill(0);
        }
        require!(state.len() == needs.state, "a worker's state must keep its size");
        let fetched = fetch_from_gpus(runtime, &needs, node)?;
        let allocate = |(bytes, destination): &(usize, Destination)| match destination {
            Destination::Placed(placement) if placement.memory.is_host_accessible() => {
                runtime.buffer(*bytes, placement)
            }
            _ => runtime.buffer(*bytes, &near),
        };
        let mut outputs = needs.outputs.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut pages = needs.pages.iter().map(allocate).collect::<Result<Vec<_>>>()?;

        let mut task = CpuTask {
            inputs: host_inputs(&needs, fetched.as_slice()?),
            shared: needs.shared.iter().map(|memory| memory.as_slice()).collect::<Result<_>>()?,
            outputs: outputs.iter_mut().map(Buffer::as_mut_slice).collect::<Result<_>>()?,
            pages: pages.iter_mut().map(Buffer::as_mut_slice).collect::<Result<_>>()?,
            state: state.as_mut_slice()?,
            scratch: &mut scratch.as_mut_slice()?[..needs.scratch],
        };
        if cfg!(debug_assertions) {
            // Fresh memory is zero, which would hide a phase that reads what it never wrote.
            let unspecified = task.outputs.iter_mut().chain(&mut task.pages).chain([&mut task.scratch]);
            unspecified.for_each(|memory| memory.fill(0xA5));
        }
        let compute = || shift.phase.run(&morsel, task);
        runtime.activity(format_args!("node {node} cpu {id}"), shift.phase.name(), morsel.rows(), compute)?;

        let progress = shift.progress(&morsel, &outputs, pages.iter())?;
        for (page, &filled) in pages.iter_mut().zip(&progress.filled) {
            match is_worth_trimming(page.len(), filled) {
                true => *page = runtime.buffer_from(&page.as_slice()?[..filled], page.placement())?,
                false => page.keep(0..filled),
            }
        }
        let destinations = needs.outputs.iter().chain(&needs.pages);
        for (output, (_, destination)) in outputs.iter_mut().chain(&mut pages).zip(destinations) {
            if let Destination::Placed(placement) = destination
                && !placement.memory.is_host_accessible()
            {
                *output = runtime.buffer_from(output.as_slice()?, placement)?;
            }
        }
        shift.finish(Finished { morsel, outputs, pages, state: None }, progress.rest);
    }
    shift.leave(state);
    Ok(())
}

fn is_on_gpu(piece: &View<u8>) -> bool {
    !piece.placement().memory.is_host_accessible()
}

fn padded(piece: &View<u8>) -> usize {
    piece.len().next_multiple_of(ALIGNMENT)
}

/// Copies the pieces that the host cannot read into one buffer, in order, with a single wait.
fn fetch_from_gpus(runtime: &Runtime, needs: &Needs, node: usize) -> Result<Buffer<u8>> {
    let pieces = needs.inputs.iter().flat_map(|input| &input.pieces).copied().filter(is_on_gpu);
    let Some(first) = pieces.clone().next() else {
        return runtime.buffer(0, &Placement::pageable().numa(Numa::Node(node)));
    };
    let placement = Placement::pinned().gpu(first.placement().gpu).numa(Numa::Node(node));
    let fetched = runtime.buffer::<u8>(pieces.clone().map(|piece| padded(&piece)).sum(), &placement)?;
    let context = first.site.gpu_context()?;
    context.blocking(|stream| {
        let mut rest = fetched.view();
        for piece in pieces {
            // SAFETY: the piece is borrowed, and the new buffer unused, until the stream has drained.
            unsafe { copy_async(context, stream, piece.endpoint(), rest.endpoint(), piece.len()) }?;
            rest = rest.slice(padded(&piece)..rest.len());
        }
        Ok(())
    })?;
    Ok(fetched)
}

fn host_inputs<'a>(needs: &Needs<'a>, mut fetched: &'a [u8]) -> Vec<Vec<&'a [u8]>> {
    let mut on_host = |piece: &View<'a, u8>| {
        if let Some(bytes) = (!is_on_gpu(piece)).then(|| piece.as_slice().ok()).flatten() {
            return bytes;
        }
        let (copy, rest) = fetched.split_at(padded(piece));
        fetched = rest;
        &copy[..piece.len()]
    };
    needs.inputs.iter().map(|input| input.pieces.iter().map(&mut on_host).collect()).collect()
}
