//! Chooses the devices for a pipeline whose rows are in the host's memory, and what crosses the link.
//!
//! The choice rests on the [shares](Shares) of rows that were measured to pass each filter, and on the times below, which
//! are those of an H100 and its host. Where both kinds of device take morsels, the scheduler follows their measured rates.

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Memory, View};
use crosslane_runtime::schedule::{Cached, Morsel};

use super::sample::Shares;
use super::work::{inputs, operations};
use super::{Context, Flow, Sink, Slice, sift};
use crate::expression::{Class, Compiled, Operation, Primitive, Step};

/// For each byte that crosses the link from pinned memory, and from any other.
const PINNED_SECONDS: f64 = 1.0 / 50e9;
const STAGED_SECONDS: f64 = 1.0 / 30e9;

/// A kernel that reads one value over the link holds it up for as long as so many bytes of a copy do.
const BYTES_PER_FETCH: f64 = 100.0;

/// To start a phase on either kind of device, and to give a GPU a morsel or fetch an array from it.
const PHASE_SECONDS: f64 = 100e-6;
const MORSEL_SECONDS: f64 = 30e-6;

/// What sharing a phase loses, while its workers learn their rates and while a GPU gathers what the CPUs have left it.
const SHARING_SECONDS: f64 = 800e-6;

/// The CPUs take so much longer beside a busy link, which needs the same memory and one of their cores.
const SHARING_SLOWDOWN: f64 = 1.5;

/// If a GPU would be done in less, a sample costs more than it can save.
const LEAST_SAMPLED_SECONDS: f64 = 400e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Devices {
    /// All that the job has.
    All,
    Cpus,
    Gpus,
    /// All apply the filters among so many steps, and the GPUs go on with the rows that pass.
    Sifting(usize),
}

pub(super) struct Route {
    pub(super) devices: Devices,
    shares: Shares,
    rows: f64,
}

/// What a pipeline's parts would take, in seconds.
struct Costs {
    /// To send the GPUs all that they lack.
    link: f64,
    /// For each step and then for the sink: on all CPUs, and to fetch what they need of the GPUs' memory.
    cpus: Vec<f64>,
    fetching: Vec<f64>,
    /// To take the sink's rows to a GPU from the CPUs, and to the host from a GPU.
    to_gpu: f64,
    to_host: f64,
}

impl Route {
    pub(super) fn new(
        context: &Context,
        pipeline @ (_, compiled): (&Flow, &Compiled),
        sink: &dyn Sink,
        work: &[Slice],
        cached: &Cached,
    ) -> Result<Self> {
        let (on_host, may_choose) = (Vec::from_iter(work.iter().filter(|it| it.is_on_host())), context.may_choose());
        let rows = work.iter().map(Morsel::rows).sum::<u64>() as f64;
        let mut route = Self { devices: Devices::All, shares: Shares::unknown(compiled), rows };
        if on_host.is_empty() || !context.has_gpus() {
            return Ok(Self { devices: if may_choose { Devices::Gpus } else { Devices::All }, ..route });
        }
        let mut costs = route.costs(context, pipeline, sink, &on_host, cached)?;
        if costs.link >= LEAST_SAMPLED_SECONDS {
            route.shares = Shares::measure(context, pipeline, &on_host, (costs.link / PINNED_SECONDS / 8.0) as usize)?;
            costs = route.costs(context, pipeline, sink, &on_host, cached)?;
        }
        if may_choose {
            let is_all_on_host = on_host.len() == work.len();
            let cuts = (1..=route.shares.measured).filter(|&steps| is_all_on_host && sift::can_cut(compiled, steps));
            let others = cuts.map(Devices::Sifting).chain(is_all_on_host.then_some(Devices::Cpus));
            let seconds = |devices: &Devices| costs.seconds(*devices, &route.shares);
            let options = [Devices::Gpus, Devices::All].into_iter().chain(others);
            route.devices = options.min_by(|a, b| seconds(a).total_cmp(&seconds(b))).expect("there are options");
        }
        Ok(route)
    }

    /// If a GPU had better read some memory where it is than be sent all of it: the share of it that will cross the link.
    /// A step reads it for so many rows, less those that it drops before.
    pub(super) fn sparse_share(&self, step: usize, memory: View<u8>, rows: usize) -> Option<f64> {
        let share = rows as f64 * self.shares.at_step[step] * BYTES_PER_FETCH / memory.len() as f64;
        Some(share).filter(|&share| share < 1.0 && memory.placement().memory == Memory::Pinned)
    }

    /// Those of all its work.
    pub(super) fn rows(&self) -> usize {
        self.rows as usize
    }

