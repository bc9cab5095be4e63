//! Settles a column's type from all of its cells.
//!
//! Every spelling is a candidate until a cell rules it out. A column that has none is text. So is one that
//! could be read in two ways, which loses nothing, unless it is a key: that is refused.

use std::borrow::Cow;

use arrow_schema::{DataType, TimeUnit};

use super::dialect::{Declared, Dialect};
use super::rows::{Body, Cell};
use super::spelling::{ISO_DATE, OTHER_DATES, Spelling, Traits};

/// Null in any column but one of text, where it may be Namibia.
const NOT_AVAILABLE: &str = "NA";

/// These may mean null too, but it takes the key `null` to say so.
const LIKELY_NULLS: &[&str] = &["null", "n/a", "#n/a", "na", "<na>", "none", "nil", "nat", "\\n", "-", "--", "?", "."];

const MOST_DIGITS: usize = 38;

pub(super) struct Survey<'a> {
    dialect: &'a Dialect,
    declared: Option<Declared>,
    candidates: Vec<Candidate>,
    /// Whether any cell is neither null nor like it.
    has_values: bool,
    likely_null: Option<Example>,
}

struct Candidate {
    spelling: Spelling,
    traits: Traits,
    /// The first cell that has more than digits, or else the first of all.
    fit: Option<Example>,
    float: Option<Example>,
    misfit: Option<Example>,
}

#[derive(Clone)]
struct Example {
    text: String,
    offset: usize,
}

/// How a column's cells become values.
pub(super) struct Reading {
    spelling: Option<Spelling>,
    pub(super) data_type: DataType,
}

impl Example {
    fn of(cell: Cell) -> Self {
        Self { text: cell.text.trim().chars().take(40).collect(), offset: cell.offset }
    }

    fn cite(&self, body: &Body) -> String {
        format!("line {} has `{}`", body.line(self.offset), self.text)
    }

    fn is_bare(&self) -> bool {
        self.text.parse::<i128>().is_ok()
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
        let candidate =
            |spelling| Candidate { spelling, traits: Traits::default(), fit: None, float: None, misfit: None };
        Self {
            dialect,
            declared,
            candidates: spellings.into_iter().map(candidate).collect(),
            has_values: false,
            likely_null: None,
        }
    }

    pub(super) fn add(&mut self, cell: Cell) {
        let text = cell.text.trim();
        if self.dialect.is_null(text) || text == NOT_AVAILABLE {
            return;
        }
        if LIKELY_NULLS.iter().any(|word| word.eq_ignore_ascii_case(text)) {
            self.likely_null.get_or_insert_with(|| Example::of(cell));
            return;
        }
        self.has_values = true;
        for candidate in self.candidates.iter_mut().filter(|candidate| candidate.misfit.is_none()) {
            match candidate.spelling.read(text).filter(|(_, traits)| allows(&self.declared, traits)) {
                Some((_, traits)) => candidate.add(cell, traits),
                None => candidate.misfit = Some(Example::of(cell)),
            }
        }
    }

    pub(super) fn merge(mut self, later: Self) -> Self {
        for (candidate, later) in
            self.candidates.iter_mut().zip(later.candidates).filter(|pair| pair.0.misfit.is_none())
        {
            candidate.traits.add(later.traits);
            candidate.fit = [candidate.fit.take(), later.fit].into_iter().flatten().min_by_key(Example::is_bare);
            candidate.float = candidate.float.take().or(later.float);
            candidate.misfit = later.misfit;
        }
        Self {
            has_values: self.has_values || later.has_values,
            likely_null: self.likely_null.or(later.likely_null),
            ..self
        }
    }

