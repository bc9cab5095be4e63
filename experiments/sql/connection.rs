//! A session that takes an experiment's keys, for `crosslane sql` and for programs that embed it.

use std::sync::Arc;

use crosslane_runtime::Runtime;
use crosslane_runtime::schedule::Cancel;
use crosslane_sql::{Engine, Prepared, Rows, Statement};
use serde_json::{Map, Value, json};

use super::{Cluster, Database, Settings};
use crate::config::{COMMON_KEYS, Common, ExperimentFile, Point};
use crate::data::tpch::parse_scale;
use crate::data::{Listing, NamedTable, Store, input_placement};
use crate::failure::{Failure, Result};
use crate::measure::{Bench, Kept, Purpose};
use crate::results::{Record, Status};
use crate::workloads::sql::PHASES;

const OWN_KEYS: &[&str] = &["tables", "engine", "load", "encode", "result_memory", "gpu_cache", "scale", "input"];
const KEYS_OF_SWEEPS: &[&str] = &["operator", "sweep", "repetitions", "warmup", "noise", "time_limit", "timeout"];
/// In a cluster, an executor has these keys, and a client the next ones.
const KEYS_OF_EXECUTORS: &[&str] =
    &["devices", "threads", "cpus", "gpus", "phases", "tuning", "gpu_memory", "transfer", "engine"];
const KEYS_OF_CLIENTS: &[&str] = &["tables", "verify", "output", "exact_text"];

/// A session that takes an experiment's keys, and runs each statement once. Several threads may use it at once.
///
/// ```
/// use crosslane::embed::{Connection, Source, sql::Statement};
/// use crosslane::operators::runtime::Runtime;
/// use serde_json::json;
///
/// let connection = Connection::new(&Runtime::new()?, &json!({ "devices": "cpu" }))?;
/// let keys = json!({ "generate": "unique", "rows": 100 }).as_object().cloned().unwrap_or_default();
/// connection.register(&Source { name: "t".to_owned(), rows: None, keys })?;
/// let answer = connection.run(&Statement::only("select * from t where key < 10")?, &[], &Default::default())?;
/// assert_eq!(answer.report.to_json()["result"]["rows"], answer.rows.count());
/// # Ok::<(), crosslane::Failure>(())
/// ```
pub struct Connection {
    point: Point,
    runtime: Runtime,
    pub(super) common: Common,
    pub(super) database: Database,
    /// The files of the tables that its keys name.
    pub(super) files: Vec<Arc<Listing>>,
}

/// A table for a [`Connection`].
pub struct Source {
    /// What queries call it.
    pub name: String,
    /// Without these, the keys name a file or a generator.
    pub rows: Option<Rows>,
    /// Those of `tables.NAME`, and `load` and `encode`.
    pub keys: Map<String, Value>,
}

/// What a statement gave.
#[non_exhaustive]
pub struct Answer {
    /// Its result.
    pub rows: Rows,
    /// How it ran.
    pub report: ResultLine,
}

/// A statement's result line, without what would take a further pass over the data. Few callers read it, so it becomes
/// JSON only when they ask.
pub struct ResultLine(Record);

impl ResultLine {
    /// As `crosslane sql --json` prints it.
    pub fn to_json(&self) -> Value {
        json!(self.0)
    }
}

/// The engine that settings such as `devices=cpu` describe, and its number of CPU threads.
pub fn engine(settings: &[String]) -> Result<(Engine, usize)> {
    let (point, runtime) = (Connection::point(settings)?, Runtime::new()?);
    allow_only(&point, KEYS_OF_EXECUTORS, "an executor is told only where and how to run")?;
    let common = Common::parse(&point, PHASES, &[])?;
    let threads = common.execution.chosen_cpus(runtime.topology())?.len();
    Ok((Settings::parse(&point.keys(), &common)?.engine(&runtime, &common), threads))
}

fn allow_only(point: &Point, allowed: &[&str], reason: &str) -> Result<()> {
    let keys = point.keys();
    match COMMON_KEYS.iter().chain(OWN_KEYS).find(|key| keys.varies(key) && !allowed.contains(key)) {
        Some(key) => Err(keys.error(key, format!("does not apply here, since {reason}"))),
        None => keys.allow(&[COMMON_KEYS, OWN_KEYS], &[]),
    }
}

impl Connection {
    /// With the keys of a JSON object.
    pub fn new(runtime: &Runtime, keys: &Value) -> Result<Self> {
        Self::of_point(runtime, Self::point(&[])?.with_keys(keys, "Session")?, &["output", "exact_text"], None)
    }

    /// With settings such as `devices=cpu`.
    pub(super) fn of_settings(settings: &[String], cluster: Option<Arc<dyn Cluster>>) -> Result<Self> {
        let point = Self::point(settings)?;
        if cluster.is_some() {
            allow_only(
                &point,
                KEYS_OF_CLIENTS,
                "a cluster reads only files, and its executors have their own `--set`",
            )?;
        }
        Self::of_point(&Runtime::new()?, point, &[], cluster)
    }

