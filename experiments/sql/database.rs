//! A session on an experiment's tables, whose queries are timed, verified and written.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use arrow_schema::Field;
use crosslane_runtime::memory::GpuCache;
use crosslane_runtime::schedule::Cancel;
use crosslane_runtime::{Error, Runtime};
use crosslane_sql::{Data, Engine, Mode, NotNative, Prepared, Rows, Scan, Session, Statement};
use serde_json::json;

use super::cluster::{Cluster, Stage, devices_of};
use crate::config::{Bytes, Common, Keys, PlacementKeys};
use crate::data::{LoadingClock, Store, Table};
use crate::failure::{Failure, Result};
use crate::measure::{Bench, Measurement};

const ENGINES: &[(&str, Mode)] =
    &[("auto", Mode::Auto), ("crosslane", Mode::Crosslane), ("datafusion", Mode::DataFusion)];

/// The keys that every query has.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    mode: Mode,
    result_memory: Option<PlacementKeys>,
    /// The most that the session keeps of its tables on each GPU, if that was set.
    pub(super) gpu_cache: Option<u64>,
}

pub(crate) struct Database {
    session: Session,
    is_baseline: bool,
    /// DataFusion's own operators on the same tables, if results are verified.
    reference: Option<Session>,
    clock: LoadingClock,
    cluster: Option<Arc<dyn Cluster>>,
}

impl Settings {
    pub(crate) fn parse(keys: &Keys, common: &Common) -> Result<Self> {
        let mode = keys.choice("engine", ENGINES)?.unwrap_or_default();
        let gpu_cache = keys.get("gpu_cache")?.map(|Bytes(bytes)| bytes);
        Ok(Self { mode, result_memory: PlacementKeys::parse_table(keys, "result_memory", common)?, gpu_cache })
    }

    pub(super) fn engine(&self, runtime: &Runtime, common: &Common) -> Engine {
        let engine =
            Engine::new(runtime).execution(common.execution.clone()).tuning(common.tuning.clone()).mode(self.mode);
        let engine = self.result_memory.iter().map(|keys| keys.resolve(runtime)).fold(engine, Engine::result_memory);
        engine.cache(GpuCache::new(self.gpu_cache.unwrap_or(0)))
    }

    pub(crate) fn session(&self, runtime: &Runtime, common: &Common) -> Session {
        Session::new(self.engine(runtime, common)).folder(&common.folder)
    }
}

/// Refuses a query whose output could not hold its columns.
pub(crate) fn check_output(query: &Prepared, common: &Common) -> Result<(), String> {
    let Some(output) = &common.output else { return Ok(()) };
    query.schema().fields().iter().try_for_each(|field| output.check(&Field::clone(field).into()))
}

impl Database {
    pub(crate) fn new(settings: &Settings, runtime: &Runtime, common: &Common) -> Self {
        let baseline = || Settings { mode: Mode::DataFusion, ..Settings::default() }.session(runtime, common);
        let (session, is_baseline) = (settings.session(runtime, common), settings.mode == Mode::DataFusion);
        Self {
            session,
            is_baseline,
            reference: common.verify.then(baseline),
            clock: LoadingClock::default(),
            cluster: None,
        }
    }

    /// Its reference stays in this process.
    pub(super) fn on(self, cluster: Arc<dyn Cluster>) -> Result<Self> {
        let reference = self.reference.map(|reference| cluster.share_settings(reference)).transpose()?;
        Ok(Self { session: cluster.connect(self.session)?, reference, cluster: Some(cluster), ..self })
    }

    /// For some statements that a switch can stop, and that may have tables of their own.
    pub(crate) fn scope(&self, cancel: &Cancel) -> Self {
        let scope = |session: &Session| session.scope().cancel_with(cancel.clone());
        let (session, reference) = (scope(&self.session), self.reference.as_ref().map(scope));
        Self { session, reference, clock: self.clock.clone(), cluster: self.cluster.clone(), ..*self }
    }

    pub(crate) fn add(&self, store: &Arc<Store>) -> Result<()> {
        self.reference.iter().try_for_each(|reference| store.register(reference, true, &LoadingClock::default()))?;
        store.register(&self.session, self.is_baseline, &self.clock)
    }

    /// Runs a statement whose rows nobody wants.
    pub(crate) fn execute(&self, statement: &Statement) -> Result<()> {
        [&self.session]
            .into_iter()
            .chain(&self.reference)
            .try_for_each(|session| Ok(session.prepare(statement)?.run().map(drop)?))
    }

