//! A statement that is ready to run.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use crosslane_operators::query::Query;
use crosslane_runtime::schedule::Outcome;
use crosslane_runtime::{Error, Result};
use datafusion::common::Location;
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, EmptyRelation, LogicalPlan, Statement};
use datafusion::physical_plan::{collect_partitioned, displayable};
use datafusion::prelude::DataFrame;

use crate::failure::{of_planning, of_running};
use crate::files::File;
use crate::plan::{CrosslaneExec, Plan, Reports, is_one_fragment};
use crate::scan::{Scans, rows_in_files};
use crate::spellings::Spellings;
use crate::threads::wait;
use crate::{Data, NotNative, Rows, Scan, Session, ambiguity, not_native, pool};

/// A statement that has been parsed, bound and optimised. It keeps no rows from one run to the next.
#[derive(Clone)]
pub struct Prepared {
    pub(crate) session: Session,
    /// It is optimised, unless it is a command such as `CREATE VIEW`.
    pub(crate) logical: Arc<LogicalPlan>,
    /// A command has none.
    physical: Option<Plan>,
    /// What is left of a query that needs nothing from DataFusion.
    standalone: Option<Query>,
    schema: SchemaRef,
    spellings: Spellings,
    files: Vec<Arc<File>>,
    scans: Vec<Scan>,
}

impl Prepared {
    pub(crate) async fn new(
        session: Session,
        bound: LogicalPlan,
        files: Vec<Arc<File>>,
        spellings: Spellings,
        start: Location,
    ) -> Result<Self> {
        let (mut state, refuse) = (session.context.state(), |error| of_planning(&error, start));
        ambiguity::refuse(&bound).map_err(refuse)?;
        let (schema, logical) = (spellings.restore(bound.schema().as_arrow()), Arc::new(bound));
        let bound =
            Self { session, logical, physical: None, standalone: None, schema, spellings, files, scans: Vec::new() };
        if matches!(*bound.logical, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) {
            return Ok(bound);
        }
        let noted = Arc::new(Scans::default());
        state.config_mut().set_extension(noted.clone());
        let logical = state.optimize(&bound.logical).map_err(refuse)?;
        let physical = state.query_planner().create_physical_plan(&logical, &state).await.map_err(refuse)?;
        let standalone = physical.downcast_ref().and_then(CrosslaneExec::standalone).transpose()?;
        let (schema, scans) = (bound.spellings.restore(&physical.schema()), noted.take());
        Ok(Self { logical: Arc::new(logical), physical: Some(physical), standalone, schema, scans, ..bound })
    }

    /// The columns of its result.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The files that it names by their paths.
    pub fn files(&self) -> &[Arc<File>] {
        &self.files
    }

    /// What it reads of the tables in memory.
    pub fn scans(&self) -> &[Scan] {
        &self.scans
    }

    /// The rows that each run decodes from files, after pruning.
    pub fn rows_in_files(&self) -> u64 {
        self.physical.iter().map(rows_in_files).sum()
    }

    /// Whether it changes the session or a table, as `CREATE VIEW` and `INSERT` do.
    pub fn is_command(&self) -> bool {
        match *self.logical {
            LogicalPlan::Statement(Statement::Execute(_)) => false,
            LogicalPlan::Dml(_) => true,
            _ => self.physical.is_none(),
        }
    }

    /// Has the effect that a command has on the names that later statements can use, and reads no rows.
    pub fn declare(&self) -> Result<()> {
        let mut command = LogicalPlan::clone(&self.logical);
        if let LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(CreateMemoryTable { input, .. })) = &mut command {
            *input = Arc::new(LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: input.schema().clone(),
            }));
        }
        let prepared = self.clone();
        let executed = async move { prepared.execute(command).await.map(drop).map_err(of_running) };
        wait(&self.session.cancel, executed).map_err(|error| Error::Invalid(error.to_string()))
    }

    /// What a command creates keeps the spellings of the tables that it was made from.
    async fn execute(&self, command: LogicalPlan) -> datafusion::common::Result<DataFrame> {
        let rows = self.session.context.execute_logical_plan(command).await?;
        let created = match &*self.logical {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => table.name.table(),
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => view.name.table(),
            LogicalPlan::Statement(Statement::Prepare(statement)) => &statement.name,
            _ => return Ok(rows),
        };
        self.session.catalog.inherit(created, &self.spellings);
        Ok(rows)
    }

    /// The operators that DataFusion runs. A query is native if there are none.
    pub fn not_native(&self) -> Vec<NotNative> {
        self.physical.iter().flat_map(not_native).collect()
    }

    /// Its pipelines, within the operators that DataFusion runs, and then why it runs those.
    pub fn explain(&self) -> Result<String> {
        let mut text = self
            .physical
            .as_ref()
            .map_or_else(|| Ok(format!("{}\n", self.logical.display_indent())), |plan| explain(plan, 0))?;
        text.extend(self.not_native().iter().map(|operator| format!("not native: {operator}\n")));
        Ok(text)
    }

    /// Runs it. A native query on registered tables leaves its result where they are, and any other on the host.
    pub fn run(&self) -> Result<Outcome<Rows>> {
        match &self.standalone {
            Some(query) => {
                let mut engine = self.session.engine.clone();
                engine.runtime = pool::accounted(&engine.runtime, &self.session.context.runtime_env().memory_pool);
                engine.execution = engine.execution.also_cancel_with(self.session.cancel.clone());
                let outcome = engine.run(query.clone(), engine.result_memory.clone())?;
                Ok(outcome.map(|table| Rows { schema: self.schema.clone(), data: Data::Table(table) }))
            }
            None => {
                let prepared = self.clone();
                wait(&self.session.cancel, async move { prepared.run_in_datafusion().await.map_err(of_running) })
            }
        }
    }

    async fn run_in_datafusion(self) -> datafusion::common::Result<Outcome<Rows>> {
        let (mut state, reports) = (self.session.context.state(), Arc::new(Reports::default()));
        state.config_mut().set_extension(reports.clone());
        let plan = match &self.physical {
            // Any other plan keeps what its operators have computed, such as a join's table, so each run needs its own.
            Some(plan) if is_one_fragment(plan) => plan.clone(),
            Some(_) => state.query_planner().create_physical_plan(&self.logical, &state).await?,
            None => self.execute(LogicalPlan::clone(&self.logical)).await?.create_physical_plan().await?,
        };
        let schema = self.spellings.restore(&plan.schema());
        let batches = collect_partitioned(plan, state.task_ctx()).await?.concat();
        Ok(Outcome::new(Rows { schema, data: Data::Batches(batches) }, reports.take()))
    }
}

fn explain(plan: &Plan, depth: usize) -> Result<String> {
    let own = match plan.downcast_ref::<CrosslaneExec>() {
        Some(native) => native.explain()?,
        None => displayable(plan.as_ref()).one_line().to_string(),
    };
    let lines = own.lines().map(|line| Ok(format!("{}{line}\n", "    ".repeat(depth))));
    lines.chain(plan.children().into_iter().map(|input| explain(input, depth + 1))).collect()
}
