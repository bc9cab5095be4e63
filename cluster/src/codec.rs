//! What Crosslane's client adds to a plan, as bytes: its files and its exact sums. All else has Ballista's own form.

use std::sync::Arc;

use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use crosslane_sql::distributed::{FileTable, exact_operators, exact_sum, is_exact_sum};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, TableReference, internal_err, not_impl_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::shared_files::{OpenFiles, SharedFile, file_of};
use crate::shared_scan::{SharedScan, SharedTable};
use crate::subqueries::only_value;

/// No message of Ballista's begins so, since a protocol buffer has no field 0.
const OWN: &[u8] = b"\0crosslane";

#[derive(Debug, Default)]
pub(crate) struct LogicalCodec {
    stock: BallistaLogicalExtensionCodec,
    files: OpenFiles,
}

#[derive(Debug, Default)]
pub(crate) struct PhysicalCodec {
    stock: BallistaPhysicalExtensionCodec,
    files: OpenFiles,
}

#[derive(Serialize, Deserialize)]
struct ScanMessage {
    file: SharedFile,
    /// Each with its position in the file, and its name in the query.
    columns: Vec<(usize, String)>,
    size: [u64; 2],
}

/// These travel by their names, which no function of DataFusion's has.
pub(crate) fn own_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    exact_operators().into_iter().chain([only_value()]).map(Arc::new)
}

fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.extend(OWN);
    serde_json::to_writer(bytes, message).map_err(|error| DataFusionError::External(error.into()))
}

/// There is none if the bytes are Ballista's.
fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<Option<T>> {
    bytes
        .strip_prefix(OWN)
        .map(serde_json::from_slice)
        .transpose()
        .map_err(|error| DataFusionError::External(error.into()))
}

/// The exact sum has the name of DataFusion's, and another state.
fn encode_aggregate(function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
    if is_exact_sum(function) { encode(&(), bytes) } else { Ok(()) }
}

fn decode_aggregate(name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
    decode(bytes)?.map_or_else(|| not_impl_err!("the aggregate `{name}` is unknown here"), |()| Ok(exact_sum().into()))
}

impl LogicalExtensionCodec for LogicalCodec {
    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        match file_of(&table)? {
            Some(file) => encode(&SharedFile::of(&file)?, bytes),
            None => self.stock.try_encode_table_provider(name, table, bytes),
        }
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match decode(bytes)? {
            Some(file) => Ok(Arc::new(SharedTable(FileTable::new(self.files.open(&file)?, schema)))),
            None => self.stock.try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        encode_aggregate(function, bytes)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        decode_aggregate(name, bytes)
    }

    fn try_encode(&self, node: &Extension, bytes: &mut Vec<u8>) -> Result<()> {
        self.stock.try_encode(node, bytes)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        self.stock.try_decode(bytes, inputs, context)
    }

    fn try_encode_file_format(&self, bytes: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> Result<()> {
        self.stock.try_encode_file_format(bytes, format)
    }

    fn try_decode_file_format(&self, bytes: &[u8], context: &TaskContext) -> Result<Arc<dyn FileFormatFactory>> {
        self.stock.try_decode_file_format(bytes, context)
    }
}

impl PhysicalExtensionCodec for PhysicalCodec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(scan) = node.downcast_ref::<SharedScan>() else {
            return self.stock.try_encode(node, bytes, converter);
        };
        let schema = scan.schema();
        let columns =
            scan.columns.iter().copied().zip(schema.fields().iter().map(|field| field.name().clone())).collect();
        encode(&ScanMessage { file: SharedFile::of(&scan.file)?, columns, size: scan.size }, bytes)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Some(ScanMessage { file, columns, size }) = decode(bytes)? else {
            return self.stock.try_decode(bytes, inputs, context, converter);
        };
        let [pieces] = inputs else { return internal_err!("a scan has one input") };
        let file = self.files.open(&file)?;
        let all = file.schema();
        let fields = Vec::from_iter(columns.iter().map(|(column, name)| all.field(*column).clone().with_name(name)));
        let positions = columns.iter().map(|column| column.0).collect();
        Ok(Arc::new(SharedScan::new(file, positions, Schema::new(fields).into(), size, pieces.clone())))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        encode_aggregate(function, bytes)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        decode_aggregate(name, bytes)
    }
}
