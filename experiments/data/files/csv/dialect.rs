//! The keys that settle how a file of text is read.

use arrow_schema::DataType;

use crate::config::Keys;
use crate::failure::Result;

/// A type that `types` gives a column.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Declared {
    Exactly(DataType),
    /// With as many places as its cells need.
    Decimal,
    /// With a zone if its cells have one.
    Timestamp,
}

const TYPES: &[(&str, Declared)] = &[
    ("text", Declared::Exactly(DataType::Utf8)),
    ("i32", Declared::Exactly(DataType::Int32)),
    ("u32", Declared::Exactly(DataType::UInt32)),
    ("i64", Declared::Exactly(DataType::Int64)),
    ("u64", Declared::Exactly(DataType::UInt64)),
    ("f32", Declared::Exactly(DataType::Float32)),
    ("f64", Declared::Exactly(DataType::Float64)),
    ("decimal", Declared::Decimal),
    ("date", Declared::Exactly(DataType::Date32)),
    ("timestamp", Declared::Timestamp),
    ("bool", Declared::Exactly(DataType::Boolean)),
    ("string", Declared::Exactly(DataType::Utf8)),
];

pub(in super::super) struct Dialect {
    /// Those that it may have, the likeliest first.
    pub(super) delimiters: Vec<u8>,
    pub(super) has_header: bool,
    pub(super) skipped_lines: Option<usize>,
    pub(super) rows_after_header: Option<usize>,
    pub(super) footer_lines: Option<usize>,
    pub(super) has_quotes: bool,
    /// What is null in every column, beside an empty cell.
    pub(super) nulls: Vec<String>,
    pub(super) types: Vec<(String, Declared)>,
    pub(super) decimal_mark: Option<char>,
    pub(super) date_format: Option<String>,
}

impl Dialect {
    pub(in super::super) fn parse(keys: &Keys, usual_delimiter: u8) -> Result<Self> {
        let delimiters = match keys.get::<String>("delimiter")?.as_deref().map(str::as_bytes) {
            None => {
                [vec![usual_delimiter], b",;\t|".iter().copied().filter(|&it| it != usual_delimiter).collect()].concat()
            }
            Some(b"\\t" | b"tab") => vec![b'\t'],
            Some(&[only]) if !b"\"\r\n".contains(&only) => vec![only],
            Some(_) => return Err(keys.error("delimiter", "must be one ASCII character, such as \";\" or \"\\t\"")),
        };
        let mut types = Vec::new();
        if let Some(declared) = keys.table("types")? {
            for (name, _) in declared.node.entries() {
                types.extend(declared.choice(name, TYPES)?.map(|kind| (name.clone(), kind)));
            }
        }
        let date_format = keys.get::<String>("date_format")?;
        if date_format.as_deref().is_some_and(|format| chrono::format::StrftimeItems::new(format).parse().is_err()) {
            return Err(keys.error("date_format", "must be a pattern of strftime, such as \"%d/%m/%Y\""));
        }
        Ok(Self {
            delimiters,
            has_header: keys.get("header")?.unwrap_or(true),
            skipped_lines: keys.get("skip_rows")?,
            rows_after_header: keys.get("skip_after_header")?,
            footer_lines: keys.get("skip_footer")?,
            has_quotes: keys.get("quote")?.unwrap_or(true),
            nulls: keys.get("null")?.unwrap_or_default(),
            types,
            decimal_mark: keys.choice("decimal", &[(".", '.'), (",", ',')])?,
            date_format,
        })
    }

    pub(super) fn is_null(&self, cell: &str) -> bool {
        cell.is_empty() || self.nulls.iter().any(|null| null == cell.trim())
    }

    pub(super) fn reader<'a>(&self, text: &'a str, delimiter: u8) -> csv::Reader<&'a [u8]> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(self.has_quotes).has_headers(false).flexible(true);
        builder.from_reader(text.as_bytes())
    }
}
