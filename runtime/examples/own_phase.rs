//! An operator of your own, as one phase: the differences between neighbouring values.

use std::ops::RangeInclusive;

use crosslane_runtime::bytemuck;
use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Result, Runtime};

const KERNEL: &str = "
__global__ void subtract(const unsigned* earlier, const unsigned* later, unsigned rows, unsigned* differences) {
  const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows) differences[row] = later[row] - earlier[row];
}";

struct Differences<'a> {
    values: &'a Buffer<u32>,
    source: Source,
}

impl Phase for Differences<'_> {
    type Morsel = RowRange;
    type Output = Vec<Buffer<u32>>;

    fn name(&self) -> &'static str {
        "differences"
    }

    fn work(&self) -> Vec<RowRange> {
        let mut work = RowRange::covering([self.values]);
        // The last value has none after it.
        work.iter_mut().for_each(|piece| piece.rows.end = piece.rows.end.min(self.values.len() - 1));
        work.retain(|piece| !piece.rows.is_empty());
        work
    }

    fn morsel_rows(&self, _: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            Worker::Cpu { .. } => 1 << 16..=1 << 20,
            Worker::Gpu(_) => 1 << 20..=1 << 24,
        }
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, _: Worker) -> Result<Needs<'_>> {
        let with_next = self.values.view().slice(morsel.rows.start..morsel.rows.end + 1);
        Ok(Needs::default().input([with_next.as_bytes()]).output(4 * morsel.rows.len(), Destination::Host))
    }

    fn run(&self, _: &RowRange, mut task: CpuTask) -> Result<()> {
        let values: &[u32] = bytemuck::cast_slice(task.inputs[0][0]);
        for (difference, pair) in bytemuck::cast_slice_mut::<u8, u32>(task.outputs[0]).iter_mut().zip(values.windows(2))
        {
            *difference = pair[1].wrapping_sub(pair[0]);
        }
        Ok(())
    }

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<()> {
        let (values, rows) = (task.inputs[0].cast::<u32>()?, morsel.rows.len());
        let (kernel, later) = (task.queue.gpu().kernel(&self.source, "subtract")?, values.slice(1..rows + 1));
        // SAFETY: each of the three arrays has a `u32` for every row.
        unsafe {
            task.queue.launch(
                &kernel,
                Grid::new(rows.div_ceil(256), 256),
                &[&values, &later, &(rows as u32), &task.outputs[0]],
            )
        }
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Self::Output> {
        finished.into_iter().map(|mut morsel| morsel.outputs.remove(0).cast()).collect()
    }
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let squares = Vec::from_iter((0..1u32 << 24).map(|number| number.wrapping_mul(number)));
    let values = runtime.buffer_from(&squares, &Placement::pageable())?;
    let phase = Differences { values: &values, source: Source::new("subtract.cu", KERNEL) };
    let demand = Demand::new("differences", &["differences"]).inputs([values.view().as_bytes()]);

    let with_gpus = runtime.check_cuda().is_ok().then_some([Devices::Gpu, Devices::CpuAndGpu]);
    for devices in [Devices::Cpu].into_iter().chain(with_gpus.into_iter().flatten()) {
        let outcome = runtime.execute(&Execution::on(devices), &demand, |job| job.run(&phase))?;
        let differences = outcome.value.iter().map(Buffer::as_slice).collect::<Result<Vec<_>>>()?.concat();
        assert!(differences.into_iter().eq((1..1 << 24).map(|number| 2 * number - 1)));
        println!("{devices:?}: {:?}", outcome.report.rows_by_processor());
    }
    Ok(())
}
