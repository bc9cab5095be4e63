//! Runs a pipeline: skips what rows it can, chooses the devices, and gets the kernels ready.

use crosslane_runtime::Result;
use crosslane_runtime::schedule::{Cached, Finished, Morsel};

use super::cuda::Generator;
use super::memories::Memories;
use super::route::{Devices, Route};
use super::scan::Scan;
use super::sift::sift;
use super::work::{find_cached, take_portion, work};
use super::{Context, Flow, MOST_TINY_ROWS, Sink, Slice};
use crate::expression::Compiled;

/// Runs a flow's table through a program into a sink. The morsels come in order.
pub(crate) fn scan(
    context: &Context,
    flow: &Flow,
    compiled: &Compiled,
    sink: &dyn Sink,
) -> Result<Vec<Finished<Slice>>> {
    let (mut work, memories, mut cached) = (work(&flow.table, compiled), Memories::of(compiled), Cached::default());
    let (generator, rows) = (Generator::new(compiled, &memories, sink), work.iter().map(Morsel::rows).sum::<u64>());
    let gpus = Vec::from_iter(context.job.gpus(context.phase).map(|(gpu, _)| gpu).filter(|_| !flow.is_tiny()));
    if context.is_dry {
        for (instance, gpu) in generator.instances(&flow.table, &gpus).unwrap_or_default() {
            instance.prepare(context.job.runtime(), gpu);
            context.foresee(instance);
        }
        return Ok(Vec::new());
    }
    if rows < flow.table.rows() {
        context.job.note("skipped", format!("{} rows in {}", flow.table.rows() - rows, context.phase));
    }
    if work.is_empty() {
        return Ok(Vec::new());
    }
    let instances = generator.instances(&flow.table, &gpus);
    let instances =
        instances.inspect_err(|reason| context.job.note(context.phase, format!("on the CPUs, since {reason}")));
    let instances = instances.unwrap_or_default();
    if context.job.has_cache() && !instances.is_empty() && rows > MOST_TINY_ROWS {
        find_cached(context, &flow.table, compiled, &mut work, &mut cached)?;
        memories.find_cached(context, &mut cached)?;
    }
    let route =
        context.on_cpus_if(instances.is_empty(), |it| Route::new(it, (flow, compiled), sink, &work, &cached))?;
    if let Devices::Sifting(steps) = route.devices {
        drop(cached);
        let (passed, rest) = sift(context, flow, compiled, steps)?;
        return scan(context, &passed, &rest, sink);
    }
    let run = |context: &Context, work| context.job.run(&Scan::new(context, flow, &generator, &route, &cached, work)?);
    if instances.is_empty() || route.devices == Devices::Cpus {
        return context.on_cpus_if(true, |context| run(context, work));
    }

    // Compiling takes as long as the CPUs need for a great many rows, so where they may, they begin meanwhile.
    let is_ready = || instances.iter().fold(true, |so_far, (it, gpu)| it.prepare(context.job.runtime(), gpu) && so_far);
    context.look_ahead(&instances[0].0, is_ready());
    let has_cpus = !context.job.cpus(context.phase).is_empty() || work.iter().all(Slice::is_on_host);
    let mut finished = Vec::new();
    while has_cpus && context.job.is_auto(context.phase) && !work.is_empty() && !is_ready() {
        let portion = take_portion(&mut work, context.job.runtime().topology().cpus().len() << 21);
        finished.extend(context.on_cpus_if(true, |context| run(context, portion))?);
    }
    if !work.is_empty() {
        finished.extend(context.on_gpus_if(route.devices == Devices::Gpus, |context| run(context, work))?);
    }
    Ok(finished)
}
