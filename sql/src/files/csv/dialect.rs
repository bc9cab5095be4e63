//! How a file of text is read.

use arrow_schema::DataType;

/// A type that the user gives a column.
#[derive(Clone, Debug, PartialEq)]
pub enum Declared {
    /// Text, a boolean, a date, or an integer or a float of 32 or 64 bits.
    Exactly(DataType),
    /// With as many places as its cells need.
    Decimal,
    /// With a zone if its cells have one.
    Timestamp,
}

/// What the user says of a CSV or TSV file. What is left at its default is found from the file.
#[derive(Clone, Debug)]
pub struct Dialect {
    /// Those that it may have, the likeliest first.
    pub delimiters: Vec<u8>,
    /// Without one, its columns are named `column_1` and so on.
    pub has_header: bool,
    /// The lines above its header.
    pub skipped_lines: Option<usize>,
    /// The rows between its header and its data, such as one of units.
    pub rows_after_header: Option<usize>,
    /// The lines below its data.
    pub footer_lines: Option<usize>,
    /// Whether a `"` can enclose a cell.
    pub has_quotes: bool,
    /// What is null in every column, beside an empty cell.
    pub nulls: Vec<String>,
    /// The types of some columns, by name.
    pub types: Vec<(String, Declared)>,
    /// A point or a comma.
    pub decimal_mark: Option<char>,
    /// A pattern of strftime.
    pub date_format: Option<String>,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            delimiters: b",;\t|".to_vec(),
            has_header: true,
            skipped_lines: None,
            rows_after_header: None,
            footer_lines: None,
            has_quotes: true,
            nulls: Vec::new(),
            types: Vec::new(),
            decimal_mark: None,
            date_format: None,
        }
    }
}

impl Dialect {
    /// With the delimiter that the file's name suggests as the likeliest.
    pub(in crate::files) fn usually_parted_by(&self, usual: u8) -> Self {
        let mut dialect = self.clone();
        dialect.delimiters.sort_by_key(|&delimiter| delimiter != usual);
        dialect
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
