//! Guesses how many rows each operator gives, from the statistics of the tables. It reads no rows.

use std::sync::Arc;

use super::{Expression, Field, Node, Operator, Table};
use crate::Side;
use crate::expression::Guess;
use crate::join::{EquiJoin, Kind, Profile, choose};

/// A node, with what is expected of its result.
#[derive(Clone)]
pub(super) struct Estimated {
    pub(super) node: Arc<Node>,
    pub(super) rows: f64,
    /// The rows that its last pipeline starts from.
    scanned: f64,
    is_scanned_on_host: bool,
    columns: Vec<Guess>,
}

/// The number of different keys among which the rows of two sides are thought to meet.
#[derive(Clone, Copy)]
pub(super) struct KeyDomain {
    combinations: f64,
    /// Of the largest table that each side's keys come from.
    table_rows: [f64; 2],
}

impl KeyDomain {
    pub(super) const NO_KEYS: Self = Self { combinations: 1.0, table_rows: [1.0; 2] };

    pub(super) fn and(self, [left, right]: [Guess; 2]) -> Self {
        let table_rows = [self.table_rows[0].max(left.rows), self.table_rows[1].max(right.rows)];
        Self { combinations: self.combinations * left.distinct.max(right.distinct), table_rows }
    }

    /// Most joins follow a foreign key, whose columns are not independent and all of whose values the smaller table has.
    pub(super) fn size(self) -> f64 {
        self.combinations.min(self.table_rows[0]).min(self.table_rows[1]).max(1.0)
    }
}

/// Of a table with so many rows, from some or all of them.
fn guesses(sample: &Table, rows: f64) -> Vec<Guess> {
    let column = |(index, field): (usize, &Field)| {
        let (statistics, is_whole) = (sample.statistics(index), field.data_type.is_whole());
        let range = Some(statistics.bounds).filter(|_| is_whole && field.dictionary.is_none());
        let codes = field.dictionary.as_ref().map(|dictionary| dictionary.values.rows as f64);
        let is_sorted = statistics.looks_sorted && range.is_some();
        // Other rows bring other values, unless the sample has each of its own many times and in no order.
        let grows = is_sorted || statistics.distinct > sample.rows() / 2;
        let distinct = statistics.distinct as f64 * if grows { rows / sample.rows().max(1) as f64 } else { 1.0 };
        let distinct = distinct.min(range.map_or(f64::MAX, |range| range.span() as f64 + 1.0));
        Guess { rows, distinct: codes.unwrap_or(distinct).max(1.0), range, is_sorted }
    };
    match sample.rows() == 0 && rows > 0.0 {
        true => vec![Guess::new(rows, rows); sample.fields.len()],
        false => sample.fields.iter().enumerate().map(column).collect(),
    }
}

impl Estimated {
    pub(super) fn guess(&self, expression: &Expression) -> Guess {
        expression.guess(&self.node.fields, &self.columns)
    }

