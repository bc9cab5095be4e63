//! Guesses the share of rows that a condition keeps, as System R did: values are spread evenly, and columns are independent.

use std::collections::BTreeMap;

use super::{Comparison, Expression, Kind, TextFunction};
use crate::table::{Bounds, Field};

/// For a search in text or a test for null, and for anything else of which nothing is known.
const RARE: f64 = 0.1;
const UNKNOWN: f64 = 1.0 / 3.0;

/// What is thought of a column. It describes the table that the column comes from, whatever filters have followed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guess {
    pub(crate) rows: f64,
    pub(crate) distinct: f64,
    /// Only whole numbers have one.
    pub(crate) range: Option<Bounds>,
    /// Whether its numbers seem to come in ascending order.
    pub(crate) is_sorted: bool,
}

impl Guess {
    /// Of values of which nothing else is known.
    pub(crate) fn new(rows: f64, distinct: f64) -> Self {
        Self { rows, distinct, range: None, is_sorted: false }
    }
}

impl Expression {
    pub(crate) fn guess(&self, fields: &[Field], guesses: &[Guess]) -> Guess {
        let combine = |so_far: Guess, own: Guess| {
            let rows = so_far.rows.max(own.rows);
            Guess::new(rows, (so_far.distinct * own.distinct).min(rows))
        };
        let computed = || self.columns(fields).map(|column| guesses[column]).fold(Guess::new(1.0, 1.0), combine);
        self.as_column(fields).map_or_else(computed, |column| guesses[column])
    }

    pub(crate) fn selectivity(&self, fields: &[Field], guesses: &[Guess]) -> f64 {
        let of = |condition: &Self| condition.selectivity(fields, guesses);
        let one_of_all = |values: &[Self]| {
            1.0 / values.iter().map(|value| value.guess(fields, guesses).distinct).fold(1.0, f64::max)
        };
        let share = match (&self.0.kind, &self.0.arguments[..]) {
            _ if matches!(self.0.kind, Kind::And) || self.limits(fields, guesses).is_some() => {
                self.selectivity_of_all(fields, guesses)
            }
            (Kind::Or, options) => 1.0 - options.iter().map(|option| 1.0 - of(option)).product::<f64>(),
            (Kind::Not, [condition]) => 1.0 - of(condition),
            (Kind::Comparison(Comparison::Equal), both) => one_of_all(both),
            (Kind::Comparison(Comparison::NotEqual | Comparison::Distinct), both) => 1.0 - one_of_all(both),
            (Kind::In, all) => ((all.len() - 1) as f64 * one_of_all(&all[..1])).max(f64::MIN_POSITIVE),
            (Kind::IsNull, _) => RARE,
            (
                Kind::Text(
                    TextFunction::Like | TextFunction::StartsWith | TextFunction::EndsWith | TextFunction::Contains,
                ),
                _,
            ) => RARE,
            _ => UNKNOWN,
        };
        share.clamp(0.0, 1.0)
    }

    /// The two ends of one range are far from independent, so they are taken together.
    fn selectivity_of_all(&self, fields: &[Field], guesses: &[Guess]) -> f64 {
        let (mut ranges, mut share) = (BTreeMap::new(), 1.0);
        for condition in self.conjuncts() {
            match condition.limits(fields, guesses) {
                Some((column, whole, limits)) => {
                    let (_, kept): &mut (_, Bounds) = ranges.entry(column).or_insert((whole, whole));
                    *kept = kept.clamped(limits);
                }
                None => share *= condition.selectivity(fields, guesses),
            }
        }
        let size = |bounds: Bounds| bounds.span() as f64 + 1.0;
        ranges.into_values().fold(share, |share, (whole, kept)| share * size(kept) / size(whole))
    }

    /// If it compares a column with a literal: that column, its range, and the numbers that pass.
    fn limits(&self, fields: &[Field], guesses: &[Guess]) -> Option<(usize, Bounds, Bounds)> {
        let (Kind::Comparison(comparison), [left, right]) = (&self.0.kind, &self.0.arguments[..]) else { return None };
        let is_upper = match comparison {
            Comparison::Less | Comparison::LessOrEqual => true,
            Comparison::Greater | Comparison::GreaterOrEqual => false,
            _ => return None,
        };
        [(left, right, is_upper), (right, left, !is_upper)].into_iter().find_map(|(column, literal, is_upper)| {
            let (column, &Kind::Number(ref data_type, limit)) = (column.as_column(fields)?, &literal.0.kind) else {
                return None;
            };
            let own = &fields[column].data_type;
            let limits = if is_upper { Bounds::new(i128::MIN, limit) } else { Bounds::new(limit, i128::MAX) };
            (own == data_type || own.is_integer() && data_type.is_integer()).then_some((
                column,
                guesses[column].range?,
                limits,
            ))
        })
    }
}
