//! A hash join's table that outlives one call.

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Demand, Execution, Outcome};
use crosslane_runtime::{Result, Runtime};

use super::inputs::Inputs;
use super::{Join, WORKING_ROW_BYTES, in_context};
use crate::join::{Built, JoinScheme, Side, phase};
use crate::morsel::smallest_gpu_bytes;
use crate::{Key, Relation, Tuning};

/// A hash table of one relation, which any number of joins can probe as their right side.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, memory::Placement, schedule::Execution};
/// use crosslane_operators::{Join, JoinScheme, JoinTable, Relation};
///
/// let (runtime, execution, known) = (Runtime::new()?, Execution::default(), Relation::from(vec![1u32, 2, 3]));
/// let table = JoinTable::build(&known, JoinScheme::Auto, &Placement::pageable(), &runtime, &execution)?.value;
/// for (keys, matches) in [(vec![2, 9], 1), (vec![3, 3, 1], 3)] {
///     assert_eq!(Join::with_table(&keys.into(), &table).count(&runtime, &execution)?.value, matches);
/// }
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct JoinTable<'a, K> {
    pub(super) relation: &'a Relation<K>,
    /// It has a copy of the rows, so that nothing shares the relation's memory between calls.
    pub(super) built: Built,
    pub(super) memory: Placement,
}

impl<K> std::fmt::Debug for JoinTable<'_, K> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("JoinTable").field("memory", &self.memory).finish_non_exhaustive()
    }
}

impl<'a, K: Key> JoinTable<'a, K> {
    /// Builds it in this memory. A worker probes it there if it can reach that, and else a copy.
    pub fn build(
        relation: &'a Relation<K>,
        scheme: JoinScheme,
        memory: &Placement,
        runtime: &Runtime,
        execution: &Execution,
    ) -> Result<Outcome<Self>> {
        let copy = relation.copy_to(runtime, memory)?;
        let call = Join::new(&copy, &copy).scheme(scheme).build(Side::Right).table_memory(memory.clone());
        let inputs = Inputs::new(&call, &Execution::default(), true)?;
        let demand = Demand::new("join table", &phase::ALL).inputs(copy.views()).cpu_bytes_per_second(0.1e9);
        runtime.execute(execution, &demand.smallest_gpu_bytes(smallest_gpu_bytes(0, WORKING_ROW_BYTES)), |job| {
            in_context(job, &Tuning::default(), memory, |context| {
                let inputs = inputs.clone().surveyed(&context)?;
                let flow = inputs.flow(Side::Right);
                let used = inputs.join.used(Side::Right, &flow.fields, vec![true; flow.fields.len()]);
                Ok(Self { relation, built: inputs.join.build(&context, flow, &used)?, memory: memory.clone() })
            })
        })
    }
}
