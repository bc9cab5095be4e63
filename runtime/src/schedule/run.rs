//! Runs one phase: starts its workers, hands out its morsels and collects them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

use super::dispatch::{Affinity, Dispatcher};
use super::workers::GpuLease;
use super::{Finished, Job, Morsel, Phase, Processor, Progress, Size, Worker, cpu_worker, gpu_worker};
use crate::memory::{Buffer, Location};
use crate::topology::Cpu;
use crate::{Error, Result, lock, require, trace};

/// What the workers of a phase share.
struct Shared<M> {
    dispatcher: Dispatcher<M>,
    finished: Vec<Finished<M>>,
    /// For each worker, the place of its latest morsel among those.
    latest: Vec<usize>,
    rows: Vec<u64>,
    failure: Option<Error>,
}

/// One worker's line to the dispatcher.
pub(super) struct Shift<'a, P: Phase> {
    pub(super) job: &'a Job<'a>,
    pub(super) phase: &'a P,
    pub(super) worker: Worker<'a>,
    index: usize,
    start: Instant,
    shared: &'a Mutex<Shared<P::Morsel>>,
}

impl<P: Phase> Shift<'_, P> {
    /// The next morsel, cut smaller until it fits or can be cut no further. `share` gives the part
    /// of the worker's memory that one would take.
    pub(super) fn next(&self, mut share: impl FnMut(&P::Morsel) -> Result<f64>) -> Result<Option<P::Morsel>> {
        /// So that kernels can index a morsel with 32 bits.
        const MOST_ROWS: u64 = 1 << 31;
        let execution = self.job.execution;
        if execution.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let (mut shared, now) = (lock(self.shared), self.start.elapsed().as_secs_f64());
        if shared.failure.is_some() {
            return Ok(None);
        }
        let sizes = |work: &_| {
            execution.morsel_rows.map_or_else(|| self.phase.morsel_rows(work, self.worker), |rows| rows..=rows)
        };
        let Some(offer) = shared.dispatcher.offer(self.index, now, sizes) else { return Ok(None) };
        let mut size = Size { target: offer.rows.clamp(1, MOST_ROWS), limit: MOST_ROWS };
        loop {
            let (morsel, rest) = self.phase.cut(&offer.work, size)?;
            let share = share(&morsel)?;
            // A morsel that overruns the limit cannot be cut further.
            if share <= 1.0 || size.limit == 1 || morsel.rows() > size.limit.max(2) {
                shared.dispatcher.accept(self.index, now, morsel.rows(), offer.queue, rest);
                return Ok(Some(morsel));
            }
            // Memory grows about as rows do, and a cut can be slow.
            let limit = ((morsel.rows().min(size.limit) as f64 * (0.98 / share).min(0.9)) as u64).max(1);
            size = Size { target: size.target.min(limit), limit };
        }
    }

    /// How far a morsel got that had these outputs and pages.
    pub(super) fn progress<'b>(
        &self,
        morsel: &P::Morsel,
        outputs: &[Buffer<u8>],
        pages: impl ExactSizeIterator<Item = &'b Buffer<u8>>,
    ) -> Result<Progress<P::Morsel>> {
        if pages.len() == 0 {
            return Ok(Progress::filled([]));
        }
        let room = Vec::from_iter(pages.map(Buffer::len));
        let progress = self.phase.progress(morsel, outputs.first().map_or(Ok(&[][..]), Buffer::as_slice)?, &room)?;
        require!(
            progress.filled.len() == room.len() && progress.filled.iter().zip(&room).all(|(used, room)| used <= room),
            "the phase `{}` says that it wrote {:?} bytes into pages of {room:?}",
            self.phase.name(),
            progress.filled
        );
        Ok(progress)
    }

    pub(super) fn finish(&self, finished: Finished<P::Morsel>, rest: Option<P::Morsel>) {
        let (now, rows) = (self.start.elapsed().as_secs_f64(), finished.morsel.rows());
        let shared = &mut *lock(self.shared);
        shared.dispatcher.finish(self.index, now, rows);
        shared.rows[self.index] += rows.saturating_sub(rest.as_ref().map_or(0, Morsel::rows));
        shared.latest[self.index] = shared.finished.len();
        shared.finished.push(finished);
        if let Some(rest) = rest {
            shared.dispatcher.resume(self.index, rest);
        }
    }

    /// Hands over the state that this worker's morsels have used, if they used any.
    pub(super) fn leave(&self, state: Buffer<u8>) {
        if !state.is_empty() {
            let shared = &mut *lock(self.shared);
            shared.finished[shared.latest[self.index]].state = Some(state);
        }
    }

    fn guard(&self, work: impl FnOnce(&Self) -> Result<()>) {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
        if let Err(error) = outcome {
            lock(self.shared).failure.get_or_insert(error);
        }
    }
}

type Outcome<M> = (Vec<Finished<M>>, Vec<(Processor, u64)>);

