//! Every kind of join, as a step in the probe side's pipeline.
//!
//! A probe row that has at most one match stays in its registers, and learns there whether it has none. Any other row
//! whose fate depends on having a match, as a build row's may, is marked by its pairs and then scanned again.

use crosslane_runtime::Result;

use super::expand::{Matches, expand};
use super::table::{Lookup, Members};
use super::{BuildSide, HashJoin, Kind, Used};
use crate::Side;
use crate::expression::{Register, Value};
use crate::pipeline::{Context, Flow, Marks, Stored};
use crate::table::{Field, Table, Type};

struct Probe<'a> {
    context: &'a Context<'a>,
    join: &'a HashJoin,
    build: &'a BuildSide,
    /// Of the left, and of the right.
    used: &'a [Used; 2],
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

impl HashJoin {
    pub(crate) fn probe(&self, context: &Context, flow: Flow, build: &BuildSide, used: &[Used; 2]) -> Result<Flow> {
        let probe = Probe { context, join: self, build, used };
        let (mut flow, found) = match (&self.kind, self.build) {
            (Kind::Pairs { .. }, _) => return probe.pairs(flow),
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
        Ok(flow)
    }
}

impl Probe<'_> {
    fn side(&self) -> Side {
        self.join.build.other()
    }

    fn members(&self) -> Option<&Members> {
        self.build.table.as_ref()?.members.as_ref()
    }

    /// Whether a probe row can tell by itself that it has no match. A caller's function must see only real pairs.
    fn can_pad(&self) -> bool {
        self.join.condition.as_ref().is_none_or(|condition| self.members().is_none() && !condition.has_call())
    }

    fn look_up(&self, flow: &mut Flow, drops_misses: bool) -> Result<Lookup> {
        self.build.look_up(flow, self.join.keys_of(self.side()), drops_misses)
    }

    /// The left's and then the right's.
    fn in_order<T: Clone>(&self, of_probe: &[T], of_build: &[T]) -> Vec<T> {
        if self.join.build == Side::Left { [of_build, of_probe] } else { [of_probe, of_build] }.concat()
    }

    /// The pairs that meet the condition, with the columns of both sides.
    fn matches(&self, mut flow: Flow, unmatched: Unmatched) -> Result<Matches> {
        let build = self.look_up(&mut flow, unmatched != Unmatched::Padded)?;
        let probe_row = (unmatched == Unmatched::FoundLater).then(|| flow.position());
        let mut matches = Matches { flow, build, probe_row };
        if let Some(members) = self.members() {
            matches = expand(self.context, matches, &self.used[self.side() as usize].carried, members)?;
        }

        let Matches { mut flow, mut build, probe_row } = matches;
        let (fields, own) = (self.in_order(&flow.fields, &self.build.rows.fields), flow.columns.clone());
        let (mut fetched, _) = self.build.rows.fetch(&mut flow.program, build.row);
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
        Ok(Matches { flow: flow.with_values(&fields, self.in_order(&own, &fetched)), build, probe_row })
    }

    fn store_probe_rows(&self, flow: Flow) -> Result<Stored> {
        Stored::new(self.context, flow, &self.used[self.side() as usize].read, Vec::new())
    }

    /// Each probe row, and whether it has a match. They are the left's.
    fn probe_rows_with_matches(&self, mut flow: Flow) -> Result<(Flow, Register)> {
        if self.join.condition.is_none() {
            return self.look_up(&mut flow, self.join.kind == Kind::Semi).map(|lookup| (flow, lookup.found));
        }
        if self.can_pad() {
            let (fields, columns) = (flow.fields.clone(), flow.columns.clone());
            let Matches { flow, build, .. } = self.matches(flow, Unmatched::Padded)?;
            return Ok((flow.with_values(&fields, columns), build.found));
        }
        let rows = self.store_probe_rows(flow)?;
        let Matches { flow, probe_row, .. } = self.matches(rows.scan().0, Unmatched::FoundLater)?;
        self.scan_with_marks(&rows, &flow, probe_row.expect("it was asked for"))
    }

