//! Runs DataFusion's own test files on stock DataFusion and on Crosslane, and compares the two. `make test-sql` calls it.
//!
//! Usage: sqllogictests CRATE_FOLDER cpu|gpu [PART_OF_A_NAME]
//!
//! Some files name data outside the crate, or functions that this build leaves out. What stock DataFusion fails on is
//! passed over, unless the file expects that failure. `exceptions.toml` lists the queries that may differ.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use arrow_array::RecordBatch;
use crosslane_runtime::Runtime;
use crosslane_runtime::schedule::{Devices, Execution};
use crosslane_sql::{Engine, difference, not_native};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;
use sqllogictest::{Condition, DefaultColumnType, QueryExpect, Record, StatementExpect};

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Tally {
    compared: usize,
    /// Those with a filter, a join, an aggregate or a sort in stock DataFusion's plan, and no window, unnesting or recursion.
    relational: usize,
    native: usize,
    reasons: BTreeMap<String, usize>,
    /// By their places, such as `select.slt:12`.
    failures: BTreeMap<String, String>,
}

/// The two contexts of one file.
struct Pair {
    stock: SessionContext,
    own: SessionContext,
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (source, part) =
        (Path::new(&arguments[0]).canonicalize().unwrap(), arguments.get(2).map_or("", String::as_str));
    let devices = if arguments[1] == "gpu" { Devices::Gpu } else { Devices::Cpu };
    // The files write to relative paths, so they run in a folder of their own.
    let scratch = tempfile::tempdir().unwrap();
    std::env::set_current_dir(scratch.path()).unwrap();
    for file in files_in(&source.join("data")) {
        let copy = file.strip_prefix(&source).unwrap();
        std::fs::create_dir_all(copy.parent().unwrap()).and_then(|()| std::fs::copy(&file, copy)).unwrap();
    }
    let (root, engine) =
        (source.join("test_files"), Engine::new(&Runtime::new().unwrap()).execution(Execution::on(devices)));
    let files = files_in(&root)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "slt") && path.to_string_lossy().contains(part));

    let threads =
        tokio::runtime::Builder::new_multi_thread().enable_time().thread_stack_size(64 << 20).build().unwrap();
    let runs = futures::stream::iter(files).map(|path| tokio::spawn(run_file(root.clone(), path, engine.clone())));
    let runs = runs.buffer_unordered(std::thread::available_parallelism().unwrap().get());
    let tally = threads.block_on(runs.fold(Tally::default(), async |all, tally| all.and(tally.unwrap())));
    threads.shutdown_background();
    tally.report(&arguments[1], part.is_empty())
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = BTreeSet::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    entries.into_iter().flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

async fn run_file(root: PathBuf, path: PathBuf, engine: Engine) -> Tally {
    let context = || SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4));
    let (pair, mut tally) = (Pair { stock: context(), own: context() }, Tally::default());
    engine.install(&pair.own);
    for record in sqllogictest::parse_file::<DefaultColumnType>(&path).unwrap_or_default() {
        let (place, conditions, sql, must_fail) = match record {
            Record::Statement { loc, conditions, sql, expected, .. } => {
                (loc, conditions, sql, matches!(expected, StatementExpect::Error(_)))
            }
            Record::Query { loc, conditions, sql, expected, .. } => {
                (loc, conditions, sql, matches!(expected, QueryExpect::Error(_)))
            }
            Record::Halt { .. } => break,
            _ => continue,
        };
        let is_for_postgres =
            conditions.iter().any(|it| matches!(it, Condition::OnlyIf { label } if label == "postgres"));
        if is_for_postgres || sql.trim_start().to_lowercase().starts_with("explain") {
            continue;
        }
        let compared = tokio::time::timeout(TIMEOUT, pair.compare(&sql, must_fail, &mut tally)).await;
        if let Some(failure) = compared.unwrap_or(Some("it timed out".to_owned())) {
            let file = Path::new(place.file()).strip_prefix(&root).unwrap().display();
            tally.failures.insert(format!("{file}:{}", place.line()), format!("{sql}\n  {failure}"));
        }
    }
    tally
}

