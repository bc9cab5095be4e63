//! A scheduler, executors and clients, as processes on the loopback.

mod common;
mod failures;
mod queries;
mod stock;
