//! The ways in which people write numbers, dates and truth.

use std::borrow::Cow;

use chrono::format::{Parsed, StrftimeItems, parse, parse_and_remainder};
use chrono::{NaiveDateTime, NaiveTime, TimeDelta, Timelike};

pub(super) const ISO_DATE: &str = "%Y-%m-%d";

pub(super) const OTHER_DATES: &[&str] = &[
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
];

/// Any date may have one of these after it, and then a zone.
const TIMES: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Spelling {
    /// With this decimal mark. The other one may group thousands.
    Number(char),
    Moment(String),
    #[default]
    Boolean,
}

/// Declares [`Traits`]. A column's are the greatest of its cells'.
macro_rules! traits {
    ($($($field:ident),+: $type:ty;)+) => {
        /// What a type must be able to hold.
        #[derive(Clone, Copy, Default)]
        pub(super) struct Traits {
            $($(pub(super) $field: $type,)+)+
        }

        impl Traits {
            pub(super) fn add(&mut self, other: Self) {
                $($(self.$field = self.$field.max(other.$field);)+)+
            }
        }
    };
}
traits! {
    whole_digits, places: usize;
    has_fraction, passes_i64, passes_u64, has_comma, has_point, has_leading_zero: bool;
    // A float has an exponent, or is an infinity or a NaN. An inexact number would lose digits as a float.
    is_float, is_inexact: bool;
    // A code is spelled as `+4915` or `1E5` are. A minus, a mark or a signed exponent shows a number.
    may_be_code, is_no_code: bool;
    has_short_year, has_time, has_nanoseconds, has_zone, lacks_zone: bool;
}

impl Spelling {
    /// The cell as Arrow spells it, if it has this spelling.
    pub(super) fn read<'a>(&self, cell: &'a str) -> Option<(Cow<'a, str>, Traits)> {
        match self {
            Self::Number(mark) => number(cell, *mark),
            Self::Moment(format) => moment(cell, format).map(|(text, traits)| (text.into(), traits)),
            Self::Boolean => ["true", "false"]
                .into_iter()
                .find(|word| word.eq_ignore_ascii_case(cell))
                .map(|word| (word.into(), Traits::default())),
        }
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(cell: &str, mark: char) -> Option<(Cow<'_, str>, Traits)> {
    let unsigned = cell.strip_prefix(['+', '-', '−']).unwrap_or(cell);
    let sign = if cell.starts_with(['-', '−']) { "-" } else { "" };
    if ["inf", "infinity", "nan"].iter().any(|word| word.eq_ignore_ascii_case(unsigned)) {
        let traits = Traits { is_float: true, is_no_code: !sign.is_empty(), ..Traits::default() };
        return Some((format!("{sign}{unsigned}").into(), traits));
    }
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (grouped, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let whole = ungrouped(grouped, if mark == '.' { ',' } else { '.' })?;
    if !is_digits(fraction)
        || whole.len() + fraction.len() == 0
        || !(exponent.is_empty() || exponent[1..].parse::<i16>().is_ok())
    {
        return None;
    }
    let significant = whole.trim_start_matches('0');
    let magnitude = if significant.len() < 19 { Some(0) } else { significant.parse::<u64>().ok() };
    let traits = Traits {
        whole_digits: significant.len(),
        places: fraction.len(),
        has_fraction: fraction.bytes().any(|digit| digit != b'0'),
        is_float: !exponent.is_empty(),
        passes_i64: magnitude.is_none_or(|magnitude| magnitude > i64::MAX as u64 + sign.len() as u64),
        passes_u64: magnitude.is_none() || !sign.is_empty(),
        has_comma: mantissa.contains(','),
        has_point: mantissa.contains('.'),
        has_leading_zero: whole.len() > 1 && whole.starts_with('0'),
        may_be_code: cell.starts_with('+') || !exponent.is_empty(),
        is_no_code: !sign.is_empty() || !is_digits(mantissa) || exponent.contains(['+', '-']),
        ..Traits::default()
    };
    if cell.len() == sign.len() + whole.len() {
        return Some((cell.into(), traits));
    }
    Some((format!("{sign}0{whole}.{fraction:0<1}{exponent}").into(), traits))
}

/// Whether a number as Arrow spells it is a float that was printed, so that reading it as one loses no digit.
pub(super) fn is_printed_float(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.bytes().take_while(|byte| !b"eE".contains(byte)).filter(u8::is_ascii_digit);
        String::from_iter(mantissa.map(char::from)).trim_matches('0').to_owned()
    };
    let (given, float) = (digits(number), number.parse().unwrap_or(f64::NAN));
    given.is_empty()
        || [format!("{float:e}"), format!("{float:.*e}", given.len().min(800) - 1)]
            .iter()
            .any(|printed| digits(printed) == given)
}

/// The digits of a whole number, which may stand in groups of three.
fn ungrouped(text: &str, separator: char) -> Option<Cow<'_, str>> {
    if is_digits(text) {
        return Some(text.into());
    }
    let groups = Vec::from_iter(text.split([separator, '\'', '’', '\u{a0}', '\u{202f}']));
    let is_grouped = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    (is_grouped && !text.starts_with('0') && groups.iter().all(|group| is_digits(group)))
        .then(|| groups.concat().into())
}

/// A time in a zone becomes one in UTC.
fn moment(cell: &str, format: &str) -> Option<(String, Traits)> {
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, cell, StrftimeItems::new(format)).ok()?;
    if !rest.is_empty() {
        let rest = rest.strip_prefix(['T', ' '])?;
        parsed = TIMES.iter().find_map(|time| with_time(parsed.clone(), rest, time))?;
    }
    let (date, has_time) = (parsed.to_naive_date().ok()?, parsed.hour_mod_12().is_some());
    let time = if has_time { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    let utc =
        NaiveDateTime::new(date, time).checked_sub_signed(TimeDelta::seconds(parsed.offset().unwrap_or(0).into()))?;
    let traits = Traits {
        has_short_year: parsed.year().is_some_and(|year| year < 1000 && !cell.contains(&format!("{year:04}"))),
        has_time,
        has_nanoseconds: !time.nanosecond().is_multiple_of(1000),
        has_zone: parsed.offset().is_some(),
        lacks_zone: parsed.offset().is_none(),
        ..Traits::default()
    };
    Some((if has_time { utc.to_string() } else { date.to_string() }, traits))
}

fn with_time(mut parsed: Parsed, text: &str, format: &str) -> Option<Parsed> {
    match parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?.trim_start() {
        "" => {}
        "UTC" => parsed.set_offset(0).ok()?,
        zone => parse(&mut parsed, zone, StrftimeItems::new("%#z")).ok()?,
    }
    Some(parsed)
}