    fn costs(
        &self,
        context: &Context,
        (flow, compiled): (&Flow, &Compiled),
        sink: &dyn Sink,
        work: &[&Slice],
        cached: &Cached,
    ) -> Result<Costs> {
        let gpus = context.job.gpus(context.phase).map(|(gpu, _)| gpu.ordinal());
        let sending = |step, memory: View<u8>, rows| {
            let rate = if memory.placement().memory == Memory::Pinned { PINNED_SECONDS } else { STAGED_SECONDS };
            let is_there = !memory.placement().memory.is_host_accessible()
                || gpus.clone().any(|gpu| cached.on_gpu(gpu, memory).is_some());
            if is_there {
                0.0
            } else {
                rate * memory.len() as f64 * self.sparse_share(step, memory, rows).unwrap_or(1.0)
            }
        };
        let mut link = 0.0;
        for Slice { range, .. } in work {
            let inputs = inputs(compiled, &flow.table.chunks[range.chunk], &range.rows)?;
            let copying = inputs.iter().map(|it| sending(it.step, it.view, range.rows.len())).sum::<f64>();
            link += copying.max(MORSEL_SECONDS) / gpus.len() as f64;
        }
        let mut fetching = vec![0.0; compiled.steps.len() + 1];
        for (step, operation) in operations(compiled, &compiled.steps) {
            if let Operation::Memory(memory) = operation {
                let memory = &compiled.program.memories[memory];
                link += sending(step, memory.view(), self.rows());
                fetching[step] =
                    if memory.is_on_host() { 0.0 } else { MORSEL_SECONDS + PINNED_SECONDS * memory.len() as f64 };
            }
        }
        let rows = work.iter().map(|slice| slice.rows()).sum::<u64>() as f64;
        let threads = (context.job.cpus(context.phase).len() as f64).min(rows / 16e3).max(1.0);
        let of_steps = compiled.steps.iter().map(|step| nanoseconds_on_a_cpu(compiled, *step));
        let each = of_steps.chain([1.5 * compiled.outputs.len() as f64]).zip(&self.shares.at_step);
        let cpus = each.map(|(nanoseconds, share)| 1e-9 * nanoseconds * share * rows / threads).collect();
        let handover = PINNED_SECONDS * sink.handover_bytes() * rows * self.shares.at_step[compiled.steps.len()];
        let [to_gpu, to_host] = if context.is_for_host() { [0.0, handover] } else { [handover, 0.0] };
        Ok(Costs { link, cpus, fetching, to_gpu, to_host })
    }
}

impl Costs {
    fn seconds(&self, devices: Devices, shares: &Shares) -> f64 {
        let (all, gpus) = (self.cpus.len(), self.link.max(self.to_host));
        let [cpus, fetching] =
            [&self.cpus, &self.fetching].map(|each| |steps: usize| each[..steps].iter().sum::<f64>());
        let together = |steps: usize| {
            SHARING_SECONDS + fetching(steps) + 1.0 / (1.0 / gpus + 1.0 / (SHARING_SLOWDOWN * cpus(steps)))
        };
        match devices {
            Devices::Gpus => PHASE_SECONDS + gpus,
            Devices::Cpus => fetching(all) + cpus(all) + self.to_gpu,
            Devices::All => PHASE_SECONDS + together(all) + self.to_gpu,
            Devices::Sifting(steps) => {
                5.0 * PHASE_SECONDS + together(steps) + shares.at_step[steps] * self.link + self.to_host
            }
        }
    }
}

/// For each row that gets to the step.
fn nanoseconds_on_a_cpu(compiled: &Compiled, step: Step) -> f64 {
    /// A larger table is not in a core's own cache.
    const CACHED_BYTES: usize = 1 << 20;
    let Step::Compute(index) = step else { return 1.0 };
    let (program, instruction) = (&compiled.program, &compiled.program.instructions[index]);
    let first = instruction.arguments.first().map(|&first| program.instructions[first].operation);
    match (instruction.operation, first) {
        _ if instruction.is_uniform() => 0.0,
        (Operation::Apply(Primitive::Bisect), _) => 100.0,
        (Operation::Apply(_), Some(Operation::Memory(it))) if program.memories[it].len() > CACHED_BYTES => 4.0,
        (Operation::Apply(Primitive::Like | Primitive::Contains | Primitive::HashText) | Operation::Call(_), _) => 20.0,
        (Operation::Apply(primitive), _) if primitive.parameters().last() == Some(&Class::Text) => 8.0,
        (Operation::Apply(Primitive::Characters), _) => 8.0,
        _ if instruction.is_costly() || instruction.class != Class::Narrow => 1.5,
        _ => 0.4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpus_sift_for_a_gpu_where_they_would_otherwise_need_its_large_table() {
        let shares = Shares { at_step: vec![1.0, 0.02, 0.02], measured: 1 };
        let best = |table_seconds: f64, link: f64| {
            let (cpus, fetching) = (vec![link, 0.1 * link, 0.0], vec![0.0, table_seconds, 0.0]);
            let costs = Costs { link, cpus, fetching, to_gpu: 0.0, to_host: 0.0 };
            let seconds = |devices: &Devices| costs.seconds(*devices, &shares);
            let options = [Devices::Gpus, Devices::Cpus, Devices::All, Devices::Sifting(1)];
            options.into_iter().min_by(|a, b| seconds(a).total_cmp(&seconds(b))).unwrap()
        };
        let found = [best(5e-3, 10e-3), best(0.0, 10e-3), best(5e-3, 0.1e-3), best(0.0, 0.1e-3)];
        assert_eq!(found, [Devices::Sifting(1), Devices::All, Devices::Gpus, Devices::Cpus]);
        assert_eq!(best(0.1e-3, 1.5e-3), Devices::Gpus, "a short pipeline does not repay sharing");
    }
}
