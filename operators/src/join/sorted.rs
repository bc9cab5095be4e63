//! Looks sorted rows up among sorted keys.

use bytemuck::{cast_slice, cast_slice_mut};
use crosslane_kernels::PROBE_SORTED;
use crosslane_runtime::Result;

use super::Shapes;
use super::hits::{RawHits, span_of};
use super::sink::Block;
use crate::Tuning;
use crate::gpu::{Family, Launcher, Length, Tile};
use crate::kernel::Instance;
use crate::merge::path::count_while;
use crate::morsel::typed;
use crate::order::Natural;
use crate::partition::gpu::RawTable;
use crate::row::{Payload, Word, cuda_word, with_type};

/// What a hit holds. Mirrors `Yield` in kernels/src/probe_sorted.cu.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Yield {
    /// The span of the key's copies.
    Spans,
    /// The same when the keys probe themselves, with only the first copy counted as found.
    Heads,
    /// The payload of the key's one row, or its position if there is no such column.
    Values,
}

#[derive(Clone, Copy)]
pub(super) struct Search {
    pub(super) order: Natural,
    pub(super) yields: Yield,
}

/// The device memory of a search.
pub(super) struct Addresses {
    pub(super) layout: &'static str,
    pub(super) input: RawTable,
    pub(super) length: Length,
    /// Of the input's first row.
    pub(super) position: u64,
    pub(super) keys: u64,
    pub(super) values: u64,
    pub(super) key_count: Length,
}

impl Search {
    pub(super) fn reads_values(self) -> bool {
        self.yields == Yield::Values
    }

    /// `build` is the keys, and perhaps their values. The block's first row has this position.
    pub(super) fn on_cpu(self, build: &[&[u8]], position: u64, block: Block) {
        let value_width = block.values.len() / block.found.len();
        with_type!(key K = self.order.width, {
            with_type!(payload V = value_width, self.find::<K, V>(build, position, block))
        });
    }

    fn find<K: Word, V: Payload>(self, build: &[&[u8]], position: u64, block: Block) {
        let (keys, values) = (typed::<K>(build[0]), build.get(1).map(|values| typed::<V>(values)));
        let (mut start, mut copies, mut before) = (0, 0, None);
        for (row, &key) in cast_slice::<u8, K>(block.keys).iter().enumerate() {
            if before.replace(key) != Some(key) {
                let (rest, rank) = (&keys[start + copies..], self.order.encode(key));
                start += copies + count_while(rest.len(), |index| self.order.encode(rest[index]) < rank);
                copies = count_while(keys.len() - start, |copy| keys[start + copy] == key);
            }
            block.found[row] =
                u8::from(copies > 0 && (self.yields != Yield::Heads || start as u64 == position + row as u64));
            if size_of::<V>() > 0 {
                cast_slice_mut(block.values)[row] = match values {
                    _ if self.yields != Yield::Values => V::narrow(span_of(start, copies)),
                    Some(values) if copies > 0 => values[start],
                    _ => V::narrow(start as u64),
                };
            }
        }
    }

    pub(super) fn launch(
        self,
        launcher: &mut Launcher,
        shapes: Shapes,
        at: Addresses,
        hits: RawHits,
        tuning: &Tuning,
    ) -> Result<()> {
        let tile = Tile::choose(Family::Lookup, shapes.probe.bytes(), launcher.hardware, tuning, |_, _| 0)?;
        let (order, yields) = (self.order.on_gpu().name, format!("{:?}", self.yields).to_uppercase());
        let (value, probe, layout) = (cuda_word(shapes.build.payload), shapes.probe.cuda_type(), at.layout);
        launcher.launch(
            Instance::new(PROBE_SORTED, format_args!("{order}, {yields}, {value}, {probe}, {layout}, {tile}")),
            tile.grid(tile.count(at.length.capacity())),
            &[&at.input, &at.length, &at.position, &at.keys, &at.values, &at.key_count, &hits],
        )
    }
}
