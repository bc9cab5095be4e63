//! A file or a folder, which each query reads anew.

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use crosslane_operators::query::{self, LazyTable, Table};
use crosslane_runtime::{Error, require};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use rayon::prelude::*;

use super::pruning::pieces_that_may_match;
use crate::failure::to_datafusion;
use crate::files::{Batch, Column, File, Piece, Types};
use crate::lower::empty;
use crate::plan::{Plan, blocking};
use crate::types;

/// The key of a field's metadata under which it says why it is text.
pub(crate) const NOTE: &str = "crosslane.note";

/// The key under which it says that its cells could be read in two ways.
pub(crate) const AMBIGUITY: &str = "crosslane.ambiguity";

/// The key under which it has its [`Column::unwritable_type`].
pub(crate) const UNWRITABLE_TYPE: &str = "crosslane.unwritable_type";

/// A file or a folder as a table.
#[derive(Debug)]
pub struct FileTable {
    /// As it was last seen.
    file: Mutex<Arc<File>>,
    schema: SchemaRef,
}

/// Reads some columns of some pieces of a file.
#[derive(Clone, Debug)]
pub struct FileScan {
    file: Arc<File>,
    columns: Vec<usize>,
    pieces: Vec<Piece>,
    properties: Arc<PlanProperties>,
}

impl File {
    /// Its columns, as [`File::batches`] and a query have them.
    pub fn schema(&self) -> Schema {
        let field = |Column { field, note, is_ambiguous, unwritable_type, .. }: &Column| -> Field {
            let mut field = field.clone().with_data_type(types::held(field.data_type()));
            let entries = [
                (NOTE, note.as_ref().filter(|_| field.data_type().is_string())),
                (AMBIGUITY, note.as_ref().filter(|_| *is_ambiguous)),
                (UNWRITABLE_TYPE, unwritable_type.as_ref()),
            ];
            field
                .metadata_mut()
                .extend(entries.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?.clone()))));
            field
        };
        Schema::new(Vec::from_iter(self.columns().iter().map(field)))
    }

    /// All the rows of the columns at these positions. It is an error if the file is no longer the one that was opened.
    pub fn batches(self: &Arc<Self>, columns: &[usize]) -> Result<Vec<RecordBatch>, Error> {
        let path = self.listing().path.display();
        require!(!self.has_changed(), "{path} has changed since it was opened; register it again");
        let scan = FileScan::new(self, columns.to_vec(), projected(&self.schema(), columns), self.pieces(), 1)?;
        Ok(scan.pieces.par_iter().map(|&piece| scan.read_piece(piece)).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

impl FileTable {
    /// The schema is the file's, under the names that queries are to use.
    pub fn new(file: Arc<File>, schema: SchemaRef) -> Self {
        Self { file: Mutex::new(file), schema }
    }

    /// Its file as it is now. A session may last while its files are written anew.
    pub fn file(&self) -> Result<Arc<File>> {
        self.current().map_err(to_datafusion)
    }

    /// The rows that its file had when it was last seen. This reads nothing, and so suits an estimate.
    pub fn last_rows(&self) -> u64 {
        self.file.lock().expect("no holder panics").pieces().iter().map(|piece| piece.rows).sum()
    }

    /// A scan of the pieces that a query may need.
    pub fn pruned_scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<FileScan> {
        let (file, columns) =
            (self.file()?, columns.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect()));
        let (mut pieces, mut rows) = (pieces_that_may_match(&file, &self.schema, session, filters), 0);
        if let Some(limit) = limit.filter(|_| filters.is_empty()) {
            pieces.retain(|piece| {
                rows += piece.rows;
                rows - piece.rows < limit as u64
            });
        }
        let (schema, partitions) =
            (projected(&self.schema, &columns), pieces.len().clamp(1, session.config().target_partitions()));
        FileScan::new(&file, columns, schema, pieces, partitions).map_err(to_datafusion)
    }

    fn current(&self) -> Result<Arc<File>, Error> {
        let mut file = self.file.lock().expect("no holder panics");
        if let Some(newer) = file.reopened()? {
            let [old, new] = [&**file, &newer].map(|file| {
                let column =
                    |it: &Column| (it.field.name().clone(), types::held(it.field.data_type()), it.is_ambiguous);
                Vec::from_iter(file.columns().iter().map(column))
            });
            require!(old == new, "the columns of {} have changed; register it again", file.listing().path.display());
            *file = Arc::new(newer);
        }
        Ok(file.clone())
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        Ok(Arc::new(self.pruned_scan(session, columns, filters, limit)?))
    }
}

fn projected(schema: &Schema, columns: &[usize]) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|&column| schema.fields()[column].clone()))))
}

impl FileScan {
    /// It reads the columns at these positions, which have that schema, and deals the pieces out to its partitions.
    pub fn new(
        file: &Arc<File>,
        columns: Vec<usize>,
        schema: SchemaRef,
        pieces: Vec<Piece>,
        partitions: usize,
    ) -> Result<Self, Error> {
        if let Some(refusal) = columns.iter().find_map(|&column| file.columns()[column].refusal.clone()) {
            return Err(Error::Invalid(refusal));
        }
        Ok(Self { file: file.clone(), columns, pieces, properties: super::properties(schema, partitions) })
    }

