//! The asynchronous form of the operators: queued on a stream, with no host wait between them.

mod relation;
mod validity;

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;

use crosslane_runtime::gpu::{Event, Gpu, Launchable, Lent, Pending, Queue, Read, Stream, Write};
use crosslane_runtime::memory::{ALIGNMENT, Buffer, Location, Placement};
use crosslane_runtime::{Result, Runtime, require};

use self::relation::{Buffers, Check};
pub use self::relation::{Download, GpuRelation};
#[cfg(test)]
pub(crate) use self::validity::instances;
pub(crate) use self::validity::{Queued, Unpacking};
use crate::gpu::{self, Algorithm, BITMAP, Launcher, Length, Rows, column_bytes};
use crate::relation::Schema;
use crate::table::Bits;
use crate::{Chunk, Relation, Value};

/// Queues operators on one stream. Every call returns without waiting for the GPU.
///
/// It keeps inputs and scratch alive until their work is done, so dropping it waits for that work.
/// To depend on work that is not a [`GpuRelation`], call [`Stream::after`] on its stream.
///
/// ```no_run
/// use crosslane_operators::{OnStream, Relation, Sort, Unique, runtime::Runtime};
///
/// let runtime = Runtime::new()?;
/// let gpu = runtime.gpu(0)?;
/// let mut on = OnStream::new(&runtime, gpu, &gpu.stream("distinct")?);
/// let keys = on.upload(Relation::from(vec![3u32, 1, 3]))?;
/// let sorted = Sort::new(&keys).queue(&mut on)?;
/// let distinct = Unique::new(&sorted).queue(&mut on)?;
/// assert_eq!(on.download(&distinct)?.wait()?.keys_to_vec()?, [1, 3]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct OnStream {
    runtime: Runtime,
    gpu: Gpu,
    stream: Stream,
    /// Shared by all operators, since they run in turn.
    scratch: Option<(usize, Pending<Buffer<u8>>)>,
    scratch_is_given: bool,
    /// What queued work still uses. Dropping any of it would wait.
    held: Vec<(Event, Box<dyn Send>)>,
}

impl OnStream {
    /// On a stream of this GPU, which may be the caller's own through [`Stream::from_raw`].
    pub fn new(runtime: &Runtime, gpu: &Gpu, stream: &Stream) -> Self {
        let (runtime, gpu, stream) = (runtime.clone(), gpu.clone(), stream.clone());
        Self { runtime, gpu, stream, scratch: None, scratch_is_given: false, held: Vec::new() }
    }

    /// Uses this scratch and allocates no other. An operator's `scratch_bytes` says what it needs.
    pub fn set_scratch(&mut self, scratch: Buffer<u8>) -> Result<()> {
        require!(
            scratch.view().location() == Location::Gpu(self.gpu.ordinal()) && scratch.view().is_aligned_to(ALIGNMENT),
            "scratch must be device memory of GPU {}, starting on a multiple of {ALIGNMENT} bytes",
            self.gpu.ordinal()
        );
        self.replace_scratch(scratch).map(|()| self.scratch_is_given = true)
    }

    /// Copies a relation to the GPU, unless it is one chunk without nulls that is already there.
    /// A copy from pageable memory may occupy the calling thread.
    pub fn upload<K: Value>(&mut self, relation: Relation<K>) -> Result<GpuRelation<K>> {
        let (schema, rows) = (Schema::of(&[&relation]), relation.len() as usize);
        gpu::check_rows(rows)?;
        let here = Location::Gpu(self.gpu.ordinal());
        let is_here = relation.chunks().len() == 1
            && schema.nullable.is_empty()
            && relation.views().all(|view| view.location() == here && view.is_aligned_to(ALIGNMENT));
        let mut chunks = relation.into_chunks();
        let bitmap = |&value: &usize| {
            let parts = chunks.iter().map(|chunk| (chunk.values()[value].stored.validity.as_ref(), chunk.len()));
            let mut bitmap = Bits::concatenate(parts);
            bitmap.resize(column_bytes(BITMAP, rows), 0);
            Buffer::from(bitmap)
        };
        // The bitmaps of all rows go with the first chunk.
        let bitmaps = Vec::from_iter(schema.nullable.iter().map(bitmap));
        let mut chunks = Vec::from_iter(chunks.drain(..).map(Chunk::into_bytes));
        chunks.iter_mut().take(1).zip([bitmaps]).for_each(|(first, bitmaps)| first.extend(bitmaps));
        let mut buffers =
            self.allocate(4, &schema.stored_widths::<K>(), if is_here { 0 } else { rows }, Placement::device)?;
        if is_here {
            buffers.splice(1.., chunks.remove(0));
        }
        let pending = self.gpu.detach(&self.stream, (chunks, buffers), |queue, (chunks, buffers)| {
            for (column, target) in buffers[1..].iter().enumerate() {
                chunks.iter().filter_map(|chunk| chunk.get(column).copied()).try_fold(0, |start, piece| {
                    queue.copy(&piece, &target.slice(start..start + piece.len())).map(|()| start + piece.len())
                })?;
            }
            queue.fill(&buffers[0].launchable()?.cast()?, rows as u32)
        })?;
        let (chunks, buffers) = pending.split();
        Ok(self.relation(buffers, chunks, rows, schema))
    }

