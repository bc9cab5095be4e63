//! Counts the readings above a limit that depends on their sensor, on all CPUs and GPUs at once.

use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::gpu::Source;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Batch, Chunk, Column, MorselKernel, Pipeline, Relation, Result};

const ROWS: u32 = 1 << 27;

const ON_GPU: &str = "
__global__ void count_high(unsigned rows, unsigned long long* count, const unsigned* sensors,
                           const float* readings, const float* limits, unsigned long long limit_count) {
  unsigned long long mine = 0;
  for (unsigned row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x)
    mine += sensors[row] < limit_count && readings[row] > limits[sensors[row]];
  if (mine > 0) atomicAdd(count, mine);
}";

fn on_cpu(batch: &Batch) -> Result<u64> {
    let (sensors, readings, limits) = (batch.keys::<u32>()?, batch.values::<f32>(0)?, batch.shared::<f32>(0)?);
    let is_high = |&(&sensor, reading): &(&u32, &f32)| limits.get(sensor as usize).is_some_and(|limit| reading > limit);
    Ok(sensors.iter().zip(readings).filter(is_high).count() as u64)
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let sensors = Vec::from_iter((0..ROWS).map(|row| row % 4));
    let readings = Vec::from_iter((0..ROWS).map(|row| (row / 4 % 8) as f32));
    let input =
        Relation::from(Chunk::new(sensors, [Column::new(readings)])?).copy_to(&runtime, &Placement::pinned())?;
    let limits = [0.5f32, 3.5, 6.5, 9.5];

    // SAFETY: the kernel's parameters match the columns and the limits, and it stays within them.
    let kernel = unsafe { MorselKernel::new(Source::new("count_high.cu", ON_GPU), "count_high") };
    let pipeline = Pipeline::new(&input, 0, on_cpu, |a, b| a + b).share(&limits).on_gpu(kernel);
    let outcome = pipeline.run(&runtime, &Execution::on(Devices::CpuAndGpu).gpu_memory(256 << 20))?;

    assert_eq!(outcome.value, u64::from(ROWS) / 32 * (7 + 4 + 1));
    println!("{} high readings", outcome.value);
    for (processor, rows) in outcome.report.rows_by_processor() {
        println!("{processor} took {rows} rows");
    }
    Ok(())
}
