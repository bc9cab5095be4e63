//! `crosslane-cluster sql`.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::config::BallistaConfig;
use ballista_core::execution_plans::DistributedQueryExec;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::planner::BallistaQueryPlanner;
use ballista_core::serde::protobuf::GetJobMetricsParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use crosslane::embed::{self, Stage};
use crosslane_sql::Session;
use datafusion::catalog;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, SubqueryAlias, TableScan};
use datafusion_proto::protobuf::LogicalPlanNode;

use crate::address::Scheduler;
use crate::codec::LogicalCodec;
use crate::shared_files::{SharedFile, file_of};
use crate::subqueries::OneRowAtMost;
use crate::{MOST_MESSAGE_BYTES, Plan, causes, failed, on_threads, task_note};

type Job = DistributedQueryExec<LogicalPlanNode>;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    scheduler: Scheduler,
    #[command(flatten)]
    sql: embed::SqlOptions,
}

#[derive(Clone, Debug)]
struct Client {
    url: String,
    /// Of the statement that was last planned, unless that runs here.
    job: Arc<Mutex<Option<Job>>>,
}

/// It sends a query that reads files to the scheduler, and keeps one such as `select 1` here.
#[derive(Debug)]
struct Planner {
    client: Client,
    local: Arc<dyn QueryPlanner + Send + Sync>,
}

pub(crate) fn sql(options: Options) -> crosslane::Result<()> {
    // Ballista would log each error, which the command prints anyway.
    log::set_max_level(log::LevelFilter::Off);
    let client = Client { url: format!("http://{}", options.scheduler.reach()?), job: Arc::default() };
    embed::sql_on(&options.sql, Arc::new(client))
}

impl Client {
    fn adapt(&self, state: SessionState) -> Result<SessionState> {
        let planner = Planner { client: self.clone(), local: state.query_planner().clone() };
        let mut config = (state.config().clone().upgrade_for_ballista())
            .with_ballista_query_planner(Arc::new(planner))
            .with_ballista_grpc_client_max_message_size(MOST_MESSAGE_BYTES as usize);
        // Crosslane would only turn a sort-merge join back into a hash join.
        config.options_mut().optimizer.prefer_hash_join = true;
        // Ballista's adaptive planner adds stages without end if a side of a partitioned outer join turns out empty.
        config.options_mut().set("ballista.planner.adaptive.enabled", "false")?;
        let builder = SessionStateBuilder::new_from_existing(state).with_config(config);
        builder.with_analyzer_rule(Arc::new(OneRowAtMost)).build().upgrade_for_ballista(self.url.clone())
    }

    async fn stages_of(url: String, job: JobId) -> crosslane::Result<Vec<Stage>> {
        let scheduler = SchedulerGrpcClient::connect(url).await.map_err(failed)?;
        let mut scheduler = scheduler.max_decoding_message_size(MOST_MESSAGE_BYTES as usize);
        let metrics = scheduler.get_job_metrics(GetJobMetricsParams { job_id: job.to_string() }).await;
        let metrics = metrics.map_err(|status| failed(format_args!("the scheduler says: {}", status.message())))?;
        Ok(metrics.into_inner().stages.iter().map(task_note::read).collect())
    }
}

impl embed::Cluster for Client {
    fn connect(&self, session: Session) -> crosslane::Result<Session> {
        session.distribute(|state| self.adapt(state)).map_err(failed)
    }

    fn share_settings(&self, reference: Session) -> crosslane::Result<Session> {
        reference.distribute(|mut state| {
            state.config_mut().options_mut().extensions.insert(BallistaConfig::default());
            Ok(state)
        })
    }

    fn cause(&self, message: &str) -> String {
        causes::find(message)
    }

    fn stages(&self) -> crosslane::Result<Vec<Stage>> {
        let job = self.job.lock().expect("no holder panics").take().and_then(|job| job.job_id());
        job.map_or(Ok(Vec::new()), |job| on_threads(Self::stages_of(self.url.clone(), job)))
    }
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, query: &LogicalPlan, session: &dyn catalog::Session) -> Result<Plan> {
        let plan = if reads_files(query)? {
            let (url, config) = (self.client.url.clone(), session.config().ballista_config());
            let remote =
                BallistaQueryPlanner::<LogicalPlanNode>::with_extension(url, config, Arc::new(LogicalCodec::default()));
            remote.create_physical_plan(&with_names_as_parsed(query)?, session).await?
        } else {
            self.local.create_physical_plan(query, session).await?
        };
        *self.client.job.lock().expect("no holder panics") = plan.downcast_ref::<Job>().cloned();
        Ok(plan)
    }
}

/// It is an error if it reads a file that the cluster cannot, or both a file and something else.
fn reads_files(query: &LogicalPlan) -> Result<bool> {
    let (mut has_file, mut other) = (false, None);
    query.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            match file_of(&source_as_provider(&scan.source)?)? {
                Some(file) => SharedFile::check(&file).map(|()| has_file = true)?,
                None => other = Some(scan.table_name.clone()),
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    match other.filter(|_| has_file) {
        Some(name) => {
            plan_err!("`{name}` exists only in this process, so a query on the cluster's files cannot read it")
        }
        None => Ok(has_file),
    }
}

/// A column's table travels as text, in which the scheduler takes `sales.parquet` for a table of the schema `sales`. So
/// the table itself must be called that too.
fn with_names_as_parsed(query: &LogicalPlan) -> Result<LogicalPlan> {
    let rename = |mut node| {
        if let LogicalPlan::TableScan(TableScan { table_name: name, .. })
        | LogicalPlan::SubqueryAlias(SubqueryAlias { alias: name, .. }) = &mut node
        {
            *name = TableReference::parse_str_normalized(&name.to_string(), true);
        }
        Ok(Transformed::yes(node))
    };
    Ok(query.clone().transform_up_with_subqueries(rename)?.data)
}
