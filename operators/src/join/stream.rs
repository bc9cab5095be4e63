//! A join on a stream. It sorts and merges, since that never has to ask the host what to do next.

use crosslane_runtime::{Result, require};

use super::hits::{RawHits, starts_bytes};
use super::options::{Kept, Settings};
use super::sorted::{Addresses, Search, Yield};
use super::write::{Carried, Expansion, Window};
use super::{Join, JoinAlgorithm, JoinScheme, Side, Sides};
use crate::gpu::{Algorithm, Launcher, Length, Origin, Rows, check_rows};
use crate::order::Natural;
use crate::relation::Schema;
use crate::row::{Format, Shape};
use crate::sort::gpu::GpuSort;
use crate::{GpuRelation, Key, OnStream, Tuning};

const SIDES: [Side; 2] = [Side::Left, Side::Right];

impl<K: Key> Join<'_, GpuRelation<K>> {
    /// Queues it with room for so many rows, and returns at once. It is a sort-merge join.
    ///
    /// Should there be more, every download that depends on them fails, and says how many.
    pub fn queue(&self, on: &mut OnStream, capacity: usize) -> Result<GpuRelation<K>> {
        let (join, schema) = self.queued(capacity)?;
        let rows = on.queue(&join, &self.sides, schema)?;
        on.checked(rows, size_of::<u32>(), move |summary| {
            let rows: u32 = bytemuck::pod_read_unaligned(summary);
            let at_least = if rows == u32::MAX { "at least " } else { "" };
            require!(
                rows as usize <= capacity,
                "a join has {at_least}{rows} rows, and was queued with room for {capacity}; \
                 give it more, or use `batches`"
            );
            Ok(())
        })
    }

    /// The scratch that [`queue`](Self::queue) needs.
    pub fn scratch_bytes(&self, capacity: usize) -> Result<usize> {
        GpuRelation::scratch_bytes(&self.queued(capacity)?.0, &self.sides)
    }

    fn queued(&self, capacity: usize) -> Result<(GpuJoin<'_>, Schema)> {
        let Settings { kind, algorithm, scheme, build, gives_positions, .. } = self.settings;
        self.check()?;
        check_rows(capacity)?;
        let merges = matches!(algorithm, JoinAlgorithm::Auto | JoinAlgorithm::SortMerge) && scheme == JoinScheme::Auto;
        require!(merges, "a join on a stream sorts and merges; use `run` for the other algorithms");
        let given = SIDES.map(|side| match self.value_types_of(side) {
            types if types.is_empty() || gives_positions => Schema::without_nulls(types),
            _ => self.sides[side as usize].schema.clone(),
        });
        let (schema, places) = result_columns(&given, |side| kind.parts().contains(&(Kept::Lone, Some(side.other()))));
        let smaller = if self.sides[0].capacity() < self.sides[1].capacity() { Side::Left } else { Side::Right };
        let join = GpuJoin {
            input_widths: self.sides.map(GpuRelation::widths),
            output_widths: schema.marked_widths::<K>(),
            places,
            order: Natural::of(K::TYPE),
            build_side: build.unwrap_or(smaller),
            settings: &self.settings,
            capacity,
            tuning: &self.options.tuning,
        };
        Ok((join, schema))
    }
}

/// A side's columns in the result.
struct Places {
    /// Those of its values, and then of its own marks.
    given: Vec<usize>,
    /// The marks of values that are null only in rows where the side is missing.
    added: Vec<usize>,
}

fn result_columns(given: &[Schema; 2], may_be_missing: impl Fn(Side) -> bool) -> (Schema, [Places; 2]) {
    let mut schema = Schema::without_nulls(&[&given[0].value_types[..], &given[1].value_types].concat());
    let places = SIDES.map(|side| {
        let (own, first) = (&given[side as usize], if side == Side::Left { 0 } else { given[0].value_types.len() });
        let mut places = Places { given: (1 + first..).take(own.value_types.len()).collect(), added: Vec::new() };
        for value in 0..own.value_types.len() {
            let has_marks = own.marks_of(value).is_some();
            if has_marks || may_be_missing(side) {
                schema.nullable.push(first + value);
                if has_marks { &mut places.given } else { &mut places.added }.extend(schema.marks_of(first + value));
            }
        }
        places
    });
    (schema, places)
}