    /// Plans a statement, and loads what it needs.
    pub(crate) fn plan(&self, statement: &Statement) -> Result<Prepared> {
        Ok(self.session.prepare(statement)?)
    }

    /// The same, with its times among the point's set-up.
    pub(crate) fn prepare(&self, statement: &Statement, bench: &mut Bench) -> Result<Prepared> {
        let (earlier, start) = (self.clock.take(), Instant::now());
        let prepared = self.plan(statement)?;
        let (all, loading, setup) = (start.elapsed(), self.clock.take(), &mut bench.measurement.setup);
        let encoding = earlier.encoding + loading.encoding;
        setup.load += (earlier.all + loading.all).saturating_sub(encoding).as_secs_f64();
        setup.encode += encoding.as_secs_f64();
        setup.plan = Some(all.saturating_sub(loading.all).as_secs_f64());
        Ok(prepared)
    }

    /// Times a statement that has just been prepared, and records, verifies and writes its rows.
    pub(crate) fn measure(&self, statement: &Statement, prepared: &Prepared, bench: &mut Bench) -> Result<Rows> {
        let mut tables = Vec::new();
        for Scan { table: name, data, .. } in prepared.scans() {
            match data {
                Data::Batches(batches) => {
                    bench.measurement.input_rows += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>()
                }
                Data::Table(table) => {
                    bench.measurement.input_rows += table.rows();
                    if bench.wants_result() {
                        bench.measurement.note_placement(name, table.residences());
                    }
                    tables.push(table);
                }
            }
        }
        bench.measurement.input_rows += prepared.rows_in_files();
        let in_plain_words = |error| match (error, &self.cluster) {
            (Error::Evaluation(message), Some(cluster)) => Error::Evaluation(cluster.cause(&message)),
            (other, _) => other,
        };
        let views = Vec::from_iter(tables.iter().flat_map(|table| table.views()));
        let rows = bench.time(&views, || prepared.run().map_err(in_plain_words))?;

        self.record_places(prepared, &mut bench.measurement);
        bench.record("rows", rows.count());
        if bench.wants_result() {
            bench.record("checksum", rows.checksum().ok().map(|checksum| format!("{checksum:016x}")));
        }
        if let Some(reference) = &self.reference {
            self.verify(reference, statement, (prepared, &rows), bench)?;
        }
        bench.write(|_| Ok(Table::of_batches(rows.schema(), &rows.batches()?)))?;
        Ok(rows)
    }

    /// Says what ran natively, and on a cluster where.
    fn record_places(&self, prepared: &Prepared, measurement: &mut Measurement) {
        let stages = match self.cluster.as_ref().map(|cluster| cluster.stages()).transpose() {
            Ok(stages) => stages.unwrap_or_default(),
            Err(cause) => {
                return measurement.warnings.push(format!("it is not known where the query ran, since {cause}"));
            }
        };
        let as_json = |all: &[NotNative]| {
            // Every task of a stage gives the same ones.
            let mut seen = BTreeSet::new();
            let distinct = all.iter().filter(|it| seen.insert((&it.operator, &it.reason)));
            Vec::from_iter(distinct.map(|it| json!({ "operator": it.operator, "reason": it.reason })))
        };
        let mut not_native = prepared.not_native();
        if !stages.is_empty() {
            not_native = stages.iter().flat_map(|stage| stage.not_native.clone()).collect();
            measurement.devices = devices_of(&stages);
            let stage = |stage: Stage| json!({ "shares": stage.shares, "not_native": as_json(&stage.not_native) });
            measurement.stages = stages.into_iter().map(stage).collect();
        }
        measurement.native = Some(not_native.is_empty() && !self.is_baseline);
        measurement.not_native = Some(if self.is_baseline { Vec::new() } else { as_json(&not_native) });
    }

    fn verify(
        &self,
        reference: &Session,
        statement: &Statement,
        (prepared, rows): (&Prepared, &Rows),
        bench: &mut Bench,
    ) -> Result<()> {
        if prepared.is_command() {
            return Ok(reference.prepare(statement)?.run().map(drop)?);
        }
        let compare = || match reference.prepare(statement).and_then(|query| query.difference(rows)) {
            Ok(difference) => Ok(difference.map_or(Ok(()), Err)),
            Err(cause) => {
                Err(Failure::Skipped(format!("the result is not verified, since DataFusion has no answer: {cause}")))
            }
        };
        match bench.verify(compare) {
            Err(Failure::Skipped(warning)) => bench.measurement.warnings.push(warning),
            other => other?,
        }
        Ok(())
    }
}
