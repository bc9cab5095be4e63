//! `operator = "sql"`, and the queries of TPC-H that run from their text.

use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use crosslane_runtime::Runtime;
use crosslane_sql::{Data, Rows, Statement};

use super::{Operator, Workload};
use crate::config::{Common, Keys};
use crate::data::tpch::parse_scale;
use crate::data::{Footprint, Listing, NamedTable, Store, input_placement};
use crate::failure::{Failure, Result};
use crate::measure::Bench;
use crate::sql::{Database, Settings};
use crate::whole_file::Draft;

pub(crate) const KEYS: &[&str] = &["query", "query_file", "tables", "engine", "load", "encode", "result_memory"];
pub(crate) const PHASES: &[&str] = &["pipeline"];
const TPCH_KEYS: &[&str] = &["scale", "input", "engine", "encode"];

pub(super) const OPERATOR: Operator = Operator::new("sql", KEYS, parse).phases(PHASES);

pub(super) const TPCH_Q1: Operator = Operator::new("tpch-q1", TPCH_KEYS, |keys, common| {
    parse_tpch(include_str!("tpch/q1.sql"), |_, _| Ok(()), keys, common)
})
.phases(PHASES);

pub(super) const TPCH_Q6: Operator = Operator::new("tpch-q6", TPCH_KEYS, |keys, common| {
    parse_tpch(include_str!("tpch/q6.sql"), record_revenue, keys, common)
})
.phases(PHASES);

struct Sql {
    text: String,
    /// All but the last prepare for it, as a `CREATE VIEW` does, and are not timed.
    statements: Vec<Statement>,
    settings: Settings,
    tables: Vec<NamedTable>,
    files: Vec<Arc<Listing>>,
    footprint: Footprint,
    /// A query of TPC-H has its tables in one placement, which its result calls `input`.
    tpch: Option<Record>,
}

/// Adds fields to a point's result.
type Record = fn(&mut Bench, &Rows) -> Result<()>;

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let (text, file) = (keys.get::<String>("query")?, keys.get::<String>("query_file")?);
    let layer = |key| keys.node.get(key).map(|node| node.layer);
    let (key, text) = match (text, &file) {
        (None, None) => return Err(keys.error("query", "the operator needs this, or `query_file`")),
        _ if layer("query") == layer("query_file") => return Err(keys.error("query_file", "there is a `query` too")),
        (Some(text), _) if layer("query") > layer("query_file") => ("query", text),
        (_, name) => {
            let path = common.folder.join(name.as_deref().unwrap_or_default());
            let unreadable = |error| keys.error("query_file", format!("cannot read {}: {error}", path.display()));
            ("query_file", std::fs::read_to_string(&path).map_err(unreadable)?)
        }
    };
    let names = keys.table("tables")?.map(|tables| tables.node.entries()).unwrap_or_default();
    let tables = names.iter().zip(1..).map(|((name, _), seed)| NamedTable::parse(name, seed, keys, common, true));
    let (tables, settings) = (tables.collect::<Result<_>>()?, Settings::parse(keys, common)?);
    let mut sql = Sql::new(&text, tables, settings, common).map_err(|failure| match failure {
        Failure::BadInput(cause) => keys.error(key, cause),
        other => other,
    })?;
    sql.files
        .extend(file.filter(|_| key == "query_file").map(|name| Arc::new(Listing::leniently(&common.folder, &name))));
    Ok(Box::new(sql))
}

fn parse_tpch(text: &str, record: Record, keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let tables = NamedTable::tpch(parse_scale(keys)?, &input_placement(keys, common)?.unwrap_or_default(), keys)?;
    Ok(Box::new(Sql { tpch: Some(record), ..Sql::new(text, tables, Settings::parse(keys, common)?, common)? }))
}

fn record_revenue(bench: &mut Bench, rows: &Rows) -> Result<()> {
    let batches = rows.batches()?;
    let revenue = batches[0].column(0).as_primitive::<Decimal128Type>();
    bench.record("sum", revenue.is_valid(0).then(|| revenue.value_as_string(0)));
    Ok(())
}

impl Sql {
    /// Plans the statements on tables of no rows, which finds their errors and their inputs.
    fn new(text: &str, tables: Vec<NamedTable>, settings: Settings, common: &Common) -> Result<Self> {
        let (statements, footprint) = (Statement::split(text)?, Arc::<Mutex<Footprint>>::default());
        let session = settings.session(&Runtime::new()?, common);
        tables.iter().try_for_each(|table| table.register_empty(&session, &footprint))?;
        let (mut files, mut last) = (Vec::from_iter(tables.iter().filter_map(NamedTable::listing).cloned()), None);
        for statement in &statements {
            let prepared = last.insert(session.prepare(statement)?);
            files.extend(prepared.files().iter().map(|file| file.listing().clone()));
            prepared.declare()?;
        }
        let query = last
            .filter(|last| !last.is_command())
            .ok_or_else(|| Failure::BadInput("it must end in a query".to_owned()))?;
        crate::sql::check_output(&query, common).map_err(Failure::BadInput)?;
        let footprint = *footprint.lock().expect("no holder panics");
        Ok(Self { text: text.to_owned(), statements, settings, tables, files, footprint, tpch: None })
    }
}

impl Workload for Sql {
    fn footprint(&self, _: &Common) -> Footprint {
        self.footprint
    }

    fn files(&self) -> Vec<Arc<Listing>> {
        self.files.clone()
    }

    /// The query goes to `query.sql`, and what it reads of each table to `NAME.parquet`. Columns of integers are also
    /// written as bare values, to files such as `NAME.0`.
    fn export(&self, runtime: &Runtime, common: &Common, folder: &Path) -> Result<()> {
        let session = self.settings.session(runtime, common);
        let stores = Vec::from_iter(self.tables.iter().map(|table| Store::new(table, runtime, true)));
        stores.iter().try_for_each(|store| store.register(&session, true))?;
        stores.iter().for_each(|store| store.note_scans());
        session.prepare(&Statement::only(&self.text)?)?;
        Draft::holding(&folder.join("query.sql"), &self.text)?.publish(false)?;
        for (name, scan) in
            stores.iter().flat_map(|store| store.take_scans().into_iter().map(|scan| (&store.table.name, scan)))
        {
            let Data::Batches(batches) = scan else { unreachable!("the tables were registered as batches") };
            crate::export::write_table(folder, name, &batches)?;
        }
        Ok(())
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let identities = Vec::from_iter(self.tables.iter().map(NamedTable::identity));
        let (runtime, common) = (bench.runtime, bench.common);
        let identity = format!("{identities:?} {}", common.verify);
        let stores = bench.load_shared(identity, None, || {
            Ok(Vec::from_iter(self.tables.iter().map(|table| Store::new(table, runtime, common.verify))))
        })?;
        let mut database = Database::new(&self.settings, runtime, common);
        stores.iter().try_for_each(|store| database.add(store))?;
        let (query, earlier) = self.statements.split_last().expect("there is a query");
        earlier.iter().try_for_each(|statement| database.execute(statement))?;
        let prepared = database.prepare(query, bench)?;
        let rows = database.measure(query, &prepared, bench)?;
        let Some(record) = self.tpch else { return Ok(()) };
        let placements = &mut bench.measurement.placement;
        *placements = placements.remove("lineitem").map(|largest| ("input".to_owned(), largest)).into_iter().collect();
        record(bench, &rows)
    }
}
