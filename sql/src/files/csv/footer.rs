//! Leaves out what stands below a file's rows.

use csv::StringRecord;

use super::header::{Header, is_blank};
use super::rows::line_of;
use super::{Cause, Dialect};

const TOTALS: &[&str] = &["total", "totals", "grand total", "sum"];

/// The text up to the footer. A last row that looks like one is refused, until `skip_footer` settles it.
pub(super) fn without_footer<'a>(text: &'a str, header: &Header, dialect: &Dialect) -> Result<&'a str, Cause> {
    let last_line = |end: usize| {
        let rows = text[header.end..end].trim_end_matches(is_blank(header.delimiter));
        header.end + rows.rfind(['\r', '\n']).map_or(0, |at| at + 1)
    };
    if let Some(lines) = dialect.footer_lines {
        let starts = std::iter::successors(Some(text.len()), |&end| (end > header.end).then(|| last_line(end)));
        return Ok(&text[..starts.take(lines.saturating_add(1)).last().unwrap_or(text.len())]);
    }
    let (start, mut record) = (last_line(text.len()), StringRecord::new());
    dialect.reader(&text[start..], header.delimiter).read_record(&mut record)?;
    match record.iter().map(str::trim).find(|cell| !cell.is_empty()) {
        Some(label) if TOTALS.iter().any(|word| word.eq_ignore_ascii_case(label.trim_end_matches(':'))) => {
            let remedy = "set `skip_footer` to 1 if it is a row of totals, or to 0 if it is data";
            Err(format!("line {} begins with `{label}`; {remedy}", line_of(text, start)).into())
        }
        _ => Ok(text),
    }
}
