//! Replaces a column's values by codes, and keeps each value once.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use crosslane_runtime::{Result, require};
use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;

use super::element::text;
use super::{Bounds, Column, Element, Encoding, Frame, Table, Type, starts, typed, with_stored};
use crate::row::with_type;

/// The values that a column's codes stand for. They are text, or numbers of 16 bytes.
#[derive(Debug)]
pub(crate) struct Dictionary {
    pub(crate) values: Column,
    pub(crate) codes: Codes,
}

/// What the codes of a dictionary tell about its values. Each kind tells all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Codes {
    /// They are row numbers, and tell nothing.
    Positions,
    /// Equal values have equal codes.
    Distinct,
    /// The codes compare as the values do.
    Sorted,
}

/// A thread numbers the values of so many rows by itself, before those of all pieces are brought together.
const PIECE_ROWS: usize = 1 << 17;

/// The pieces' values are then split by their hashes into shards of about so many, whose tables fit a core's cache.
const SHARD_VALUES: usize = 1 << 15;
const MOST_SHARDS: usize = 256;

/// Waking other threads takes longer than going through fewer values does.
const FEWEST_SHARED: usize = 1 << 12;

/// Numbers values in the order of their first appearance.
struct Numbering<T> {
    known: HashMap<T, u32>,
    values: Vec<T>,
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    /// A table that grows hashes each of its values again.
    fn expecting(values: usize) -> Self {
        Self { known: HashMap::with_capacity(values), values: Vec::with_capacity(values) }
    }

    fn number(&mut self, value: T) -> u32 {
        *self.known.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

/// A value that is read only where its hash is another's, since a shard's values lie all over the column.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Hashed<'a, 'v> {
    hash: u32,
    value: &'a &'v [u8],
}

impl Hash for Hashed<'_, '_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

/// Gives the codes of each chunk's rows, and what `keep` makes of the distinct values. It runs on the host.
pub(crate) fn assign_codes<R>(
    data_type: &Type,
    chunks: &[Column],
    codes: Codes,
    keep: impl FnOnce(&[&[u8]]) -> R,
) -> Result<(Vec<Vec<u32>>, R)> {
    let chunks = chunks.par_iter().map(comparable).collect::<Result<Vec<_>>>()?;
    let mut numbered = Vec::from_iter(chunks.iter().map(|chunk| vec![0u32; chunk.rows]));
    let pieces = chunks.iter().zip(&mut numbered).flat_map(|(chunk, numbers)| {
        (0..).step_by(PIECE_ROWS).zip(numbers.chunks_mut(PIECE_ROWS)).map(move |(start, own)| (chunk, start, own))
    });
    let mut pieces = Vec::from_iter(pieces);
    let local: Vec<_> = pieces.par_iter_mut().map(|(chunk, start, own)| number(chunk, *start, own)).collect();
    let (mut distinct, mut translations) = unite(&local)?;
    if codes == Codes::Sorted {
        let ranks = sort(&mut distinct, data_type);
        translations.par_iter_mut().for_each(|codes| codes.iter_mut().for_each(|code| *code = ranks[*code as usize]));
    }
    pieces.into_par_iter().zip(translations).for_each(|((.., own), translation)| {
        // A piece of nulls alone has no values.
        own.iter_mut().for_each(|code| *code = translation.get(*code as usize).copied().unwrap_or(0));
    });
    Ok((numbered, keep(&distinct)))
}

impl Dictionary {
    /// Gives the dictionary of all these chunks, and the codes of each. It runs on the host.
    pub(crate) fn encode(data_type: &Type, chunks: &[Column], codes: Codes) -> Result<(Self, Vec<Column>)> {
        let (numbered, values) = assign_codes(data_type, chunks, codes, |distinct| {
            let encoding = match data_type.is_text_or_bytes() {
                true => text(distinct.iter().copied()),
                false => i128::store(distinct.iter().map(|value| bytemuck::pod_read_unaligned(value)).collect()).0,
            };
            Column::measured(data_type.clone(), distinct.len(), encoding, None)
        })?;
        let bounds = Bounds::new(0, values.rows.saturating_sub(1) as i128);
        let coded = |(chunk, numbers): (&Column, Vec<u32>)| {
            let mut coded = chunk.encoded_as(Encoding::Numbers(Frame::plain(4, bounds), numbers.into()), bounds);
            coded.statistics.distinct = values.rows.min(chunk.rows) as u64;
            coded.to_host()
        };
        let coded = chunks.iter().zip(numbered).map(coded).collect::<Result<_>>()?;
        Ok((Self { values, codes }, coded))
    }

