//! A join's rows: every lookup first, which gives their exact number, and then the writing.

use crosslane_runtime::memory::{Buffer, Memory, Placement};
use crosslane_runtime::schedule::{Destination, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime};

use super::grouping::Spanned;
use super::hits::{Hits, Weight};
use super::lookup::Goal;
use super::options::Kept;
use super::plan::Plan;
use super::write::{self, Carried, Expansion, Writer};
use super::{Side, Sides, radix};
use crate::morsel::Columns;
use crate::relation::Schema;
use crate::source::Source;
use crate::{Column, ValueType};

/// The keys of some rows, and the left's values and then the right's.
pub(super) type RawChunk = (Buffer<u8>, Vec<Column>);

/// What one side gives the result.
pub(super) struct SideValues<'a> {
    schema: &'a Schema,
    /// With the validity columns.
    all: Source<'a>,
    /// The keys with their one payload.
    carried: Source<'a>,
    how: Carried,
}

impl<'a> SideValues<'a> {
    /// `is_positions` makes those the schema's one column. `is_numbered` makes them the payload regardless.
    pub(super) fn new(schema: &'a Schema, all: Source<'a>, is_positions: bool, is_numbered: bool) -> Self {
        let gathers = !is_positions && all.widths.len() > 1 && (is_numbered || all.format().gathers);
        let carried = if is_positions || gathers { all.clone().numbered() } else { all.clone() };
        let how =
            Carried { width: carried.packed_shape().payload, gathered: gathers.then(|| all.widths[1..].to_vec()) };
        Self { schema, all, carried, how }
    }

    fn nulls(&self, runtime: &Runtime, rows: usize, placement: &Placement) -> Result<Vec<Column>> {
        let column = |&value_type: &ValueType| {
            let zeros = runtime.buffer_from(&vec![0u8; rows * value_type.width()], placement)?;
            Column::from_bytes(zeros, value_type).with_validity(vec![0; rows.div_ceil(8)])
        };
        self.schema.value_types.iter().map(column).collect()
    }
}

/// One lookup, and the parts of the result that it serves.
struct Step {
    build_side: Side,
    kept: Vec<Kept>,
}

/// A step that has run.
struct Looked<'a> {
    step: &'a Step,
    hits: Vec<Hits>,
    spanned: Spanned,
    /// Hits that are rows of the result as they stand.
    finished: Vec<Columns>,
}

pub(super) struct RowJoin<'a> {
    plan: &'a Plan<'a>,
    sides: &'a [SideValues<'a>; 2],
    steps: Vec<Step>,
    placement: Placement,
}

impl<'a> RowJoin<'a> {
    pub(super) fn new(plan: &'a Plan, sides: &'a [SideValues; 2]) -> Self {
        let (parts, mut steps) = (plan.settings.kind.parts(), Vec::<Step>::new());
        for &(kept, probe) in parts {
            let lone = parts.get(1).and_then(|part| part.1).filter(|_| parts.len() == 2);
            let build_side = probe.map_or_else(|| plan.build_side(lone), Side::other);
            match steps.iter_mut().find(|step| step.build_side == build_side) {
                Some(step) => step.kept.push(kept),
                None => steps.push(Step { build_side, kept: vec![kept] }),
            }
        }
        let input = plan.sides.iter().find(|side| side.rows() > 0);
        let placement = match (plan.options.placement(), input.map(|side| (side, side.column(0)[0].placement()))) {
            (Some(placement), _) => placement.clone(),
            (_, Some((side, keys))) => {
                if keys.memory == Memory::Hybrid {
                    side.placement_at(0)
                } else {
                    keys.clone()
                }
            }
            _ => Placement::pageable(),
        };
        Self { plan, sides, steps, placement }
    }

    fn row_bytes(&self) -> usize {
        self.plan.order.width + self.sides.iter().flat_map(|side| side.how.widths()).sum::<usize>()
    }

    pub(super) fn whole(&self, on: (&Runtime, &Execution)) -> Result<Outcome<Vec<RawChunk>>> {
        self.plan.execute(on, (self.steps[0].build_side, self.row_bytes()), |job| {
            let (looked, mut chunks) = (self.look_up(job, true)?, Vec::new());
            self.check_room(job, &looked)?;
            self.write(job, looked, u64::MAX, &mut |chunk| {
                chunks.push(chunk);
                Ok(())
            })?;
            Ok(chunks)
        })
    }

    /// Gives the number of rows.
    pub(super) fn batches(
        &self,
        on: (&Runtime, &Execution),
        most_rows: u64,
        deliver: &mut dyn FnMut(RawChunk) -> Result<()>,
    ) -> Result<Outcome<u64>> {
        let state = std::cell::RefCell::new((deliver, None::<Error>));
        self.plan.execute(on, (self.steps[0].build_side, self.row_bytes()), |job| {
            let (deliver, failure) = &mut *state.borrow_mut();
            // Starting again on the CPUs would hand over some rows twice.
            failure.clone().map_or(Ok(()), Err)?;
            let (looked, mut rows) = (self.look_up(job, false)?, 0);
            let written = self.write(job, looked, most_rows, &mut |chunk| {
                rows += (chunk.0.len() / self.plan.order.width) as u64;
                deliver(chunk)
            });
            written.inspect_err(|error| *failure = (rows > 0).then(|| error.clone())).map(|()| rows)
        })
    }

