//! Pipelines: a table's rows pass through filters and projections into a sink, as one phase.
//!
//! ```text
//! table ─▶ Flow: filters and projections ─▶ Sink: collect, group or sort ─▶ table ─▶ Flow ...
//! ```
//!
//! A flow only builds a program. Nothing runs until a sink takes it, and then a morsel passes through all of it without
//! leaving its worker. A sink gives a new flow, whose program begins by unpacking what the sink has stored.

mod collect;
mod context;
mod cpu;
mod cuda;
mod dry_run;
mod fetch;
mod flow;
mod marks;
mod memories;
pub(crate) mod parallel;
mod parts;
mod passing;
mod reduction;
mod route;
mod run;
mod sample;
mod scan;
mod sift;
mod sink;
mod step;
mod stored;
mod work;

pub(crate) use self::collect::{Output, collect};
pub(crate) use self::context::{Context, random_seed};
pub(crate) use self::cpu::{Rows, VECTOR_ROWS};
pub(crate) use self::dry_run::DryRun;
pub(crate) use self::fetch::fetch_u32;
pub(crate) use self::flow::{Flow, MOST_TINY_ROWS};
pub(crate) use self::marks::Marks;
pub use self::reduction::{Batch, MorselKernel, Pipeline};
pub(crate) use self::run::scan;
pub(crate) use self::sink::{Launch, Sink, SinkKernel, SinkMemory};
pub(crate) use self::step::{Step, suits_gpu};
pub(crate) use self::stored::{Kept, Restored, Stored};
pub(crate) use self::work::Slice;
#[cfg(test)]
pub(crate) use self::{collect::instances, cuda::sample_instance};
