//! Tables of counts for keys of 32 bits. The hash is a bijection, so the bits of it that a partition leaves open name a
//! key exactly. A bitmap of those holds each key's first copy, and only its further copies go into a table.

pub(super) mod cpu;
pub(super) mod gpu;