    /// With a note on a type that may come as a surprise.
    pub(super) fn settle(&self, body: &Body, is_key: bool) -> Result<(Reading, Option<String>), String> {
        let text = |note| Ok((Reading { spelling: None, data_type: DataType::Utf8 }, note));
        if self.candidates.is_empty() || (!self.has_values && self.likely_null.is_some() && self.declared.is_none()) {
            return text(None);
        }
        if !self.has_values && self.declared.is_none() {
            return Ok((Reading { spelling: Some(Spelling::Boolean), data_type: DataType::Null }, None));
        }
        match self.choose(body) {
            Ok(Some(chosen)) => {
                let data_type = chosen.data_type(&self.declared, is_key);
                let note = chosen.float.as_ref().filter(|_| self.declared.is_none()).map(|float| float.cite(body));
                let note = note.map(|note| format!("{note}; `null` or `types` can change that"));
                Ok((Reading { spelling: Some(chosen.spelling.clone()), data_type }, note))
            }
            Ok(None) => {
                let furthest = self
                    .candidates
                    .iter()
                    .max_by_key(|candidate| candidate.misfit.as_ref().map(|misfit| misfit.offset));
                let (fit, misfit) =
                    furthest.map_or((None, None), |furthest| (furthest.fit.as_ref(), furthest.misfit.as_ref()));
                let cause = misfit.filter(|misfit| {
                    !is_key
                        || self.declared.is_some()
                        || fit.is_some()
                        || misfit.text.starts_with(|first: char| first.is_ascii_digit())
                });
                match (cause.map(|misfit| misfit.cite(body)), &self.declared) {
                    (Some(cause), Some(_)) => Err(format!("{cause}, which is not of the type that `types` gives it")),
                    (cause, _) => text(cause.map(|cause| format!("{cause}; `null` or `types` can change that"))),
                }
            }
            Err(doubt) if is_key || self.declared.is_some() => Err(format!("{doubt}, or make it text in `types`")),
            Err(doubt) => text(Some(doubt)),
        }
    }

    /// The error is a doubt, with the key that settles it.
    fn choose(&self, body: &Body) -> Result<Option<&Candidate>, String> {
        let mut left = Vec::from_iter(self.candidates.iter().filter(|candidate| candidate.misfit.is_none()));
        let is_continental = |traits: &Traits| traits.has_comma || (traits.has_point && body.delimiter() == b';');
        if self.dialect.decimal_mark.is_none() {
            left.retain(|candidate| candidate.spelling != Spelling::Number(',') || is_continental(&candidate.traits));
        }
        let Some(&chosen) = left.first() else { return Ok(None) };
        if let Some(example) = &self.likely_null {
            return Err(format!("{}; if that means null, set `null = {:?}`", example.cite(body), example.text));
        }
        let Some(cited) = chosen.fit.as_ref().map(|fit| fit.cite(body)) else { return Ok(Some(chosen)) };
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
            _ if chosen.traits.has_zone && chosen.traits.lacks_zone => {
                Err("only some of the times have a zone; give one to all or to none".to_owned())
            }
            _ => Ok(Some(chosen)),
        }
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
    fn add(&mut self, cell: Cell, traits: Traits) {
        let is_first_mark = (traits.has_comma || traits.has_point) && !(self.traits.has_comma || self.traits.has_point);
        if self.fit.is_none() || is_first_mark {
            self.fit = Some(Example::of(cell));
        }
        if traits.is_float && self.float.is_none() {
            self.float = Some(Example::of(cell));
        }
        self.traits.add(traits);
    }

    /// A key of `1.0` is the integer, since a writer makes floats of integers that have nulls among them.
    fn data_type(&self, declared: &Option<Declared>, is_key: bool) -> DataType {
        let Traits { whole_digits, places, .. } = self.traits;
        let is_whole = places == 0 || (is_key && !self.traits.has_fraction);
        // So many places are the noise of printed floats.
        let is_float =
            self.traits.is_float || (places > 9 && whole_digits + places > 18) || whole_digits + places > MOST_DIGITS;
        let decimal =
            |places: usize| DataType::Decimal128((whole_digits + places).clamp(18, MOST_DIGITS) as u8, places as i8);
        match (&self.spelling, declared) {
            (_, Some(Declared::Exactly(data_type))) => data_type.clone(),
            (_, Some(Declared::Decimal)) => decimal(places),
            (Spelling::Boolean, _) => DataType::Boolean,
            (Spelling::Moment(_), None) if !self.traits.has_time => DataType::Date32,
            (Spelling::Moment(_), _) => {
                let unit = if self.traits.has_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, self.traits.has_zone.then(|| "+00:00".into()))
            }
            _ if is_float => DataType::Float64,
            _ if !is_whole => decimal(places),
            _ if !self.traits.passes_i64 => DataType::Int64,
            _ if !self.traits.passes_u64 => DataType::UInt64,
            _ => decimal(0),
        }
    }
}

impl Reading {
    /// The cell as Arrow spells it, unless it is null.
    pub(super) fn plain<'a>(&self, cell: &'a str, dialect: &Dialect) -> Result<Option<Cow<'a, str>>, String> {
        let Some(spelling) = &self.spelling else { return Ok((!dialect.is_null(cell)).then_some(cell.into())) };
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
