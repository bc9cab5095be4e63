//! From hits to a window of the result's columns, on a CPU or a GPU.

use bytemuck::{cast_slice, cast_slice_mut};
use crosslane_kernels::EXPAND_HITS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use crate::gather::{self, Gather};
use crate::gpu::{Launcher, Length};
use crate::join::Sides;
use crate::join::hits::{RawHits, TILE_ROWS, Weight};
use crate::kernel::Instance;
use crate::row::{Shape, cuda_word};
use crate::scratch::{Layout, split};

/// How one side's values reach the result.
#[derive(Clone, Debug, Default)]
pub(in crate::join) struct Carried {
    /// Of the payload that came with its keys.
    pub(in crate::join) width: usize,
    /// If that is a position, the widths of the columns to fetch by it. Otherwise it is the one column.
    pub(in crate::join) gathered: Option<Vec<usize>>,
}

/// The result's columns are the key, the probe side's values, and the build side's.
#[derive(Clone, Debug)]
pub(in crate::join) struct Expansion {
    pub(in crate::join) key_width: usize,
    pub(in crate::join) sides: Sides<Carried>,
    pub(in crate::join) weight: Weight,
}

/// The memory of a window, as slices or as addresses.
pub(in crate::join) struct Window<'a, Column> {
    pub(in crate::join) hits: [Column; 4],
    /// Of the tiles that the hits fill.
    pub(in crate::join) starts: Column,
    /// The window's first row, as the starts count.
    pub(in crate::join) first: u64,
    /// The payloads that spans lead into, unless those are positions.
    pub(in crate::join) spanned: Option<Column>,
    /// Those of the probe side first.
    pub(in crate::join) gathered: &'a [Column],
}

impl Carried {
    pub(in crate::join) fn widths(&self) -> Vec<usize> {
        self.gathered.clone().unwrap_or_else(|| Vec::from_iter((self.width > 0).then_some(self.width)))
    }

    fn position_bytes(&self, rows: usize) -> usize {
        self.gathered.as_ref().map_or(0, |_| 8 * rows)
    }
}

impl Expansion {
    pub(in crate::join) fn output_widths(&self) -> Vec<usize> {
        [vec![self.key_width], self.sides.probe.widths(), self.sides.build.widths()].concat()
    }

    /// Zero for a column that is not read.
    pub(in crate::join) fn hit_widths(&self) -> [usize; 4] {
        let (found, value) = if self.weight == Weight::Span { (0, 8) } else { (1, self.sides.build.width) };
        [self.key_width, self.sides.probe.width, found, value]
    }

    /// Each row's hit, its place among the spanned rows, and each side's positions.
    fn places(&self, rows: usize) -> [std::ops::Range<usize>; 4] {
        let (Sides { build, probe }, mut layout) =
            (self.sides.as_ref().map(|side| side.position_bytes(rows)), Layout::default());
        [4 * (rows + 2 * TILE_ROWS), 8 * rows, probe, build].map(|bytes| layout.take(bytes))
    }

    pub(in crate::join) fn cpu_scratch_bytes(&self, rows: usize) -> usize {
        self.places(rows)[3].end
    }

    pub(in crate::join) fn gpu_scratch_bytes(&self, rows: usize) -> usize {
        Layout::total(self.sides.as_ref().map(|side| side.position_bytes(rows)))
    }

