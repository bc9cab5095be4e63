//! A join on a stream. It is the hash join, with a linear table and members whether or not keys repeat, since then it never
//! has to ask the host what to do next.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{COUNT_MATCHES, COUNT_UNMATCHED, LIST_PAIRS};
use crosslane_runtime::{Result, require};

use super::Join;
use crate::gather::Gather;
use crate::gpu::{Algorithm, Launcher, Length, PrefixSums, Rows, check_rows};
use crate::join::hash::Layout;
use crate::join::hash::gpu::OnGpu;
use crate::join::members::Members;
use crate::join::{JoinAlgorithm, JoinScheme, Kind, Profile, Side, choose};
use crate::kernel::Instance;
use crate::pipeline::random_seed;
use crate::relation::Schema;
use crate::row::cuda_word;
use crate::stream::{Queued, Unpacking};
use crate::{GpuRelation, Key, OnStream};

impl<K: Key> Join<'_, GpuRelation<K>> {
    /// Queues it with room for so many rows, and returns at once. It is a hash join.
    ///
    /// Should there be more, every download that depends on them fails, and says how many.
    pub fn queue(&self, on: &mut OnStream, capacity: usize) -> Result<GpuRelation<K>> {
        let join = self.queued(capacity)?;
        let rows = on.queue(Queued::new(&join, &self.sides, join.schema.clone()))?;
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
        let join = self.queued(capacity)?;
        Queued::new(&join, &self.sides, join.schema.clone()).scratch_bytes()
    }

    fn queued(&self, capacity: usize) -> Result<GpuJoin> {
        self.check().and(check_rows(capacity))?;
        let is_linear = matches!(self.method.scheme, JoinScheme::Auto | JoinScheme::Linear);
        require!(
            self.method.algorithm != JoinAlgorithm::Radix && is_linear,
            "a join on a stream has one linear table in its scratch; use `run` for anything else"
        );
        let kind = Kind::from(self.kind);
        let profiles = self.sides.map(|side| Profile { rows: side.capacity() as u64, ..Profile::default() });
        let chosen = self.method.build.unwrap_or_else(|| choose::build_side(&kind, profiles));
        let build = if kind.has_pairs() { chosen } else { Side::Right };
        let (mut schema, mut values) = (Schema::without_nulls(&self.value_types()), Vec::new());
        for side in Side::BOTH {
            for value in 0..self.value_types_of(side).len() {
                let column = (!self.gives_positions).then_some(1 + value);
                let validity = column.and(self.sides[side as usize].schema.validity_of(value));
                schema.nullable.extend((validity.is_some() || kind.keeps(side.other())).then_some(values.len()));
                values.push(Origin { side, column, validity });
            }
        }
        Ok(GpuJoin { input_widths: self.sides.map(GpuRelation::widths), schema, values, kind, build, capacity })
    }
}

/// Where a value of the result comes from.
struct Origin {
    side: Side,
    /// With none, it is its row's position.
    column: Option<usize>,
    validity: Option<usize>,
}

struct GpuJoin {
    input_widths: [Vec<usize>; 2],
    /// Of the result.
    schema: Schema,
    values: Vec<Origin>,
    kind: Kind,
    build: Side,
    capacity: usize,
}

/// The rows of the result that a probe row makes. Mirrors kernels/src/count_matches.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Yield {
    most_if_matched: u32,
    if_unmatched: u32,
}

/// Three arrays of `u32` with an entry for each row of the result, as kernels/src/list_pairs.cu makes them.
struct Pairs {
    sources: u64,
    probe_rows: u64,
    build_rows: u64,
}

