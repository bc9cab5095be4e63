//! Two relations as the sides of the engine's join. They have no statistics, so a sample of their keys stands in.

use crosslane_runtime::memory::{Memory, Placement};
use crosslane_runtime::schedule::Execution;
use crosslane_runtime::{Result, require};

use super::Join;
use crate::expression::{Expression, Value};
use crate::join::sort_merge::Survey;
use crate::join::{Built, EquiJoin, JoinAlgorithm, JoinScheme, Profile, Side, Sum, Summed, choose, phase};
use crate::order::Natural;
use crate::pipeline::{Context, Flow};
use crate::source::Source;
use crate::table::{Bounds, Encoding, Field, Frame, Table, Type};
use crate::{Key, Relation, ValueType};

#[derive(Clone)]
pub(super) struct Inputs<'a> {
    pub(super) join: EquiJoin,
    pub(super) built: Option<&'a Built>,
    /// Each has the key and then the values, in the relation's own memory.
    tables: [Table; 2],
    keys: [Source<'a>; 2],
    key_type: ValueType,
    /// The sides whose keys may be dense enough for a perfect table, with the better build side first.
    candidates: Vec<Side>,
    ballast: [Option<usize>; 2],
}

/// The profile of a side, and whether its keys look dense. The sample is one block from the middle, which takes one copy
/// from a GPU and shows the order too.
fn sample<K: Key>(keys: &Source, is_worthwhile: bool) -> Result<(Profile, bool)> {
    const SAMPLED_ROWS: u64 = 512;
    let (rows, first) = (keys.rows(), keys.rows().saturating_sub(SAMPLED_ROWS) / 2);
    let is_on_host = keys.views().any(|view| view.placement().memory.is_host_accessible());
    let profile = Profile { rows, scanned: rows, is_on_host, ..Profile::default() };
    let Some((chunk, sampled)) = keys.segments(first..rows.min(first + SAMPLED_ROWS)).next().filter(|_| is_worthwhile)
    else {
        return Ok((profile, false));
    };
    let mut sample = keys.chunks[chunk][0].cast::<K>()?.slice(sampled).to_vec()?;
    let is_sorted = sample.is_sorted();
    sample.sort_unstable();
    let range = sample[sample.len() - 1].into().abs_diff(sample[0].into()) + 1;
    // Sorted keys go on beyond the block.
    let is_dense = choose::is_dense(range, if is_sorted { sample.len() as u64 } else { rows });
    Ok((Profile { is_sorted, has_repeats: sample.windows(2).any(|pair| pair[0] == pair[1]), ..profile }, is_dense))
}

impl<'a> Inputs<'a> {
    pub(super) fn new<K: Key>(call: &Join<'a, Relation<K>>, execution: &Execution, writes_rows: bool) -> Result<Self> {
        let key = Expression::column_at(0, "key");
        let mut join =
            EquiJoin { method: call.method.clone(), ..EquiJoin::new(call.kind.into(), vec![[key.clone(), key]], None) };
        // Setting an algorithm's own options asks for it.
        let is_placed = |phases: &[&str]| phases.iter().any(|phase| execution.places(phase));
        let wants_radix = is_placed(&phase::OF_RADIX) || call.options.tuning.radix_bits.is_some();
        let wants_hash = is_placed(&[phase::BUILD, phase::PROBE]) || join.method.table_memory.is_some();
        join.method.algorithm = match join.method.algorithm {
            _ if call.built.is_some() => JoinAlgorithm::Hash,
            JoinAlgorithm::Auto if wants_radix => {
                require!(!wants_hash, "the options are those of both the radix and the hash join; name an algorithm");
                JoinAlgorithm::Radix
            }
            JoinAlgorithm::Auto if wants_hash => JoinAlgorithm::Hash,
            named => named,
        };
        join.method.build = call.built.map(|_| Side::Right).or(join.method.build);

        // A sample from a GPU takes a hundredth of a large join's time, so it is taken only where it can matter.
        let (keys, is_perfect) =
            (call.sides.map(|side| Source::new(side, [])), join.method.scheme == JoinScheme::Perfect);
        let is_large = keys.iter().any(|side| side.rows() >= choose::FEWEST_SAMPLED_ROWS) && call.built.is_none();
        let shorter = if keys[1].rows() < keys[0].rows() { Side::Right } else { Side::Left };
        let (first, is_first_dense) = sample::<K>(&keys[shorter as usize], is_large)?;
        let is_open = first.is_sorted || first.has_repeats || writes_rows || join.method.build.is_some();
        let mut samples = [(first, is_first_dense), sample::<K>(&keys[shorter.other() as usize], is_large && is_open)?];
        samples.rotate_left(shorter as usize);
        join.profiles = [0, 1].map(|side| Profile {
            is_sorted: samples[side].0.is_sorted || join.method.is_sorted[side],
            ..samples[side].0
        });
        join.build = join.method.build.unwrap_or_else(|| choose::build_side(&join.kind, join.profiles));

        let tables = call.sides.map(Relation::lend);
        let has_table = join.method.algorithm != JoinAlgorithm::SortMerge
            && (writes_rows || !join.counts_in_partitions(tables.iter().all(Table::is_on_gpus), true));
        let candidates = match join.method.scheme {
            _ if call.built.is_some() => Vec::new(),
            _ if is_perfect && join.method.build.is_none() => vec![join.build, join.build.other()],
            JoinScheme::Auto if samples[join.build as usize].1 && has_table => vec![join.build],
            _ => Vec::from_iter(is_perfect.then_some(join.build)),
        };
        // A side's rows move with a value even if a total needs none, so that timings compare with those of other joins.
        let is_word = |it: &ValueType| !matches!(it, ValueType::I128 | ValueType::Bytes(_));
        let ballast = call.sides.map(|side| side.value_types().iter().position(is_word).map(|value| 1 + value));
        Ok(Self { join, built: call.built, tables, keys, key_type: K::TYPE, candidates, ballast })
    }

