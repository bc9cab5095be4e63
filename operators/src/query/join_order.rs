//! Orders the inner joins of a query.
//!
//! Inner joins that follow each other are taken apart into a *region*: its inputs, the equalities between them, and other
//! conditions. They are put together again greedily, always joining the two parts with the smallest result (Fegaras, 1998).
//! So the order in which the query named its tables does not matter.

use std::collections::BTreeMap;

use super::estimate::{Estimated, KeyDomain};
use super::{Expression, Field, Operator};
use crate::expression::Guess;
use crate::join::{EquiJoin, Kind};

/// Some inputs of a region, as a bit for each.
type Inputs = u64;

/// Its expressions read the columns of all its inputs, one input after another.
pub(super) struct Region {
    inputs: Vec<Estimated>,
    /// For each of those columns, its field and its input.
    fields: Vec<Field>,
    owners: Vec<usize>,
    equalities: Vec<[Expression; 2]>,
    conditions: Vec<Expression>,
    /// The columns of its result.
    outputs: Vec<usize>,
    /// With their names.
    result: Vec<Field>,
}

/// An equality, with what is known of each of its two ends.
struct Edge {
    ends: [Expression; 2],
    inputs: [Inputs; 2],
    guesses: [Guess; 2],
    /// If both ends are just columns.
    columns: Option<[usize; 2]>,
}

/// Some inputs that have been joined.
struct Part {
    estimated: Estimated,
    inputs: Inputs,
    /// Which of the region's columns each of its own is.
    columns: Vec<usize>,
}

/// Sets of columns that are equal.
struct Classes(Vec<usize>);

impl Classes {
    fn of(&self, mut column: usize) -> usize {
        while self.0[column] != column {
            column = self.0[column];
        }
        column
    }

    /// Says whether they were apart.
    fn unite(&mut self, [first, second]: [usize; 2]) -> bool {
        let (first, second) = (self.of(first), self.of(second));
        self.0[first.max(second)] = first.min(second);
        first != second
    }
}

impl Region {
    pub(super) fn of(input: Estimated) -> Self {
        let (fields, width) = (input.node.fields.clone(), input.node.fields.len());
        let (owners, outputs, result) = (vec![0; width], (0..width).collect(), fields.clone());
        Self { inputs: vec![input], fields, owners, equalities: Vec::new(), conditions: Vec::new(), outputs, result }
    }

    pub(super) fn has_joins(&self) -> bool {
        self.inputs.len() > 1
    }

    /// An expression over its result, as one over its inputs.
    fn inward(&self, expression: &Expression) -> Expression {
        expression.moved(&self.result, |column| self.outputs[column])
    }

    fn inputs_of(&self, expression: &Expression) -> Inputs {
        expression.columns(&self.fields).fold(0, |inputs, column| inputs | 1 << self.owners[column])
    }

    fn columns_of(&self, input: usize) -> std::ops::Range<usize> {
        self.owners.partition_point(|&owner| owner < input)..self.owners.partition_point(|&owner| owner <= input)
    }

    pub(super) fn filter(&mut self, condition: &Expression) {
        let conditions = Vec::from_iter(condition.conjuncts().into_iter().map(|part| self.inward(part)));
        self.conditions.extend(conditions);
    }

    /// Its result becomes these of its columns, under these names.
    pub(super) fn select(&mut self, columns: &[usize], fields: &[Field]) {
        (self.outputs, self.result) = (columns.iter().map(|&column| self.outputs[column]).collect(), fields.to_vec());
    }

    /// The inner join of two regions, in which nulls equal nothing.
    pub(super) fn join(left: Self, right: Self, join: &EquiJoin) -> Self {
        let is_too_large = left.inputs.len() + right.inputs.len() > Inputs::BITS as usize;
        let [mut all, right] = [left, right].map(|side| if is_too_large { Self::of(side.ordered()) } else { side });
        let (width, count) = (all.fields.len(), all.inputs.len());
        let shifted = |expression: &Expression| expression.moved(&right.fields, |column| width + column);
        let keys =
            Vec::from_iter(join.keys.iter().map(|[own, other]| [all.inward(own), shifted(&right.inward(other))]));
        all.equalities.extend(right.equalities.iter().map(|ends| ends.each_ref().map(shifted)).chain(keys));
        all.conditions.extend(right.conditions.iter().map(shifted));
        all.outputs.extend(right.outputs.iter().map(|column| width + column));
        all.owners.extend(right.owners.iter().map(|input| count + input));
        all.fields.extend(right.fields);
        all.result.extend(right.result);
        all.inputs.extend(right.inputs);
        join.condition.iter().for_each(|condition| all.filter(condition));
        all
    }

