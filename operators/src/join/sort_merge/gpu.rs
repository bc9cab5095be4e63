//! Surveys keys on a GPU.

use crosslane_kernels::SURVEY_KEYS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::GpuTask;

use crate::kernel::Instance;
use crate::order::Natural;

const THREADS: usize = 512;

pub(crate) fn instance(order: Natural) -> Instance {
    Instance::new(SURVEY_KEYS, format_args!("{}", order.on_gpu().name))
}

/// The task's input is the keys, and its output a survey.
pub(super) fn queue(task: &GpuTask, order: Natural) -> Result<()> {
    let (keys, survey, gpu) = (task.inputs[0], task.outputs[0].cast::<super::Survey>()?, task.queue.gpu());
    let rows = keys.len() / order.width;
    let grid = Grid::new(rows.div_ceil(8 * THREADS).min(4 * gpu.properties().multiprocessors), THREADS);
    task.queue.fill(&survey.slice(0..1).cast()?, 0)?;
    // SAFETY: the input has so many keys, and the output has a survey.
    unsafe { task.queue.launch(&instance(order).load(gpu)?, grid, &[&keys, &(rows as u32), &survey]) }
}
