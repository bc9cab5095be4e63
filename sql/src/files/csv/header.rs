//! Finds a file's delimiter and its header, below whatever stands above that.

use std::collections::HashSet;

use csv::StringRecord;

use super::rows::{filled, unpadded};
use super::{Cause, Dialect, Selection};
use crate::names::fold;

/// How far down a header is looked for.
const MOST_TITLE_ROWS: usize = 100;

pub(super) struct Header {
    pub(super) delimiter: u8,
    pub(super) names: Vec<String>,
    /// Whether its names stand between spaces, so that those around its cells are no part of them either.
    pub(super) is_padded: bool,
    /// Where the rows begin.
    pub(super) end: usize,
    /// Whether its last name has quotes that it does not need. A writer that quotes every cell spells a null `""`.
    pub(super) quotes_all: bool,
}

struct Candidate {
    delimiter: u8,
    record: StringRecord,
    end: usize,
}

impl Header {
    /// The header is the candidate that has most of the wanted names, under any delimiter. Of two such, it is
    /// one with several cells and no number, then the wider, and then the first.
    pub(super) fn find(text: &str, dialect: &Dialect, selection: &Selection) -> Result<Self, Cause> {
        let start: usize = lines(text).take(dialect.skipped_lines.unwrap_or(0)).map(str::len).sum();
        let rows = if dialect.has_header && dialect.skipped_lines.is_none() { MOST_TITLE_ROWS } else { 1 };
        let of_delimiter = |&delimiter| candidates(text, start, rows, dialect, delimiter);
        let candidates = Vec::from_iter(dialect.delimiters.iter().flat_map(of_delimiter));
        if !dialect.has_header {
            return Self::unnamed(&candidates, start);
        }
        let wanted = selection.folded_names();
        let merit = |Candidate { record, end, .. }: &&Candidate| {
            let found =
                HashSet::<_>::from_iter(record.iter().map(|name| fold(unpadded(name)))).intersection(&wanted).count();
            (found, filled(record) > 1 && !has_number(record), filled(record), std::cmp::Reverse(*end))
        };
        let Candidate { delimiter, record, end } =
            candidates.iter().rev().max_by_key(merit).ok_or("it has no header")?;
        let cells = Vec::from_iter(record.iter().take(filled(record)));
        let name = |(index, cell): (usize, &&str)| match unpadded(cell) {
            "" => unnamed(index),
            name => name.to_owned(),
        };
        let is_padded =
            cells.len() > 1 && cells.windows(2).all(|pair| pair[0].ends_with(' ') || pair[1].starts_with(' '));
        let quotes_all = cells.last().is_some_and(|name| {
            !name.contains(['"', '\n', '\r', char::from(*delimiter)])
                && text[..*end].trim_end().ends_with(&format!("\"{name}\""))
        });
        let mut below = dialect.reader(&text[*end..], *delimiter);
        below.records().take(dialect.rows_after_header.unwrap_or(0)).for_each(drop);
        let end = end + below.position().byte() as usize;
        Ok(Self {
            delimiter: *delimiter,
            names: cells.iter().enumerate().map(name).collect(),
            is_padded,
            end,
            quotes_all,
        })
    }

    /// With no names to go by, the delimiter is the one that the first row has.
    fn unnamed(first_rows: &[Candidate], end: usize) -> Result<Self, Cause> {
        let mut parted = first_rows.iter().filter(|row| row.record.len() > 1);
        let Candidate { delimiter, record, .. } = parted.next().or(first_rows.first()).ok_or("it has no rows")?;
        if let Some([first, second]) = parted.next().map(|other| [*delimiter, other.delimiter].map(char::from)) {
            return Err(format!("its cells could be parted by {first:?} or by {second:?}; set `delimiter`").into());
        }
        let names = (0..record.len()).map(unnamed).collect();
        Ok(Self { delimiter: *delimiter, names, is_padded: false, end, quotes_all: false })
    }
}

/// The rows that have only titles above them. A title is narrower than the header. Since a row with a number in
/// it is likely data, a title right above such a row has just one cell.
fn candidates(text: &str, start: usize, rows: usize, dialect: &Dialect, delimiter: u8) -> Vec<Candidate> {
    let (mut reader, mut record) = (dialect.reader(&text[start..], delimiter), StringRecord::new());
    let (mut found, mut seen, mut widest, mut previous_end) = (Vec::new(), 0, 0, start);
    while seen < rows && reader.read_record(&mut record).unwrap_or(false) {
        let (end, width @ 1..) = (start + reader.position().byte() as usize, filled(&record)) else { continue };
        let is_set_apart = seen > 0
            && lines(&text[previous_end - 1..]).nth(1).is_some_and(|line| line.chars().all(is_blank(delimiter)));
        let widest_title = if is_set_apart {
            (width - 1).max(1)
        } else {
            (width - 1).min(if has_number(&record) { 1 } else { width })
        };
        found.extend((widest <= widest_title).then(|| Candidate { delimiter, record: record.clone(), end }));
        (seen, widest, previous_end) = (seen + 1, widest.max(width), end);
    }
    found
}

fn has_number(record: &StringRecord) -> bool {
    record.iter().any(|cell| cell.trim().parse::<f64>().is_ok())
}

pub(super) fn is_blank(delimiter: u8) -> impl Fn(char) -> bool {
    move |letter| letter.is_whitespace() || letter == char::from(delimiter)
}

fn unnamed(index: usize) -> String {
    format!("column_{}", index + 1)
}

/// Each with its end, which is a line feed, a carriage return or both.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let end = rest.find(['\r', '\n']).map_or(rest.len(), |at| at + 1 + usize::from(rest[at..].starts_with("\r\n")));
        let (line, after) = rest.split_at(end);
        rest = after;
        Some(line).filter(|line| !line.is_empty())
    })
}
