//! Takes the hits that a CPU finds, a block at a time.

use bytemuck::{cast_slice, cast_slice_mut};
use crosslane_runtime::Result;

use super::hits::{Recorder, Summary, TILE_ROWS, Weight};
use super::totals::Totals;
use crate::cpu::{Isa, Vectorised};
use crate::row::{Payload, with_type};
use crate::scratch::{Layout, split};

impl Recorder {
    /// `look_up` adds all probe rows to the sink, and says whether the build side had repeats.
    pub(super) fn on_cpu(
        &self,
        outputs: Vec<&mut [u8]>,
        scratch: &mut [u8],
        look_up: impl FnOnce(&mut Sink) -> Result<bool>,
    ) -> Result<()> {
        let (mut outputs, mut layout) = (outputs, Layout::default());
        let columns = match self.destination {
            Some(_) => outputs.split_off(1 + self.weights.len()).try_into().expect("hits have four columns"),
            None => split(scratch, self.widths().map(|width| layout.take(width * TILE_ROWS))),
        };
        let mut starts = Vec::from_iter(outputs.drain(1..).map(cast_slice_mut::<u8, u64>));
        starts.iter_mut().for_each(|starts| starts.fill(0));
        let mut sink = Sink { recorder: self, columns, starts, row: 0, totals: Totals::default() };
        let has_repeats = look_up(&mut sink)?.into();
        for starts in sink.starts {
            (1..starts.len()).for_each(|tile| starts[tile] += starts[tile - 1]);
        }
        outputs[0].copy_from_slice(bytemuck::bytes_of(&Summary {
            totals: sink.totals.into(),
            has_repeats,
            overflows: 0,
        }));
        Ok(())
    }
}

/// Room for the hits of some probe rows.
pub(super) struct Block<'a> {
    pub(super) keys: &'a mut [u8],
    pub(super) payloads: &'a mut [u8],
    pub(super) found: &'a mut [u8],
    pub(super) values: &'a mut [u8],
    pub(super) needs_values: bool,
}

pub(super) struct Sink<'a> {
    recorder: &'a Recorder,
    columns: [&'a mut [u8]; 4],
    starts: Vec<&'a mut [u64]>,
    row: usize,
    totals: Totals,
}

impl Sink<'_> {
    /// Has `fill` make the hits of so many more rows, in order.
    pub(super) fn add(&mut self, mut rows: usize, mut fill: impl FnMut(Block)) {
        let (recorder, keeps_hits) = (self.recorder, self.recorder.destination.is_some());
        let needs_values = keeps_hits || recorder.sums_values || recorder.weights[0] == Weight::Span;
        while rows > 0 {
            let (count, mut widths) = (rows.min(TILE_ROWS - self.row % TILE_ROWS), recorder.widths().into_iter());
            let [keys, payloads, found, values] = self.columns.each_mut().map(|column| {
                let width = widths.next().unwrap_or(0);
                &mut column[self.row * width..(self.row + count) * width]
            });
            fill(Block { keys, payloads, found, values, needs_values });
            let summed = if keeps_hits {
                &[]
            } else if recorder.sums_values {
                &*values
            } else {
                &*payloads
            };
            for (index, &weight) in recorder.weights.iter().enumerate() {
                let totals = &mut self.totals;
                recorder.core.instructions.run(Tally { weight, found, values, summed, sign: recorder.sign, totals });
                if keeps_hits {
                    self.starts[index][self.row / TILE_ROWS + 1] += std::mem::take(&mut self.totals).matches;
                }
            }
            (self.row, rows) = (self.row + if keeps_hits { count } else { 0 }, rows - count);
        }
    }
}

struct Tally<'a> {
    weight: Weight,
    found: &'a [u8],
    values: &'a [u8],
    summed: &'a [u8],
    sign: u64,
    totals: &'a mut Totals,
}

impl Vectorised for Tally<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Isa) {
        with_type!(payload P = self.summed.len() / self.found.len(), self.add::<P>());
    }
}

impl Tally<'_> {
    #[inline(always)]
    fn add<P: Payload>(self) {
        let nothing = [P::narrow(0); TILE_ROWS];
        let payloads = if size_of::<P>() > 0 { cast_slice(self.summed) } else { &nothing[..] }.iter().copied();
        if self.weight == Weight::Span {
            let copies = cast_slice::<u8, u64>(self.values).iter().map(|span| (span >> 32) as u32);
            return self.totals.add_batch(copies.zip(payloads), self.sign);
        }
        let flip = u8::from(self.weight == Weight::Lone);
        self.totals.add_batch(self.found.iter().map(|found| u32::from(found ^ flip)).zip(payloads), self.sign);
    }
}
