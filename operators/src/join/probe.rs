//! Looks any range of rows up in one hash table, or among sorted keys, which every worker can read.

use std::ops::RangeInclusive;

use bytemuck::cast_slice_mut;
use crosslane_kernels::PROBE_TABLE;
use crosslane_runtime::Result;
use crosslane_runtime::schedule::*;

use super::build::HashTable;
use super::directory::{Directory, Find};
use super::hits::{Found, Recorder};
use super::sink::Block;
use super::sorted::{Addresses, Search};
use crate::Tuning;
use crate::cpu::prefetch_far;
use crate::gpu::{Family, Length, Tile};
use crate::kernel::{Hardware, Instance};
use crate::partition::gpu::Table;
use crate::row::Shape;
use crate::source::{Source, scan_morsel_rows};

pub(super) const NAME: &str = "probe";

enum Finder {
    Table(Directory),
    /// Among so many keys.
    Sorted(Search, usize),
}

struct Probe<'a> {
    source: &'a Source<'a>,
    finder: Finder,
    /// The table, or the keys and perhaps their values.
    shared: Vec<Replicas<'a>>,
    recorder: &'a Recorder,
    tuning: &'a Tuning,
}

pub(super) fn table(
    job: &Job,
    source: &Source,
    table: &HashTable,
    recorder: &Recorder,
    tuning: &Tuning,
) -> Result<Found> {
    let memory = table.memory.view();
    let shared = vec![if table.is_placed { job.share(NAME, memory) } else { job.replicate(NAME, &[memory]) }?];
    job.run(&Probe { source, finder: Finder::Table(table.directory), shared, recorder, tuning })
}

/// Both sides must be sorted, unless there are no build rows.
pub(super) fn sorted(
    job: &Job,
    source: &Source,
    build: &Source,
    search: Search,
    recorder: &Recorder,
    tuning: &Tuning,
) -> Result<Found> {
    let columns = 0..if search.reads_values() { build.widths.len() } else { 1 };
    let shared = columns.map(|index| job.replicate(NAME, &build.column(index))).collect::<Result<_>>()?;
    job.run(&Probe { source, finder: Finder::Sorted(search, build.rows() as usize), shared, recorder, tuning })
}

pub(super) fn table_kernel(
    directory: &Directory,
    probe: Shape,
    layout: &str,
    hardware: Hardware,
    tuning: &Tuning,
) -> Result<(Instance, Tile)> {
    let tile = Tile::choose(Family::Lookup, probe.bytes() + directory.shape.payload, hardware, tuning, |_, _| 0)?;
    let (scheme, build, probe) = (directory.scheme.on_gpu(), directory.shape.cuda_type(), probe.cuda_type());
    Ok((Instance::new(PROBE_TABLE, format_args!("{scheme}, {build}, {probe}, {layout}, {tile}")), tile))
}

impl Phase for Probe<'_> {
    type Morsel = RowRange;
    type Output = Found;

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<RowRange> {
        self.source.work.clone()
    }

    fn morsel_rows(&self, work: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.location, worker, self.source.row_bytes())
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, worker: Worker) -> Result<Needs<'_>> {
        let (rows, shared) = (morsel.rows.len(), self.shared.iter().map(|memory| memory.near(worker)));
        let needs = shared.fold(self.source.inputs(morsel), Needs::shared).scratch(self.recorder.scratch_bytes(rows));
        Ok(self.recorder.with_outputs(needs, rows))
    }

    fn run(&self, morsel: &RowRange, task: CpuTask) -> Result<()> {
        let (mut columns, mut position) = (task.inputs.concat(), self.source.position(morsel));
        let mut fill = |Block { keys, payloads, found, values, needs_values }: Block| {
            for (column, target) in columns.iter_mut().zip([&mut *keys, &mut *payloads]) {
                target.copy_from_slice(column.split_off(..target.len()).unwrap_or_default());
                prefetch_far(column.as_ptr(), target.len() / 4);
            }
            if self.source.is_numbered {
                cast_slice_mut(payloads)
                    .iter_mut()
                    .zip(position..)
                    .for_each(|(payload, position): (&mut u64, _)| *payload = position);
            }
            let (rows, block) = (found.len(), Block { keys, payloads, found, values, needs_values });
            match &self.finder {
                Finder::Table(directory) => {
                    self.recorder.core.instructions.run(Find { directory, memory: task.shared[0], block })
                }
                Finder::Sorted(search, _) => search.on_cpu(&task.shared, position, block),
            }
            position += rows as u64;
        };
        self.recorder.on_cpu(task.outputs, task.scratch, |sink| {
            sink.add(morsel.rows.len(), &mut fill);
            Ok(false)
        })
    }

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<()> {
        let (rows, shapes, position) = (morsel.rows.len(), self.recorder.shapes, self.source.position(morsel));
        let input = Table::of_columns(&task.inputs, shapes.probe, position);
        let (layout, input) = (input.layout(), input.raw(shapes.probe, rows)?);
        let shared = |index: usize| task.shared.get(index).map_or(0, |memory| memory.address());
        // SAFETY: `raw` has checked the input, and the shared memory is what the finder was made for.
        unsafe {
            self.recorder.on_gpu(&task, (rows, 0), |launcher, hits| match &self.finder {
                Finder::Table(directory) => {
                    let (instance, tile) =
                        table_kernel(directory, shapes.probe, layout, launcher.hardware, self.tuning)?;
                    let grid = tile.resident_grid(tile.count(rows), launcher.hardware);
                    launcher.launch(instance, grid, &[&input, &(rows as u32), &directory.at(shared(0)), &hits])
                }
                &Finder::Sorted(search, key_count) => {
                    let (length, key_count) = (Length::exactly(rows), Length::exactly(key_count));
                    let addresses =
                        Addresses { layout, input, length, position, keys: shared(0), values: shared(1), key_count };
                    search.launch(launcher, shapes, addresses, hits, self.tuning)
                }
            })
        }
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Found> {
        self.recorder.combine(finished)
    }
}
