//! Replaces a column's values by codes, and keeps each value once.

use crosslane_runtime::{Result, require};
use foldhash::HashMap;
use rayon::prelude::*;

use super::element::text;
use super::{Bounds, Column, Element, Encoding, Frame, Statistics, Type};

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

/// One of the distinct values of a piece.
struct Entry<'a> {
    /// Settles most comparisons without a look at the value.
    prefix: u128,
    value: &'a [u8],
    piece: u32,
    code: u32,
}

impl Dictionary {
    /// Gives the dictionary of all these chunks, and the codes of each. It runs on the host.
    pub(crate) fn encode(data_type: &Type, chunks: &[Column], codes: Codes) -> Result<(Self, Vec<Column>)> {
        let chunks = chunks.par_iter().map(comparable).collect::<Result<Vec<_>>>()?;
        let mut numbered = Vec::from_iter(chunks.iter().map(|chunk| vec![0u32; chunk.rows]));
        let pieces = chunks.iter().zip(&mut numbered).flat_map(|(chunk, numbers)| {
            (0..).step_by(PIECE_ROWS).zip(numbers.chunks_mut(PIECE_ROWS)).map(move |(start, own)| (chunk, start, own))
        });
        let mut pieces = Vec::from_iter(pieces);
        let seed = foldhash::quality::RandomState::default();
        let local: Vec<_> = pieces.par_iter_mut().map(|(chunk, start, own)| number(chunk, *start, own)).collect();
        let entries = local.par_iter().enumerate().flat_map_iter(|(piece, values)| {
            let (chunk, seed) = (pieces[piece].0, &seed);
            values.iter().zip(0..).map(move |(&value, code)| Entry {
                prefix: prefix(chunk, value, codes, seed),
                value,
                piece: piece as u32,
                code,
            })
        });
        let mut entries: Vec<_> = entries.collect();
        // A short value is all in its prefix, unless that is a hash, and so need not be fetched.
        let is_whole = |entry: &Entry| codes == Codes::Sorted && entry.value.len() <= size_of::<u128>();
        let compare = |a: &Entry, b: &Entry| {
            let by_value =
                || if is_whole(a) && is_whole(b) { a.value.len().cmp(&b.value.len()) } else { a.value.cmp(b.value) };
            a.prefix.cmp(&b.prefix).then_with(by_value)
        };
        entries.par_sort_unstable_by(compare);

        let mut translations = Vec::from_iter(local.iter().map(|values| vec![0u32; values.len().max(1)]));
        let mut distinct = Vec::new();
        for equal in entries.chunk_by(|a, b| compare(a, b).is_eq()) {
            equal
                .iter()
                .for_each(|entry| translations[entry.piece as usize][entry.code as usize] = distinct.len() as u32);
            distinct.push(equal[0].value);
        }
        require!(u32::try_from(distinct.len()).is_ok(), "a dictionary holds fewer than 2^32 values");
        pieces.into_par_iter().zip(translations).for_each(|((.., own), translation)| {
            own.iter_mut().for_each(|code| *code = translation[*code as usize]);
        });

        let bounds = Bounds::new(0, distinct.len().saturating_sub(1) as i128);
        let coded = chunks.iter().zip(numbered).map(|(chunk, numbers)| Column {
            encoding: Encoding::Numbers(Frame::plain(4, bounds), numbers.into()),
            statistics: Statistics { bounds, distinct: distinct.len().min(chunk.rows) as u64, ..chunk.statistics },
            ..chunk.clone()
        });
        let encoding = match data_type.is_text_or_bytes() {
            true => text(distinct.iter().copied()),
            false => i128::store(distinct.iter().map(|value| bytemuck::pod_read_unaligned(value)).collect()).0,
        };
        let values = Column::measured(data_type.clone(), distinct.len(), encoding, None);
        Ok((Self { values, codes }, coded.collect()))
    }

    /// The plain column that some codes on the host stand for.
    pub(crate) fn decode(&self, codes: &Column) -> Result<Column> {
        let values = self.values.to_host()?;
        let rows = (0..codes.rows).map(|row| codes.is_valid(row).then(|| codes.number(row) as usize));
        let encoding = match values.data_type.is_text_or_bytes() {
            true => text(rows.map(|code| code.map_or(&[][..], |code| values.bytes(code)))),
            false => i128::store(rows.map(|code| code.map_or(0, |code| values.number(code))).collect()).0,
        };
        let statistics = Statistics { bounds: values.statistics.bounds, ..codes.statistics };
        Ok(Column { encoding, statistics, ..codes.clone() })
    }
}

/// The column on the host, in a form in which equal values have equal bytes whatever their chunk.
fn comparable(chunk: &Column) -> Result<Column> {
    let chunk = chunk.to_host()?;
    if chunk.data_type.is_text_or_bytes() {
        return Ok(chunk);
    }
    Ok(Column { encoding: i128::store((0..chunk.rows).map(|row| chunk.number(row)).collect()).0, ..chunk })
}

/// Numbers the values of the rows from `start` on in the order of their first appearance, and lists them.
fn number<'a>(chunk: &'a Column, start: usize, numbers: &mut [u32]) -> Vec<&'a [u8]> {
    let (mut known, mut values) = (HashMap::default(), Vec::new());
    for (row, number) in (start..).zip(numbers).filter(|(row, _)| chunk.is_valid(*row)) {
        *number = *known.entry(chunk.bytes(row)).or_insert_with_key(|&value| {
            values.push(value);
            values.len() as u32 - 1
        });
    }
    values
}

/// Where order does not matter a hash serves, which values that begin alike do not share.
fn prefix(chunk: &Column, value: &[u8], codes: Codes, seed: &impl std::hash::BuildHasher) -> u128 {
    if codes != Codes::Sorted {
        return seed.hash_one(value).into();
    }
    if !chunk.data_type.is_text_or_bytes() {
        return bytemuck::pod_read_unaligned::<u128>(value) ^ 1 << 127;
    }
    let mut first = [0; 16];
    first.iter_mut().zip(value).for_each(|(place, byte)| *place = *byte);
    u128::from_be_bytes(first)
}