    /// The file that it reads, the positions of its columns there, and its pieces.
    pub fn parts(&self) -> (&Arc<File>, &[usize], &[Piece]) {
        (&self.file, &self.columns, &self.pieces)
    }

    /// The rows that it gives.
    pub fn rows(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.rows).sum()
    }

    /// About as many bytes as those take.
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|&piece| self.file.bytes(piece, &self.columns)).sum()
    }

    /// The range of each column of whole numbers, decimals or times, as far as the file states it. It is only for estimates.
    pub fn ranges(&self) -> Vec<ColumnStatistics> {
        let all = self.file.pieces();
        let range = |(&column, field): (&usize, &FieldRef)| {
            let data_type =
                Some(field.data_type()).filter(|it| it.is_integer() || it.is_decimal() || it.is_temporal())?;
            let [least, greatest] = self.file.bounds(column)?.map(|bounds| {
                let bound = |piece| ScalarValue::try_from_array(&bounds, all.partition_point(|it| it < piece)).ok();
                self.pieces
                    .iter()
                    .filter_map(bound)
                    .filter(|bound| !bound.is_null() && bound.data_type() == *data_type)
                    .collect::<Vec<_>>()
            });
            let least = least.into_iter().reduce(|a, b| if b < a { b } else { a })?;
            let greatest = greatest.into_iter().reduce(|a, b| if b > a { b } else { a }).filter(|it| *it >= least)?;
            let unknown = ColumnStatistics::new_unknown();
            Some(unknown.with_min_value(Precision::Inexact(least)).with_max_value(Precision::Inexact(greatest)))
        };
        self.columns.iter().zip(self.schema().fields()).map(|column| range(column).unwrap_or_default()).collect()
    }

    /// Each batch becomes a chunk as soon as it is decoded.
    pub(crate) fn lazy_table(&self) -> LazyTable {
        if !self.file.decodes_apart(self.columns.len()) {
            return self.read_together();
        }
        let alone = |index: usize| {
            let properties = super::properties(projected(&self.schema(), &[index]), 1);
            Self { columns: vec![self.columns[index]], properties, ..self.clone() }.read_together()
        };
        LazyTable::zip((0..self.columns.len()).map(alone)).expect("the columns have the same pieces")
    }

    fn read_together(&self) -> LazyTable {
        let size = |&piece: &Piece| query::Piece::new(piece.rows, self.file.bytes(piece, &self.columns));
        let scan = self.clone();
        let read = move |index: usize| {
            let (piece, schema) = (scan.pieces[index], scan.schema());
            if scan.columns.is_empty() {
                return Table::from_arrow(&*schema, &scan.read_piece(piece)?);
            }
            let batch = |arrays: Batch| {
                let named = schema.fields().iter().zip(arrays).map(|(field, array)| (field.name(), array, true));
                RecordBatch::try_from_iter_with_nullable(named).map_err(|error| scan.unreadable(error))
            };
            let batches = scan.file.read_as(piece, &scan.columns, Types::ForEngine)?.into_iter().map(batch);
            Table::from_arrow(&*schema, &batches.collect::<Result<Vec<_>, _>>()?)
        };
        LazyTable::new(empty(&self.schema()).fields().iter().cloned(), self.pieces.iter().map(size), read)
    }

    fn unreadable(&self, error: ArrowError) -> Error {
        Error::Invalid(format!("cannot read {}: {error}", self.file.listing().path.display()))
    }

    fn read_piece(&self, piece: Piece) -> Result<Vec<RecordBatch>, Error> {
        let batches = if self.columns.is_empty() { vec![Vec::new()] } else { self.file.read(piece, &self.columns)? };
        let options = RecordBatchOptions::new().with_row_count(self.columns.is_empty().then_some(piece.rows as usize));
        let batches =
            batches.into_iter().map(|columns| RecordBatch::try_new_with_options(self.schema(), columns, &options));
        batches.collect::<Result<_, _>>().map_err(|error| self.unreadable(error))
    }
}

impl ExecutionPlan for FileScan {
    fn name(&self) -> &str {
        "FileScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(self.rows() as usize);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let [start, end] = [partition, partition + 1]
            .map(|it| it * self.pieces.len() / self.properties.partitioning.partition_count());
        let scan = Arc::new(self.clone());
        let pieces = stream::iter(start..end).then(move |piece| {
            let scan = scan.clone();
            blocking(move || scan.read_piece(scan.pieces[piece]).map_err(to_datafusion))
        });
        let batches = pieces.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for FileScan {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (name, counts) = (&self.file.listing().name, [self.pieces.len(), self.file.pieces().len()]);
        write!(formatter, "FileScan: {name}, {} of {} pieces", counts[0], counts[1])
    }
}