impl GpuJoin {
    /// # Safety
    /// The two must be the rows of its sides, and `room` must have a count.
    unsafe fn list_pairs(&self, launcher: &mut Launcher, build: &Rows, probe: &Rows, room: Length) -> Result<Pairs> {
        let ([build_rows, probe_rows], width) =
            ([build, probe].map(|side| side.length.capacity()), self.input_widths[0][0]);
        let (layout, keeps_build) =
            (Layout::Linear { slots: 2 * build_rows + 1, filter_words: 0 }, self.kind.keeps(self.build));
        let parts = [launcher.zeroed(layout.bytes()[0])?, 0];
        let table = OnGpu { layout, parts, words: build.columns[0], width, length: build.length, seed: random_seed() };
        let sums = PrefixSums { counts: probe_rows + if keeps_build { build_rows } else { 0 }, sum_width: 8 };
        let (counts, offsets) = (launcher.zeroed(4 * sums.counts)?, launcher.scratch(8 * (sums.counts + 1))?);
        let is_matched = if keeps_build { launcher.zeroed(build_rows.next_multiple_of(4))? } else { 0 };
        let mut numbers = |count: usize| launcher.scratch(4 * count);
        let (has_repeats, representatives, found) = (numbers(1)?, numbers(build_rows)?, numbers(probe_rows)?);
        let (starts, members) = (numbers(build_rows + 1)?, numbers(build_rows)?);
        let pairs = Pairs {
            sources: numbers(self.capacity)?,
            probe_rows: numbers(self.capacity)?,
            build_rows: numbers(self.capacity)?,
        };
        let most_if_matched = if self.kind.has_pairs() { u32::MAX } else { (self.kind == Kind::Semi).into() };
        let yields = Yield { most_if_matched, if_unmatched: self.kind.keeps(self.build.other()).into() };
        // SAFETY: each array above has a place for every row that its kernels take.
        unsafe {
            table.insert(launcher, has_repeats)?;
            table.find_all(launcher, representatives)?;
            Members::launch(launcher, representatives, build.length, [starts, members])?;
            launcher.launch(
                Instance::new(COUNT_MATCHES, format_args!("{}", cuda_word(width))),
                launcher.strided(probe_rows),
                &[&probe.columns[0], &probe.length, &table.raw(), &starts, &yields, &found, &counts, &is_matched],
            )?;
            launcher.launch(
                Instance::new(COUNT_UNMATCHED, format_args!("u32")),
                launcher.strided(sums.counts - probe_rows),
                &[&representatives, &build.length, &is_matched, &(counts + 4 * probe_rows as u64)],
            )?;
            sums.launch(launcher, counts, offsets)?;
            let (count, first_build) = (sums.counts as u64, probe_rows as u32);
            launcher.launch(
                Instance::new(LIST_PAIRS, format_args!("u32")),
                launcher.strided(self.capacity.max(1)),
                &[
                    &offsets,
                    &count,
                    &first_build,
                    &found,
                    &starts,
                    &members,
                    &room,
                    &pairs.sources,
                    &pairs.probe_rows,
                    &pairs.build_rows,
                ],
            )?;
        }
        Ok(pairs)
    }
}

// SAFETY: no more pairs are listed than the capacity, and each names rows that the inputs have, or none.
unsafe impl Algorithm for GpuJoin {
    fn input_widths(&self, input: usize) -> &[usize] {
        &self.input_widths[input]
    }

    fn output_widths(&self) -> Vec<usize> {
        [&self.input_widths[0][..1], &self.schema.unpacked_widths::<()>()[1..]].concat()
    }

    fn capacity(&self, _: &[usize]) -> usize {
        self.capacity
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let (build, probe, widths) =
            (&inputs[self.build as usize], &inputs[self.build.other() as usize], self.output_widths());
        let gather = |first, indices, place: usize| Gather {
            first,
            second: None,
            indices: Some(indices),
            length: output.length,
            width: widths[place],
            output: output.columns[place],
        };
        // SAFETY: see above. Positions and validity that an input lacks are made for all of its rows.
        unsafe {
            let pairs = self.list_pairs(launcher, build, probe, output.length)?;
            let second = Some((probe.length.capacity() as u64, build.columns[0]));
            Gather { second, ..gather(probe.columns[0], pairs.sources, 0) }.launch(launcher)?;
            for (value, &Origin { side, column, validity }) in self.values.iter().enumerate() {
                let (input, rows) =
                    (&inputs[side as usize], if side == self.build { pairs.build_rows } else { pairs.probe_rows });
                match column {
                    Some(column) => gather(input.columns[column], rows, 1 + value).launch(launcher),
                    None => launcher.number(Some(rows), output.length, (0, 1), output.columns[1 + value]),
                }?;
                if let Some(place) = self.schema.validity_of(value) {
                    let words = validity.map_or_else(
                        || Unpacking::ALL_VALID.launch(launcher, input.length),
                        |it| Ok(input.columns[it]),
                    )?;
                    gather(words, rows, place).launch(launcher)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<Instance> {
    let (input_widths, schema, kind) = ([vec![8], vec![8]], Schema::default(), crate::JoinKind::Full.into());
    crate::gpu::instances(
        &GpuJoin { input_widths, schema, values: Vec::new(), kind, build: Side::Right, capacity: 9 },
        hardware,
    )
}