/// A panic in either engine counts as its error.
async fn guarded<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(|panic| exec_datafusion_err!("{panic}"))?
}

impl Pair {
    /// Says how Crosslane failed, if it did.
    async fn compare(&self, sql: &str, must_fail: bool, tally: &mut Tally) -> Option<String> {
        // Each engine writes its own files.
        let [stock_sql, own_sql] = ["stock", "own"].map(|folder| sql.replace("test_files/scratch", folder));
        let (stock, own) = (self.stock.clone(), self.own.clone());
        let bound = self.stock.state().create_logical_plan(&stock_sql).await.ok();
        let query = bound.filter(|plan| {
            !matches!(
                plan,
                LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Statement(_)
            )
        });
        let stock_plan = guarded(async move {
            run(&stock, &stock_sql).await.map(|(plan, _)| displayable(plan.as_ref()).indent(false).to_string())
        })
        .await;
        if stock_plan.is_err() && query.is_some() && !must_fail {
            return None;
        }
        let (stock_plan, (own_plan, rows)) = match (stock_plan, guarded(async move { run(&own, &own_sql).await }).await)
        {
            (Ok(stock), Ok(own)) => (stock, own),
            (Ok(_), Err(error)) => return Some(format!("it fails: {error}")),
            (Err(error), Ok(_)) if must_fail => {
                return Some(format!("it succeeds, where stock DataFusion says: {error}"));
            }
            (Err(_), _) => return None,
        };
        let state = self.stock.state();
        let reference = state.optimize(&query?).ok()?;
        let verdict = guarded(async move { Ok(difference(&state, reference, &rows).await) }).await.ok()?.ok()?;

        let has = |operators: &[&str]| operators.iter().any(|operator| stock_plan.contains(operator));
        tally.compared += 1;
        if has(&["FilterExec", "AggregateExec", "SortExec", "Join"]) && !has(&["WindowAgg", "Unnest", "Recursive"]) {
            tally.relational += 1;
            match not_native(&own_plan).first() {
                Some(first) => *tally.reasons.entry(first.reason.clone()).or_default() += 1,
                None => tally.native += 1,
            }
        }
        verdict
    }
}

async fn run(
    context: &SessionContext,
    sql: &str,
) -> Result<(std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>, Vec<RecordBatch>)> {
    let plan = context.sql(sql).await?.create_physical_plan().await?;
    Ok((plan.clone(), collect(plan, context.task_ctx()).await?))
}

impl Tally {
    fn and(mut self, other: Self) -> Self {
        other.reasons.into_iter().for_each(|(reason, count)| *self.reasons.entry(reason).or_default() += count);
        self.failures.extend(other.failures);
        Self {
            compared: self.compared + other.compared,
            relational: self.relational + other.relational,
            native: self.native + other.native,
            ..self
        }
    }

    fn report(mut self, devices: &str, is_whole: bool) -> ExitCode {
        let exceptions: BTreeMap<String, Vec<String>> = toml::from_str(include_str!("exceptions.toml")).unwrap();
        let excepted = exceptions.values().flatten().filter(|place| self.failures.remove(*place).is_some()).count();
        self.failures.iter().for_each(|(place, failure)| println!("{place}: {failure}\n"));
        let mut reasons =
            Vec::from_iter(self.reasons.iter().map(|(reason, &count)| (std::cmp::Reverse(count), reason)));
        reasons.sort();
        reasons.iter().take(12).for_each(|(count, reason)| println!("{:5} not native: {reason}", count.0));
        let Self { compared, relational, native, failures, .. } = &self;
        println!("{devices}: {compared} queries compared, {} failed, and {excepted} differ as listed", failures.len());
        println!("{devices}: {native} of the {relational} with filters, joins, aggregates or sorts alone ran natively");
        if failures.is_empty() && (!is_whole || 2 * native > *relational) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}
