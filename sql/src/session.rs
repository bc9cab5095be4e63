//! Named tables, and the statements that run on them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use crosslane_operators::query::{Function, Table};
use crosslane_runtime::schedule::{Cancel, Outcome};
use crosslane_runtime::{Result, require};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::catalog::Catalog;
use crate::failure::{of_planning, of_running};
use crate::files::File;
use crate::function::OwnFunction;
use crate::names::fold;
use crate::scan::{BundledTable, FileTable, StoredTable};
use crate::spellings::Spellings;
use crate::statement::{Census, MOST_COLUMNS};
use crate::threads::wait;
use crate::{Data, Engine, Mode, Prepared, Rows, Statement};

/// Named tables, and the statements that run on them. Clones share everything, and may run queries at once.
///
/// ```
/// use crosslane_sql::operators::query::{Column, Table};
/// use crosslane_sql::operators::runtime::Runtime;
/// use crosslane_sql::{Engine, Session};
///
/// let flights = Table::new([("Carrier", Column::new(["UA", "AA", "UA"])), ("delay", Column::new([11, 33, 20]))])?;
/// let session = Session::new(Engine::new(&Runtime::new()?));
/// session.register("flights", &flights)?;
/// let worst = session.sql("select carrier, avg(delay) as mean from flights group by 1 order by 2 desc")?.value;
/// assert_eq!(worst.table()?.to_vec::<f64>("mean")?, [Some(33.0), Some(15.5)]);
/// # Ok::<(), crosslane_sql::Error>(())
/// ```
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) context: SessionContext,
    pub(crate) catalog: Catalog,
    pub(crate) cancel: Cancel,
    folder: PathBuf,
    is_distributed: bool,
}

impl Session {
    /// It has no tables yet.
    pub fn new(engine: Engine) -> Self {
        let mut config = SessionConfig::new().with_information_schema(true);
        if let Ok(cpus) = engine.execution.chosen_cpus(engine.runtime.topology()) {
            config = config.with_target_partitions(cpus.len());
        }
        let options = &mut config.options_mut().sql_parser;
        (options.parse_float_as_decimal, options.collect_spans) = (true, true);
        let context = SessionContext::new_with_config(config);
        engine.install_first(&context);
        let (catalog, (cancel, folder)) = (Catalog::new(&context), Default::default());
        Self { engine, catalog, context, cancel, folder, is_distributed: false }
    }

    /// Lets `adapt` give it a query planner that sends plans to other machines, with the settings that those need.
    pub fn distribute<E>(self, adapt: impl FnOnce(SessionState) -> Result<SessionState, E>) -> Result<Self, E> {
        let adapted = adapt(self.context.state())?;
        *self.context.state_ref().write() = adapted;
        Ok(Self { is_distributed: true, ..self })
    }

    /// Sets the folder that `FROM 'file.parquet'` is relative to, in place of the current one.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// A view of it for a while. Tables that are registered in the view hide others of their names, and go with it. All
    /// else is shared, including what its statements create.
    pub fn scope(&self) -> Self {
        Self { catalog: self.catalog.scope(), ..self.clone() }
    }

