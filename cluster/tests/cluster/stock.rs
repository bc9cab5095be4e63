//! Crosslane's executors under Ballista's own scheduler and client.

use std::sync::Arc;

use ballista_core::execution_plans::DistributedQueryExec;
use ballista_core::extension::SessionStateExt;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use crosslane::embed::tpch_query;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::SessionState;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

use crate::common::*;

async fn stock_scheduler() -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let config =
        SchedulerConfig { external_host: "127.0.0.1".to_owned(), bind_port: address.port(), ..Default::default() };
    let cluster = BallistaCluster::new_from_config(&config).await.unwrap();
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await.unwrap();
    tokio::spawn(start_grpc_service_with_listener(listener, scheduler));
    address.to_string()
}

/// Gives the stages of each query as they ran, with their metrics.
async fn compare_with_datafusion(scheduler: &str, files: &Files, settings: &[&str], queries: &[String]) -> Vec<String> {
    let remote =
        SessionContext::new_with_state(SessionState::new_ballista_state(format!("http://{scheduler}")).unwrap());
    let (local, mut all_stages) = (SessionContext::new(), Vec::new());
    for (context, table) in [&remote, &local].into_iter().flat_map(|context| TPCH_TABLES.map(|table| (context, table)))
    {
        let path = files.path(&format!("{table}.parquet"));
        context.register_parquet(table, path.to_str().unwrap(), Default::default()).await.unwrap();
    }
    for setting in settings {
        remote.sql(&format!("set {setting}")).await.unwrap();
    }
    for query in queries {
        let plan = remote.sql(query).await.unwrap().create_physical_plan().await.unwrap();
        let expected = local.sql(query).await.unwrap().collect().await.unwrap();
        let [found, expected] = [collect(plan.clone(), remote.task_ctx()).await.unwrap(), expected]
            .map(|batches| pretty_format_batches(&batches).unwrap().to_string());
        assert_eq!(found, expected, "{query}");
        let job = plan.downcast_ref::<DistributedQueryExec<LogicalPlanNode>>().unwrap();
        all_stages.push(job.explain_executed_plan(&remote.copied_config(), true).await.unwrap());
    }
    all_stages
}

#[test]
fn stock_schedulers_and_clients_work_and_their_merge_joins_run_natively() {
    let threads = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(64 << 20).build().unwrap();
    let (own, stock) = (Cluster::of(&["engine=crosslane"]), threads.block_on(stock_scheduler()));
    let _executors = [0, 1].map(|_| Server::executor(&stock, "engine=crosslane"));
    own.files.write_tpch();
    let merge_joins = &[
        "datafusion.execution.target_partitions = 4",
        "ballista.optimizer.broadcast_join_threshold_bytes = 0",
        "ballista.optimizer.hash_join_max_build_partition_bytes = 1",
    ];
    let tpch = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|&number| tpch_query(number, SCALE)));
    let compare = async move {
        let usual = compare_with_datafusion(&own.scheduler.address, &own.files, &[], &tpch(&[1, 3])).await;
        let merged = compare_with_datafusion(&stock, &own.files, merge_joins, &tpch(&[3, 4, 13, 18, 21])).await;
        assert!(merged.iter().all(|stages| stages.contains("SortMergeJoinExec")));
        assert!(
            usual
                .iter()
                .chain(&merged)
                .all(|stages| stages.contains("bytes written by") && !stages.contains("not native"))
        );
    };
    threads.block_on(threads.spawn(compare)).unwrap();
}

/// DataFusion drops the last sort of each, since the join would keep the order of its probe side. Adaptive planning
/// loses that order on any executor.
#[test]
fn an_order_that_a_stock_plan_leaves_to_a_join_is_kept() {
    let threads = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(64 << 20).build().unwrap();
    let (files, stock) = (Cluster::of(&[]).files, threads.block_on(stock_scheduler()));
    let _executors = [0, 1].map(|_| Server::executor(&stock, "devices=cpu"));
    files.write_tpch();
    let first = "(select * from orders order by o_totalprice, o_orderkey limit 50)";
    let joins = [
        "{} left join customer on o_custkey = c_custkey",
        "nation join {} on o_custkey % 25 = n_nationkey",
        "{} join customer on o_custkey = c_custkey",
    ];
    let query =
        |join: &str| format!("select o_orderkey from {} order by o_totalprice, o_orderkey", join.replace("{}", first));
    let queries = joins.map(query);
    let compare = async move {
        for setting in [
            "datafusion.execution.target_partitions = 1",
            "datafusion.execution.target_partitions = 4",
            "datafusion.optimizer.prefer_hash_join = true",
            "ballista.optimizer.broadcast_join_threshold_bytes = 0",
        ] {
            compare_with_datafusion(&stock, &files, &["ballista.planner.adaptive.enabled = false", setting], &queries)
                .await;
        }
    };
    threads.block_on(threads.spawn(compare)).unwrap();
}
