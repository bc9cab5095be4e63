//! Settles a column's type from all of its cells.
//!
//! Every spelling is a candidate until a cell rules it out. A column that has none is text. So is one that
//! could be read in two ways, which loses nothing, unless it is a key: that is refused.

use std::borrow::Cow;

use arrow_schema::{DataType, TimeUnit};

use super::Column;
use super::dialect::{Declared, Dialect};
use super::rows::{Body, Cell};
use super::spelling::{ISO_DATE, OTHER_DATES, Spelling, Traits, is_printed_float};

/// Null beside numbers or dates. Beside text, or alone, it may be Namibia.
const NOT_AVAILABLE: &str = "NA";

/// These may mean null too, but it takes the key `null` to say so.
const LIKELY_NULLS: &[&str] = &["null", "n/a", "#n/a", "na", "<na>", "none", "nil", "nat", "\\n", "-", "--", "?", "."];

const MOST_DIGITS: usize = 38;
const SHORTEST_PHONE_NUMBER: usize = 7;
/// So many rows of text between the header and the numbers may be units or descriptions.
const MOST_UNIT_ROWS: usize = 3;

pub(super) struct Survey<'a> {
    dialect: &'a Dialect,
    declared: Option<Declared>,
    candidates: Vec<Candidate>,
    /// The cells that are neither null nor like it.
    values: usize,
    likely_null: Option<Example>,
    has_empty_text: bool,
}

#[derive(Default)]
struct Candidate {
    spelling: Spelling,
    traits: Traits,
    /// The cell that best shows why the column has its type.
    fit: Option<Example>,
    misfit: Option<Example>,
    /// The misfits, as long as all of them come before the first fit.
    unit_rows: usize,
}

/// A cell to cite in a message. Of several, the first of the highest rank is kept.
struct Example {
    text: String,
    offset: usize,
    rank: usize,
}

/// How a column's cells become values.
pub(super) struct Reading {
    spelling: Option<Spelling>,
    pub(super) data_type: DataType,
}

impl Example {
    fn offer(kept: &mut Option<Self>, Cell { text, offset, .. }: Cell, rank: usize) {
        if kept.as_ref().is_none_or(|kept| kept.rank < rank) {
            *kept = Some(Self { text: text.trim().chars().take(40).collect(), offset, rank });
        }
    }

    fn merge(kept: &mut Option<Self>, later: Option<Self>) {
        *kept = [later, kept.take()].into_iter().flatten().max_by_key(|example| example.rank);
    }

    fn cite(&self, body: &Body) -> String {
        format!("line {} has `{}`", body.line(self.offset), self.text)
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(dialect: &'a Dialect, declared: Option<Declared>) -> Self {
        let numbers = dialect.decimal_mark.map_or(vec!['.', ','], |mark| vec![mark]).into_iter().map(Spelling::Number);
        let formats = match &dialect.date_format {
            Some(format) => vec![format, ISO_DATE],
            None => [&[ISO_DATE], OTHER_DATES].concat(),
        };
        let moments = formats.into_iter().map(|format| Spelling::Moment(format.to_owned()));
        let spellings: Vec<_> = match &declared {
            None => numbers.chain(moments).chain([Spelling::Boolean]).collect(),
            Some(Declared::Exactly(DataType::Utf8)) => Vec::new(),
            Some(Declared::Exactly(DataType::Boolean)) => vec![Spelling::Boolean],
            Some(Declared::Exactly(DataType::Date32) | Declared::Timestamp) => moments.collect(),
            Some(_) => numbers.collect(),
        };
        let candidates = spellings.into_iter().map(|spelling| Candidate { spelling, ..Default::default() }).collect();
        Self { dialect, declared, candidates, values: 0, likely_null: None, has_empty_text: false }
    }

    pub(super) fn add(&mut self, cell: Cell) {
        let text = cell.text.trim();
        if self.dialect.is_null(text) {
            return self.has_empty_text |= cell.is_empty_text;
        }
        if LIKELY_NULLS.iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Example::offer(&mut self.likely_null, cell, usize::from(text != NOT_AVAILABLE));
        }
        self.values += 1;
        for candidate in self.candidates.iter_mut().filter(|candidate| candidate.is_open()) {
            match candidate.spelling.read(text) {
                Some((plain, traits)) if allows(&self.declared, &traits) => candidate.add(cell, &plain, traits),
                read => {
                    let may_be_unit = read.is_none() && candidate.fit.is_none() && self.values <= MOST_UNIT_ROWS;
                    candidate.unit_rows = if may_be_unit { self.values } else { 0 };
                    Example::offer(&mut candidate.misfit, cell, 0);
                }
            }
        }
    }

