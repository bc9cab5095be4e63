//! The command, end to end.

mod capped;
mod chained;
mod common;
mod csv;
mod figures;
mod files;
mod folder;
mod join;
mod keys;
mod machine;
mod manual;
mod ordered;
mod output;
mod overwriting;
mod parts;
mod run;
mod seeing;
mod shards;
mod sql;
mod stored;
mod sums;
mod tpch;
mod transactions;
mod types;