    /// Lets a semi join filter the one input that it depends on, if its right side is the smaller. Says whether it did.
    pub(super) fn push_semi_join(&mut self, join: &EquiJoin, right: &Estimated) -> bool {
        let keys = Vec::from_iter(join.keys.iter().map(|[own, other]| [self.inward(own), other.clone()]));
        let inputs = keys.iter().fold(0, |inputs, [own, _]| inputs | self.inputs_of(own));
        let input = inputs.trailing_zeros() as usize;
        if join.condition.is_some() || inputs.count_ones() != 1 || right.rows > self.inputs[input].rows {
            return false;
        }
        let first = self.columns_of(input).start;
        let keys =
            keys.into_iter().map(|[own, other]| [own.moved(&self.fields, |column| column - first), other]).collect();
        self.inputs[input] =
            Estimated::join(EquiJoin { keys, ..join.clone() }, [self.inputs[input].clone(), right.clone()]);
        true
    }

    /// The equalities that were written, and then those between columns that follow from them.
    fn edges(&self) -> (Vec<Edge>, Classes) {
        let edge = |ends: [Expression; 2]| {
            let guess = |end: &Expression| {
                let input = end.columns(&self.fields).next().map_or(0, |column| self.owners[column]);
                let own = self.columns_of(input);
                // An end that spans several inputs is guessed from the first.
                self.inputs[input]
                    .guess(&end.moved(&self.fields, |column| column.clamp(own.start, own.end - 1) - own.start))
            };
            let columns = ends[0].as_column(&self.fields).zip(ends[1].as_column(&self.fields)).map(Into::into);
            Edge {
                inputs: ends.each_ref().map(|end| self.inputs_of(end)),
                guesses: ends.each_ref().map(guess),
                columns,
                ends,
            }
        };
        let mut edges = Vec::from_iter(self.equalities.iter().cloned().map(edge));
        let mut classes = Classes((0..self.fields.len()).collect());
        edges.iter().filter_map(|edge| edge.columns).for_each(|columns| _ = classes.unite(columns));
        let members = std::collections::BTreeSet::from_iter(edges.iter().filter_map(|edge| edge.columns).flatten());
        let pairs = members.iter().flat_map(|&first| members.range(first + 1..).map(move |&second| [first, second]));
        let implied = pairs.filter(|&[first, second]| {
            classes.of(first) == classes.of(second) && self.owners[first] != self.owners[second]
        });
        edges.extend(Vec::from_iter(
            implied.map(|pair| edge(pair.map(|column| Expression::column_at(column, &self.fields[column].name)))),
        ));
        (edges, classes)
    }

