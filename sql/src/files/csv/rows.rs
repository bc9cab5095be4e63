//! Goes through the rows below a header, in parallel.

use std::sync::OnceLock;

use csv::StringRecord;
use memchr::{memchr, memchr2, memchr2_iter, memchr3};
use rayon::prelude::*;

use super::header::Header;
use super::{Cause, Dialect};

const BLOCK_BYTES: usize = 1 << 20;

pub(super) struct Body<'a> {
    text: &'a str,
    header: &'a Header,
    dialect: &'a Dialect,
    /// Where each line ends. Every column of a wide file may cite a line, so they are counted only once.
    line_ends: OnceLock<Vec<usize>>,
}

pub(super) struct Row<'a> {
    record: &'a StringRecord,
    /// Which cells are `""`. It is empty if none is.
    empty_texts: &'a [bool],
    is_padded: bool,
    offset: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) text: &'a str,
    /// Whether it is `""`, which is a value in a column of text and a null in any other.
    pub(super) is_empty_text: bool,
    /// Of its row in the file.
    pub(super) offset: usize,
}

impl Row<'_> {
    pub(super) fn cell(&self, position: usize) -> Cell<'_> {
        let text = &self.record[position];
        let is_empty_text = self.empty_texts.get(position) == Some(&true);
        Cell { text: if self.is_padded { unpadded(text) } else { text }, is_empty_text, offset: self.offset }
    }
}

impl<'a> Body<'a> {
    pub(super) fn new(text: &'a str, header: &'a Header, dialect: &'a Dialect) -> Self {
        Self { text, header, dialect, line_ends: OnceLock::new() }
    }

    pub(super) fn delimiter(&self) -> u8 {
        self.header.delimiter
    }

    pub(super) fn line(&self, offset: usize) -> usize {
        let ends = self.line_ends.get_or_init(|| line_ends(self.text).collect());
        1 + ends.partition_point(|&end| end <= start_of_text(self.text, offset))
    }