struct GpuJoin<'a> {
    input_widths: [Vec<usize>; 2],
    output_widths: Vec<usize>,
    places: [Places; 2],
    order: Natural,
    /// For the pairs.
    build_side: Side,
    settings: &'a Settings,
    capacity: usize,
    tuning: &'a Tuning,
}

/// A side in order.
struct Sorted {
    rows: Rows,
    /// How its values go on from there.
    carried: Carried,
    /// Unless they are positions.
    payloads: Option<u64>,
}

impl GpuJoin<'_> {
    fn sorted(&self, launcher: &mut Launcher, side: Side, input: &Rows) -> Result<Sorted> {
        let (given, capacity) = (self.places[side as usize].given.len(), input.length.capacity());
        let is_numbered = given > 0 && self.settings.gives_positions;
        let read = if is_numbered { 1 } else { 1 + given };
        let format = Format::new(self.input_widths[side as usize][..read].to_vec(), is_numbered);
        let (widths, gathers) = (format.output_widths(), format.gathers && !is_numbered);
        let mut rows = Rows { columns: input.columns[..read].to_vec(), length: input.length };
        if !self.settings.is_sorted[side as usize] {
            let columns = widths.iter().map(|width| launcher.scratch(width * capacity)).collect::<Result<_>>()?;
            let output = Rows { columns, length: Length::new(Some(launcher.scratch(4)?), capacity) };
            let sort = GpuSort::radix(format, (self.order.on_gpu(), self.order.bits()), self.tuning);
            sort.launch(launcher, &[rows], &output)?;
            rows = Rows { length: input.length, ..output };
        }
        let width = if gathers { 8 } else { widths[1..].iter().sum() };
        let payloads = rows.columns.get(1).copied().filter(|_| !gathers);
        Ok(Sorted { rows, carried: Carried { width, gathered: gathers.then(|| widths[1..].to_vec()) }, payloads })
    }

    /// Writes the key, the probe side's columns, and for pairs the build side's.
    fn look_up(&self, launcher: &mut Launcher, kept: Kept, sides: Sides<&Sorted>, output: &Rows) -> Result<()> {
        let (Sides { build, probe }, key, weight) = (sides, self.order.width, kept.weight(true));
        let (length, payload) = (probe.rows.length, probe.carried.width);
        let mut column = |width: usize| launcher.scratch(width * length.capacity());
        let hits = [column(key)?, column(payload)?, column(1)?, column(8)?];
        let starts = launcher.scratch(starts_bytes(length.capacity()))?;

        let layout = if probe.payloads.is_none() && payload > 0 { "Numbered" } else { "Columns" };
        let (input, keys) = ([probe.rows.columns[0], probe.payloads.unwrap_or(0)], build.rows.columns[0]);
        let at = Addresses { layout, input, length, position: 0, keys, values: 0, key_count: build.rows.length };
        let shapes = Sides { build: Shape { key, payload: 8 }, probe: Shape { key, payload } };
        let search = Search { order: self.order, yields: Yield::Spans };
        search.launch(launcher, shapes, at, RawHits::new(hits, weight), self.tuning)?;
        RawHits::new(hits, weight).tally(launcher, length, starts)?;

        let build = Some(build).filter(|_| kept == Kept::Pairs);
        let gathering = [Some(probe), build].into_iter().flatten().filter(|side| side.carried.gathered.is_some());
        let gathered = &Vec::from_iter(gathering.flat_map(|side| side.rows.columns[1..].to_vec()));
        let window = Window { hits, starts, first: 0, spanned: build.and_then(|side| side.payloads), gathered };
        let carried = build.map(|side| side.carried.clone()).unwrap_or_default();
        let expansion =
            Expansion { key_width: key, sides: Sides { build: carried, probe: probe.carried.clone() }, weight };
        expansion.launch(launcher, window, length, &output.columns, output.length)
    }

    /// Puts a side's unmatched rows behind those that the count at `before` covers.
    fn append_lone(
        &self,
        launcher: &mut Launcher,
        (side, sides): (Side, Sides<&Sorted>),
        before: u64,
        output: &Rows,
    ) -> Result<()> {
        let (Places { given, added }, capacity) = (&self.places[side as usize], sides.probe.rows.length.capacity());
        let places = [&[0], &given[..]].concat();
        let columns = places.iter().map(|&place| launcher.scratch(self.output_widths[place] * capacity));
        let columns = columns.collect::<Result<_>>()?;
        let lone = Rows { columns, length: Length::new(Some(launcher.scratch(4)?), capacity) };
        self.look_up(launcher, Kept::Lone, sides, &lone)?;
        output.columns.iter().zip(&self.output_widths).enumerate().try_for_each(|(place, (&column, &width))| {
            let own = places.iter().position(|&own| own == place).map(Origin::Column);
            let origin = own.unwrap_or(Origin::Constant(added.contains(&place).into()));
            origin.append(launcher, &lone, Some(before), (column, width), output.length)
        })
    }
}

