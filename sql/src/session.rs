//! Named tables, and the statements that run on them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use arrow_schema::Schema;
use crosslane_operators::query::{Function, Table};
use crosslane_runtime::schedule::Outcome;
use crosslane_runtime::{Error, Result, require};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::failure::{of_planning, of_running};
use crate::files::File;
use crate::function::OwnFunction;
use crate::scan::{BundledTable, FileTable, StoredTable};
use crate::spellings::Spellings;
use crate::statement::{Census, MOST_COLUMNS};
use crate::{Data, Engine, Prepared, Rows, Statement};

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
    folder: PathBuf,
    spellings: Arc<Mutex<Spellings>>,
}

/// Waits for a future on threads whose stacks hold the deepest statement that the limits allow.
pub(crate) fn wait<T: Send + 'static>(future: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    static THREADS: LazyLock<std::io::Result<tokio::runtime::Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().thread_name("sql").thread_stack_size(128 << 20).build()
    });
    let threads = THREADS.as_ref().map_err(|error| Error::Evaluation(format!("cannot start threads: {error}")))?;
    futures::executor::block_on(threads.spawn(future)).map_err(|error| Error::Panicked(error.to_string()))?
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
        Self { engine, context, folder: PathBuf::new(), spellings: Arc::default() }
    }

    /// Sets the folder that `FROM 'file.parquet'` is relative to, in place of the current one.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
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
        let schema = self.spellings().add_columns(schema);
        self.add(name, StoredTable { engine: self.engine.clone(), schema, load: Box::new(load) })
    }

    /// Adds a file or a folder, which each query reads anew. All of its columns must have been selected.
    pub fn register_file(&self, name: &str, file: Arc<File>) -> Result<()> {
        let schema = self.spellings().add_columns(&file.schema());
        self.add(name, FileTable { file, schema })
    }

    /// Lets queries call a function of your own by its name.
    pub fn register_function(&self, function: &Function) -> Result<()> {
        OwnFunction::new(function, &self.engine.runtime).map(|function| self.context.register_udf(function.into()))
    }

    fn add(&self, name: &str, table: impl TableProvider) -> Result<()> {
        let name = self.spellings().add_table(name);
        self.add_exactly(TableReference::bare(name), table)
    }

    fn add_exactly(&self, name: TableReference, table: impl TableProvider) -> Result<()> {
        self.context.deregister_table(name.clone()).map_err(of_running)?;
        self.context.register_table(name, Arc::new(table)).map(drop).map_err(of_running)
    }

    pub(crate) fn spellings(&self) -> MutexGuard<'_, Spellings> {
        self.spellings.lock().expect("no holder panics")
    }

    /// Runs one statement.
    pub fn sql(&self, text: &str) -> Result<Outcome<Rows>> {
        self.prepare(&Statement::only(text)?)?.run()
    }

    /// Parses, binds and optimises a statement, which can then run any number of times.
    pub fn prepare(&self, statement: &Statement) -> Result<Prepared> {
        let (session, mut statement) = (self.clone(), statement.clone());
        wait(async move {
            let files = BTreeSet::from_iter(statement.parse()?.1.paths)
                .iter()
                .map(|path| session.open(path))
                .collect::<Result<_>>()?;
            session.spellings().fold_words(&mut statement);
            let (parsed, census) = statement.parse()?;
            let plan = session.state_for(&statement, &census).await?.statement_to_plan(parsed).await;
            let start = statement.start();
            let prepared = match plan {
                Ok(bound) => Prepared::new(session.clone(), bound, files, start).await,
                Err(error) => Err(of_planning(&error, start)),
            };
            prepared.map_err(|error| session.spellings().explain(error, &statement))
        })
    }

    /// A `*` on a wide table is bound against a catalog of its own, which has that table in bundles.
    async fn state_for(&self, statement: &Statement, census: &Census) -> Result<SessionState> {
        const FEWEST_BUNDLED: usize = 500;
        for name in census.tables.iter().filter(|_| census.has_wildcard).map(|name| TableReference::bare(name.as_str()))
        {
            let Ok(table) = self.context.table_provider(name.clone()).await else { continue };
            let columns = table.schema().fields().len();
            if census.is_plain && columns >= FEWEST_BUNDLED {
                let own = Self::new(self.engine.clone());
                own.add_exactly(name, BundledTable::new(table, statement.names()))?;
                let catalog = own.context.state().catalog_list().clone();
                return Ok(SessionStateBuilder::new_from_existing(self.context.state())
                    .with_catalog_list(catalog)
                    .build());
            }
            let remedy = "name those that you need, or only filter, order and limit its rows";
            require!(
                columns <= MOST_COLUMNS,
                "`*` may stand for {MOST_COLUMNS} columns here, and `{name}` has {columns}; {remedy}"
            );
        }
        Ok(self.context.state())
    }

    fn open(&self, path: &str) -> Result<Arc<File>> {
        let file = Arc::new(File::open(&self.folder, path, &Default::default(), &Default::default())?);
        let schema = self.spellings().add_columns(&file.schema());
        self.add_exactly(TableReference::bare(path), FileTable { file: file.clone(), schema }).map(|()| file)
    }
}
