//! A kernel of your own, working directly on pinned memory that sits on the GPU's nearest node.

use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::{Numa, Placement};
use crosslane_runtime::{Result, Runtime};

const SCALE: &str = "
template <class T>
__global__ void scale(T* values, unsigned long long length, T factor) {
  const auto index = blockIdx.x * 256ull + threadIdx.x;
  if (index < length) values[index] *= factor;
}";

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let gpu = runtime.gpu(0)?;
    let scale = gpu.kernel(&Source::new("scale.cu", SCALE), "scale<float>")?;

    let mut values = runtime.buffer::<f32>(1 << 26, &Placement::pinned().numa(Numa::Node(gpu.node())))?;
    values.as_mut_slice()?.fill(1.5);
    println!("{:?}", values.residence());

    let time = gpu.scope(|scope| {
        let (queue, values) = (scope.queue("scale")?, scope.lend_mut(&mut values).launchable()?);
        let (grid, length) = (Grid::new(values.len().div_ceil(256), 256), values.len() as u64);
        let start = queue.stream().timestamp()?;
        // SAFETY: the kernel stays below `length`.
        unsafe { queue.launch(&scale, grid, &[&values, &length, &2.0f32]) }?;
        queue.stream().timestamp()?.since(&start)
    })?;

    assert!(values.as_slice()?.iter().all(|&value| value == 3.0));
    println!("scaled {} values over the link in {time:.1?}", values.len());
    Ok(())
}