    /// The plain column that some codes on the host stand for.
    pub(crate) fn decode(&self, codes: &Column) -> Result<Column> {
        let values = self.values.to_host()?;
        let (code, bytes, number) = (codes.numbers(), values.byte_strings(), values.numbers());
        let rows = (0..codes.rows).map(|row| codes.is_valid(row).then(|| code(row) as usize));
        let encoding = match values.data_type.is_text_or_bytes() {
            true => text(rows.map(|code| code.map_or(&[][..], bytes))),
            false => i128::store(rows.map(|code| code.map_or(0, number)).collect()).0,
        };
        Ok(codes.encoded_as(encoding, values.statistics.bounds))
    }

    /// Gives one column of some tables the same dictionary in all, or else none in any. Small ones are merged.
    pub(super) fn share(tables: &mut [Table], column: usize) -> Result<Option<Arc<Self>>> {
        let own = Vec::from_iter(tables.iter().map(|table| table.fields[column].dictionary.clone()));
        if own.iter().all(|it| it.as_ref().map(Arc::as_ptr) == own[0].as_ref().map(Arc::as_ptr)) {
            return Ok(own.into_iter().next().flatten());
        }
        let values = own.iter().map(|it| Some(it.as_ref()?.values.clone())).collect::<Option<Vec<_>>>();
        let rows = tables.iter().map(Table::rows).sum::<u64>() as usize;
        let Some(values) = values.filter(|all| Self::pays(all.iter().map(Column::len).sum(), rows)) else {
            return tables.par_iter_mut().try_for_each(|table| table.decode(column)).map(|()| None);
        };
        let (merged, translations) = Self::encode(&values[0].data_type, &values, Codes::Sorted)?;
        let merged = Arc::new(merged);
        tables.par_iter_mut().zip(translations).try_for_each(|(table, translation)| {
            table.fields[column].dictionary = Some(merged.clone());
            table.chunks.par_iter_mut().try_for_each(|chunk| merged.translate(&mut chunk.columns[column], &translation))
        })?;
        Ok(Some(merged))
    }

    /// Whether so many rows are better left as codes for so many values.
    pub(super) fn pays(values: usize, rows: usize) -> bool {
        (1..=rows / 4).contains(&values)
    }

    /// Replaces the codes of another dictionary by its own. [`Dictionary::encode`] gave the `translation` of that one's values.
    pub(super) fn translate(&self, codes: &mut Column, translation: &Column) -> Result<()> {
        let own = typed::<u32>(translation.encoding.parts().next().expect("codes have a part").host());
        if own.iter().copied().eq(0..own.len() as u32) {
            return Ok(());
        }
        let (old, bounds) = (codes.to_host()?, Bounds::new(0, self.values.rows as i128 - 1));
        let Encoding::Numbers(frame, bytes) = &old.encoding else { unreachable!("codes are numbers") };
        // The code of a null may be any number.
        let new = |code: usize| own.get(code.wrapping_add(frame.base as usize)).copied().unwrap_or(0);
        let bytes = with_stored!(
            Old = frame,
            with_type!(New = bounds.width(), {
            Vec::from_iter(typed::<Old>(bytes.host()).iter().map(|&code| new(code as usize) as New)).into()
        }, 1 => u8, 2 => u16, _ => u32)
        );
        *codes = old.encoded_as(Encoding::Numbers(Frame::plain(bounds.width(), bounds), bytes), bounds);
        codes.statistics.looks_sorted = false;
        Ok(())
    }
}

/// The column on the host, in a form in which equal values have equal bytes whatever their chunk.
fn comparable(chunk: &Column) -> Result<Column> {
    let chunk = chunk.to_host()?;
    if chunk.data_type.is_text_or_bytes() {
        return Ok(chunk);
    }
    Ok(chunk.encoded_as(i128::store((0..chunk.rows).map(chunk.numbers()).collect()).0, chunk.statistics.bounds))
}

/// Numbers the values of the rows from `start` on, and lists them. If few seem to repeat, it does not look for those.
fn number<'a>(chunk: &'a Column, start: usize, numbers: &mut [u32]) -> Vec<&'a [u8]> {
    let (distinct, count, bytes) = (chunk.statistics.distinct as usize, numbers.len(), chunk.byte_strings());
    let rows = (start..).zip(numbers).filter(|(row, _)| chunk.is_valid(*row));
    if distinct > chunk.rows / 2 {
        let mut values = Vec::with_capacity(count);
        for (row, number) in rows {
            *number = values.len() as u32;
            values.push(bytes(row));
        }
        return values;
    }
    let mut numbering = Numbering::expecting(distinct.min(count));
    rows.for_each(|(row, number)| *number = numbering.number(bytes(row)));
    numbering.values
}