    /// Each build row, and whether it has a match. They are the left's.
    fn build_rows_with_matches(&self, mut flow: Flow) -> Result<(Flow, Register)> {
        let rows = &self.build.rows;
        if self.join.condition.is_some() {
            let Matches { flow, build, .. } = self.matches(flow, Unmatched::Dropped)?;
            return self.scan_with_marks(rows, &flow, build.row);
        }
        // One mark serves for all the rows of a key, so no pair need be visited.
        let row = self.look_up(&mut flow, true)?.row;
        let (marks, (mut flow, extras)) = (Marks::new(self.context, &flow, row, rows.table.rows())?, rows.scan());
        let representative = match self.build.table.as_ref().filter(|table| table.has_repeats) {
            Some(table) => table.look_up(&mut flow.program, extras[0].data).row,
            None => flow.position(),
        };
        let found = marks.has(&mut flow.program, representative);
        Ok((flow, found))
    }

    /// Some rows, and whether any of the `pairs` has the position of each.
    fn scan_with_marks(&self, rows: &Stored, pairs: &Flow, position: Register) -> Result<(Flow, Register)> {
        let (marks, (mut flow, _)) = (Marks::new(self.context, pairs, position, rows.table.rows())?, rows.scan());
        let position = flow.position();
        let found = marks.has(&mut flow.program, position);
        Ok((flow, found))
    }

    fn pairs(&self, flow: Flow) -> Result<Flow> {
        let (keeps_probe, keeps_build) = (self.join.kind.keeps(self.side()), self.join.kind.keeps(self.join.build));
        let (probe_rows, matches) = match keeps_probe {
            false => (None, self.matches(flow, Unmatched::Dropped)?),
            true if self.can_pad() => (None, self.matches(flow, Unmatched::Padded)?),
            true => {
                let rows = self.store_probe_rows(flow)?;
                let matches = self.matches(rows.scan().0, Unmatched::FoundLater)?;
                (Some(rows), matches)
            }
        };
        let Matches { flow, build, probe_row } = matches;
        let position = |row| Value::new(Type::UInt32, row);
        let of_probe = probe_rows.as_ref().zip(probe_row).map(|(rows, row)| ((self.side(), rows), position(row)));
        let of_build = ((self.join.build, &self.build.rows), Value { valid: build.found, ..position(build.row) });
        let (sides, positions): (Vec<_>, Vec<_>) = of_probe.into_iter().chain(keeps_build.then_some(of_build)).unzip();
        if sides.is_empty() {
            return Ok(flow);
        }
        let carried = [&self.used[0].carried[..], &self.used[1].carried].concat();
        let pairs = Stored::new(self.context, flow, &carried, positions)?;
        let mut parts = vec![pairs.table.select(pairs.kept())];
        for (extra, (side, rows)) in sides.into_iter().enumerate() {
            parts.push(
                Stored::new(self.context, self.unmatched(&pairs, extra, side, rows)?, &carried, Vec::new())?.table,
            );
        }
        Ok(pairs.with_table(Table::concatenate(parts)?).scan().0)
    }

    /// The rows of a side that are in no pair, with nulls for the other's columns. An extra of the pairs has their positions.
    fn unmatched(&self, pairs: &Stored, extra: usize, side: Side, rows: &Stored) -> Result<Flow> {
        let (mut paired, positions) = pairs.scan();
        paired.keep(positions[extra].valid);
        let (mut flow, found) = self.scan_with_marks(rows, &paired, positions[extra].data)?;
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
        let mut columns = Vec::from_iter(paired.columns.iter().map(null));
        let first = if side == Side::Left { 0 } else { columns.len() - flow.columns.len() };
        columns[first..][..flow.columns.len()].clone_from_slice(&flow.columns);
        Ok(flow.with_values(&pairs.fields, columns))
    }
}