    /// Of any operator but a join.
    pub(super) fn new(operator: Operator, inputs: Vec<Self>, fields: Vec<Field>) -> Self {
        let opaque = |rows: f64| Guess::new(rows, rows);
        let (rows, columns) = match (&operator, &inputs[..]) {
            (Operator::Scan(table), _) => (table.rows() as f64, guesses(table, table.rows() as f64)),
            (Operator::Lazy(table), _) => (table.rows() as f64, guesses(&table.sample, table.rows() as f64)),
            (Operator::Filter(condition), [input]) => {
                (input.rows * condition.selectivity(&input.node.fields, &input.columns), input.columns.clone())
            }
            (Operator::Project(columns), [input]) => {
                (input.rows, columns.iter().map(|(_, it)| input.guess(it)).collect())
            }
            (Operator::Group { keys, aggregates }, [input]) => {
                let keys = Vec::from_iter(keys.iter().map(|(_, key)| input.guess(key)));
                let possible = keys.iter().map(|key| key.distinct).product::<f64>();
                let keys = keys.iter().map(|key| Guess { rows: key.rows.min(possible), is_sorted: false, ..*key });
                let rows = possible.min(input.rows).max(1.0);
                (rows, keys.chain(aggregates.iter().map(|_| opaque(rows))).collect())
            }
            (Operator::Limit { count: Some(count), .. }, [input]) => {
                (input.rows.min(*count as f64), input.columns.clone())
            }
            (Operator::Sort(_), [input]) => {
                (input.rows, input.columns.iter().map(|column| Guess { is_sorted: false, ..*column }).collect())
            }
            (_, [input]) => (input.rows, input.columns.clone()),
            _ => {
                let rows = inputs.iter().map(|input| input.rows).sum::<f64>();
                let of_all = |column: usize| {
                    let guesses = inputs.iter().map(|input| input.columns[column]);
                    guesses
                        .fold(opaque(1.0), |all, own| Guess::new(all.rows + own.rows, all.distinct.max(own.distinct)))
                };
                (rows, (0..fields.len()).map(of_all).collect())
            }
        };
        let (scanned, is_scanned_on_host) = match &operator {
            Operator::Filter(_) | Operator::Project(_) => (inputs[0].scanned, inputs[0].is_scanned_on_host),
            Operator::Scan(table) => (rows, !table.is_on_gpus()),
            other => (rows, matches!(other, Operator::Lazy(_))),
        };
        let node = Node::new(operator, inputs.into_iter().map(|input| input.node).collect(), fields);
        Self { node, rows, scanned, is_scanned_on_host, columns }
    }

    /// It also chooses the side to build.
    pub(super) fn join(mut join: EquiJoin, sides: [Self; 2]) -> Self {
        let of_pair = |pair: &[Expression; 2]| [0, 1].map(|side| sides[side].guess(&pair[side]));
        let domain = join.keys.iter().map(of_pair).fold(KeyDomain::NO_KEYS, KeyDomain::and).size();
        let [left, right] = &sides;
        let (fields, mut columns) =
            ([&left.node.fields[..], &right.node.fields].concat(), [&left.columns[..], &right.columns].concat());
        let passing = join.condition.as_ref().map_or(1.0, |condition| condition.selectivity(&fields, &columns));
        let (pairs, matched) = (left.rows * right.rows / domain * passing, (right.rows / domain * passing).min(1.0));
        let rows = match join.kind {
            Kind::Pairs { keeps } => {
                sides.iter().zip(keeps).filter(|(_, keeps)| *keeps).fold(pairs, |rows, (side, _)| rows.max(side.rows))
            }
            Kind::Semi => left.rows * matched,
            // Nobody asks for the rows without a match where there are surely none.
            Kind::Anti => left.rows * (1.0 - matched).max(0.2),
            Kind::Mark(_) => left.rows,
        };

        join.profiles = Side::BOTH.map(|side| {
            let own = &sides[side as usize];
            let is_sorted = join.keys_of(side).next().is_some_and(|key| own.guess(key).is_sorted);
            // A sample says too little about keys that have only a few copies each.
            let (rows, scanned) = (own.rows.ceil() as u64, own.scanned as u64);
            Profile { rows, scanned, is_on_host: own.is_scanned_on_host, is_sorted, has_repeats: false }
        });
        join.build = choose::build_side(&join.kind, join.profiles);
        join.is_selective = sides[join.build as usize].rows < domain / 2.0;
        let Self { scanned, is_scanned_on_host, .. } = sides[join.build.other() as usize];
        let (of_left, of_right) = columns.split_at_mut(left.columns.len());
        // Pairs come in about the order of the probe side.
        let fetched = if join.build == Side::Left { of_left } else { of_right };
        fetched.iter_mut().filter(|_| join.kind.has_pairs()).for_each(|column| column.is_sorted = false);
        if !matches!(join.kind, Kind::Pairs { .. }) {
            columns.truncate(left.columns.len());
        }
        let node = Node::join(join, sides.map(|side| side.node));
        // A mark is the one column that neither side has.
        columns.resize(node.fields.len(), Guess::new(rows, 2.0));
        Self { node, rows: rows.min(1e30), scanned, is_scanned_on_host, columns }
    }
}
