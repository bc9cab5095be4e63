//! A user's own function, as DataFusion sees it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use crosslane_operators::query::{self, Expression, Function, Query, Table, Type};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Devices, Execution};
use crosslane_runtime::{Error, Runtime};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use crate::failure::to_datafusion;

pub(crate) struct OwnFunction {
    pub(crate) function: Function,
    name: String,
    signature: Signature,
    result: DataType,
    runtime: Runtime,
}

impl OwnFunction {
    pub(crate) fn new(function: &Function, runtime: &Runtime) -> Result<Self, Error> {
        let in_arrow = |own: &Type| -> Result<DataType, Error> {
            Ok(Table::empty([query::Field::new("", own.clone())])
                .arrow_schema::<Schema>()?
                .field(0)
                .data_type()
                .clone())
        };
        let signature = match function.parameters() {
            Some(types) => {
                Signature::exact(types.iter().map(in_arrow).collect::<Result<_, _>>()?, Volatility::Immutable)
            }
            None => Signature::variadic_any(Volatility::Immutable),
        };
        let (name, result) = (function.name().to_lowercase(), in_arrow(function.result())?);
        Ok(Self { function: function.clone(), name, signature, result, runtime: runtime.clone() })
    }

    fn evaluate(&self, arguments: &RecordBatch) -> Result<Vec<RecordBatch>, Error> {
        let table = Table::from_arrow(&*arguments.schema(), std::slice::from_ref(arguments))?;
        let call =
            Expression::call(&self.function, (0..arguments.num_columns()).map(|at| Expression::column_at(at, "")));
        let query = Query::scan(&table).project([call])?.result_memory(Placement::pageable());
        query.run(&self.runtime, &Execution::on(Devices::Cpu))?.value.to_arrow(&self.result_schema())
    }

    fn result_schema(&self) -> Schema {
        Schema::new(vec![Field::new("", self.result.clone(), true)])
    }
}

impl ScalarUDFImpl for OwnFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    /// DataFusion calls this where it folds constants, and in operators that are not native.
    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = arguments.args.iter().map(|argument| Ok(("", argument.to_array(arguments.number_rows)?)));
        let results =
            self.evaluate(&RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?).map_err(to_datafusion)?;
        Ok(arrow_select::concat::concat_batches(&Arc::new(self.result_schema()), &results)?.remove_column(0).into())
    }
}

// A session has one function of each name.
impl PartialEq for OwnFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for OwnFunction {}

impl Hash for OwnFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for OwnFunction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.function.fmt(formatter)
    }
}
