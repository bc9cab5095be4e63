//! A hash join's table that outlives one call.

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Demand, Execution, Outcome};
use crosslane_runtime::{Result, Runtime};

use super::build::HashTable;
use super::choose::Method;
use super::grouping::Spanned;
use super::lookup::Lookup;
use super::plan::{PHASES, WORKING_ROW_BYTES};
use super::{JoinScheme, Side, Sides};
use crate::cpu::Core;
use crate::order::Natural;
use crate::partition::smallest_gpu_bytes;
use crate::source::Source;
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
#[derive(Debug)]
pub struct JoinTable<'a, K> {
    pub(super) relation: &'a Relation<K>,
    /// None if there are no rows.
    pub(super) table: Option<(HashTable, Spanned)>,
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
        let (source, tuning) = (Source::new(relation, []).numbered(), &Tuning::default());
        let demand = Demand::new("join table", &PHASES).inputs(source.views()).cpu_bytes_per_second(0.1e9);
        runtime.execute(execution, &demand.smallest_gpu_bytes(smallest_gpu_bytes(0, WORKING_ROW_BYTES)), |job| {
            let lookup = Lookup {
                job,
                method: Method {
                    scheme,
                    tries_perfect: scheme == JoinScheme::Auto,
                    is_first: true,
                    ..Method::default()
                },
                build_side: Side::Right,
                order: Natural::of(K::TYPE),
                core: Core::new(runtime.topology(), tuning),
                tuning,
                table_memory: Some(memory),
                declared_sorted: Sides::default(),
            };
            Ok(Self { relation, table: if relation.is_empty() { None } else { lookup.table(&source, true, true)? } })
        })
    }
}