/// For each of a piece's own numbers, the code of that value.
type Translation = Vec<u32>;

/// The distinct values of all pieces.
fn unite<'a>(pieces: &[Vec<&'a [u8]>]) -> Result<(Vec<&'a [u8]>, Vec<Translation>)> {
    let shards = (pieces.iter().map(Vec::len).sum::<usize>() / SHARD_VALUES).clamp(1, MOST_SHARDS);
    let seed = foldhash::quality::RandomState::default();
    let split = |values: &Vec<&[u8]>| {
        let mut members = Vec::from_iter((0..shards).map(|_| Vec::with_capacity(values.len() / shards * 9 / 8)));
        for (hash, own) in values.iter().map(|value| seed.hash_one(value)).zip(0u32..) {
            members[(((hash >> 32) * shards as u64) >> 32) as usize].push((own, hash as u32));
        }
        members
    };
    let members: Vec<_> = pieces.par_iter().map(split).collect();
    let number_shard = |shard: usize| {
        let mut numbering =
            Numbering::expecting(members.iter().map(|piece| piece[shard].len()).sum::<usize>().min(2 * SHARD_VALUES));
        let numbers = pieces.iter().zip(&members).map(|(values, members)| {
            Vec::from_iter(
                members[shard]
                    .iter()
                    .map(|&(own, hash)| numbering.number(Hashed { hash, value: &values[own as usize] })),
            )
        });
        (Vec::from_iter(numbers), Vec::from_iter(numbering.values.iter().map(|it| *it.value)))
    };
    let (numbers, values): (Vec<_>, Vec<_>) = (0..shards).into_par_iter().map(number_shard).unzip();
    let first_codes = starts(values.iter().map(Vec::len));
    require!(u32::try_from(first_codes[shards]).is_ok(), "a dictionary holds fewer than 2^32 values");
    let translate = |piece: usize| {
        let mut translation = vec![0; pieces[piece].len()];
        for shard in 0..shards {
            for (&(own, _), number) in members[piece][shard].iter().zip(&numbers[shard][piece]) {
                translation[own as usize] = first_codes[shard] as u32 + number;
            }
        }
        translation
    };
    Ok((values.concat(), (0..pieces.len()).into_par_iter().map(translate).collect()))
}

/// Sorts distinct values, and gives the new place of each.
fn sort(values: &mut Vec<&[u8]>, data_type: &Type) -> Vec<u32> {
    // This settles most comparisons without a look at the value.
    let prefix = |value: &[u8]| {
        if !data_type.is_text_or_bytes() {
            return bytemuck::pod_read_unaligned::<u128>(value) ^ 1 << 127;
        }
        let mut first = [0; 16];
        first.iter_mut().zip(value).for_each(|(place, byte)| *place = *byte);
        u128::from_be_bytes(first)
    };
    let mut order: Vec<_> =
        values.par_iter().with_min_len(FEWEST_SHARED).enumerate().map(|(code, value)| (prefix(value), code)).collect();
    order.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| values[a.1].cmp(values[b.1])));
    let mut ranks = vec![0; values.len()];
    order.iter().zip(0..).for_each(|(&(_, code), rank)| ranks[code] = rank);
    *values = order.par_iter().with_min_len(FEWEST_SHARED).map(|&(_, code)| values[code]).collect();
    ranks
}
