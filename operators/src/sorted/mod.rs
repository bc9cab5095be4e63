//! The operators on sorted relations.

pub(crate) mod by_key;
pub(crate) mod merge;
pub(crate) mod select;
