//! Where and how the native parts of queries run.

use std::sync::Arc;

use crosslane_operators::Tuning;
use crosslane_operators::query::{Query, Table};
use crosslane_runtime::memory::{GpuCache, Placement};
use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Result, Runtime};
use datafusion::prelude::SessionContext;

use crate::exact::ExactArithmetic;
use crate::nulls;
use crate::plan::{NativeFirst, Rules, RunNatively};

/// Which engine runs a query's operators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Crosslane runs all that it can, and DataFusion the rest.
    #[default]
    Auto,
    /// A query with an operator that Crosslane cannot run is an error.
    Crosslane,
    /// DataFusion's operators run everything, as a baseline. Its integers wrap.
    DataFusion,
}

/// A runtime, with the settings under which queries run on it.
#[derive(Clone)]
pub struct Engine {
    pub(crate) runtime: Runtime,
    pub(crate) execution: Execution,
    pub(crate) mode: Mode,
    pub(crate) result_memory: Option<Placement>,
    tuning: Tuning,
    cache: GpuCache,
}

impl Engine {
    /// It chooses its devices for each query.
    pub fn new(runtime: &Runtime) -> Self {
        let (execution, mode, tuning) = Default::default();
        Self { runtime: runtime.clone(), execution, mode, result_memory: None, tuning, cache: GpuCache::new(u64::MAX) }
    }

    /// Sets the devices, the budget and the transfer method.
    pub fn execution(self, execution: Execution) -> Self {
        Self { execution, ..self }
    }

    /// Keeps the host's columns that queries read often in this cache. By default it has one that may fill half of the budget.
    pub fn cache(self, cache: GpuCache) -> Self {
        Self { cache, ..self }
    }

    /// Says what is left to DataFusion.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Overrides the engine's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Puts the result of a wholly native query here, and not where its first table is.
    pub fn result_memory(self, placement: Placement) -> Self {
        Self { result_memory: Some(placement), ..self }
    }

    /// Adds Crosslane to a context, whose tables, functions and settings stay as they are. From then on its integer and
    /// decimal arithmetic is exact or an error, whichever engine computes it.
    ///
    /// ```
    /// use crosslane_sql::datafusion::prelude::SessionContext;
    /// use crosslane_sql::operators::runtime::Runtime;
    ///
    /// # tokio::runtime::Runtime::new()?.block_on(async {
    /// let context = SessionContext::new();
    /// crosslane_sql::Engine::new(&Runtime::new()?).install(&context);
    /// let odd = context.sql("select sum(value) from range(100) where value % 2 = 1").await?;
    /// assert!(odd.clone().explain(false, false)?.to_string().await?.contains("CrosslaneExec"));
    /// assert!(odd.to_string().await?.contains("2500"));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn install(&self, context: &SessionContext) {
        self.install_with(context, |rules| rules);
    }

    /// The same for a context that has no physical rules but DataFusion's own.
    pub(crate) fn install_first(&self, context: &SessionContext) {
        self.install_with(context, |all_rules| {
            vec![Arc::new(NativeFirst { native: RunNatively(self.clone()), all_rules })]
        });
    }

    fn install_with(&self, context: &SessionContext, arrange: impl FnOnce(Rules) -> Rules) {
        let shared = context.state_ref();
        let mut state = shared.write();
        let catalog_options = state.config_options().catalog.clone();
        // The baseline is the reference of `verify` too, so it must treat nulls rightly.
        let mut builder = nulls::add_rules_for_nulls(&state).with_session_id(state.session_id().to_owned());
        if self.mode != Mode::DataFusion {
            let mut rules = state.physical_optimizers().to_vec();
            rules.push(Arc::new(RunNatively(self.clone())));
            builder =
                builder.with_analyzer_rule(Arc::new(ExactArithmetic)).with_physical_optimizer_rules(arrange(rules));
        }
        *state = builder.build();
        // The builder turns off the default catalog, so as not to make it anew.
        state.config_mut().options_mut().catalog = catalog_options;
    }

    pub(crate) fn run(&self, query: Query, result_memory: Option<Placement>) -> Result<Outcome<Table>> {
        let query = result_memory.into_iter().fold(query, Query::result_memory);
        query.tuning(self.tuning.clone()).run(&self.runtime, &self.execution.clone().cache(self.cache.clone()))
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Engine").field("execution", &self.execution).field("mode", &self.mode).finish()
    }
}
