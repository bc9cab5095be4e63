//! Crosslane within a `SessionContext` of the user's, where it must keep what DataFusion's plans promise.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use crosslane_runtime::schedule::{Devices, Execution};
use crosslane_sql::{Engine, difference, not_native};
use datafusion::catalog::MemTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use tokio::sync::Notify;

use crate::RUNTIME;
use crate::generator::Generator;

/// A stock context and one with Crosslane, each with a table `t` in four partitions.
fn contexts() -> [SessionContext; 2] {
    let table = Generator::new(5).table(4000);
    let partitions =
        Vec::from_iter((0..4).map(|part| vec![table.slice(1000 * part, 500), table.slice(1000 * part + 500, 500)]));
    let contexts = [(); 2].map(|()| {
        let mut config = SessionConfig::new().with_target_partitions(4).with_batch_size(100);
        config.options_mut().optimizer.hash_join_single_partition_threshold = 0;
        config.options_mut().optimizer.hash_join_single_partition_threshold_rows = 0;
        let context = SessionContext::new_with_config(config);
        context.register_table("t", Arc::new(MemTable::try_new(table.schema(), partitions.clone()).unwrap())).unwrap();
        context
    });
    Engine::new(&RUNTIME).execution(Execution::on(Devices::Cpu)).install(&contexts[1]);
    contexts
}

async fn assert_right(stock: &SessionContext, query: &str, rows: &[RecordBatch]) {
    let reference = stock.sql(query).await.unwrap().into_optimized_plan().unwrap();
    assert_eq!(difference(&stock.state(), reference, rows).await, Ok(None), "{query}");
}

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Runtime::new().unwrap().block_on(test);
}

#[test]
fn partitions_and_orders_are_kept_for_the_operators_above() {
    let [stock, own] = contexts();
    block_on(async {
        for query in [
            "select * from (select whole, count(*) from t group by 1) a join (select whole, max(big) from t group by 1) b using (whole)",
            "select tiny, sum(n) over (partition by tiny order by small) from (select tiny, small, count(*) as n from t group by 1, 2)",
            "select 2 as side, sparse from t where flag union all select 1, sparse + 0 from t order by 1, 2 limit 50",
            "select tag, array_agg(sparse order by sparse) from t where big > 0 group by tag",
            "select value from generate_series(1, 1000000000000) where value % 3 = 0 order by value limit 4",
        ] {
            let plan = own.sql(query).await.unwrap().create_physical_plan().await.unwrap();
            assert!(displayable(plan.as_ref()).indent(false).to_string().contains("CrosslaneExec"), "{query}");
            assert_right(&stock, query, &collect(plan, own.task_ctx()).await.unwrap()).await;
        }
    });
}

/// A cluster cuts a plan between a partial aggregate and its final one, and either side may be stock DataFusion.
#[test]
fn either_half_of_an_aggregate_can_be_native() {
    const AGGREGATES: &str = "count(word), sum(big), sum(price) filter (where flag), avg(price), avg(ratio), min(word), max(day), stddev(ratio), var_pop(big)";
    let [stock, own] = contexts();
    let rule = own.state().physical_optimizers().last().unwrap().clone();
    let is_partial = |node: &Arc<dyn ExecutionPlan>| {
        node.downcast_ref().is_some_and(|it: &AggregateExec| *it.mode() == AggregateMode::Partial)
    };
    let natively =
        |plan| rule.optimize(plan, own.state().config_options()).inspect(|plan| assert_eq!(not_native(plan), []));
    block_on(async {
        for query in [format!("select {AGGREGATES} from t"), format!("select tiny, {AGGREGATES} from t group by tiny")]
        {
            let plan = async || stock.sql(&query).await.unwrap().create_physical_plan().await.unwrap();
            let native_below = plan().await.transform_up(|node| {
                Ok(if is_partial(&node) { Transformed::yes(natively(node)?) } else { Transformed::no(node) })
            });
            assert_right(&stock, &query, &collect(native_below.unwrap().data, stock.task_ctx()).await.unwrap()).await;

            let (plan, mut partial) = (plan().await, None);
            plan.exists(|node| Ok(is_partial(node) && partial.replace(node.clone()).is_none())).unwrap();
            let partial = partial.unwrap();
            let states =
                datafusion::physical_plan::collect_partitioned(partial.clone(), stock.task_ctx()).await.unwrap();
            let shuffled =
                datafusion::datasource::memory::MemorySourceConfig::try_new_exec(&states, partial.schema(), None)
                    .unwrap();
            let native_above = plan.transform_up(|node| {
                Ok(if is_partial(&node) { Transformed::yes(shuffled.clone() as _) } else { Transformed::no(node) })
            });
            assert_right(
                &stock,
                &query,
                &collect(natively(native_above.unwrap().data).unwrap(), stock.task_ctx()).await.unwrap(),
            )
            .await;
        }
    });
}

#[test]
fn dropping_a_stream_stops_its_fragment() {
    const ROWS: usize = 1 << 20;
    let (started, dropped, calls) = (Arc::new(Notify::new()), Arc::new(OnceLock::new()), Arc::new(AtomicUsize::new(0)));
    let slow = {
        let (started, dropped, calls) = (started.clone(), dropped.clone(), calls.clone());
        move |arguments: &[ColumnarValue]| {
            started.notify_one();
            dropped.wait();
            calls.fetch_add(arguments[0].to_array(1)?.len(), Relaxed);
            Ok(arguments[0].clone())
        }
    };
    let (context, threads) = (SessionContext::new(), tokio::runtime::Runtime::new().unwrap());
    context.register_udf(create_udf(
        "slow",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Volatile,
        Arc::new(slow),
    ));
    Engine::new(&RUNTIME).execution(Execution::on(Devices::Cpu).morsel_rows(1000)).install(&context);
    threads.block_on(async {
        let query = context.sql(&format!("select max(slow(value)) from range({ROWS})")).await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        assert_eq!(not_native(&plan), []);
        futures::future::select(Box::pin(collect(plan, context.task_ctx())), Box::pin(started.notified())).await;
    });
    dropped.set(()).unwrap();
    // This waits for the thread that runs the fragment.
    drop(threads);
    assert!((1..ROWS / 2).contains(&calls.load(Relaxed)), "{calls:?}");
}

#[test]
fn the_engines_memory_counts_in_datafusions_pool_and_may_pass_its_limit() {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(100_000));
    let environment = RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).build_arc().unwrap();
    let (context, most) =
        (SessionContext::new_with_config_rt(SessionConfig::new(), environment), Arc::new(AtomicUsize::new(0)));
    let watch = {
        let (pool, most) = (pool.clone(), most.clone());
        move |arguments: &[ColumnarValue]| {
            most.fetch_max(pool.reserved(), Relaxed);
            Ok(arguments[0].clone())
        }
    };
    let watch = create_udf("watch", vec![DataType::Int64], DataType::Int64, Volatility::Volatile, Arc::new(watch));
    context.register_udf(watch);
    Engine::new(&RUNTIME).execution(Execution::on(Devices::Cpu)).install(&context);
    block_on(async {
        // The input takes 800 kB, and the products that are sorted take at least five times as much.
        let query = context.sql("select watch(a.value * b.value) from range(100000) a, range(10) b order by 1 desc");
        let batches = query.await.unwrap().collect().await.unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 1_000_000);
    });
    assert!(most.load(Relaxed) > 1_000_000 && pool.reserved() == 0, "{most:?} {}", pool.reserved());
}