    fn point(settings: &[String]) -> Result<Point> {
        const EXPERIMENT: &str = "[[experiment]]\nname = 'sql'\nverify = false\nflush_l2 = false";
        Ok(ExperimentFile::parse("crosslane sql".as_ref(), EXPERIMENT.to_owned(), settings)?.points(None)?.remove(0))
    }

    fn of_point(
        runtime: &Runtime,
        point: Point,
        refused_keys: &[&str],
        cluster: Option<Arc<dyn Cluster>>,
    ) -> Result<Self> {
        let (keys, refused) = (&point.keys(), [KEYS_OF_SWEEPS, refused_keys].concat());
        let common_keys = Vec::from_iter(COMMON_KEYS.iter().copied().filter(|key| !refused.contains(key)));
        keys.allow(&[&common_keys, OWN_KEYS], &[&refused])?;
        let common = Common { is_sweep: false, ..Common::parse(&point, PHASES, &[])? };
        let mut tables = match keys.is_own("scale") {
            true => NamedTable::tpch(parse_scale(keys)?, &input_placement(keys, &common)?.unwrap_or_default(), keys)?,
            false => Vec::new(),
        };
        let named = keys.table("tables")?.map(|tables| tables.node.entries()).unwrap_or_default();
        for ((name, _), seed) in named.iter().zip(1..) {
            tables.push(NamedTable::parse(name, seed, keys, &common, false)?);
        }
        let mut settings = Settings::parse(keys, &common)?;
        settings.gpu_cache.get_or_insert(u64::MAX);
        let mut database = Database::new(&settings, runtime, &common);
        if let Some(cluster) = cluster {
            if let Some(NamedTable { name, .. }) = tables.iter().find(|table| table.is_loaded) {
                let cause = "would be in this process's memory, and a cluster reads only Parquet and Arrow files";
                return Err(Failure::BadInput(format!("the table `{name}` {cause}")));
            }
            database = database.on(cluster)?;
        }
        tables.iter().try_for_each(|table| database.add(&Store::new(table, runtime, common.verify)))?;
        let files = tables.iter().filter_map(NamedTable::listing).cloned().collect();
        Ok(Self { point, runtime: runtime.clone(), common, database, files })
    }

    pub(super) fn keys(&self) -> crate::Keys<'_> {
        self.point.keys()
    }

    /// Adds a table, in place of any of its name. One that is to be loaded is loaded as queries need its columns.
    pub fn register(&self, source: &Source) -> Result<()> {
        self.add(&self.database, source)
    }

    fn add(&self, database: &Database, Source { name, rows, keys }: &Source) -> Result<()> {
        let mut own = keys.clone();
        let (load, encode) = (own.remove("load"), own.remove("encode"));
        let point =
            self.point.with_keys(&json!({ "tables": { name: own }, "load": load, "encode": encode }), "register")?;
        let table = match rows {
            Some(rows) => NamedTable::given(name, rows, &point.keys(), &self.common)?,
            // Two generated tables differ, as they do in an experiment.
            None => {
                let seed = twox_hash::XxHash3_64::oneshot(name.as_bytes());
                NamedTable::parse(name, seed, &point.keys(), &self.common, false)?
            }
        };
        table.storage(&self.runtime)?;
        database.add(&Store::new(&table, &self.runtime, self.common.verify))
    }

    fn scope(&self, locals: &[Source], cancel: &Cancel) -> Result<Database> {
        let database = self.database.scope(cancel);
        locals.iter().try_for_each(|source| self.add(&database, source)).map(|()| database)
    }

    /// Runs a statement, for which the `locals` hide any tables of their names. A result that fails `verify` is an error.
    pub fn run(&self, statement: &Statement, locals: &[Source], cancel: &Cancel) -> Result<Answer> {
        let (rows, record) = self.measure(&self.scope(locals, cancel)?, statement, Purpose::Rows, |_| Ok(()))?;
        match record.status {
            Status::Ok => Ok(Answer { rows, report: ResultLine(record) }),
            _ => Err(Failure::Failed(record.reason.unwrap_or_default())),
        }
    }

    /// Gives a statement's pipelines and what is not native, and does not run it.
    pub fn explain(&self, statement: &Statement, locals: &[Source], cancel: &Cancel) -> Result<String> {
        Ok(self.scope(locals, cancel)?.plan(statement)?.explain()?)
    }

    /// Plans a statement and runs it, unless `check` refuses the plan.
    pub(super) fn measure(
        &self,
        database: &Database,
        statement: &Statement,
        purpose: Purpose,
        check: impl FnOnce(&Prepared) -> Result<()>,
    ) -> Result<(Rows, Record)> {
        let mut kept = Kept::default();
        let mut bench = Bench::new(&self.runtime, &self.common, &mut kept, purpose)?;
        let prepared = database.prepare(statement, &mut bench)?;
        check(&prepared)?;
        let rows = database.measure(statement, &prepared, &mut bench)?;
        let ran = bench.finish()?;
        Ok((rows, Record::new(&self.point, Ok((ran.measurement, ran.verdict)))?))
    }
}
