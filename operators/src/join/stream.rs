//! A join on a stream. It sorts and merges, since that never has to ask the host what to do next.

use crosslane_runtime::{Result, require};

use super::hits::{RawHits, starts_bytes};
use super::options::{Kept, Settings};
use super::sorted::{Addresses, Search, Yield};
use super::write::{Carried, Expansion, Window};
use super::{Join, JoinAlgorithm, JoinScheme, Side, Sides};
use crate::gpu::{Algorithm, Launcher, Length, Rows, check_rows};
use crate::order::Natural;
use crate::row::{Format, Shape};
use crate::sort::gpu::GpuSort;
use crate::{GpuRelation, Key, OnStream, Tuning};

impl<K: Key> Join<'_, GpuRelation<K>> {
    /// Queues it with room for so many rows, and returns at once. It is a sort-merge join.
    ///
    /// Should there be more, every download that depends on them fails, and says how many. A stream
    /// carries no nulls, so an outer join is queued as an inner and an anti join.
    pub fn queue(&self, on: &mut OnStream, capacity: usize) -> Result<GpuRelation<K>> {
        let rows = on.queue(&self.queued(capacity)?, &self.sides, &self.value_types())?;
        on.bounded(rows)
    }

    /// The scratch that [`queue`](Self::queue) needs.
    pub fn scratch_bytes(&self, capacity: usize) -> Result<usize> {
        GpuRelation::scratch_bytes(&self.queued(capacity)?, &self.sides)
    }

    fn queued(&self, capacity: usize) -> Result<GpuJoin<'_>> {
        let Settings { kind, algorithm, scheme, build, is_sorted, gives_positions, .. } = self.settings;
        self.check()?;
        check_rows(capacity)?;
        let merges = matches!(algorithm, JoinAlgorithm::Auto | JoinAlgorithm::SortMerge) && scheme == JoinScheme::Auto;
        require!(merges, "a join on a stream sorts and merges; use `run` for the other algorithms");
        require!(kind.parts().len() == 1, "a stream carries no nulls; queue an inner and an anti join, or use `run`");
        let (kept, widths) = (kind.parts()[0].0, self.sides.map(GpuRelation::widths));
        let smaller = if self.sides[0].capacity() < self.sides[1].capacity() { Side::Left } else { Side::Right };
        let build_side = if kept == Kept::Pairs { build.unwrap_or(smaller) } else { Side::Right };
        let (order, tuning) = (Natural::of(K::TYPE), &self.options.tuning);
        Ok(GpuJoin { widths, order, kept, build_side, is_sorted, gives_positions, capacity, tuning })
    }
}

pub(super) struct GpuJoin<'a> {
    pub(super) widths: [Vec<usize>; 2],
    pub(super) order: Natural,
    pub(super) kept: Kept,
    pub(super) build_side: Side,
    pub(super) is_sorted: [bool; 2],
    pub(super) gives_positions: bool,
    pub(super) capacity: usize,
    pub(super) tuning: &'a Tuning,
}

impl GpuJoin<'_> {
    /// Of the columns that a side gives the result.
    fn format(&self, side: Side) -> Format {
        let gives_values = side == Side::Left || self.kept == Kept::Pairs;
        let widths = &self.widths[side as usize];
        let columns = if gives_values && !self.gives_positions { widths.len() } else { 1 };
        Format::new(widths[..columns].to_vec(), gives_values && self.gives_positions)
    }

    /// The side in order, how its values go on from there, and its payloads unless those are positions.
    fn sorted(&self, launcher: &mut Launcher, side: Side, input: &Rows) -> Result<(Rows, Carried, Option<u64>)> {
        let (format, capacity) = (self.format(side), input.length.capacity());
        let (widths, mut rows) = (
            format.output_widths(),
            Rows { columns: input.columns[..format.widths.len()].to_vec(), length: input.length },
        );
        let gathers = format.gathers && !format.is_numbered;
        if !self.is_sorted[side as usize] {
            let columns = widths.iter().map(|width| launcher.scratch(width * capacity)).collect::<Result<_>>()?;
            let output = Rows { columns, length: Length::new(Some(launcher.scratch(4)?), capacity) };
            GpuSort::radix(format, (self.order.on_gpu(), self.order.bits()), self.tuning).launch(
                launcher,
                &[rows],
                &output,
            )?;
            rows = Rows { length: input.length, ..output };
        }
        let width = if gathers { 8 } else { widths[1..].iter().sum() };
        let payloads = rows.columns.get(1).copied().filter(|_| !gathers);
        Ok((rows, Carried { width, gathered: gathers.then(|| widths[1..].to_vec()) }, payloads))
    }
}

// SAFETY: the search stays within the keys whatever their order, there is a hit for each probe row and
// a start for each tile of them, and the expansion writes no more rows than the capacity.
unsafe impl Algorithm for GpuJoin<'_> {
    fn input_widths(&self, input: usize) -> &[usize] {
        &self.widths[input]
    }

    fn output_widths(&self) -> Vec<usize> {
        [&self.format(Side::Left).output_widths()[..], &self.format(Side::Right).output_widths()[1..]].concat()
    }

    fn capacity(&self, _: &[usize]) -> usize {
        self.capacity
    }

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let sides = Sides { build: self.build_side, probe: self.build_side.other() };
        let Sides { build: (build, of_build, spanned), probe: (probe, of_probe, payloads) } =
            sides.try_map(|side| self.sorted(launcher, side, &inputs[side as usize]))?;
        let (key, length, weight) = (self.order.width, probe.length, self.kept.weight(true));
        let mut column = |width: usize| launcher.scratch(width * length.capacity());
        let hits = [column(key)?, column(of_probe.width)?, column(1)?, column(8)?];
        let starts = launcher.scratch(starts_bytes(length.capacity()))?;

        let layout = if payloads.is_none() && of_probe.width > 0 { "Numbered" } else { "Columns" };
        let (input, keys, key_count) = ([probe.columns[0], payloads.unwrap_or(0)], build.columns[0], build.length);
        let addresses = Addresses { layout, input, length, position: 0, keys, values: 0, key_count };
        let shapes = Sides { build: Shape { key, payload: 8 }, probe: Shape { key, payload: of_probe.width } };
        Search { order: self.order, yields: Yield::Spans }.launch(
            launcher,
            shapes,
            addresses,
            RawHits::new(hits, weight),
            self.tuning,
        )?;
        RawHits::new(hits, weight).tally(launcher, length, starts)?;

        let gathering =
            [(&probe, &of_probe), (&build, &of_build)].into_iter().filter(|(_, side)| side.gathered.is_some());
        let gathered = &Vec::from_iter(gathering.flat_map(|(rows, _)| rows.columns[1..].to_vec()));
        let mut outputs = output.columns.clone();
        if self.build_side == Side::Left {
            outputs[1..].rotate_left(of_build.widths().len());
        }
        let expansion = Expansion { key_width: key, sides: Sides { build: of_build, probe: of_probe }, weight };
        expansion.launch(
            launcher,
            Window { hits, starts, first: 0, spanned, gathered },
            length,
            &outputs,
            output.length,
        )
    }
}
