//! Every kind of join, as a step in the probe side's pipeline.
//!
//! A probe row that has at most one match stays in its registers, and learns there whether it has none. Any other row
//! whose fate depends on having a match, as a build row's may, is marked by its matches and then scanned again.

use std::cell::RefCell;

use crosslane_runtime::Result;

use super::build::{BuildSide, Built, Index, Lookup};
use super::expand::Matches;
use super::{EquiJoin, JoinAlgorithm, Kind, Side, Used, phase, radix, sort_merge};
use crate::expression::{Register, Value};
use crate::pipeline::{Context, Flow, Kept, Marks, Stored};
use crate::table::{Field, Type};

/// What the reader of a join's result needs.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    /// Of the left, and of the right.
    pub(super) used: &'a [Used; 2],
    /// Whether one row may stand for several pairs that it cannot tell apart.
    pub(super) takes_weights: bool,
    pub(super) portion: Option<Portion<'a>>,
}

/// For a probe side that comes a portion at a time. Build rows whose fate depends on having a match come with the last.
#[derive(Clone, Copy)]
pub(crate) struct Portion<'a> {
    /// The build rows that the portions so far have matched.
    pub(crate) matched: &'a RefCell<Marks>,
    pub(crate) is_last: bool,
}

/// Takes some of a join's rows, with the context of the pipeline that gives them and with each row's weight.
pub(super) type Deliver<'a> = &'a mut dyn FnMut(&Context, Flow, Register) -> Result<()>;

struct Probe<'a> {
    context: &'a Context<'a>,
    join: &'a EquiJoin,
    build: &'a BuildSide,
    wanted: Wanted<'a>,
}

/// What becomes of a probe row without a match.
#[derive(Clone, Copy, PartialEq)]
enum Unmatched {
    Dropped,
    /// It stays, with nulls for the build side's columns.
    Padded,
    /// It is dropped, and the others remember their positions.
    FoundLater,
}

impl EquiJoin {
    /// All of its rows as one flow. If they come in several parts, those are written out.
    pub(crate) fn probe(
        &self,
        context: &Context,
        flow: Flow,
        built: &Built,
        used: &[Used; 2],
        portion: Option<Portion>,
    ) -> Result<Flow> {
        let of_right = if self.kind.has_pairs() { &used[1].carried[..] } else { &[] };
        let (kept, mut latest, mut written) = ([&used[0].carried, of_right].concat(), None::<Flow>, Vec::new());
        let deliver = &mut |_: &Context, part, _| {
            written.extend(latest.replace(part).map(|earlier| earlier.into_part(context, &kept)).transpose()?);
            Ok(())
        };
        self.probe_in_parts(context, flow, built, Wanted { used, takes_weights: false, portion }, deliver)?;
        let last = latest.expect("a join has a part");
        if written.is_empty() {
            return Ok(last);
        }
        let fields = last.fields.clone();
        written.push(last.into_part(context, &kept)?);
        Flow::of_parts(written, &fields, &kept)
    }

    pub(super) fn probe_in_parts(
        &self,
        context: &Context,
        flow: Flow,
        built: &Built,
        wanted: Wanted,
        deliver: Deliver,
    ) -> Result<()> {
        match built {
            Built::Whole(side) => self.probe_whole(context, flow, side, wanted, deliver),
            Built::InRounds(rounds) => rounds.probe(self, context, flow, wanted, deliver),
        }
    }

    pub(super) fn probe_whole(
        &self,
        context: &Context,
        flow: Flow,
        build: &BuildSide,
        wanted: Wanted,
        deliver: Deliver,
    ) -> Result<()> {
        let name = if matches!(build.index, Index::Radix(..) | Index::Matched(_)) { phase::JOIN } else { phase::PROBE };
        let context = &context.for_pipeline_of(name).sharing_tables(self.method.table_memory.is_some());
        let probe = Probe { context, join: self, build, wanted };
        let (flow, index) = probe.arranged(flow)?;
        let probed = index.map(|index| BuildSide { rows: build.rows.clone(), packing: build.packing.clone(), index });
        let probe = Probe { build: probed.as_ref().unwrap_or(build), ..probe };
        let (mut flow, found) = match (&self.kind, self.build) {
            (Kind::Pairs { .. }, _) => return probe.pairs(flow, deliver),
            (_, Side::Right) => probe.probe_rows_with_matches(flow)?,
            (_, Side::Left) => probe.build_rows_with_matches(flow)?,
        };
        match &self.kind {
            Kind::Mark(name) => {
                flow.fields.push(Field::new(name, Type::Boolean));
                flow.columns.push(Value::new(Type::Boolean, found));
            }
            kind => {
                let passes = if *kind == Kind::Semi { found } else { flow.program.not(found) };
                flow.keep(passes);
            }
        }
        deliver(context, flow, Register::ONE)
    }
}

