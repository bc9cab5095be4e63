//! Copies a table into chosen memory, in large chunks and perhaps encoded.

use std::ops::Range;
use std::sync::Arc;

use crosslane_runtime::memory::{Buffer, Memory, Placement};
use crosslane_runtime::{Result, Runtime};
use rayon::prelude::*;

use super::encoding::{count_ones, typed, typed_mut, widen, with_stored};
use super::{
    Bits, Bounds, Bytes, Chunk, Codes, Column, Dictionary, Encoding, Field, Frame, Statistics, Table, Type, Zones,
};
use crate::InstructionSet;
use crate::cpu::{Isa, Vectorised};

/// With more values, a dictionary's codes would take over two bytes, and its look-ups would miss the caches.
const MOST_DICTIONARY_VALUES: u64 = 1 << 16;

/// A thread copies so many rows at a time.
const PIECE_ROWS: usize = 1 << 18;

/// So many pieces at a time pass through the host's memory on their way to a GPU's.
const STAGED_PIECES: usize = 32;

/// Where and how [`Table::store`] puts a table.
#[derive(Clone, Debug)]
pub struct Storage {
    placement: Placement,
    chunks: usize,
    encodes: bool,
}

impl Storage {
    /// One encoded chunk in this memory.
    pub fn new(placement: Placement) -> Self {
        Self { placement, chunks: 1, encodes: true }
    }

    /// Splits the rows into so many chunks.
    pub fn chunks(self, chunks: usize) -> Self {
        Self { chunks: chunks.max(1), ..self }
    }

    /// Whether whole numbers are stored in the fewest bytes that hold them, and text with few distinct values as the
    /// codes of a dictionary. Without this, columns are plain, as in Arrow.
    pub fn encode(self, encodes: bool) -> Self {
        Self { encodes, ..self }
    }
}

impl Table {
    /// A copy in other memory. Dictionaries stay on the host.
    ///
    /// ```
    /// use crosslane_operators::query::{Column, Storage, Table};
    /// use crosslane_operators::runtime::{Runtime, memory::Placement};
    ///
    /// let years = Table::new([("year", Column::new(1990..2030i64))])?;
    /// let stored = years.store(&Runtime::new()?, &Storage::new(Placement::pageable()))?;
    /// assert_eq!((years.bytes(), stored.bytes()), (320, 40));
    /// # Ok::<(), crosslane_operators::Error>(())
    /// ```
    pub fn store(&self, runtime: &Runtime, storage: &Storage) -> Result<Self> {
        // This settles which node is the local one, before other threads allocate.
        let placement = &runtime.buffer::<u8>(0, &storage.placement)?.placement().clone();
        let store = |index| -> Result<(Field, Vec<Column>)> {
            let column = self.select([index]).to_host()?;
            let column = if storage.encodes { column.with_small_dictionary()? } else { column.decoded()? };
            let (field, bounds) = (&column.fields[0], column.statistics(0).bounds);
            let frame = match &field.data_type {
                data_type if storage.encodes && !data_type.is_float() => Frame::narrowest(bounds),
                data_type if data_type.bounds().contains(bounds) => Frame::plain(data_type.width(), data_type.bounds()),
                _ => Frame::plain(16, bounds),
            };
            let chunk = |chunk: usize| {
                let [start, end] = [chunk, chunk + 1].map(|chunk| self.rows() * chunk as u64 / storage.chunks as u64);
                concatenate(runtime, &column.slice(start..end)?, frame, placement)
            };
            Ok((field.clone(), (0..storage.chunks).map(chunk).collect::<Result<_>>()?))
        };
        let stored: Vec<_> = (0..self.fields.len()).into_par_iter().map(store).collect::<Result<_>>()?;
        let chunk = |chunk: usize| {
            let columns = Vec::from_iter(stored.iter().map(|(_, chunks)| chunks[chunk].clone()));
            Chunk { rows: columns[0].rows, columns }
        };
        let chunks = if stored.is_empty() { self.chunks.clone() } else { (0..storage.chunks).map(chunk).collect() };
        Ok(Self::of_chunks(stored.into_iter().map(|(field, _)| field).collect(), chunks))
    }

