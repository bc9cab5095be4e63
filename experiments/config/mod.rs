//! Experiment files: from TOML to the list of points to run.

mod execution;
mod file;
mod keys;
mod node;
mod placement;
mod quantity;
mod sweep;

pub use self::execution::Common;
pub(crate) use self::execution::KEYS as COMMON_KEYS;
pub(crate) use self::file::{ExperimentFile, Point};
pub use self::keys::Keys;
pub(crate) use self::placement::{KEYS as PLACEMENT_KEYS, PlacementKeys};
pub(crate) use self::quantity::{Bytes, Count, magnitude, parse_share};