// SAFETY: the search stays within the keys whatever their order, there is a hit for each probe row and
// a start for each tile of them, and neither expanding nor appending writes past the capacity.
unsafe impl Algorithm for GpuJoin<'_> {
    fn input_widths(&self, input: usize) -> &[usize] {
        &self.input_widths[input]
    }

    fn output_widths(&self) -> Vec<usize> {
        self.output_widths.clone()
    }

    fn capacity(&self, _: &[usize]) -> usize {
        self.capacity
    }

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let sorted = [self.sorted(launcher, Side::Left, &inputs[0])?, self.sorted(launcher, Side::Right, &inputs[1])?];
        let (parts, mut count_before) = (self.settings.kind.parts(), None);
        for (index, &(kept, probe)) in parts.iter().enumerate() {
            let probe = probe.unwrap_or(self.build_side.other());
            let sides = Sides { build: probe.other(), probe }.map(|side| &sorted[side as usize]);
            let count = if index + 1 == parts.len() { output.length.count } else { launcher.scratch(4)? };
            let length = Length::new(Some(count), self.capacity);
            if let Some(before) = count_before.replace(count) {
                self.append_lone(launcher, (probe, sides), before, &Rows { columns: output.columns.clone(), length })?;
                continue;
            }
            let [own, other] = [probe, probe.other()].map(|side| &self.places[side as usize]);
            let columns = [&[0], &own.given[..], &other.given].concat().into_iter().map(|place| output.columns[place]);
            let rows = Rows { columns: columns.collect(), length };
            self.look_up(launcher, kept, sides, &rows)?;
            for &place in own.added.iter().chain(&other.added) {
                let marks = (output.columns[place], self.output_widths[place]);
                Origin::Constant(1).append(launcher, &rows, None, marks, Length::exactly(self.capacity))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub(super) fn instances(hardware: crate::kernel::Hardware, tuning: &Tuning) -> Vec<crate::kernel::Instance> {
    use crate::ValueType::*;
    let given = [Schema::without_nulls(&[U32]), Schema::without_nulls(&[Bytes(3), U64])];
    let (schema, places) = result_columns(&given, |_| true);
    let join = GpuJoin {
        input_widths: given.each_ref().map(Schema::widths::<i64>),
        output_widths: schema.marked_widths::<i64>(),
        places,
        order: Natural::of(I64),
        build_side: Side::Right,
        settings: &Settings { kind: super::JoinKind::Full, is_sorted: [true; 2], ..Settings::default() },
        capacity: 9,
        tuning,
    };
    crate::gpu::instances(&join, hardware)
}