    /// The same chunks, in which whole numbers on the host take the fewest bytes that hold them.
    pub(crate) fn narrowed(mut self, runtime: &Runtime) -> Result<Self> {
        for column in self.chunks.iter_mut().flat_map(|chunk| &mut chunk.columns) {
            let frame = Frame::narrowest(column.statistics.bounds);
            if matches!(&column.encoding, Encoding::Numbers(own, bytes) if own.width > frame.width && bytes.is_on_host())
                && !column.data_type.is_float()
            {
                let mut narrow = runtime.buffer::<u8>(column.rows * frame.width, &Placement::pageable())?;
                convert(column, frame, narrow.as_mut_slice()?);
                column.encoding = Encoding::Numbers(frame, narrow.into());
            }
        }
        Ok(self)
    }

    /// The same rows in at most one chunk. Several are joined in this memory of the host.
    pub(crate) fn contiguous(&self, runtime: &Runtime, host: &Placement) -> Result<Self> {
        if self.chunks.len() <= 1 {
            return Ok(self.clone());
        }
        let join = |index: usize| {
            let mut frames = self.column(index).map(|column| match column.encoding {
                Encoding::Numbers(frame, _) => Some(frame),
                _ => None,
            });
            let shared = frames.next().flatten().filter(|&first| frames.all(|frame| frame == Some(first)));
            let frame = shared.unwrap_or_else(|| Frame::narrowest(self.statistics(index).bounds));
            concatenate(runtime, &self.select([index]).bring_to(runtime, host)?, frame, host)
        };
        let columns = (0..self.fields.len()).into_par_iter().map(join).collect::<Result<_>>()?;
        Ok(Self::of_chunks(self.fields.clone(), vec![Chunk { rows: self.rows() as usize, columns }]))
    }

    /// Its one column as codes, if that is text with few distinct values.
    fn with_small_dictionary(self) -> Result<Self> {
        let most = MOST_DICTIONARY_VALUES.min(self.rows() / 2);
        let is_small = |distinct: u64| distinct <= most;
        let is_kept = |it: &Dictionary| it.codes == Codes::Sorted && is_small(it.values.rows as u64);
        if self.fields[0].dictionary.as_deref().is_some_and(is_kept) {
            return Ok(self);
        }
        let plain = self.decoded()?;
        if !plain.fields[0].data_type.is_text_or_bytes() || !is_small(plain.statistics(0).distinct) {
            return Ok(plain);
        }
        let encoded = plain.with_dictionary(0, Codes::Sorted)?;
        let values = encoded.fields[0].dictionary.as_ref().map_or(0, |dictionary| dictionary.values.rows);
        Ok(if is_small(values as u64) { encoded } else { plain })
    }

    /// The same rows, with codes in place of one plain column.
    pub(crate) fn with_dictionary(&self, column: usize, codes: Codes) -> Result<Self> {
        let (dictionary, coded) =
            Dictionary::encode(&self.fields[column].data_type, &Vec::from_iter(self.column(column).cloned()), codes)?;
        let mut table = self.clone();
        table.fields[column].dictionary = Some(Arc::new(dictionary));
        table.chunks.iter_mut().zip(coded).for_each(|(chunk, codes)| chunk.columns[column] = codes);
        Ok(table)
    }
}