    /// Builds from the first candidate whose keys are dense, and gives that side its true bounds.
    pub(super) fn surveyed(mut self, context: &Context) -> Result<Self> {
        let of_type = self.key_type.in_table().bounds();
        for side in std::mem::take(&mut self.candidates) {
            let keys = &self.keys[side as usize];
            let survey =
                (keys.rows() > 0).then(|| Survey::of(context, keys, Natural::of(self.key_type))).transpose()?;
            let [min, max] =
                survey.map_or([0; 2], |it| [it.lowest(), it.highest].map(|rank| of_type.min + i128::from(rank)));
            if choose::is_dense(max.abs_diff(min) + 1, keys.rows()) {
                self.join.build = side;
                for chunk in &mut self.tables[side as usize].chunks {
                    chunk.columns[0].statistics.bounds = Bounds::new(min, max);
                }
                return Ok(self);
            }
        }
        // Without a sign, a key is its own word. A `JoinTable` keeps the sign, so that later joins need not know its scheme.
        let (width, loses_sign) =
            (self.key_type.width(), !self.join.may_merge() && self.join.method.table_memory.is_none());
        for table in self.tables.iter_mut().filter(|_| loses_sign) {
            for keys in table.chunks.iter_mut().map(|chunk| &mut chunk.columns[0]) {
                let Encoding::Numbers(_, bytes) = &keys.encoding else { unreachable!("keys are numbers") };
                let bounds = Bounds::of_width(width, false);
                *keys = keys.encoded_as(Encoding::Numbers(Frame::plain(width, bounds), bytes.clone()), bounds);
            }
        }
        Ok(self)
    }

    /// Its key, its values and its rows' positions.
    pub(super) fn flow(&self, side: Side) -> Flow {
        let mut flow = Flow::scan(self.tables[side as usize].clone());
        let position = Value::new(Type::UInt64, flow.position());
        flow.fields.push(Field::new("position", Type::UInt64));
        flow.columns.push(position);
        flow
    }

    pub(super) fn total(&self, context: &Context, summed: Option<Summed>) -> Result<Sum> {
        let sides = &Side::BOTH.map(|side| self.flow(side));
        match self.built {
            None => self.join.total(context, sides, summed, self.ballast),
            built => self.join.total_by_probe(context, sides, summed, built),
        }
    }

    /// Where the result goes, unless the caller says otherwise.
    pub(super) fn beside(&self) -> Placement {
        let beside = |keys: &Source| match keys.column(0)[0].placement() {
            Placement { memory: Memory::Hybrid, .. } => keys.placement_at(0),
            other => other.clone(),
        };
        self.keys.iter().find(|keys| keys.rows() > 0).map_or_else(Placement::pageable, beside)
    }
}
