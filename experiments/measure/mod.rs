//! Measures one point: loads its data, times its operator, verifies the result and writes its rows.

mod ceiling;
mod kept;
mod l2;
mod measurement;
mod power;
mod sampling;
mod seconds;
mod throttling;
mod timeline;

use std::rc::Rc;
use std::time::Instant;

use arrow_array::UInt64Array;
use arrow_array::cast::AsArray;
use crosslane_operators::{Relation, Value};
use crosslane_runtime::memory::{Memory, Residence};
use crosslane_runtime::schedule::Devices;
use crosslane_runtime::{Error, Runtime};
use serde::{Deserialize, Serialize};

pub(crate) use self::kept::Kept;
pub(crate) use self::measurement::{Measurement, Pipeline};
pub(crate) use self::seconds::Seconds;
pub(crate) use self::timeline::Span;
use crate::config::Common;
use crate::data::{Inputs, Loaded, Table, value_arrays};
use crate::failure::{Failure, Result};

/// What a reference found wrong, if anything.
pub type Verdict = Result<(), String>;

/// The verdict on a result that must equal the reference's.
pub fn compare<T: PartialEq + std::fmt::Debug>(found: T, expected: T) -> Verdict {
    if found == expected { Ok(()) } else { Err(format!("the result is {found:?}, and the reference {expected:?}")) }
}

/// What is wanted of a point.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Its samples, and perhaps one more run for a timeline.
    Samples { wants_timeline: bool },
    /// One run under a profiler.
    Profile,
    /// One run, and what a line of results says of it.
    ResultLine,
    /// One run, for its rows alone.
    Rows,
}

/// All that came of a point.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ran {
    pub(crate) measurement: Measurement,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) timeline: Vec<Span>,
}