    pub(super) fn merge(mut self, later: Self) -> Self {
        for (candidate, later) in self.candidates.iter_mut().zip(later.candidates).filter(|pair| pair.0.is_open()) {
            if later.misfit.is_some() {
                candidate.unit_rows = if self.values == 0 { later.unit_rows } else { 0 };
            }
            candidate.traits.add(later.traits);
            Example::merge(&mut candidate.fit, later.fit);
            Example::merge(&mut candidate.misfit, later.misfit);
        }
        Example::merge(&mut self.likely_null, later.likely_null);
        Self { values: self.values + later.values, has_empty_text: self.has_empty_text || later.has_empty_text, ..self }
    }

    /// Also gives the column a note on a type that may come as a surprise.
    pub(super) fn settle(&self, body: &Body, is_key: bool, column: &mut Column) -> Result<Reading, String> {
        let mut text = |note| {
            column.note = note;
            Ok(Reading::TEXT)
        };
        let note = |example: &Example| format!("{}; `null` or `types` can change that", example.cite(body));
        match (self.values, &self.likely_null, &self.declared) {
            _ if self.candidates.is_empty() => return text(None),
            (0, Some(example), None) => return text(Some(note(example))),
            (0, None, None) if self.has_empty_text => return text(None),
            (0, None, None) => return Ok(Reading { spelling: Some(Spelling::Boolean), data_type: DataType::Null }),
            _ => {}
        }
        let misfits = self.candidates.iter().filter_map(|candidate| Some((candidate.misfit.as_ref()?, &candidate.fit)));
        match (self.choose(body), misfits.max_by_key(|(misfit, _)| misfit.offset)) {
            (Ok(Some(Candidate { spelling, traits, fit, .. })), _) => {
                let data_type = data_type(spelling, traits, &self.declared, is_key);
                column.note = fit.as_ref().filter(|_| traits.is_float && self.declared.is_none()).map(note);
                Ok(Reading { spelling: Some(spelling.clone()), data_type })
            }
            (Ok(None), Some((misfit, _))) if self.declared.is_some() => {
                Err(format!("{}, which is not of the type that `types` gives it", misfit.cite(body)))
            }
            // A key that is plainly text needs no explanation.
            (Ok(None), Some((misfit, None))) if is_key && !misfit.text.starts_with(char::is_numeric) => text(None),
            (Ok(None), furthest) => text(furthest.map(|(misfit, _)| note(misfit))),
            (Err(doubt), _) if is_key || self.declared.is_some() => Err(format!("{doubt}, or make it text in `types`")),
            (Err(doubt), _) => text(Some(doubt)).inspect(|_| column.is_ambiguous = true),
        }
    }

    /// The error is a doubt, with the key that settles it.
    fn choose(&self, body: &Body) -> Result<Option<&Candidate>, String> {
        let mut left = Vec::from_iter(self.candidates.iter().filter(|candidate| candidate.misfit.is_none()));
        let is_continental = |traits: &Traits| traits.has_comma || (traits.has_point && body.delimiter() == b';');
        if self.dialect.decimal_mark.is_none() {
            left.retain(|candidate| candidate.spelling != Spelling::Number(',') || is_continental(&candidate.traits));
        }
        let Some(&chosen) = left.first() else { return self.doubt_units(body).map_or(Ok(None), Err) };
        if let Some(example) = self.likely_null.as_ref().filter(|example| example.text != NOT_AVAILABLE) {
            return Err(format!("{}; if that means null, set `null = {:?}`", example.cite(body), example.text));
        }
        let Some(example) = &chosen.fit else { return Ok(Some(chosen)) };
        let cited = std::fmt::from_fn(|formatter| formatter.write_str(&example.cite(body)));
        let Traits { whole_digits, places, is_float, may_be_code, is_no_code, has_zone, lacks_zone, .. } =
            chosen.traits;
        match (&chosen.spelling, left.get(1).map(|other| &other.spelling)) {
            (Spelling::Number(_), Some(Spelling::Number(_))) => Err(format!(
                "{cited}, whose mark could group thousands or begin a fraction; set `decimal` to \".\" or \",\""
            )),
            (Spelling::Moment(_), _) if chosen.traits.has_short_year => {
                Err(format!("{cited}, and a year has no century; set `date_format`, such as \"%d/%m/%y\""))
            }
            (Spelling::Moment(first), Some(Spelling::Moment(second))) if self.dialect.date_format.is_none() => {
                Err(format!("{cited}, which is a date in two ways; set `date_format` to \"{first}\" or \"{second}\""))
            }
            _ if has_zone && lacks_zone => Err("only some of the times have a zone; give one to all or to none".into()),
            _ if self.declared.is_some() => Ok(Some(chosen)),
            _ if may_be_code && !is_no_code && !is_float && whole_digits >= SHORTEST_PHONE_NUMBER => Ok(None),
            _ if may_be_code && !is_no_code => Err(format!("{cited}, which could be a code; give it a number's type")),
            _ if chosen.traits.is_inexact && (is_float || whole_digits + places > MOST_DIGITS) => {
                Err(format!("{cited}, whose digits a float would lose; give it the type `f64`"))
            }
            _ => Ok(Some(chosen)),
        }
    }

