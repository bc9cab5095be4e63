//! Experiment files: from TOML to the list of points to run.

mod execution;
mod file;
mod keys;
mod node;
mod placement;
pub(crate) mod plot;
mod quantity;
mod sweep;

pub use self::execution::Common;
pub(crate) use self::execution::KEYS as COMMON_KEYS;
pub(crate) use self::file::{ExperimentFile, Point};
pub use self::keys::Keys;
pub(crate) use self::node::Node;
pub(crate) use self::placement::{KEYS as PLACEMENT_KEYS, PlacementKeys};
pub(crate) use self::quantity::{Bytes, Count, magnitude, parse_share};

/// For property tests that try the same cases every time.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
