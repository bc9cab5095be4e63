//! Writes a join's rows from its hits. A morsel is a range of the rows to write, so workers share
//! them evenly however few hits they come from.

mod expansion;

use std::ops::{Range, RangeInclusive};

use crosslane_runtime::Result;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::*;

pub(super) use self::expansion::{Carried, Expansion, Window};
use super::hits::{Hits, TILE_ROWS};
use crate::gpu::{Launcher, Length};
use crate::morsel::{self, Columns};
use crate::source::scan_morsel_rows;

pub(super) const NAME: &str = "write";

/// Some of the rows that one morsel's hits make.
#[derive(Clone)]
pub(super) struct Stretch {
    piece: usize,
    rows: Range<u64>,
    /// Those that make the rows.
    hits: Range<usize>,
    location: Location,
}

impl Morsel for Stretch {
    fn rows(&self) -> u64 {
        (self.rows.end - self.rows.start).max(self.hits.len() as u64)
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        (self.piece, self.rows.start)
    }
}

pub(super) struct Writer<'a> {
    pub(super) expansion: Expansion,
    pub(super) hits: &'a [Hits],
    /// Which of the hits' tallies has the expansion's weight.
    pub(super) tally: usize,
    pub(super) spanned: Option<Replicas<'a>>,
    pub(super) gathered: Vec<Replicas<'a>>,
    pub(super) destination: Destination,
}

impl Hits {
    fn starts(&self, tally: usize) -> &[u64] {
        self.starts[tally].as_slice().map_or(&[0], bytemuck::cast_slice)
    }

    /// Its own number.
    pub(super) fn len(&self) -> usize {
        self.columns[2].len()
    }

    /// Those that it makes.
    pub(super) fn rows(&self, tally: usize) -> u64 {
        self.starts(tally).last().copied().unwrap_or(0)
    }
}

impl Writer<'_> {
    /// All rows, as chunks.
    pub(super) fn write(&self, job: &Job) -> Result<Vec<Columns>> {
        let mut all = Vec::new();
        self.write_in_rounds(job, u64::MAX, &mut |columns| {
            all.push(columns);
            Ok(())
        })?;
        Ok(all)
    }

    /// Hands on chunks of at most so many rows, and holds no more than one for each worker.
    pub(super) fn write_in_rounds(
        &self,
        job: &Job,
        most_rows: u64,
        deliver: &mut dyn FnMut(Columns) -> Result<()>,
    ) -> Result<()> {
        let round_rows = most_rows.saturating_mul((job.cpus(NAME).len() + job.gpus(NAME).len()) as u64);
        let (mut work, mut room) = (Vec::new(), round_rows);
        let mut run = |work: Vec<_>| match work.is_empty() {
            true => Ok(()),
            false => job.run(&Round { writer: self, work, most_rows })?.into_iter().try_for_each(&mut *deliver),
        };
        for (piece, hits) in self.hits.iter().enumerate() {
            let mut rest = 0..hits.rows(self.tally);
            while !rest.is_empty() {
                let taken = room.min(rest.end - rest.start);
                work.push(self.stretch(piece, rest.start..rest.start + taken));
                (rest.start, room) = (rest.start + taken, room - taken);
                if room == 0 {
                    room = round_rows;
                    run(std::mem::take(&mut work))?;
                }
            }
        }
        run(work)
    }

    /// Of at least one row.
    fn stretch(&self, piece: usize, rows: Range<u64>) -> Stretch {
        let hits = &self.hits[piece];
        let tile_of = |row| hits.starts(self.tally).partition_point(|&start| start <= row) - 1;
        let read = tile_of(rows.start) * TILE_ROWS..hits.len().min((tile_of(rows.end - 1) + 1) * TILE_ROWS);
        Stretch { piece, rows, hits: read, location: hits.columns[0].view().location() }
    }
}

struct Round<'a> {
    writer: &'a Writer<'a>,
    work: Vec<Stretch>,
    most_rows: u64,
}

