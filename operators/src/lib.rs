//! Relational operators that run on all CPUs and GPUs at once.
//!
//! Every operator is called the same way: build it from its inputs, set options, and run it on a
//! [`Runtime`](runtime::Runtime) with an [`Execution`](runtime::schedule::Execution). It returns
//! its result with a report of how it ran. The module [`query`] runs whole queries on tables of any types.
//!
//! ```
//! use crosslane_operators::runtime::{Runtime, schedule::Execution};
//! use crosslane_operators::{Join, Relation};
//!
//! let (left, right) = (Relation::from(vec![1u32, 2, 3]), Relation::from(vec![2u32, 2, 4]));
//! let matches = Join::new(&left, &right).count(&Runtime::new()?, &Execution::default())?;
//! assert_eq!(matches.value, 2);
//! # Ok::<(), crosslane_operators::Error>(())
//! ```

mod cpu;
mod expression;
mod gather;
mod gpu;
mod group;
mod join;
mod kernel;
mod morsel;
mod options;
mod order;
mod partition;
mod pipeline;
pub mod query;
mod relation;
mod row;
mod scratch;
mod sort;
mod sorted;
mod source;
mod stream;
mod table;
mod transactions;
mod tuning;

pub use crosslane_runtime as runtime;
pub use crosslane_runtime::{Error, Result};
pub use join::{Join, JoinAlgorithm, JoinKind, JoinScheme, JoinTable, Side, Sum};
pub use order::CudaFunction;
pub use partition::{GpuPartitioned, Partition, Partitioned};
pub use pipeline::{Batch, MorselKernel, Pipeline};
pub use relation::{Chunk, Column, Input, Key, Relation, SortKey, Value, ValueType};
pub use sort::{Sort, SortAlgorithm};
pub use sorted::by_key::{Aggregate, Reduce, Scan};
pub use sorted::merge::{Merge, SetOperation};
pub use sorted::select::{Select, Unique};
pub use stream::{Download, GpuRelation, OnStream};
pub use transactions::versions::{PlanVersions, Version, VersionPlan, Versions};
pub use transactions::{
    Abort, Counters, CudaProcedure, Database, Declaration, Epoch, Execute, Executed, Finished, Operation, Procedure,
    Procedures, Request, Requests, Table, Transaction,
};
pub use tuning::{InstructionSet, Tuning};

// The page on the library shows arrow-rs 60, which only this crate has under its usual name.
#[cfg(all(doctest, feature = "arrow"))]
#[doc = include_str!("../../docs/library.md")]
mod manual {}
