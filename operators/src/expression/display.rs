//! Spells an expression as SQL would, for messages and plans. This text never enters a kernel.

use std::fmt::{Display, Formatter, Result};

use super::scalar::{first_day_of, month_of};
use super::{Arithmetic, Comparison, Expression, Interval, Kind, Node, Rounding, TextFunction};
use crate::table::Type;

/// The arguments of a longer list are left out.
const MOST_LISTED: usize = 12;

impl Display for Expression {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        self.0.fmt(formatter)
    }
}

impl Node {
    /// An operator that stands between its arguments, with how tightly it binds them.
    fn infix(&self) -> Option<(&'static str, u8)> {
        Some(match self.kind {
            Kind::Or => ("or", 1),
            Kind::And => ("and", 2),
            Kind::Comparison(Comparison::Equal) => ("=", 3),
            Kind::Comparison(Comparison::NotEqual) => ("<>", 3),
            Kind::Comparison(Comparison::Less) => ("<", 3),
            Kind::Comparison(Comparison::LessOrEqual) => ("<=", 3),
            Kind::Comparison(Comparison::Greater) => (">", 3),
            Kind::Comparison(Comparison::GreaterOrEqual) => (">=", 3),
            Kind::Comparison(Comparison::Distinct) => ("is distinct from", 3),
            Kind::Text(TextFunction::Like) => ("like", 3),
            Kind::Arithmetic(Arithmetic::Add) => ("+", 4),
            Kind::Arithmetic(Arithmetic::Subtract) => ("-", 4),
            Kind::Arithmetic(Arithmetic::Multiply) => ("*", 5),
            Kind::Arithmetic(Arithmetic::Divide) => ("/", 5),
            Kind::Arithmetic(Arithmetic::Remainder) => ("%", 5),
            _ => return None,
        })
    }

    /// An argument, in parentheses unless it binds at least so tightly.
    fn operand(&self, index: usize, least: u8) -> String {
        let argument = &self.arguments[index].0;
        let is_loose = argument.infix().is_some_and(|(_, tightness)| tightness < least);
        if is_loose { format!("({argument})") } else { argument.to_string() }
    }

    fn list(&self, first: usize) -> String {
        let listed = self.arguments.iter().skip(first).take(MOST_LISTED).map(ToString::to_string);
        let more = (self.arguments.len() > first + MOST_LISTED).then(|| "...".to_owned());
        Vec::from_iter(listed.chain(more)).join(", ")
    }
}

impl Display for Node {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        if let Some((symbol, tightness)) = self.infix() {
            let is_associative = matches!(self.kind, Kind::And | Kind::Or);
            let operand = |index| self.operand(index, tightness + u8::from(index > 0 && !is_associative));
            return formatter
                .write_str(&Vec::from_iter((0..self.arguments.len()).map(operand)).join(&format!(" {symbol} ")));
        }
        let (first, all) = (|| self.operand(0, u8::MAX), || self.list(0));
        let name = |function: &dyn std::fmt::Debug| snake_case(&format!("{function:?}"));
        match &self.kind {
            Kind::Column { name, .. } => formatter.write_str(name),
            Kind::Null(_) => formatter.write_str("null"),
            Kind::Subquery(..) => formatter.write_str("(subquery)"),
            Kind::Number(data_type, number) => formatter.write_str(&spell(*number, data_type)),
            Kind::Bytes(_, bytes) => write!(formatter, "'{}'", String::from_utf8_lossy(bytes).replace('\'', "''")),
            Kind::Not => write!(formatter, "not {}", first()),
            Kind::Negate => write!(formatter, "-{}", first()),
            Kind::IsNull => write!(formatter, "{} is null", first()),
            Kind::In => write!(formatter, "{} in ({})", first(), self.list(1)),
            Kind::Case => {
                formatter.write_str("case")?;
                self.arguments.chunks(2).try_for_each(|branch| match branch {
                    [condition, value] => write!(formatter, " when {condition} then {value}"),
                    otherwise => write!(formatter, " else {} end", otherwise[0]),
                })
            }
            Kind::Cast(to) => write!(formatter, "cast({} as {to})", all()),
            Kind::TryCast(to) => write!(formatter, "try_cast({} as {to})", all()),
            Kind::Round(rounding @ (Rounding::Floor | Rounding::Ceil), _) => {
                write!(formatter, "{}({})", name(rounding), all())
            }
            Kind::Round(rounding, places) => write!(formatter, "{}({}, {places})", name(rounding), all()),
            Kind::Math(function) => write!(formatter, "{}({})", name(function), all()),
            Kind::Text(function) => write!(formatter, "{}({})", name(function), all()),
            Kind::DatePart(part) => write!(formatter, "date_part('{}', {})", name(part), all()),
            Kind::DateTrunc(period) => write!(formatter, "date_trunc('{}', {})", name(period), all()),
            Kind::AddInterval(Interval { months, days, nanoseconds }) => {
                write!(formatter, "({} + interval '{months} months {days} days {nanoseconds} nanoseconds')", first())
            }
            Kind::Call(function) => write!(formatter, "{}({})", function.name(), all()),
            other => write!(formatter, "{}({})", name(other), all()),
        }
    }
}

/// Such as `starts_with` for `StartsWith`.
pub(super) fn snake_case(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        words.extend((letter.is_uppercase() && !words.is_empty()).then_some('_'));
        words.push(letter.to_ascii_lowercase());
    }
    words
}

fn spell(number: i128, data_type: &Type) -> String {
    match *data_type {
        Type::Boolean => (number != 0).to_string(),
        Type::Float32 => format!("{:?}", f32::from_bits(number as u32)),
        Type::Float64 => format!("{:?}", f64::from_bits(number as u64)),
        Type::Decimal { scale: scale @ 1.., .. } => {
            let digits = format!("{:01$}", number.unsigned_abs(), scale as usize + 1);
            let (whole, places) = digits.split_at(digits.len() - scale as usize);
            format!("{}{whole}.{places}", if number < 0 { "-" } else { "" })
        }
        Type::Decimal { scale, .. } if scale < 0 => format!("{number}e{}", -scale),
        Type::Date => {
            let month = month_of(number as i64);
            let day = number as i64 - first_day_of(month) + 1;
            format!("date '{:04}-{:02}-{day:02}'", 1970 + month.div_euclid(12), month.rem_euclid(12) + 1)
        }
        _ => number.to_string(),
    }
}