/// Measures one point. A [`Workload`](crate::Workload) has it load, time, record, verify and write, in that order.
pub struct Bench<'a> {
    /// The machine.
    pub runtime: &'a Runtime,
    /// The point's devices and tuning.
    pub common: &'a Common,
    pub(crate) measurement: Measurement,
    /// Whether each run adds to what must be kept and verified, so that none may be made just to measure power.
    pub(crate) runs_add_up: bool,
    verdict: Option<Verdict>,
    timeline: Vec<Span>,
    kept: &'a mut Kept,
    purpose: Purpose,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(runtime: &'a Runtime, common: &'a Common, kept: &'a mut Kept, purpose: Purpose) -> Result<Self> {
        if matches!(common.devices, Devices::Gpu | Devices::CpuAndGpu) {
            runtime.check_cuda()?;
            runtime.gpu(common.first_gpu)?;
        } else if common.devices == Devices::Auto && matches!(purpose, Purpose::Samples { .. }) {
            // A short query would not start a GPU by itself. Starting one is set-up, and `auto` does without if it fails.
            _ = runtime.check_cuda().and_then(|()| runtime.gpu(common.first_gpu));
        }
        Ok(Self {
            runtime,
            common,
            measurement: Measurement::default(),
            runs_add_up: false,
            verdict: None,
            timeline: Vec::new(),
            kept,
            purpose,
        })
    }

    /// Loads the relations, unless an earlier point left the same. `K` must be their [`Inputs::key_type`].
    pub fn load<K: Value>(&mut self, inputs: &Inputs) -> Result<Rc<Loaded<K>>> {
        let (runtime, mut encoding) = (self.runtime, Default::default());
        let load = || Loaded::new(inputs, runtime).map(|(loaded, time)| (loaded, encoding = time).0);
        let loaded = self.load_shared(inputs.identity(), inputs.held_between_points(), load)?;
        self.measurement.setup.encode = encoding.as_secs_f64();
        self.measurement.setup.load -= encoding.as_secs_f64();
        self.measurement.input_rows = loaded.relations().iter().chain(loaded.keyless()).map(Relation::len).sum();
        self.measurement.warnings.extend(inputs.warnings());
        inputs.names().zip(loaded.relations()).for_each(|(name, relation)| self.note_relation(name, relation));
        Ok(loaded)
    }

    /// `host_bytes` is the size of data that may stay while other points run.
    pub(crate) fn load_shared<T: 'static>(
        &mut self,
        identity: String,
        host_bytes: Option<u64>,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Rc<T>> {
        let data = self.kept.take(&identity, self.runtime).map_or_else(|| self.load_alone(load).map(Rc::new), Ok)?;
        self.kept.keep(identity, host_bytes, data.clone());
        Ok(data)
    }

    pub(crate) fn load_alone<T>(&mut self, load: impl FnOnce() -> Result<T>) -> Result<T> {
        self.kept.make_room(self.runtime);
        let (_span, start) = (tracing::info_span!("load").entered(), Instant::now());
        load().inspect(|_| self.measurement.setup.load += start.elapsed().as_secs_f64())
    }

    /// Records where a relation's keys landed, or its first values if it has no keys.
    pub(crate) fn note_relation<K: Value>(&mut self, name: &str, relation: &Relation<K>) {
        let first_columns = relation.chunks().iter().map(|chunk| match size_of::<K>() {
            0 => chunk.values()[0].bytes().residence(),
            _ => chunk.keys().residence(),
        });
        self.measurement.note_placement(name, first_columns);
    }

    pub(crate) fn note_placement(&mut self, name: &str, residence: Residence) {
        self.measurement.note_placement(name, [residence].into_iter());
    }

    /// Whether anything will read the point's `result`.
    pub(crate) fn wants_result(&self) -> bool {
        self.purpose != Purpose::Rows
    }

    /// Adds a field to the point's `result`.
    ///
    /// # Panics
    /// If the value has no JSON.
    pub fn record(&mut self, name: &str, value: impl Serialize) {
        self.measurement.result.insert(name.to_owned(), serde_json::json!(value));
    }

    /// Runs a reference, unless verification is off. If any finds something wrong, the point fails.
    pub fn verify(&mut self, check: impl FnOnce() -> Result<Verdict>) -> Result<()> {
        if self.common.verify && self.purpose != Purpose::Profile {
            let (start, verdict) = (Instant::now(), check()?);
            self.verdict = Some(self.verdict.take().unwrap_or(Ok(())).and(verdict));
            self.measurement.setup.verify += start.elapsed().as_secs_f64();
        }
        Ok(())
    }

    /// Writes the point's `output`, if it has one. Without this call, that holds the fields of its `result`.
    ///
    /// `run` gets the same keys with each row's number as their one value, and gives the operator's rows
    /// for those. Every column of the sources is then fetched by these numbers, whatever its type.
    pub fn write_rows<K: Value>(
        &mut self,
        loaded: &Loaded<K>,
        run: impl FnOnce(&mut Self, &Loaded<K>) -> Result<Vec<Relation<K>>>,
    ) -> Result<()> {
        self.write(|bench| bench.picked(loaded, run))
    }

    pub(crate) fn picked<K: Value>(
        &mut self,
        loaded: &Loaded<K>,
        run: impl FnOnce(&mut Self, &Loaded<K>) -> Result<Vec<Relation<K>>>,
    ) -> Result<Table> {
        let rows = run(self, &loaded.numbered(self.runtime)?)?;
        let Some(sides) = rows.first().map(|first| first.value_types().len()) else {
            return Ok(loaded.pick(&[UInt64Array::from_iter_values([])]));
        };
        let numbers = value_arrays(rows, sides)?;
        Ok(loaded.pick(&Vec::from_iter(numbers.iter().map(|numbers| numbers.as_primitive().clone()))))
    }

    pub(crate) fn write(&mut self, table: impl FnOnce(&mut Self) -> Result<Table>) -> Result<()> {
        let Some(output) = &self.common.output else { return Ok(()) };
        let (start, verifying) = (Instant::now(), self.measurement.setup.verify);
        let warning = output.write(table(self)?)?;
        self.measurement.warnings.extend(warning);
        self.measurement.output = Some(output.path.display().to_string());
        self.measurement.setup.output = start.elapsed().as_secs_f64() - (self.measurement.setup.verify - verifying);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Ran> {
        if self.measurement.seconds.samples.is_empty() {
            return Err(Failure::Failed("its operator timed nothing".to_owned()));
        }
        if self.measurement.output.is_none() {
            self.write(|Self { measurement: Measurement { result, .. }, .. }| {
                Ok(Table::of_records(&Vec::from_iter(result.keys().map(String::as_str)), &[result.clone().into()]))
            })?;
        }
        ceiling::explain(&mut self.measurement);
        Ok(Ran { measurement: self.measurement, verdict: self.verdict, timeline: self.timeline })
    }
}

/// Makes room for a reference's own vectors, which come from no pool, or says that there is none.
pub(crate) fn expect_room(runtime: &Runtime, bytes: u64) -> Result<()> {
    let free = runtime.free_host_memory();
    if bytes > free {
        let cause = Error::out_of_memory(Memory::Pageable, bytes, free);
        return Err(Failure::OutOfMemory(format!("cannot verify the result: {cause}; set `verify = false`")));
    }
    runtime.trim();
    Ok(())
}