    pub(super) fn ordered(mut self) -> Estimated {
        if !self.has_joins() {
            return self.inputs.remove(0);
        }
        let ((mut edges, classes), mut united) = (self.edges(), Classes((0..self.fields.len()).collect()));
        let mut conditions =
            Vec::from_iter(self.conditions.iter().map(|condition| (self.inputs_of(condition), condition.clone())));
        let part = |(input, estimated): (usize, &Estimated)| Part {
            estimated: estimated.clone(),
            inputs: 1 << input,
            columns: self.columns_of(input).collect(),
        };
        let mut parts = Vec::from_iter(self.inputs.iter().enumerate().map(part));
        for part in &mut parts {
            if let Some(condition) = self.take_conditions(&mut conditions, part.inputs, &part.columns) {
                let fields = part.estimated.node.fields.clone();
                part.estimated = Estimated::new(Operator::Filter(condition), vec![part.estimated.clone()], fields);
            }
        }
        while parts.len() > 1 {
            let [first, second] = cheapest_pair(&parts, &edges, &classes);
            let (right, left) = (parts.remove(second), parts.remove(first));
            let (inputs, columns, mut keys) =
                (left.inputs | right.inputs, [&left.columns[..], &right.columns].concat(), Vec::new());
            for edge in edges.extract_if(.., |edge| (edge.inputs[0] | edge.inputs[1]) & !inputs == 0) {
                if edge.columns.is_some_and(|columns| !united.unite(columns)) {
                    continue;
                }
                match edge.between(&left, &right) {
                    Some([own, other]) => keys.push([
                        self.outward(&edge.ends[own], &left.columns),
                        self.outward(&edge.ends[other], &right.columns),
                    ]),
                    None => conditions.push((inputs, edge.ends[0].clone().equal(edge.ends[1].clone()))),
                }
            }
            let condition = self.take_conditions(&mut conditions, inputs, &columns);
            let join = EquiJoin::new(Kind::INNER, keys, condition);
            parts.insert(
                first,
                Part { estimated: Estimated::join(join, [left.estimated, right.estimated]), inputs, columns },
            );
        }
        let Part { estimated, columns, .. } = parts.remove(0);
        let output = |(&column, field): (&usize, &Field)| {
            (field.name.clone(), self.outward(&Expression::column_at(column, &field.name), &columns))
        };
        let projection = Operator::Project(self.outputs.iter().zip(&self.result).map(output).collect());
        Estimated::new(projection, vec![estimated], self.result.clone())
    }

    /// An expression over its inputs, as one over a part that has these of their columns.
    fn outward(&self, expression: &Expression, columns: &[usize]) -> Expression {
        expression.moved(&self.fields, |column| columns.iter().position(|&own| own == column).expect("the part has it"))
    }

    /// All the conditions that these inputs settle.
    fn take_conditions(
        &self,
        conditions: &mut Vec<(Inputs, Expression)>,
        inputs: Inputs,
        columns: &[usize],
    ) -> Option<Expression> {
        let taken = conditions.extract_if(.., |(needed, _)| *needed & !inputs == 0);
        let taken = Vec::from_iter(taken.map(|(_, condition)| self.outward(&condition, columns)));
        (!taken.is_empty()).then(|| Expression::all(taken))
    }
}

impl Edge {
    /// Which of its ends each of two parts has, if it can be a key of their join.
    fn between(&self, left: &Part, right: &Part) -> Option<[usize; 2]> {
        [[0, 1], [1, 0]]
            .into_iter()
            .find(|&[own, other]| self.inputs[own] & !left.inputs == 0 && self.inputs[other] & !right.inputs == 0)
    }
}

/// The places of two parts, of which the first is the lower. They share a key if any two do.
fn cheapest_pair(parts: &[Part], edges: &[Edge], classes: &Classes) -> [usize; 2] {
    let mut domains = BTreeMap::<[usize; 2], (KeyDomain, Vec<usize>)>::new();
    for edge in edges {
        let holders = edge.inputs.map(|inputs| parts.iter().position(|part| inputs != 0 && inputs & !part.inputs == 0));
        let [Some(first), Some(second)] = holders else { continue };
        let (pair, guesses) = if first < second {
            ([first, second], edge.guesses)
        } else {
            ([second, first], [edge.guesses[1], edge.guesses[0]])
        };
        let (domain, counted) = domains.entry(pair).or_insert((KeyDomain::NO_KEYS, Vec::new()));
        // The edges of one class all say the same thing.
        let class = edge.columns.map(|[column, _]| classes.of(column));
        if class.is_none_or(|class| !counted.contains(&class)) {
            *domain = domain.and(guesses);
            counted.extend(class);
        }
    }
    let mut candidates = Vec::from_iter(
        domains.into_iter().filter(|([first, second], _)| first != second).map(|(pair, (domain, _))| (pair, domain)),
    );
    if candidates.is_empty() {
        candidates.extend(
            (0..parts.len()).flat_map(|second| (0..second).map(move |first| ([first, second], KeyDomain::NO_KEYS))),
        );
    }
    let rows = |(pair, domain): &([usize; 2], KeyDomain)| {
        parts[pair[0]].estimated.rows * parts[pair[1]].estimated.rows / domain.size()
    };
    candidates.into_iter().min_by(|a, b| rows(a).total_cmp(&rows(b))).expect("there are two parts").0
}
