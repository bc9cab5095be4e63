//! Between DataFusion's streams of small batches and the engine's tables.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use crosslane_operators::query::Table;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::repartition::BatchPartitioner;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::{Stream, TryStreamExt};

use super::Plan;
use crate::failure::to_datafusion;
use crate::lower::empty;
use crate::types::cast;

/// Fewer rows would not repay a morsel's costs on a GPU.
const CHUNK_ROWS: usize = 1 << 18;
/// It keeps text within the 32-bit offsets of one array.
const CHUNK_BYTES: usize = 1 << 28;

/// Runs something long off the threads that poll streams.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    join(SpawnedTask::spawn_blocking(work)).await
}

async fn join<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// The rows of all its partitions, one after another. They are added to what is `held`.
pub(super) async fn read_whole(input: Plan, context: Arc<TaskContext>, held: Arc<MemoryReservation>) -> Result<Table> {
    let mut tasks = Vec::new();
    for partition in 0..input.output_partitioning().partition_count() {
        let held = held.clone();
        let reserve = move |table: &Table| held.grow(table.bytes() as usize);
        let tables = portions(input.execute(partition, context.clone())?, CHUNK_ROWS).inspect_ok(reserve);
        tasks.push(SpawnedTask::spawn(tables.try_collect::<Vec<_>>()));
    }
    let tables: Vec<Vec<Table>> = futures::future::try_join_all(tasks.into_iter().map(join)).await?;
    Table::concatenate([empty(&input.schema())].into_iter().chain(tables.into_iter().flatten())).map_err(to_datafusion)
}

/// Tables that begin at so many rows, or one batch, and double up to a chunk. So a reader that stops early wastes little.
pub(super) fn portions(
    input: SendableRecordBatchStream,
    first_rows: usize,
) -> impl Stream<Item = Result<Table>> + Send {
    futures::stream::try_unfold((Some(input), first_rows), async |(input, wanted)| {
        let Some(mut input): Option<SendableRecordBatchStream> = input else { return Ok(None) };
        let (schema, mut batches, mut rows, mut bytes) = (input.schema(), Vec::new(), 0, 0);
        let rest = loop {
            let Some(batch) = input.try_next().await? else { break None };
            (rows, bytes) = (rows + batch.num_rows(), bytes + text_bytes(&batch));
            batches.push(batch);
            if rows >= wanted.max(1) || bytes >= CHUNK_BYTES {
                break Some(input);
            }
        };
        (rows > 0).then(|| Ok((to_table(&schema, batches)?, (rest, CHUNK_ROWS.min(2 * rows))))).transpose()
    })
}

fn text_bytes(batch: &RecordBatch) -> usize {
    let texts = batch.columns().iter().filter(|column| matches!(column.data_type(), DataType::Utf8 | DataType::Binary));
    texts.map(|column| column.to_data().get_slice_memory_size().unwrap_or(CHUNK_BYTES)).sum()
}

fn to_table(schema: &SchemaRef, mut batches: Vec<RecordBatch>) -> Result<Table> {
    // The one row of a query without `FROM` has untyped nulls, whatever its schema says.
    for batch in batches.iter_mut().filter(|batch| batch.schema_ref().fields() != schema.fields()) {
        let typed = batch
            .columns()
            .iter()
            .zip(schema.fields())
            .map(|(column, field)| Ok((field.name(), cast(column, field.data_type())?, true)));
        let typed = typed.collect::<Result<Vec<_>>>()?;
        if !typed.is_empty() {
            *batch = RecordBatch::try_from_iter_with_nullable(typed)?;
        }
    }
    // Joining dictionaries or nested arrays could overflow their keys or offsets.
    let is_flat =
        |own: &DataType| !own.is_nested() && !matches!(own, DataType::Dictionary(..) | DataType::RunEndEncoded(..));
    let is_small = batches.iter().map(text_bytes).sum::<usize>() <= i32::MAX as usize;
    if batches.len() > 1 && is_small && schema.fields().iter().all(|field| is_flat(field.data_type())) {
        batches = vec![arrow_select::concat::concat_batches(batches[0].schema_ref(), &batches)?];
    }
    Table::from_arrow(&**schema, &batches).map_err(to_datafusion)
}

/// Whether it says which rows go to which partition.
pub(super) fn binds_rows(partitioning: &Partitioning) -> bool {
    match partitioning {
        _ if partitioning.partition_count() <= 1 => false,
        Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_) => false,
        // A key that was projected away binds no row to a partition any longer.
        Partitioning::Hash(keys, _) => {
            !keys.iter().any(|key| key.exists(|part| Ok(part.is::<UnKnownColumn>())).unwrap_or(true))
        }
        _ => true,
    }
}

/// Gives each partition the rows that the partitioning says, in their order.
pub(super) fn split(batches: Vec<RecordBatch>, partitioning: &Partitioning) -> Result<Vec<Vec<RecordBatch>>> {
    let (count, mut partitions) = (batches.len(), vec![Vec::new(); partitioning.partition_count()]);
    if !binds_rows(partitioning) {
        let partition_count = partitions.len();
        batches
            .into_iter()
            .enumerate()
            .for_each(|(index, batch)| partitions[index * partition_count / count].push(batch));
        return Ok(partitions);
    }
    let mut partitioner = BatchPartitioner::try_new(partitioning.clone(), Default::default(), 0, 1)?;
    for batch in batches {
        for part in partitioner.partition_iter(batch)? {
            part.map(|(partition, rows)| partitions[partition].push(rows))?;
        }
    }
    Ok(partitions)
}
