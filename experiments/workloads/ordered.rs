//! What sort and the operators on sorted data do alike: read their sources, load them, and get timed.

use std::path::Path;
use std::rc::Rc;

use arrow_schema::DataType;
use crosslane_operators::{Relation, Value};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::Outcome;
use serde_json::json;

use crate::config::{Common, Keys, PlacementKeys};
use crate::data::columns::common_key_type;
use crate::data::{Defaults, Number, Ordered, Source};
use crate::failure::Result;
use crate::measure::{Bench, Measurement, expect_room};

pub(super) struct Inputs {
    pub(super) sources: Vec<(&'static str, Source)>,
    pub(super) key_type: DataType,
    result_memory: Option<PlacementKeys>,
}

impl Inputs {
    pub(super) fn parse(names: &[&'static str], keys: &Keys, common: &Common, folder: &Path) -> Result<Self> {
        let mut sources: Vec<(_, Source)> = Vec::new();
        for (seed, &name) in (1..).zip(names) {
            let defaults = Defaults { takes_floats: true, ..Defaults::new(seed) };
            sources.push((name, Source::parse(&keys.require_table(name)?, common, folder, defaults)?));
        }
        let [first, last] = [0, names.len() - 1].map(|index| &sources[index].1.key_type);
        if first.is_floating() != last.is_floating() {
            return Err(keys.error(names[1], format!("its keys of {last} do not compare exactly with keys of {first}")));
        }
        let (key_type, result_memory) =
            (common_key_type(first, last), PlacementKeys::parse_table(keys, "result_memory", common)?);
        Ok(Self { sources, key_type, result_memory })
    }

    pub(super) fn named(&self) -> Vec<(&'static str, &Source)> {
        self.sources.iter().map(|(name, source)| (*name, source)).collect()
    }

    pub(super) fn result_memory(&self, bench: &Bench) -> impl Iterator<Item = Placement> + use<> {
        self.result_memory.as_ref().map(|keys| keys.resolve(bench.runtime)).into_iter()
    }

    pub(super) fn load<K: Number>(&self, bench: &mut Bench, needs: Ordered) -> Result<Rc<Vec<Relation<K>>>> {
        let (runtime, sources) = (bench.runtime, Vec::from_iter(self.sources.iter().map(|(_, source)| source)));
        let identities = Vec::from_iter(sources.iter().map(|source| &source.identity));
        bench.load_shared(format!("{identities:?} {needs:?}"), || {
            Source::check_room(runtime, &sources, &self.key_type)?;
            Source::load_ordered(runtime, &self.sources, &self.key_type, needs)
        })
    }

    pub(super) fn time<K: Value, T>(
        &self,
        bench: &mut Bench,
        relations: &[Relation<K>],
        operator: impl Fn() -> crosslane_runtime::Result<Outcome<T>>,
    ) -> Result<(T, Measurement)> {
        let views = self.sources.iter().zip(relations).flat_map(|((name, _), relation)| bench.input(name, relation));
        let views = Vec::from_iter(views);
        let (output, measurement) =
            bench.time(&views, || Ok(operator().map(|outcome| (outcome.value, outcome.report))?))?;
        Ok((output, Measurement { input_rows: relations.iter().map(Relation::len).sum(), ..measurement }))
    }
}

/// Records a result of rows, and checks it with a reference that copies it and the inputs.
pub(super) fn finish<K: Value, Out: Value>(
    bench: &Bench,
    (output, mut measurement): (Relation<Out>, Measurement),
    inputs: &[Relation<K>],
    check: impl FnOnce(&Relation<Out>) -> Result<crate::measure::Verdict>,
) -> Result<Measurement> {
    measurement.result = json!({ "rows": output.len() });
    let first_columns = output.chunks().iter().map(|chunk| match size_of::<Out>() {
        0 => chunk.values()[0].bytes().residence(),
        _ => chunk.keys().residence(),
    });
    measurement.note_placement("result", first_columns);
    bench.verify(&mut measurement, || {
        let bytes: u64 = inputs.iter().map(|input| input.bytes() + 24 * input.len()).sum();
        expect_room(bench.runtime, bytes + output.bytes())?;
        check(&output)
    })?;
    Ok(measurement)
}