    /// Lets this switch stop the statements of this clone, as they are planned or as they run.
    pub fn cancel_with(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// Adds a table, in place of any of that name. Queries read it where it is.
    pub fn register(&self, name: &str, table: &Table) -> Result<()> {
        let (schema, table) = (table.arrow_schema()?, table.clone());
        self.register_with(name, &schema, move |columns| Ok(Data::Table(table.select(columns.iter().copied()))))
    }

    /// The same for a table that `load` gives some columns of, by their positions. It is called whenever a query that
    /// reads the table is planned, so it should keep what it has loaded.
    pub fn register_with(
        &self,
        name: &str,
        schema: &Schema,
        load: impl Fn(&[usize]) -> Result<Data> + Send + Sync + 'static,
    ) -> Result<()> {
        let (engine, load) = (self.engine.clone(), Box::new(load));
        self.add(name, &fold(name), schema, |schema| StoredTable { name: name.to_owned(), engine, schema, load })
    }

    /// Adds rows that queries read where they are. The owner of those on the host may change them between queries, so each
    /// query takes the statistics of the columns that it uses.
    pub fn register_rows(&self, name: &str, rows: &Rows) -> Result<()> {
        let (rows, is_baseline) = (rows.clone(), self.engine.mode == Mode::DataFusion);
        self.register_with(name, &rows.plain_schema(), move |columns| match rows.select(columns) {
            chosen if is_baseline => chosen?.plain_batches().map(Data::Batches),
            chosen => chosen?.measured().map(Data::Table),
        })
    }

    /// Adds a file or a folder, which each query reads anew. All of its columns must have been selected.
    pub fn register_file(&self, name: &str, file: Arc<File>) -> Result<()> {
        self.add(name, &fold(name), &file.schema(), |schema| FileTable::new(file, schema))
    }

    /// Lets queries call a function of your own by its name.
    pub fn register_function(&self, function: &Function) -> Result<()> {
        OwnFunction::new(function, &self.engine.runtime).map(|function| self.context.register_udf(function.into()))
    }

    /// `key` is its name as DataFusion is to have it.
    fn add<T: TableProvider>(
        &self,
        name: &str,
        key: &str,
        schema: &Schema,
        table: impl FnOnce(SchemaRef) -> T,
    ) -> Result<()> {
        let (spellings, folded) = Spellings::of_table(name, schema);
        self.catalog.add(key, Arc::new(table(folded)), spellings).map_err(of_running)
    }

    /// Runs one statement.
    pub fn sql(&self, text: &str) -> Result<Outcome<Rows>> {
        self.prepare(&Statement::only(text)?)?.run()
    }

    /// Parses, binds and optimises a statement, which can then run any number of times.
    pub fn prepare(&self, statement: &Statement) -> Result<Prepared> {
        let (session, mut statement) = (self.scope(), statement.clone());
        wait(&self.cancel, async move {
            let paths = statement.parse()?.1.paths;
            let files =
                BTreeSet::from_iter(&paths).into_iter().map(|path| session.open(path)).collect::<Result<_>>()?;
            let spellings = session.catalog.spellings(&statement, &paths);
            spellings.fold_words(&mut statement);
            let (parsed, census) = statement.parse()?;
            session.bundle_wide_table(&statement, &census).await?;
            let plan = session.catalog.state().await.map_err(of_running)?.statement_to_plan(parsed).await;
            let start = statement.start();
            let prepared = match plan {
                Ok(bound) => Prepared::new(session, bound, files, spellings.clone(), start).await,
                Err(error) => Err(of_planning(&error, start)),
            };
            prepared.map_err(|error| spellings.explain(error, &statement))
        })
    }

    /// A `*` on a wide table is bound to that table in bundles, which only the statement's own scope has.
    async fn bundle_wide_table(&self, statement: &Statement, census: &Census) -> Result<()> {
        const FEWEST_BUNDLED: usize = 500;
        for name in census.tables.iter().filter(|_| census.has_wildcard) {
            let Some(table) = self.catalog.table(name).await else { continue };
            let columns = table.schema().fields().len();
            if census.is_plain && !self.is_distributed && columns >= FEWEST_BUNDLED {
                let bundled = Arc::new(BundledTable::new(table, statement.names()));
                return self.catalog.add(name, bundled, Spellings::default()).map_err(of_running);
            }
            let remedy = "name those that you need, or only filter, order and limit its rows";
            require!(
                columns <= MOST_COLUMNS,
                "`*` may stand for {MOST_COLUMNS} columns here, and `{name}` has {columns}; {remedy}"
            );
        }
        Ok(())
    }

    fn open(&self, path: &str) -> Result<Arc<File>> {
        let file = Arc::new(File::open(&self.folder, path, &Default::default(), &Default::default())?);
        self.add("", path, &file.schema(), |schema| FileTable::new(file.clone(), schema)).map(|()| file)
    }
}