    /// The window must start in the hits' first tile, and end in their last.
    pub(in crate::join) fn on_cpu(&self, window: Window<&[u8]>, outputs: Vec<&mut [u8]>, scratch: &mut [u8]) {
        let (rows, [keys, payloads, found, values]) = (outputs[0].len() / self.key_width, window.hits);
        let [sources, places, probe_positions, build_positions] = split(scratch, self.places(rows));
        let skipped = window.first - cast_slice::<u8, u64>(window.starts)[0];
        let sources = match self.weight {
            Weight::Span => {
                list_spans(cast_slice(values), skipped, &mut cast_slice_mut(sources)[..rows], cast_slice_mut(places))
            }
            _ => &list_flagged(found, self.weight == Weight::Lone, cast_slice_mut(sources))[skipped as usize..][..rows],
        };

        let (mut outputs, mut gathered) = (outputs.into_iter(), window.gathered.iter());
        let mut next_output = || outputs.next().expect("every column has an output");
        gather::on_cpu(keys, self.key_width, sources, next_output());
        let mut write = |side: &Carried, positions: &mut [u8], fetch: &dyn Fn(&mut [u8])| match &side.gathered {
            None => (side.width > 0).then(&mut next_output).into_iter().for_each(fetch),
            Some(widths) => {
                fetch(positions);
                for (&width, column) in widths.iter().zip(&mut gathered) {
                    gather::on_cpu::<u64>(column, width, cast_slice(positions), next_output());
                }
            }
        };
        let Sides { build, probe } = &self.sides;
        write(probe, probe_positions, &|output| gather::on_cpu(payloads, probe.width, sources, output));
        write(build, build_positions, &|output| match (self.weight, window.spanned) {
            (Weight::Span, Some(spanned)) => gather::on_cpu::<u64>(spanned, build.width, cast_slice(places), output),
            (Weight::Span, None) => output.copy_from_slice(places),
            _ => gather::on_cpu(values, build.width, sources, output),
        });
    }

    /// For hits of this length. The output's capacity is the window's size.
    pub(in crate::join) fn launch(
        &self,
        launcher: &mut Launcher,
        window: Window<u64>,
        length: Length,
        outputs: &[u64],
        output: Length,
    ) -> Result<()> {
        const THREADS: usize = 256;
        const BLOCK_ROWS: usize = 8 * TILE_ROWS;
        let (Sides { build, probe }, rows) = (&self.sides, output.capacity());
        let (probe_outputs, build_outputs) = outputs[1..].split_at(probe.widths().len());
        let mut target = |side: &Carried, outputs: &[u64]| match side.gathered {
            Some(_) => launcher.scratch(8 * rows),
            None => Ok(outputs.first().copied().unwrap_or(0)),
        };
        let payloads = [target(probe, probe_outputs)?, target(build, build_outputs)?];

        let row = Shape { key: self.key_width, payload: probe.width }.cuda_type();
        let (value, spanned) = (cuda_word(self.hit_widths()[3]), cuda_word(build.width));
        let instance = Instance::new(EXPAND_HITS, format_args!("{row}, {value}, {spanned}, {THREADS}"));
        let grid = Grid::new(length.capacity().div_ceil(TILE_ROWS) + rows / BLOCK_ROWS + 1, THREADS);
        let (hits, spanned, columns) =
            (RawHits::new(window.hits, self.weight), window.spanned.unwrap_or(0), [outputs[0], payloads[0]]);
        let block_rows = BLOCK_ROWS as u32;
        launcher.launch(
            instance,
            grid,
            &[&hits, &length, &window.starts, &window.first, &block_rows, &spanned, &columns, &payloads[1], &output],
        )?;

        let (mut columns, length) = (window.gathered.iter(), output);
        for ((side, outputs), positions) in [(probe, probe_outputs), (build, build_outputs)].into_iter().zip(payloads) {
            for ((&width, &output), &first) in side.gathered.iter().flatten().zip(outputs).zip(&mut columns) {
                Gather { first, second: None, indices: Some(positions), length, width, output }
                    .launch_by::<u64>(launcher)?;
            }
        }
        Ok(())
    }
}

/// The hits that found a match, or else those that did not.
fn list_flagged<'a>(found: &[u8], wants_lone: bool, sources: &'a mut [u32]) -> &'a [u32] {
    let mut count = 0;
    for (hit, &found) in (0..).zip(found) {
        sources[count] = hit;
        count += usize::from((found != 0) != wants_lone);
    }
    &sources[..count]
}

/// Fills both lists from the rows of some spans, after so many of them.
fn list_spans<'a>(spans: &[u64], mut skipped: u64, sources: &'a mut [u32], places: &mut [u64]) -> &'a [u32] {
    let mut rows = sources.iter_mut().zip(places);
    for (hit, &span) in (0..).zip(spans) {
        let (start, copies) = (u64::from(span as u32), span >> 32);
        for (position, (source, place)) in (start + skipped..start + copies).zip(&mut rows) {
            (*source, *place) = (hit, position);
        }
        skipped = skipped.saturating_sub(copies);
    }
    sources
}
