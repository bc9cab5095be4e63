//! The `crosslane` command: runs experiments from TOML files, and describes the machine.

mod cli;
mod config;
mod data;
mod export;
mod failure;
mod machine;
mod measure;
mod run;
mod workloads;

pub use cli::main;
