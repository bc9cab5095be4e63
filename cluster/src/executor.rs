//! `crosslane-cluster executor`.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use crosslane::{Result, embed};

use crate::address::{Bind, Scheduler, cannot_listen, host_of, public_host_of};
use crate::codec::PhysicalCodec;
use crate::scheduler::{EXECUTOR_TIMEOUT_SECONDS, session_state};
use crate::stage::StageEngine;
use crate::{MOST_MESSAGE_BYTES, failed};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    scheduler: Scheduler,
    #[command(flatten)]
    bind: Bind,
    /// Listen on this port and on the next one
    #[arg(long, value_name = "N", default_value_t = 50051, value_parser = clap::value_parser!(u16).range(1..65535))]
    port: u16,
    /// Set a key of an experiment that says where to run, such as devices=cpu or threads=8
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

pub(crate) async fn serve(options: Options) -> Result<()> {
    let (engine, cores) = embed::engine(&options.settings)?;
    let (scheduler, address) = (options.scheduler.reach()?, options.bind.with_port(options.port)?);
    // Ballista would register first, and then end without a word if it could not listen.
    for address in [address, SocketAddr::new(address.ip(), options.port + 1)] {
        TcpListener::bind(address).map_err(cannot_listen(address))?;
    }
    let (host, shuffles) = (public_host_of(address), tempfile::Builder::new().prefix("crosslane-cluster-").tempdir());
    let (name, shuffles) = (format!("{host}:{}", options.port), shuffles.map_err(failed)?);
    let functions = BallistaFunctionRegistry::from(&session_state(Default::default()).map_err(failed)?);
    let config = ExecutorProcessConfig {
        bind_host: host_of(address),
        external_host: Some(host),
        port: options.port,
        grpc_port: options.port + 1,
        scheduler_host: host_of(scheduler),
        scheduler_port: scheduler.port(),
        vcores: cores,
        work_dir: Some(shuffles.path().to_string_lossy().into_owned()),
        executor_heartbeat_interval_seconds: EXECUTOR_TIMEOUT_SECONDS / 5,
        grpc_max_decoding_message_size: MOST_MESSAGE_BYTES,
        grpc_max_encoding_message_size: MOST_MESSAGE_BYTES,
        override_execution_engine: Some(Arc::new(StageEngine::new(engine, name))),
        override_function_registry: Some(Arc::new(functions)),
        override_physical_codec: Some(Arc::new(PhysicalCodec::default())),
        ..ExecutorProcessConfig::default()
    };
    // Ballista hears Ctrl-C too. It then tells the scheduler and returns, so that the shuffles' files are removed.
    embed::defer_signals();
    let health = config.health.clone();
    tokio::spawn(async move {
        while !health.is_ready() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        embed::print(format_args!("The executor listens on {address}, and runs tasks on {cores} threads."))
    });
    start_executor_process(Arc::new(config)).await.map_err(failed)
}