/// Joins the chunks of a table's one column, which must be on the host. Numbers go into the `frame`.
pub(crate) fn concatenate(runtime: &Runtime, table: &Table, frame: Frame, placement: &Placement) -> Result<Column> {
    let (field, rows) = (&table.fields[0], table.rows() as usize);
    let mut pieces = Vec::new();
    for column in table.column(0) {
        for start in (0..column.rows).step_by(PIECE_ROWS) {
            pieces.push(column.slice(start..column.rows.min(start + PIECE_ROWS))?);
        }
    }
    let target = Target { runtime, placement, pieces: &pieces };
    let place = |bits: Bits| bits.bytes.copy_to(runtime, placement).map(Bits::new);
    let encoding = match &field.data_type {
        Type::Boolean => {
            let truths = pieces.iter().flat_map(|piece| (0..piece.rows).map(piece.numbers()).map(|truth| truth != 0));
            Encoding::Bits(place(Bits::collect(truths))?)
        }
        data_type if data_type.is_text_or_bytes() && field.dictionary.is_none() => target.text()?,
        _ => {
            let bytes = target.fill(0, |piece| piece.rows * frame.width, |_, piece, to| convert(piece, frame, to));
            Encoding::Numbers(frame, bytes?)
        }
    };
    // A slice knows only a bound on its nulls.
    let may_have_nulls = pieces.iter().any(|piece| piece.validity.is_some());
    let validity =
        may_have_nulls.then(|| Bits::concatenate(pieces.iter().map(|piece| (piece.validity.as_ref(), piece.rows))));
    let nulls = validity.as_ref().map_or(0, |bits| rows - count_ones(bits));
    let statistics = Statistics { rows: rows as u64, nulls: nulls as u64, ..table.statistics(0) };
    let validity = validity.filter(|_| nulls > 0).map(|bits| place(Bits::new(bits))).transpose()?;
    let zones = Zones::new(zones(&pieces, rows), statistics.bounds);
    Ok(Column { data_type: field.data_type.clone(), rows, encoding, validity, statistics, zones })
}

/// Joins some ranges of memory in one buffer. A single one that is in place and unshared is not copied.
pub(crate) fn end_to_end(mut parts: Vec<Bytes>, runtime: &Runtime, placement: &Placement) -> Result<Buffer<u8>> {
    /// A thread copies so many bytes at a time.
    const PIECE_BYTES: usize = 1 << 20;
    let place = |it: &Placement| (it.memory, (it.memory != Memory::Pageable).then_some(it.gpu));
    if matches!(&parts[..], [only] if place(only.view().placement()) == place(placement)) {
        match parts.remove(0).into_buffer() {
            Ok(own) => return Ok(own),
            Err(shared) => parts.push(shared),
        }
    }
    let (mut whole, mut start) = (runtime.buffer(parts.iter().map(Bytes::len).sum(), placement)?, 0);
    if parts.iter().all(Bytes::is_on_host)
        && let Ok(mut rest) = whole.as_mut_slice()
    {
        let pieces = parts.iter().flat_map(|part| part.host().chunks(PIECE_BYTES));
        let pieces = Vec::from_iter(pieces.filter_map(|piece| Some((piece, rest.split_off_mut(..piece.len())?))));
        pieces.into_par_iter().for_each(|(piece, target)| target.copy_from_slice(piece));
        return Ok(whole);
    }
    for part in &parts {
        whole.write(start, part.view())?;
        start += part.len();
    }
    Ok(whole)
}

/// The bounds of each zone of so many rows, from those of the pieces that it overlaps.
fn zones(pieces: &[Column], rows: usize) -> Vec<Bounds> {
    let starts = super::starts(pieces.iter().map(Column::len));
    let bounds = |zone: Range<usize>| {
        let [first, end] = [zone.start + 1, zone.end].map(|row| starts.partition_point(|&start| start < row));
        pieces[first - 1..end].iter().map(|piece| piece.statistics.bounds).reduce(Bounds::union)
    };
    Zones::of_rows(rows).filter_map(bounds).collect()
}

