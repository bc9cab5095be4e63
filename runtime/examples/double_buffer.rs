//! A double-buffered pipeline: the CPU fills one batch while another is copied and a third summed.
//!
//! There is no event in sight. Each buffer's handle orders its uses across the host and the streams.

use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::{Result, Runtime};

const BATCHES: u32 = 64;
const BATCH_VALUES: usize = 1 << 22;

const ADD: &str = "
__global__ void add(const unsigned* values, unsigned length, unsigned long long* total) {
  unsigned long long sum = 0;
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) sum += values[i];
  atomicAdd(total, sum);
}";

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let gpu = runtime.gpu(0)?;
    let add = gpu.kernel(&Source::new("add.cu", ADD), "add")?;
    let batch = |placement| runtime.buffer::<u32>(BATCH_VALUES, &placement);
    let mut on_host = [batch(Placement::pinned())?, batch(Placement::pinned())?];
    let mut on_gpu = [batch(Placement::device(0))?, batch(Placement::device(0))?];
    let mut total = runtime.buffer_from(&[0u64], &Placement::device(0))?;

    gpu.scope(|scope| {
        let (copies, kernels) = (scope.queue("copy in")?, scope.queue("compute")?);
        let on_host = on_host.each_mut().map(|buffer| scope.lend_mut(buffer));
        let on_gpu = on_gpu.each_mut().map(|buffer| scope.lend_mut(buffer));
        let total = scope.lend_mut(&mut total).launchable()?;
        for number in 0..BATCHES {
            let (source, target) = (on_host[number as usize % 2], on_gpu[number as usize % 2]);
            scope.on_host(&source, |values| values.fill(number))?;
            copies.copy(&source, &target)?;
            let values = target.read_only().launchable()?;
            // SAFETY: the kernel reads `length` values, and writes only the total.
            unsafe { kernels.launch(&add, Grid::new(128, 256), &[&values, &(BATCH_VALUES as u32), &total]) }?;
        }
        Ok(())
    })?;

    let total = total.to_vec()?[0];
    assert_eq!(total, BATCH_VALUES as u64 * u64::from(BATCHES * (BATCHES - 1) / 2));
    println!("the sum of {BATCHES} batches is {total}");
    Ok(())
}
