//! A phase of one's own, with state for each worker and an output of unknown size.

use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::Buffer;
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Error, Result, Runtime};

const PAGE_VALUES: usize = 100;

/// One thread does for a morsel just what `Repeat::run` does.
const KERNEL: &str = "
__global__ void repeat(const unsigned* values, unsigned rows, unsigned* summary, unsigned* page, unsigned room, unsigned* sum) {
  unsigned row = 0, written = 0;
  for (; row < rows && written + values[row] <= room; *sum += values[row++])
    for (unsigned copy = 0; copy < values[row]; ++copy) page[written++] = values[row];
  summary[0] = row, summary[1] = written;
}";

/// Writes each value as many times as it says, and adds them all up. A summary has the rows done and the values written.
struct Repeat(Buffer<u32>);

impl Phase for Repeat {
    type Morsel = RowRange;
    type Output = (Vec<u32>, Vec<u32>);

    fn name(&self) -> &'static str {
        "repeat"
    }

    fn work(&self) -> Vec<RowRange> {
        RowRange::covering([&self.0])
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, _: Worker) -> Result<Needs<'_>> {
        let needs = Needs::default().input([self.0.view().slice(morsel.rows.clone()).as_bytes()]);
        Ok(needs.output(8, Destination::Host).page(4 * PAGE_VALUES, Destination::Host).state(4))
    }

    fn run(&self, _: &RowRange, mut task: CpuTask) -> Result<()> {
        let (page, sum) = (bytemuck::cast_slice_mut(task.pages[0]), bytemuck::from_bytes_mut::<u32>(task.state));
        let (mut rows, mut written) = (0, 0);
        for &value in bytemuck::cast_slice::<_, u32>(task.inputs[0][0]) {
            let Some(room) = page.get_mut(written as usize..(written + value) as usize) else { break };
            room.fill(value);
            (rows, written, *sum) = (rows + 1, written + value, *sum + value);
        }
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&[rows, written]));
        Ok(())
    }

    fn queue(&self, morsel: &RowRange, GpuTask { queue, inputs, outputs, pages, state, .. }: GpuTask) -> Result<()> {
        let (kernel, rows) =
            (queue.gpu().kernel(&Source::new("repeat.cu", KERNEL), "repeat")?, morsel.rows.len() as u32);
        // SAFETY: the kernel reads the morsel's values, and stays within the page.
        unsafe {
            queue.launch(
                &kernel,
                Grid::new(1, 1),
                &[&inputs[0], &rows, &outputs[0], &pages[0], &(PAGE_VALUES as u32), &state],
            )
        }
    }

    fn progress(&self, morsel: &RowRange, summary: &[u8], _: &[usize]) -> Result<Progress<RowRange>> {
        let [rows, written] = bytemuck::pod_read_unaligned::<[u32; 2]>(summary).map(|count| count as usize);
        let (progress, rest) = (Progress::filled([4 * written]), morsel.rows.start + rows..morsel.rows.end);
        Ok(if rest.is_empty() { progress } else { progress.resume(RowRange::new(0, rest, morsel.location)) })
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Self::Output> {
        let words = |buffer: &Buffer<u8>| buffer.view().cast::<u32>().and_then(|view| view.to_vec()).unwrap();
        let states = finished.iter().flat_map(|morsel| &morsel.state);
        Ok((finished.iter().flat_map(|morsel| words(&morsel.pages[0])).collect(), states.flat_map(words).collect()))
    }
}

fn pages_are_resumed_and_states_last(execution: Execution, most_workers: usize) {
    let values = Vec::from_iter((0..2000).map(|row| row * row % 23));
    let (runtime, phase) = (Runtime::new().unwrap(), Repeat(values.clone().into()));
    let outcome =
        runtime.execute(&execution.morsel_rows(64), &Demand::new("repeat", &["repeat"]), |job| job.run(&phase));
    let Outcome { value: (written, sums), report, .. } = outcome.unwrap();
    assert!(written.into_iter().eq(values.iter().flat_map(|&value| vec![value; value as usize])));
    assert!(sums.len() <= most_workers && sums.iter().sum::<u32>() == values.iter().sum(), "{sums:?}");
    assert_eq!(report.rows_by_processor().values().sum::<u64>(), 2000);
}

#[test]
fn pages_are_resumed_and_states_last_on_cpus() {
    pages_are_resumed_and_states_last(Execution::on(Devices::Cpu).threads(1), 1);
    pages_are_resumed_and_states_last(Execution::on(Devices::Cpu), usize::MAX);
}

#[test]
#[ignore = "needs a GPU"]
fn pages_are_resumed_and_states_last_on_gpus() {
    pages_are_resumed_and_states_last(Execution::on(Devices::Gpu).gpus([0, 0]), 2);
    pages_are_resumed_and_states_last(Execution::on(Devices::CpuAndGpu).threads(1).gpus([0]), 2);
}

/// It has only the methods that have no default, and asks for a page that it never accounts for.
struct Careless;

impl Phase for Careless {
    type Morsel = RowRange;
    type Output = ();

    fn name(&self) -> &'static str {
        "careless"
    }

    fn work(&self) -> Vec<RowRange> {
        RowRange::covering([&Buffer::from(vec![0u8])])
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, _: &RowRange, _: Worker) -> Result<Needs<'_>> {
        Ok(Needs::default().page(8, Destination::Host))
    }

    fn run(&self, _: &RowRange, _: CpuTask) -> Result<()> {
        Ok(())
    }

    fn combine(&self, _: Vec<Finished<RowRange>>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_phase_with_pages_must_say_how_full_they_are() {
    let demand = Demand::new("careless", &["careless"]).cpu_only();
    let error = Runtime::new().unwrap().execute(&Execution::default(), &demand, |job| job.run(&Careless)).unwrap_err();
    assert_eq!(error, Error::Invalid("the phase `careless` asks for pages, and does not say how full they are".into()));
}
