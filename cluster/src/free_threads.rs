//! Hands tasks to the threads that have none.
//!
//! Ballista keeps a count of each executor's free threads. When one executor dies, it cancels tasks on the others and never
//! counts their threads as free again, so that the cluster comes to a halt. This counts the running tasks anew each time.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::scheduler::ExecutorData;
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BoundTask, ClusterState, DistributionPolicy};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::common::{DataFusionError, Result};

type Jobs = Arc<HashMap<JobId, JobInfoCache>>;

/// It has the scheduler's list of executors.
#[derive(Debug)]
pub(crate) struct FreeThreads(pub(crate) Weak<InMemoryClusterState>);

#[async_trait]
impl DistributionPolicy for FreeThreads {
    fn name(&self) -> &str {
        "free_threads"
    }

    async fn bind_tasks(&self, counts: Vec<&mut AvailableVcores>, jobs: Jobs) -> Result<Vec<BoundTask>> {
        let Some(listed) = self.0.upgrade() else { return Ok(Vec::new()) };
        let (busy, recounted) = (busy_threads(&jobs).await, InMemoryClusterState::default());
        let external = |error| DataFusionError::External(Box::new(error));
        // These are the executors that are alive. Ballista leaves out any whose count is 0, so none is ever lowered.
        for count in counts {
            let Ok(executor) = listed.get_executor_metadata(&count.executor_id).await else { continue };
            count.vcores = executor.specification.vcores;
            let available_vcores = count.vcores.saturating_sub(busy.get(&executor.id).copied().unwrap_or(0));
            let threads =
                ExecutorData { executor_id: executor.id.clone(), total_vcores: count.vcores, available_vcores };
            recounted.register_executor(executor, threads).await.map_err(external)?;
        }
        recounted.bind_schedulable_tasks(TaskDistributionPolicy::default(), jobs, None).await.map_err(external)
    }
}

async fn busy_threads(jobs: &Jobs) -> HashMap<String, u32> {
    let mut busy = HashMap::new();
    for job in jobs.values() {
        let graph = job.execution_graph.read().await;
        for task in graph.running_tasks() {
            *busy.entry(task.executor_id).or_default() += graph.task_vcores(task.stage_id, task.task_id).unwrap_or(1);
        }
    }
    busy
}
