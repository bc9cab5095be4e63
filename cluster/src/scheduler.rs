//! `crosslane-cluster scheduler`.

use std::sync::Arc;

use ballista_core::utils::{default_config_producer, default_session_builder};
use ballista_scheduler::SessionBuilder;
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BallistaCluster, ClusterState};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use crosslane::{Result, embed};
use crosslane_sql::distributed::add_rules_for_nulls;
use datafusion::common::exec_datafusion_err;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::TcpListener;

use crate::address::{Bind, cannot_listen, public_host_of};
use crate::codec::{LogicalCodec, PhysicalCodec, own_functions};
use crate::early_joins::EarlyJoins;
use crate::free_threads::FreeThreads;
use crate::keyless_joins::ConstantKey;
use crate::sorts::StatedSorts;
use crate::{MOST_MESSAGE_BYTES, causes, failed};

/// An executor that is silent for so long has died, and its tasks go to others.
pub(crate) const EXECUTOR_TIMEOUT_SECONDS: u64 = 15;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    bind: Bind,
    /// Listen on this port, or with 0 on a free one
    #[arg(long, value_name = "N", default_value_t = 50050)]
    port: u16,
}

pub(crate) async fn serve(options: Options) -> Result<()> {
    let wanted = options.bind.with_port(options.port)?;
    let listener = TcpListener::bind(wanted).await.map_err(cannot_listen(wanted))?;
    let address = listener.local_addr().map_err(failed)?;
    let executors = Arc::new(InMemoryClusterState::default());
    let config = SchedulerConfig {
        task_distribution: TaskDistributionPolicy::Custom(Arc::new(FreeThreads(Arc::downgrade(&executors)))),
        external_host: public_host_of(address),
        bind_port: address.port(),
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: 5,
        grpc_server_max_decoding_message_size: MOST_MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MOST_MESSAGE_BYTES,
        grpc_client_max_message_size: MOST_MESSAGE_BYTES,
        override_logical_codec: Some(Arc::new(LogicalCodec::default())),
        override_physical_codec: Some(Arc::new(PhysicalCodec::default())),
        ..SchedulerConfig::default()
    };
    let sessions = session_builder(executors.clone());
    let jobs =
        BallistaCluster::new_memory(&config.scheduler_id, sessions, Arc::new(default_config_producer)).job_state();
    let cluster = BallistaCluster::new(executors, jobs);
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config.into()).await.map_err(failed)?;
    embed::print(format_args!("The scheduler listens on {address}."))?;
    start_grpc_service_with_listener(listener, scheduler).await.map_err(failed)
}

/// A client knows only its own cores, so its number of partitions is raised to that of the cluster's.
fn session_builder(executors: Arc<dyn ClusterState>) -> SessionBuilder {
    Arc::new(move |config: SessionConfig| {
        let listed = executors.registered_executor_metadata();
        let listed = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(listed));
        let cores: usize = listed.iter().map(|executor| executor.specification.vcores as usize).sum();
        if cores == 0 {
            // Ballista would let the query wait for one without end.
            return Err(causes::mark(exec_datafusion_err!("the scheduler has no executor")));
        }
        let partitions = config.target_partitions().max(cores);
        session_state(config.with_target_partitions(partitions))
    })
}

/// Ballista's, with Crosslane's functions and the rules that keep results right or shuffles small.
pub(crate) fn session_state(config: SessionConfig) -> datafusion::common::Result<SessionState> {
    let (stock, sorts) = (default_session_builder(config)?, Arc::new(StatedSorts::default()));
    let mut rules = stock.physical_optimizers().to_vec();
    rules.iter_mut().filter(|rule| rule.name() == sorts.name()).for_each(|rule| *rule = sorts.clone());
    let builder = add_rules_for_nulls(&stock)
        .with_optimizer_rule(Arc::new(ConstantKey))
        .with_optimizer_rule(Arc::new(EarlyJoins));
    let mut state = builder.with_physical_optimizer_rules(rules).build();
    own_functions().try_for_each(|function| state.register_udf(function).map(drop))?;
    Ok(state)
}
