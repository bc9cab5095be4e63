//! The caller's own functions in expressions.

use std::sync::Arc;

use crosslane_runtime::Result;

use crate::table::{Column, OwnedElement, Table, Type};

/// A type that a [`Function`] can take and give: `i64` or `f64`.
pub trait Number: OwnedElement + Copy {}

impl Number for i64 {}
impl Number for f64 {}

/// A function of your own: a closure for the CPUs, and perhaps CUDA source that does the same on a GPU.
///
/// It is never called for a row that a filter or a `CASE` has excluded. A pipeline with a function that has no CUDA
/// source runs on the CPUs.
///
/// ```
/// use crosslane_operators::query::{Expression, Function, column};
///
/// let hypot = Function::new("hypot", |[x, y]: [f64; 2]| (x * x + y * y).sqrt());
/// // SAFETY: it reads only its arguments.
/// let hypot = unsafe { hypot.on_gpu("double hypot(double x, double y) { return sqrt(x * x + y * y); }", "hypot") };
/// let distance = Expression::call(&hypot, [column("east"), column("north")]);
/// ```
#[derive(Clone)]
pub struct Function {
    name: Arc<str>,
    pub(super) result: Type,
    /// The types of a function that takes one row at a time. Its result is null if any argument is.
    pub(super) parameters: Option<Vec<Type>>,
    on_cpu: Arc<Closure>,
    cuda: Option<Arc<Cuda>>,
}

type Closure = dyn Fn(&Table) -> Result<Table> + Send + Sync;

/// The source of a function, and its name there.
pub(crate) struct Cuda {
    pub(crate) source: String,
    pub(crate) name: String,
}

impl Function {
    /// A function of `N` numbers. Its arguments are cast to their type, and its result is null if any of them is.
    pub fn new<Argument: Number, Output: Number, const N: usize>(
        name: &str,
        function: impl Fn([Argument; N]) -> Output + Send + Sync + 'static,
    ) -> Self {
        let on_rows = move |arguments: &Table| {
            let results = arguments.chunks.iter().flat_map(|chunk| {
                let (readers, function) = (std::array::from_fn(|at| Argument::reader(&chunk.columns[at])), &function);
                (0..chunk.rows).map(move |row| function(readers.each_ref().map(|read| read(row))))
            });
            Table::new([("result", Column::new(results))])
        };
        Self { parameters: Some(vec![Argument::TYPE; N]), ..Self::on_batches(name, Output::TYPE, on_rows) }
    }

    /// A function of any types, nulls included, for the CPUs alone.
    ///
    /// It gets a table on the host with a column for each argument. It gives a table of as many rows, with one column.
    pub fn on_batches(
        name: &str,
        result: Type,
        function: impl Fn(&Table) -> Result<Table> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), result, parameters: None, on_cpu: Arc::new(function), cuda: None }
    }

    /// Lets GPUs run a function from [`Function::new`], as the function of this name in `source`. There an `i64` is a
    /// `long long`, and an `f64` a `double`. An error shows the lines of `source` as those of `function.cu`.
    ///
    /// # Safety
    /// For any arguments, the function must return, and touch no memory but its own.
    pub unsafe fn on_gpu(self, source: &str, name: &str) -> Self {
        let cuda = Arc::new(Cuda { source: source.to_owned(), name: name.to_owned() });
        Self { cuda: self.parameters.is_some().then_some(cuda), ..self }
    }

    /// Its name in messages and plans.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The types of its arguments, unless it takes any.
    pub fn parameters(&self) -> Option<&[Type]> {
        self.parameters.as_deref()
    }

    /// The type of its result.
    pub fn result(&self) -> &Type {
        &self.result
    }

    pub(crate) fn cuda(&self) -> Option<&Cuda> {
        self.cuda.as_deref()
    }

    pub(crate) fn on_cpu(&self, arguments: &Table) -> Result<Table> {
        (self.on_cpu)(arguments)
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Function").field(&self.name).finish()
    }
}