impl Probe<'_> {
    fn side(&self) -> Side {
        self.join.build.other()
    }

    fn used(&self, side: Side) -> &Used {
        &self.wanted.used[side as usize]
    }

    /// The probe rows in the order that suits the index, and the index for that order if it is another.
    fn arranged(&self, flow: Flow) -> Result<(Flow, Option<Index>)> {
        let (side, is_merge) = (self.side(), matches!(self.build.index, Index::SortMerge(_)));
        let store = |context, flow| self.build.packing.store(context, flow, self.join.keys_of(side), self.used(side));
        let (flow, partitioning) = (flow.keeping_order(is_merge), &self.context.for_pipeline_of(phase::PARTITION));
        let partition = |flow, digits| radix::probe_side(self.join, partitioning, store(partitioning, flow)?, digits);
        let (rows, index) = match &self.build.index {
            Index::Radix(_, digits) => (partition(flow, *digits)?.rows, None),
            Index::Matched(matcher) => {
                let (probe, joining) = (partition(flow, matcher.digits)?, &self.context.in_phase(phase::JOIN));
                let index = matcher.probed(self.join, joining, &self.build.rows, &probe)?;
                (probe.rows, Some(index))
            }
            // Under `auto`, a merge was chosen because the rows seem to be in order already.
            Index::SortMerge(_) if self.join.method.algorithm == JoinAlgorithm::SortMerge => {
                (sort_merge::sort(self.join, side, self.context, store(self.context, flow)?)?.0, None)
            }
            _ => return Ok((flow, None)),
        };
        Ok((rows.scan().0.keeping_order(is_merge), index))
    }

    /// Whether a probe row can tell by itself that it has no match. A caller's function must see only real pairs.
    fn can_pad(&self) -> bool {
        self.join.condition.as_ref().is_none_or(|condition| self.build.repeating().is_none() && !condition.has_call())
    }

    fn look_up(&self, flow: &mut Flow, drops_misses: bool) -> Result<Lookup> {
        self.build.look_up(flow, self.join.keys_of(self.side()), drops_misses)
    }

    /// The left's and then the right's.
    fn in_order<T: Clone>(&self, of_probe: &[T], of_build: &[T]) -> Vec<T> {
        if self.join.build == Side::Left { [of_build, of_probe] } else { [of_probe, of_build] }.concat()
    }

    /// The pairs that meet the condition, with the columns of both sides, and their weight.
    fn matches(&self, mut flow: Flow, unmatched: Unmatched) -> Result<(Matches, Register)> {
        let build = self.look_up(&mut flow, unmatched != Unmatched::Padded)?;
        let probe_row = (unmatched == Unmatched::FoundLater).then(|| flow.position());
        let (mut matches, mut weight) = (Matches { flow, build, probe_row }, Register::ONE);
        let are_alike = self.join.condition.is_none() && !self.used(self.join.build).carried.contains(&true);
        match self.build.repeating() {
            Some(index) if self.wanted.takes_weights && are_alike => weight = matches.weight(index.copies()),
            Some(index) => matches = matches.expand(self.context, &self.used(self.side()).carried, index.copies())?,
            None => {}
        }

        let Matches { mut flow, mut build, probe_row } = matches;
        let (fields, own) = (self.in_order(&flow.fields, &self.build.rows.fields), flow.columns.clone());
        let mut fetched = self.build.rows.fetch(&mut flow.program, build.row).columns;
        flow = flow.with_values(&fields, self.in_order(&own, &fetched));
        match &self.join.condition {
            Some(condition) if unmatched == Unmatched::Padded => {
                let value = flow.bind(condition)?;
                let (holds, fault) =
                    (value.holds(&mut flow.program), flow.program.select(build.found, value.fault, Register::ZERO));
                flow.program.insist(fault);
                build.found = flow.program.and(build.found, holds);
            }
            Some(condition) => flow = flow.filter(condition)?,
            None => {}
        }
        fetched.iter_mut().for_each(|value| value.valid = flow.program.and(build.found, value.valid));
        Ok((Matches { flow: flow.with_values(&fields, self.in_order(&own, &fetched)), build, probe_row }, weight))
    }

    /// The same rows from a table, so that reading them twice gives the same rows and repeats no work.
    fn settled(&self, flow: Flow) -> Result<Flow> {
        let (keeps_order, columns) = (flow.keeps_order, &self.used(self.side()).read);
        Ok(Stored::new(self.context, flow, Kept { columns, ..Kept::default() })?.scan().0.keeping_order(keeps_order))
    }

    /// Each probe row, and whether it has a match. They are the left's.
    fn probe_rows_with_matches(&self, mut flow: Flow) -> Result<(Flow, Register)> {
        if self.join.condition.is_none() {
            return self.look_up(&mut flow, self.join.kind == Kind::Semi).map(|lookup| (flow, lookup.found));
        }
        if self.can_pad() {
            let (fields, columns) = (flow.fields.clone(), flow.columns.clone());
            let (Matches { flow, build, .. }, _) = self.matches(flow, Unmatched::Padded)?;
            return Ok((flow.with_values(&fields, columns), build.found));
        }
        let rows = self.settled(flow)?;
        let (Matches { flow, probe_row, .. }, _) = self.matches(rows.clone(), Unmatched::FoundLater)?;
        self.marked(rows, &flow, probe_row.expect("it was asked for"))
    }

    /// Each build row, and whether it has a match.
    fn build_rows_with_matches(&self, mut flow: Flow) -> Result<(Flow, Register)> {
        if self.join.condition.is_some() {
            let (Matches { flow, build, .. }, _) = self.matches(flow, Unmatched::Dropped)?;
            return self.marked_build_rows(&flow, build.row, false);
        }
        // One mark serves for all the rows of a key, so no pair need be visited.
        let row = self.look_up(&mut flow, true)?.row;
        self.marked_build_rows(&flow, row, true)
    }

    /// Each build row, and whether any of the `pairs` has its position, or else that of its representative.
    fn marked_build_rows(&self, pairs: &Flow, position: Register, is_by_key: bool) -> Result<(Flow, Register)> {
        let mut marks = Marks::new(self.context, pairs, position, self.build.rows.rows() as u64)?;
        let (mut rows, representative) = self.build.scan_with_representatives();
        if let Some(Portion { matched, is_last }) = self.wanted.portion {
            marks = marks.or(matched.borrow().clone())?;
            matched.replace(marks.clone());
            rows.keep(if is_last { Register::ONE } else { Register::ZERO });
        }
        let own = if is_by_key { representative } else { rows.position() };
        let found = marks.has(&mut rows.program, own);
        Ok((rows, found))
    }

    /// Some stored probe rows, and whether any of the `pairs` has the position of each.
    fn marked(&self, mut rows: Flow, pairs: &Flow, position: Register) -> Result<(Flow, Register)> {
        let (marks, own) = (Marks::new(self.context, pairs, position, rows.table.rows())?, rows.position());
        let found = marks.has(&mut rows.program, own);
        Ok((rows, found))
    }

    fn pairs(&self, flow: Flow, deliver: Deliver) -> Result<()> {
        let unmatched = match self.join.kind.keeps(self.side()) {
            false => Unmatched::Dropped,
            true if self.can_pad() => Unmatched::Padded,
            true => Unmatched::FoundLater,
        };
        let (keeps_build, has_condition) = (self.join.kind.keeps(self.join.build), self.join.condition.is_some());
        let is_read_again = unmatched == Unmatched::FoundLater || keeps_build && !has_condition;
        let rows = if is_read_again { self.settled(flow)? } else { flow };
        let (mut matches, weight) = self.matches(rows.clone(), unmatched)?;
        if has_condition && (keeps_build || unmatched == Unmatched::FoundLater) {
            let carried = [&self.used(Side::Left).carried[..], &self.used(Side::Right).carried].concat();
            let (flow, restored) = matches.store(self.context, &carried, &[])?.scan();
            matches = Matches::restore(flow, &restored.extras);
        }
        let Matches { flow: mut pairs, build, probe_row } = matches;
        deliver(self.context, pairs.clone(), weight)?;

        if let Some(position) = probe_row {
            deliver(
                self.context,
                padded(self.marked(rows.clone(), &pairs, position)?, self.side(), &pairs),
                Register::ONE,
            )?;
        }
        if keeps_build {
            pairs.keep(build.found);
            let marked = match has_condition {
                true => self.marked_build_rows(&pairs, build.row, false)?,
                false => self.build_rows_with_matches(rows)?,
            };
            deliver(self.context, padded(marked, self.join.build, &pairs), Register::ONE)?;
        }
        Ok(())
    }
}

/// The rows of a side that have found no match, with nulls for the other columns of the `pairs`.
fn padded((mut flow, found): (Flow, Register), side: Side, pairs: &Flow) -> Flow {
    let is_unmatched = flow.program.not(found);
    flow.keep(is_unmatched);
    // With the same dictionaries as the pairs have, the two need not be decoded to become one table.
    let null = |Value { data_type, dictionary, .. }: &Value| match dictionary {
        Some(_) => Value {
            dictionary: dictionary.clone(),
            valid: Register::ZERO,
            ..Value::new(data_type.clone(), Register::ZERO)
        },
        None => Value::null(&mut flow.program, data_type),
    };
    let mut columns = Vec::from_iter(pairs.columns.iter().map(null));
    let first = if side == Side::Left { 0 } else { columns.len() - flow.columns.len() };
    columns[first..][..flow.columns.len()].clone_from_slice(&flow.columns);
    flow.with_values(&pairs.fields, columns)
}