/// The morsels in order, and the rows that each worker took.
pub(super) fn all_morsels<P: Phase>(
    job: &Job,
    phase: &P,
    cpus: &[Cpu],
    gpus: &[GpuLease],
) -> Result<Outcome<P::Morsel>> {
    let (topology, work, mut cpus) = (job.runtime.topology(), phase.work(), cpus.to_vec());
    let is_tiny = gpus.is_empty() && is_one_small_morsel(job, phase, &work, cpus[0]);
    if is_tiny {
        cpus.truncate(1);
    }
    // They would be woken only to find that a GPU's own memory is left to it.
    let is_on_a_gpu = |piece: &P::Morsel| gpus.iter().any(|it| piece.location() == Location::Gpu(it.gpu.ordinal()));
    if !gpus.is_empty() && work.iter().all(is_on_a_gpu) {
        cpus.clear();
    }
    let here = topology.current_cpu();
    let feeders =
        Vec::from_iter(gpus.iter().map(|it| reserve_feeder(topology.cpus_near(it.gpu.node()), here, &mut cpus)));

    let of_cpus = cpus.iter().map(|cpu| Affinity { node: cpu.node, gpu: None });
    let of_gpus = gpus.iter().map(|lease| Affinity { node: lease.gpu.node(), gpu: Some(lease.gpu.ordinal()) });
    let affinities: Vec<_> = of_cpus.chain(of_gpus).collect();
    let dispatcher = Dispatcher::new(work, &affinities, topology);
    let (latest, rows) = (vec![0; affinities.len()], vec![0; affinities.len()]);
    let shared = Mutex::new(Shared { dispatcher, finished: Vec::new(), latest, rows, failure: None });
    let (start, span) = (Instant::now(), tracing::Span::current());
    let shift = |index, worker| Shift { job, phase, worker, index, start, shared: &shared };
    let on_cpu = |index: usize| {
        let cpu = cpus[index];
        span.in_scope(|| shift(index, Worker::Cpu { node: cpu.node }).guard(|shift| cpu_worker::work(shift, cpu)));
    };
    let on_gpu = |index: usize| {
        let (lease, ordinal) = (&gpus[index], gpus[index].gpu.ordinal());
        let earlier = gpus[..index].iter().filter(|other| other.gpu.ordinal() == ordinal).count();
        let name = if earlier == 0 { format!("gpu:{ordinal}") } else { format!("gpu:{ordinal}.{earlier}") };
        span.in_scope(|| {
            shift(cpus.len() + index, Worker::Gpu(&lease.gpu)).guard(|shift| gpu_worker::work(shift, lease, &name))
        });
    };

    // Waking another thread takes longer than a small phase does, so the caller works if it can.
    if is_tiny {
        on_cpu(0);
    } else if matches!(&feeders[..], [only] if only.contains(&here.id)) {
        job.runtime.threads().on_each_while(&cpus, &on_cpu, &|| on_gpu(0))?;
    } else {
        std::thread::scope(|scope| {
            for (index, near) in feeders.iter().enumerate() {
                let feed = move || {
                    topology.bind_thread(near);
                    trace::name_thread();
                    on_gpu(index);
                };
                let thread = std::thread::Builder::new().name(format!("feeder gpu:{}", gpus[index].gpu.ordinal()));
                thread.spawn_scoped(scope, feed).map_err(|error| Error::system("starting a feeder thread", error))?;
            }
            job.runtime.threads().on_each(&cpus, &on_cpu)
        })?;
    }

    let mut shared = lock(&shared);
    shared.failure.take().map_or(Ok(()), Err)?;
    shared.finished.sort_by_key(|finished| finished.morsel.position());
    let processors = affinities.iter().enumerate().map(|(index, affinity)| match affinity.gpu {
        Some(ordinal) => Processor::Gpu { ordinal, worker: index - cpus.len() },
        None => Processor::Cpu { node: affinity.node },
    });
    let rows = processors.zip(shared.rows.iter().copied()).collect();
    Ok((std::mem::take(&mut shared.finished), rows))
}

/// A caller that names its CPUs gets them, however small the work.
fn is_one_small_morsel<P: Phase>(job: &Job, phase: &P, work: &[P::Morsel], cpu: Cpu) -> bool {
    let smallest = |piece| *phase.morsel_rows(piece, Worker::Cpu { node: cpu.node }).start();
    let rows: u64 = work.iter().map(Morsel::rows).sum();
    job.execution.cpus.is_none()
        && work.iter().all(|piece| rows <= job.execution.morsel_rows.unwrap_or_else(|| smallest(piece)))
}

/// The CPUs for a GPU's feeder: those near it that have no worker, or else one taken from a worker. That is the caller's
/// if it can be, since its caches are warm.
fn reserve_feeder(near: Vec<usize>, caller: Cpu, workers: &mut Vec<Cpu>) -> Vec<usize> {
    let idle: Vec<_> = near.iter().copied().filter(|&id| workers.iter().all(|cpu| cpu.id != id)).collect();
    let candidates = (0..workers.len()).filter(|&index| near.contains(&workers[index].id));
    match candidates.max_by_key(|&index| workers[index].id == caller.id) {
        Some(taken) if workers.len() > 1 && (idle.is_empty() || idle.len() * 8 < near.len()) => {
            vec![workers.remove(taken).id]
        }
        _ if idle.is_empty() => near,
        _ => idle,
    }
}