    /// Folds the rows of each block into a state, and gives what becomes of those, in order.
    pub(super) fn each_block<S, T: Send>(
        &self,
        start: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Row) -> Result<(), String> + Sync,
        finish: impl Fn(S) -> Result<T, Cause> + Sync,
    ) -> Result<Vec<T>, Cause> {
        let block = |cuts: &[usize]| {
            let (mut state, mut record) = (start(), StringRecord::new());
            let mut reader = self.dialect.reader(&self.text[cuts[0]..cuts[1]], self.header.delimiter);
            while reader.read_record(&mut record).map_err(|error| (None, error.into()))? {
                let offset = cuts[0] + record.position().map_or(0, |position| position.byte() as usize);
                let empty_texts = &self.empty_texts(&record, offset);
                let row = Row { record: &record, empty_texts, is_padded: self.header.is_padded, offset };
                let added = self.is_data(&row).and_then(|is_data| if is_data { add(&mut state, row) } else { Ok(()) });
                added.map_err(|cause| (Some(offset), cause.into()))?;
            }
            finish(state).map_err(|cause| (None, cause))
        };
        let blocks: Vec<Result<T, (Option<usize>, Cause)>> = self.cuts()?.par_windows(2).map(block).collect();
        blocks.into_iter().collect::<Result<_, _>>().map_err(|(offset, cause)| match offset {
            Some(offset) => format!("line {} {cause}", self.line(offset)).into(),
            None => cause,
        })
    }

    /// The reader does not tell `""` from a cell with nothing in it, so this looks at the text of the row.
    fn empty_texts(&self, record: &StringRecord, offset: usize) -> Vec<bool> {
        let is_null = !self.dialect.has_quotes || self.header.quotes_all || self.dialect.nulls.contains(&String::new());
        if is_null || !record.iter().any(str::is_empty) {
            return Vec::new();
        }
        let mut rest = &self.text.as_bytes()[start_of_text(self.text, offset)..];
        let cell = |text: &str| {
            let quoted = rest.starts_with(b"\"").then(|| end_of_quotes(rest, 1)).flatten();
            rest = rest.get(quoted.unwrap_or(text.len())..).unwrap_or_default();
            rest = memchr3(self.delimiter(), b'\r', b'\n', rest).map_or(&[], |end| &rest[end + 1..]);
            quoted == Some(2)
        };
        record.iter().map(cell).collect()
    }

    /// Blank rows are none, and nor is the header where files were put end to end. A lone `""` is a row.
    fn is_data(&self, &Row { record, empty_texts, .. }: &Row) -> Result<bool, String> {
        let (names, filled) = (&self.header.names, filled(record));
        if filled == 0 && !(empty_texts.contains(&true) && record.len() >= names.len()) {
            return Ok(names.len() == 1 && record.len() == 1 && record[0].is_empty());
        }
        if record.len() < names.len() || filled > names.len() {
            let remedy = "if the file is whole, set `delimiter`, `skip_rows` or `skip_footer`";
            return Err(format!("has {} cells, and the header {}; {remedy}", record.len(), names.len()));
        }
        Ok(names.len() == 1 || names.iter().zip(record).any(|(name, cell)| name != unpadded(cell)))
    }

    /// The offsets that part the body into blocks of whole rows. It takes following the quotes, since a
    /// quoted cell may have lines of its own.
    fn cuts(&self) -> Result<Vec<usize>, Cause> {
        let (bytes, mut at) = (self.text.as_bytes(), self.header.end);
        let parts_cells = |byte: u8| [b'\n', b'\r', self.header.delimiter].contains(&byte);
        let mut cuts = vec![at];
        while at < bytes.len() {
            let quote =
                memchr(b'"', &bytes[at..]).filter(|_| self.dialect.has_quotes).map_or(bytes.len(), |found| at + found);
            while let from = at.max(cuts[cuts.len() - 1] + BLOCK_BYTES)
                && let Some(found) = bytes.get(from..quote).and_then(|unquoted| memchr2(b'\n', b'\r', unquoted))
            {
                cuts.push(from + found + 1);
            }
            at = quote + 1;
            if quote < bytes.len() && (quote == self.header.end || parts_cells(bytes[quote - 1])) {
                let after = |&end: &usize| bytes[end..].iter().find(|&&byte| byte != b' ' || parts_cells(byte));
                let remedy = "if the file is whole and its quotes are plain text, set `quote = false`";
                let fault = "opens a quote that does not close at the end of a cell";
                let end = end_of_quotes(bytes, at).filter(|end| after(end).is_none_or(|&byte| parts_cells(byte)));
                at = end.ok_or_else(|| format!("line {} {fault}; {remedy}", self.line(quote)))?;
            }
        }
        cuts.push(bytes.len());
        Ok(cuts)
    }
}

/// Just past the quote that closes a cell. Two in a row are one that is part of it.
fn end_of_quotes(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])? + 1;
        if bytes.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

/// The line of the first text from an offset on, counted from 1.
pub(super) fn line_of(text: &str, offset: usize) -> usize {
    1 + line_ends(&text[..start_of_text(text, offset)]).count()
}

fn start_of_text(text: &str, offset: usize) -> usize {
    text.len() - text[offset..].trim_start_matches(['\r', '\n']).len()
}

fn line_ends(text: &str) -> impl Iterator<Item = usize> {
    memchr2_iter(b'\r', b'\n', text.as_bytes()).filter(|&at| !text[at..].starts_with("\r\n")).map(|at| at + 1)
}

/// The cells up to the last that is not blank.
pub(super) fn filled(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// A reader leaves in the quotes that follow a space.
pub(super) fn unpadded(cell: &str) -> &str {
    let quoted = cell.trim().strip_prefix('"').and_then(|cell| cell.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(cell.trim())
}
