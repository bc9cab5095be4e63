//! Queries that other machines run, for `crosslane-cluster`.

use std::collections::BTreeSet;

use crosslane_sql::{NotNative, Session};
use serde::Serialize;

use crate::failure::Result;

/// Machines that run a session's queries.
pub trait Cluster: Send + Sync {
    /// Makes a session send its queries there.
    fn connect(&self, session: Session) -> Result<Session>;

    /// Makes a session that stays in this process accept the same `SET` statements.
    fn share_settings(&self, reference: Session) -> Result<Session>;

    /// What to tell the user of a query that has failed with this message.
    fn cause(&self, message: &str) -> String;

    /// Those of the statement that has just run. It has none if it ran in this process.
    fn stages(&self) -> Result<Vec<Stage>>;
}

/// How one stage of a query ran.
#[derive(Debug)]
pub struct Stage {
    /// Where its tasks ran.
    pub shares: Vec<StageShare>,
    /// What any of them left to DataFusion.
    pub not_native: Vec<NotNative>,
}

/// The tasks of a stage that ran on one executor and the same devices.
#[derive(Debug, Serialize)]
pub struct StageShare {
    /// Its host and port.
    pub executor: String,
    /// Such as `cpu+gpu`.
    pub devices: String,
    /// How many there were.
    pub tasks: u64,
    /// What they wrote for the next stage, compressed.
    pub written_bytes: u64,
}

/// Such as `cpu+gpu`, if some tasks ran on CPUs and some on a GPU.
pub(super) fn devices_of(stages: &[Stage]) -> String {
    let kinds = stages.iter().flat_map(|stage| &stage.shares).flat_map(|share| share.devices.split('+'));
    Vec::from_iter(BTreeSet::from_iter(kinds)).join("+")
}