    /// Copies a relation to pinned memory. Only the rows that it turns out to have cross the link.
    pub fn download<K: Value>(&mut self, relation: &GpuRelation<K>) -> Result<Download<K>> {
        let buffers = self.copy_out(relation, CopyOut::Rows(relation.schema.stored_widths::<K>()))?;
        let GpuRelation { capacity, schema, checks, .. } = relation.clone();
        Ok(Download { buffers, capacity, schema, checks, key: PhantomData })
    }

    fn copy_out<K: Value>(&mut self, relation: &GpuRelation<K>, copy: CopyOut) -> Result<Pending<Buffers>> {
        let (inputs, buffers, _) = self.launch(&copy, &[relation], |gpu| Placement::pinned().gpu(gpu))?;
        self.hold(buffers.event().clone(), inputs);
        Ok(buffers)
    }

    /// Makes every download that depends on a relation pass a test of its summary, which has so many bytes.
    pub(crate) fn checked<K: Value>(
        &mut self,
        mut relation: GpuRelation<K>,
        bytes: usize,
        test: impl Fn(&[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<GpuRelation<K>> {
        let summary =
            self.copy_out(&relation, CopyOut::Summary { widths: relation.schema.stored_widths::<K>(), bytes })?;
        let (event, check) = (summary.event().clone(), Arc::new(Check { summary, test: Box::new(test) }));
        self.hold(event, check.clone());
        relation.checks.push(check);
        Ok(relation)
    }

    pub(crate) fn queue<K: Value, Out: Value>(&mut self, queued: Queued<K>) -> Result<GpuRelation<Out>> {
        // They stay in order, so that a download reports the earliest cause.
        let mut checks = Vec::from_iter(queued.inputs.iter().flat_map(|input| input.checks.clone()));
        let mut seen = HashSet::new();
        checks.retain(|check| seen.insert(Arc::as_ptr(check)));
        let (inputs, buffers, capacity) = self.launch(&queued, &queued.inputs, Placement::device)?;
        Ok(GpuRelation { checks, ..self.relation(buffers, inputs, capacity, queued.schema) })
    }

    /// Gives what keeps the inputs alive, the output, and its capacity.
    fn launch<K: Value>(
        &mut self,
        algorithm: &dyn Algorithm,
        inputs: &[&GpuRelation<K>],
        placement: fn(usize) -> Placement,
    ) -> Result<(Box<dyn Send>, Pending<Buffers>, usize)> {
        let capacities: Vec<_> = inputs.iter().map(|input| input.capacity).collect();
        let capacity = algorithm.capacity(&capacities);
        let buffers = self.allocate(algorithm.summary_bytes(), &algorithm.output_widths(), capacity, placement)?;
        let (scratch_bytes, scratch) = self.take_scratch(GpuRelation::scratch_bytes(algorithm, inputs)?)?;
        let inputs: Vec<_> = inputs.iter().map(|input| input.buffers.clone()).collect();

        // An error leaves by this way, so that the scratch outlasts it.
        let mut queued = Ok(());
        let pending =
            self.gpu.detach(&self.stream, ((inputs, scratch), buffers), |queue, ((inputs, scratch), output)| {
                queued = queue_lent(algorithm, queue, inputs, &capacities, output, scratch);
                Ok(())
            })?;
        let (used, buffers) = pending.split();
        let (inputs, scratch) = used.split();
        self.scratch = Some((scratch_bytes, scratch.flatten()));
        queued.map(|()| (Box::new(inputs) as _, buffers, capacity))
    }

    fn allocate(
        &self,
        summary_bytes: usize,
        widths: &[usize],
        rows: usize,
        on: fn(usize) -> Placement,
    ) -> Result<Buffers> {
        let sizes = std::iter::once(summary_bytes).chain(widths.iter().map(|&width| column_bytes(width, rows)));
        sizes.map(|bytes| self.runtime.buffer(bytes, &on(self.gpu.ordinal()))).collect()
    }

    fn take_scratch(&mut self, needed: usize) -> Result<(usize, Pending<Buffer<u8>>)> {
        if let Some(enough) = self.scratch.take_if(|(bytes, _)| *bytes >= needed) {
            return Ok(enough);
        }
        let given = self.scratch.as_ref().map_or(0, |(bytes, _)| *bytes);
        require!(!self.scratch_is_given, "the operator needs {needed} bytes of scratch, and was given {given}");
        self.replace_scratch(self.runtime.buffer(needed, &Placement::device(self.gpu.ordinal()))?)?;
        self.take_scratch(needed)
    }

    fn replace_scratch(&mut self, scratch: Buffer<u8>) -> Result<()> {
        let new = (scratch.len(), self.gpu.detach(&self.stream, scratch, |_, _| Ok(()))?);
        if let Some((_, old)) = self.scratch.replace(new) {
            self.hold(old.event().clone(), old);
        }
        Ok(())
    }

    fn relation<K>(
        &mut self,
        buffers: Pending<Buffers>,
        inputs: impl Send + 'static,
        capacity: usize,
        schema: Schema,
    ) -> GpuRelation<K> {
        let buffers = Arc::new(buffers);
        self.hold(buffers.event().clone(), (inputs, buffers.clone()));
        GpuRelation { buffers, gpu: self.gpu.clone(), capacity, schema, checks: Vec::new(), key: PhantomData }
    }

    fn hold(&mut self, until: Event, resources: impl Send + 'static) {
        let done = self.held.iter().take_while(|(event, _)| event.is_done().unwrap_or(false)).count();
        self.held.drain(..done);
        self.held.push((until, Box::new(resources)));
    }
}

/// Each relation's buffers are its summary and then its columns.
fn queue_lent<'s>(
    algorithm: &dyn Algorithm,
    queue: Queue<'s>,
    inputs: Vec<Vec<Lent<'s, u8, Read>>>,
    capacities: &[usize],
    output: Vec<Lent<'s, u8, Write>>,
    scratch: Lent<'s, u8, Write>,
) -> Result<()> {
    let (inputs, output) = (inputs.into_iter().map(launchable).collect::<Result<Vec<_>>>()?, launchable(output)?);
    let inputs = inputs.iter().zip(capacities);
    let inputs = inputs.map(|(all, &capacity)| gpu::Lent { columns: &all[1..], capacity, summary: Some(all[0]) });
    gpu::queue(algorithm, queue, &Vec::from_iter(inputs), (&output[1..], output[0]), scratch.launchable()?)
}

fn launchable<Mode>(buffers: Vec<Lent<u8, Mode>>) -> Result<Vec<Launchable<u8, Mode>>> {
    buffers.into_iter().map(Lent::launchable).collect()
}

/// What to copy of a relation whose columns have these widths.
enum CopyOut {
    Rows(Vec<usize>),
    Summary { widths: Vec<usize>, bytes: usize },
}

// SAFETY: each column goes to one of the same size, and a summary's size is that of the algorithm that made it.
unsafe impl Algorithm for CopyOut {
    fn input_widths(&self, _: usize) -> &[usize] {
        let (Self::Rows(widths) | Self::Summary { widths, .. }) = self;
        widths
    }

    fn output_widths(&self) -> Vec<usize> {
        if let Self::Rows(widths) = self { widths.clone() } else { Vec::new() }
    }

    fn summary_bytes(&self) -> usize {
        if let Self::Summary { bytes, .. } = self { *bytes } else { size_of::<u32>() }
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        for ((&from, &to), &width) in inputs[0].columns.iter().zip(&output.columns).zip(self.input_widths(0)) {
            let words = (Length::exactly(inputs[0].length.capacity().div_ceil(32)), 4);
            let (length, width) = if width == BITMAP { words } else { (inputs[0].length, width) };
            // SAFETY: the two columns have the same size.
            unsafe { launcher.copy(from, length, width, to) }?;
        }
        // SAFETY: so have the two summaries.
        unsafe { launcher.copy(inputs[0].length.count, Length::exactly(1), self.summary_bytes(), output.length.count) }
    }
}
