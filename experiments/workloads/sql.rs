//! `operator = "sql"`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crosslane_runtime::Runtime;
use crosslane_sql::{Rows, Statement};

use super::{Operator, Workload};
use crate::config::{Common, Keys};
use crate::data::{Footprint, Listing, NamedTable, Store};
use crate::export::write_table;
use crate::failure::{Failure, Result};
use crate::measure::Bench;
use crate::sql::{Database, Settings};

pub(crate) const KEYS: &[&str] =
    &["query", "query_file", "tables", "engine", "load", "encode", "result_memory", "gpu_cache"];
pub(crate) const PHASES: &[&str] = &["pipeline"];

pub(super) const OPERATOR: Operator = Operator::new("sql", KEYS, parse).phases(PHASES);

pub(super) struct Sql {
    text: String,
    /// All but the last prepare for it, as a `CREATE VIEW` does, and are not timed.
    statements: Vec<Statement>,
    settings: Settings,
    tables: Vec<NamedTable>,
    files: Vec<Arc<Listing>>,
    footprint: Footprint,
}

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

impl Sql {
    /// Plans the statements on tables of no rows, which finds their errors and their inputs.
    pub(super) fn new(text: &str, tables: Vec<NamedTable>, settings: Settings, common: &Common) -> Result<Self> {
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
        Ok(Self { text: text.to_owned(), statements, settings, tables, files, footprint })
    }

    pub(super) fn measure(&self, bench: &mut Bench) -> Result<Rows> {
        let identities = Vec::from_iter(self.tables.iter().map(NamedTable::identity));
        let (runtime, common) = (bench.runtime, bench.common);
        let identity = format!("{identities:?} {}", common.verify);
        let stores = bench.load_shared(identity, None, || {
            Ok(Vec::from_iter(self.tables.iter().map(|table| Store::new(table, runtime, common.verify))))
        })?;
        let database = Database::new(&self.settings, runtime, common);
        stores.iter().try_for_each(|store| database.add(store))?;
        let (query, earlier) = self.statements.split_last().expect("there is a query");
        earlier.iter().try_for_each(|statement| database.execute(statement))?;
        let prepared = database.prepare(query, bench)?;
        database.measure(query, &prepared, bench)
    }
}

impl Workload for Sql {
    fn footprint(&self, _: &Common) -> Footprint {
        self.footprint
    }

    fn files(&self) -> Vec<Arc<Listing>> {
        self.files.clone()
    }

    fn query(&self) -> Option<&str> {
        Some(&self.text)
    }

    /// What the query reads of each table goes to `NAME.parquet`. Columns of integers are also
    /// written as bare values, to files such as `NAME.0`.
    fn export(&self, runtime: &Runtime, common: &Common, folder: &Path) -> Result<()> {
        let session = self.settings.session(runtime, common);
        let stores = Vec::from_iter(self.tables.iter().map(|table| Store::new(table, runtime, true)));
        stores.iter().try_for_each(|store| store.register(&session, true, &Default::default()))?;
        let mut scans = Vec::new();
        for statement in &self.statements {
            let prepared = session.prepare(statement)?;
            scans.extend_from_slice(prepared.scans());
            prepared.declare()?;
        }
        for store in stores.iter().filter(|store| scans.iter().any(|scan| scan.table == store.table.name)) {
            let own = scans.iter().filter(|scan| scan.table == store.table.name);
            let columns = BTreeSet::from_iter(own.flat_map(|scan| scan.columns.iter().copied()));
            write_table(folder, &store.table.name, &store.read(&Vec::from_iter(columns))?)?;
        }
        Ok(())
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        self.measure(bench).map(drop)
    }
}