    fn look_up(&self, job: &Job, is_whole: bool) -> Result<Vec<Looked<'_>>> {
        let look_up = |index: usize| {
            let step @ Step { build_side, kept } = &self.steps[index];
            let (build, probe) = (&self.sides[*build_side as usize], &self.sides[build_side.other() as usize]);
            let (has_pairs, keys) = (kept[0] == Kept::Pairs, build.carried.clone().with_columns(1));
            // Where each probe row makes one row, as with a foreign key, its hit is that row.
            let may_finish = is_whole && has_pairs && [build, probe].iter().all(|side| side.how.gathered.is_none());
            let destination = match may_finish && self.placement.memory.is_host_accessible() {
                true => Destination::Placed(self.placement.clone()),
                false => Destination::Worker { headroom: radix::headroom(job, write::NAME) },
            };
            let goal = Goal { kept: kept.clone(), destination: Some(destination), sign: 0, sums_build: false };
            let sources = Sides { build: if has_pairs { &build.carried } else { &keys }, probe: &probe.carried };
            let (found, spanned) =
                self.plan.look_up(job, (*build_side, index == 0), sources, &goal)?.unwrap_or_default();
            let is_placed = |hits: &Hits| {
                self.placement.memory.is_host_accessible()
                    || hits.columns.iter().all(|column| *column.placement() == self.placement)
            };
            let (finished, hits): (Vec<_>, _) =
                (found.hits.into_iter().filter(|hits| hits.len() > 0)).partition(|hits| {
                    may_finish && spanned.is_none() && hits.rows(0) == hits.len() as u64 && is_placed(hits)
                });
            let columns = |Hits { columns, .. }| {
                let is_wanted = [true, probe.how.width > 0, false, build.how.width > 0];
                columns
                    .into_iter()
                    .zip(is_wanted)
                    .filter_map(|(column, is_wanted)| is_wanted.then_some(column))
                    .collect()
            };
            Ok(Looked { step, hits, spanned, finished: finished.into_iter().map(columns).collect() })
        };
        (0..self.steps.len()).map(look_up).collect()
    }

    fn check_room(&self, job: &Job, looked: &[Looked]) -> Result<()> {
        let tallies = looked.iter().flat_map(|looked| {
            looked.hits.iter().flat_map(|hits| (0..hits.starts.len()).map(|tally| hits.rows(tally)))
        });
        let unwritten = tallies.fold(0, u64::saturating_add);
        let bytes = unwritten.saturating_mul(self.row_bytes() as u64);
        let budget = job
            .unused_gpu_bytes(&[write::NAME])
            .filter(|_| self.placement.memory == Memory::Device)
            .unwrap_or(u64::MAX);
        let fits = if bytes > budget {
            Err(Error::out_of_memory(Memory::Device, bytes, budget))
        } else {
            job.expect_bytes(bytes, &self.placement)
        };
        fits.map_err(|error| {
            let finished = looked
                .iter()
                .flat_map(|looked| &looked.finished)
                .map(|columns| (columns[0].len() / self.plan.order.width) as u64);
            let cause =
                format!("the join's {} rows do not fit: {error}", finished.fold(unwritten, u64::saturating_add));
            Error::unavailable(cause, "take them in batches")
        })
    }

    fn write(
        &self,
        job: &Job,
        looked: Vec<Looked>,
        most_rows: u64,
        deliver: &mut dyn FnMut(RawChunk) -> Result<()>,
    ) -> Result<()> {
        for Looked { step, hits, spanned, finished } in looked {
            let (build, probe) = (&self.sides[step.build_side as usize], &self.sides[step.build_side.other() as usize]);
            finished
                .into_iter()
                .try_for_each(|columns| deliver(self.chunk(job, step.build_side, Kept::Pairs, columns)?))?;
            for (tally, &kept) in
                step.kept.iter().enumerate().filter(|&(tally, _)| hits.iter().any(|hits| hits.rows(tally) > 0))
            {
                let (weight, has_pairs) = (kept.weight(spanned.is_some()), kept == Kept::Pairs);
                let sorted = spanned.as_ref().map(|sorted| sorted.source(&build.carried));
                let sorted =
                    sorted.filter(|sorted| weight == Weight::Span && build.how.width > 0 && !sorted.is_numbered);
                let gathering =
                    [probe].into_iter().chain(has_pairs.then_some(build)).filter(|side| side.how.gathered.is_some());
                let gathered =
                    gathering.flat_map(|side| (1..side.all.widths.len()).map(|column| side.all.column(column)));
                let sides = Sides {
                    build: if has_pairs { build.how.clone() } else { Carried::default() },
                    probe: probe.how.clone(),
                };
                let writer = Writer {
                    expansion: Expansion { key_width: self.plan.order.width, sides, weight },
                    hits: &hits,
                    tally,
                    spanned: sorted.map(|sorted| job.replicate(write::NAME, &sorted.column(1))).transpose()?,
                    gathered: gathered.map(|pieces| job.replicate(write::NAME, &pieces)).collect::<Result<_>>()?,
                    destination: Destination::Placed(self.placement.clone()),
                };
                writer.write_in_rounds(job, most_rows, &mut |columns| {
                    deliver(self.chunk(job, step.build_side, kept, columns)?)
                })?;
            }
        }
        Ok(())
    }

    /// From the columns of an [`Expansion`].
    fn chunk(&self, job: &Job, build_side: Side, kept: Kept, mut columns: Columns) -> Result<RawChunk> {
        let (build, probe) = (&self.sides[build_side as usize], &self.sides[build_side.other() as usize]);
        let (of_build, keys) = (columns.split_off(1 + probe.how.widths().len()), columns.remove(0));
        let of_build = match kept {
            Kept::Pairs => build.schema.columns(of_build),
            _ => build.nulls(job.runtime(), keys.len() / self.plan.order.width, &self.placement),
        };
        let mut values = [of_build?, probe.schema.columns(columns)?];
        values.rotate_left(build_side as usize);
        Ok((keys, values.into_iter().flatten().collect()))
    }
}