impl Round<'_> {
    fn window<'a, Column: Copy>(
        &self,
        morsel: &Stretch,
        inputs: &[Column],
        shared: &'a [Column],
    ) -> Window<'a, Column> {
        let (spanned, gathered) = shared.split_at(self.writer.spanned.iter().len());
        let hits = std::array::from_fn(|column| inputs[column]);
        Window { hits, starts: inputs[4], first: morsel.rows.start, spanned: spanned.first().copied(), gathered }
    }
}

impl Phase for Round<'_> {
    type Morsel = Stretch;
    type Output = Vec<Columns>;

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<Stretch> {
        self.work.clone()
    }

    fn morsel_rows(&self, work: &Stretch, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            // Its lists of rows then stay in the cache.
            Worker::Cpu { .. } => 1 << 14..=1 << 16,
            Worker::Gpu(_) => {
                scan_morsel_rows(work.location, worker, self.writer.expansion.output_widths().iter().sum())
            }
        }
    }

    fn cut(&self, work: &Stretch, size: Size) -> Result<(Stretch, Vec<Stretch>)> {
        let (wanted, Range { start, end }) = (morsel::wanted_rows(size), work.rows.clone());
        let starts = &self.writer.hits[work.piece].starts(self.writer.tally)[work.hits.start / TILE_ROWS..];
        let within_hits = starts.get((wanted as usize / TILE_ROWS).max(1)).copied().unwrap_or(end);
        let middle = end.min(start + wanted.min(self.most_rows)).min(within_hits);
        let rest = (middle < end).then(|| self.writer.stretch(work.piece, middle..end));
        Ok((self.writer.stretch(work.piece, start..middle), Vec::from_iter(rest)))
    }

    fn needs(&self, morsel: &Stretch, worker: Worker) -> Result<Needs<'_>> {
        let Writer { expansion, hits, tally, spanned, gathered, destination } = self.writer;
        let (hits, Range { start, end }, rows) =
            (&hits[morsel.piece], morsel.hits.clone(), (morsel.rows.end - morsel.rows.start) as usize);
        let columns = hits
            .columns
            .iter()
            .zip(expansion.hit_widths())
            .map(|(column, width)| column.view().slice(start * width..end * width));
        let starts = hits.starts[*tally].view().slice(start / TILE_ROWS * 8..(end.div_ceil(TILE_ROWS) + 1) * 8);
        let needs = columns.chain([starts]).fold(Needs::default(), |needs, input| needs.input([input]));
        let needs = spanned.iter().chain(gathered).map(|memory| memory.near(worker)).fold(needs, Needs::shared);
        Ok(morsel::with_columns(needs, &expansion.output_widths(), rows, destination).scratch(match worker {
            Worker::Cpu { .. } => expansion.cpu_scratch_bytes(rows),
            Worker::Gpu(_) => expansion.gpu_scratch_bytes(rows),
        }))
    }

    fn run(&self, morsel: &Stretch, task: CpuTask) -> Result<()> {
        self.writer.expansion.on_cpu(
            self.window(morsel, &task.inputs.concat(), &task.shared),
            task.outputs,
            task.scratch,
        );
        Ok(())
    }

    fn queue(&self, morsel: &Stretch, task: GpuTask) -> Result<()> {
        let [inputs, shared] =
            [&task.inputs, &task.shared].map(|all| Vec::from_iter(all.iter().map(|memory| memory.address())));
        let (outputs, rows) =
            (Vec::from_iter(task.outputs.iter().map(|output| output.address())), morsel.rows.end - morsel.rows.start);
        // SAFETY: the starts are those of these hits, whose spans and positions are within the shared columns.
        let launcher = &mut unsafe { Launcher::on(task.queue, task.scratch) };
        let (window, length) = (self.window(morsel, &inputs, &shared), Length::exactly(morsel.hits.len()));
        self.writer.expansion.launch(launcher, window, length, &outputs, Length::exactly(rows as usize))
    }

    fn combine(&self, finished: Vec<Finished<Stretch>>) -> Result<Vec<Columns>> {
        Ok(finished.into_iter().map(|morsel| morsel.outputs).collect())
    }
}