    fn doubt_units(&self, body: &Body) -> Option<String> {
        let is_likely = |candidate: &&Candidate| (1..self.values.saturating_sub(1)).contains(&candidate.unit_rows);
        let Candidate { misfit, unit_rows, .. } = self.candidates.iter().find(is_likely)?;
        let remedy = format!("if that is a unit, set `skip_after_header` to {unit_rows}");
        let cited = misfit.as_ref().filter(|_| self.dialect.rows_after_header.is_none())?.cite(body);
        Some(format!("{cited}, and the rows below are no text; {remedy}"))
    }
}

/// Unless a type says otherwise, a leading zero marks a code, and so do more digits than any type has.
fn allows(declared: &Option<Declared>, traits: &Traits) -> bool {
    match declared {
        None => !traits.has_leading_zero && traits.whole_digits <= MOST_DIGITS,
        Some(Declared::Exactly(DataType::Date32)) => !traits.has_time,
        Some(Declared::Exactly(integer)) if integer.is_integer() => !traits.has_fraction && !traits.is_float,
        Some(Declared::Decimal) => !traits.is_float && traits.whole_digits + traits.places <= MOST_DIGITS,
        Some(_) => true,
    }
}

impl Candidate {
    fn is_open(&self) -> bool {
        self.misfit.is_none() || self.unit_rows > 0
    }

    fn add(&mut self, cell: Cell, plain: &str, mut traits: Traits) {
        let is_long = traits.is_float || traits.whole_digits + traits.places > f64::DIGITS as usize;
        traits.is_inexact = is_long && !self.traits.is_inexact && !is_printed_float(plain);
        let signs =
            [true, traits.may_be_code, traits.has_comma || traits.has_point, traits.is_float, traits.is_inexact];
        Example::offer(&mut self.fit, cell, signs.iter().rposition(|&sign| sign).unwrap_or(0));
        self.traits.add(traits);
    }
}

/// A key of `1.0` is the integer, since a writer makes floats of integers that have nulls among them.
fn data_type(spelling: &Spelling, traits: &Traits, declared: &Option<Declared>, is_key: bool) -> DataType {
    let (digits, places) = (traits.whole_digits + traits.places, traits.places);
    let decimal =
        |places: usize| DataType::Decimal128((traits.whole_digits + places).clamp(18, MOST_DIGITS) as u8, places as i8);
    let unit = if traits.has_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    match (spelling, declared) {
        (_, Some(Declared::Exactly(data_type))) => data_type.clone(),
        (_, Some(Declared::Decimal)) => decimal(places),
        (Spelling::Boolean, _) => DataType::Boolean,
        (Spelling::Moment(_), None) if !traits.has_time => DataType::Date32,
        (Spelling::Moment(_), _) => DataType::Timestamp(unit, traits.has_zone.then(|| "+00:00".into())),
        // So many places are the noise of printed floats.
        _ if traits.is_float || digits > MOST_DIGITS || (places > 9 && digits > 18 && !traits.is_inexact) => {
            DataType::Float64
        }
        _ if places > 0 && (!is_key || traits.has_fraction) => decimal(places),
        _ if !traits.passes_i64 => DataType::Int64,
        _ if !traits.passes_u64 => DataType::UInt64,
        _ => decimal(0),
    }
}

impl Reading {
    pub(super) const TEXT: Self = Self { spelling: None, data_type: DataType::Utf8 };

    /// The cell as Arrow spells it, unless it is null.
    pub(super) fn plain<'a>(&self, cell: Cell<'a>, dialect: &Dialect) -> Result<Option<Cow<'a, str>>, String> {
        let (is_text, cell) = (cell.is_empty_text || !dialect.is_null(cell.text), cell.text);
        let Some(spelling) = &self.spelling else { return Ok(is_text.then_some(cell.into())) };
        if dialect.is_null(cell.trim()) || cell.trim() == NOT_AVAILABLE {
            return Ok(None);
        }
        let (plain, _) = spelling.read(cell.trim()).ok_or("has changed since the file was opened")?;
        Ok(Some(match plain.split_once('.') {
            Some((whole, _)) if self.data_type.is_integer() => whole.to_owned().into(),
            _ => plain,
        }))
    }
}