/// Writes the numbers of a column on the host in another frame.
pub(crate) fn convert(column: &Column, frame: Frame, target: &mut [u8]) {
    match &column.encoding {
        Encoding::Numbers(own, bytes) if *own == frame => target.copy_from_slice(bytes.host()),
        Encoding::Numbers(own, bytes) => {
            InstructionSet::detect().run(Reframe { from: (*own, bytes.host()), to: (frame, target) });
        }
        _ => with_stored!(T = frame, {
            let numbers = typed_mut::<T>(target).iter_mut().zip((0..column.rows).map(column.numbers()));
            numbers.for_each(|(to, number)| *to = number.wrapping_sub(frame.base) as T);
        }),
    }
}

/// The plainest instruction set has no vector instructions that narrow most widths.
struct Reframe<'a> {
    from: (Frame, &'a [u8]),
    to: (Frame, &'a mut [u8]),
}

impl Vectorised for Reframe<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Isa) {
        let Self { from: (own, stored), to: (frame, target) } = self;
        with_stored!(T = frame, {
            let (numbers, shift) = (typed_mut::<T>(target), own.base.wrapping_sub(frame.base) as T);
            with_stored!(Own = own, {
                for (to, &from) in numbers.iter_mut().zip(typed::<Own>(stored)) {
                    *to = shift.wrapping_add(widen(from) as T);
                }
            })
        })
    }
}

struct Target<'a> {
    runtime: &'a Runtime,
    placement: &'a Placement,
    pieces: &'a [Column],
}

impl Target<'_> {
    /// A buffer of so many zeros, followed by what each piece writes.
    fn fill(
        &self,
        zeros: usize,
        size: impl Fn(&Column) -> usize,
        write: impl Fn(usize, &Column, &mut [u8]) + Sync,
    ) -> Result<Bytes> {
        let starts = super::starts(std::iter::once(zeros).chain(self.pieces.iter().map(&size)));
        let write_all = |pieces: Range<usize>, mut rest: &mut [u8]| {
            let parts = pieces.filter_map(|index| Some((index, rest.split_off_mut(..size(&self.pieces[index]))?)));
            Vec::from_iter(parts).into_par_iter().for_each(|(index, part)| write(index, &self.pieces[index], part));
        };
        let (count, mut buffer) = (self.pieces.len(), self.runtime.buffer(starts[starts.len() - 1], self.placement)?);
        buffer.write(0, &vec![0; zeros][..])?;
        if let Ok(all) = buffer.as_mut_slice() {
            write_all(0..count, &mut all[zeros..]);
            return Ok(buffer.into());
        }
        for first in (0..count).step_by(STAGED_PIECES) {
            let end = count.min(first + STAGED_PIECES);
            let mut staged = self.runtime.buffer(starts[end + 1] - starts[first + 1], &Placement::pageable())?;
            write_all(first..end, staged.as_mut_slice()?);
            buffer.write(starts[first + 1], &staged)?;
        }
        Ok(buffer.into())
    }

    fn text(&self) -> Result<Encoding> {
        fn heap_of(piece: &Column) -> &[u8] {
            piece.encoding.parts().last().map_or(&[], Bytes::host)
        }
        let starts = crate::table::starts(self.pieces.iter().map(|piece| heap_of(piece).len()));
        let offset_width = if i32::try_from(starts[self.pieces.len()]).is_ok() { 4 } else { 8 };
        let write_ends = |index: usize, piece: &Column, ends: &mut [u8]| {
            let texts = (0..piece.rows).map(piece.byte_strings());
            ends.chunks_exact_mut(offset_width).zip(texts).fold(starts[index], |start, (place, text)| {
                let end = start + text.len();
                place.copy_from_slice(&end.to_le_bytes()[..offset_width]);
                end
            });
        };
        Ok(Encoding::Text {
            offset_width,
            offsets: self.fill(offset_width, |piece| piece.rows * offset_width, write_ends)?,
            heap: self.fill(0, |piece| heap_of(piece).len(), |_, piece, to| to.copy_from_slice(heap_of(piece)))?,
        })
    }
}
