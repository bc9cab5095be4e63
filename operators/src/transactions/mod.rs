//! Deterministic transactions by multi-versioning, after Epic (Qian and Goel, OSDI 2024).
//!
//! The order of an epoch's transactions is fixed beforehand, and its plan gives every read and write
//! its version. So a transaction needs no lock, and waits only for the very versions that it uses.

mod cpu;
mod database;
mod epoch;
mod execute;
mod executor;
mod fault;
pub(crate) mod gpu;
mod index;
mod planner;
mod procedures;
mod records;
mod sleepers;
mod store;
mod tag;
mod transaction;
pub(crate) mod versions;
mod work;

use std::sync::atomic::AtomicU64;

pub use self::database::{Counters, Database, Table};
pub use self::epoch::{Epoch, Executed, Operation};
pub use self::execute::Execute;
pub use self::gpu::CudaProcedure;
pub use self::procedures::{Declaration, Finished, Procedure, Procedures, Request, Requests};
pub use self::transaction::{Abort, Transaction};

const PLAN: &str = "plan";
const EXECUTE: &str = "execute";
