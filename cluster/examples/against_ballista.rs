//! Times TPC-H on two executors with half of this machine's cores each, beside stock Ballista on the same cores.
//!
//! Usage: `against_ballista COMMAND FOLDER SCALE [KEY=VALUE]...`. The command is `crosslane-cluster`, the folder has
//! `lineitem.parquet` and the other tables, and the settings are for Crosslane's executors. The baseline is Ballista's own
//! client, with its defaults and its Parquet reader, on executors that run DataFusion's operators. It prints a table in Markdown.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use ballista_core::extension::SessionStateExt;
use crosslane::embed::tpch_query;
use crosslane::operators::runtime::Runtime;
use crosslane::operators::runtime::schedule::Execution;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TABLES: [&str; 8] = ["lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region"];
const SCHEDULER: &str = "127.0.0.1:50050";
/// Of each query. The least time counts.
const RUNS: usize = 3;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // This signal lets an executor remove its shuffles.
        _ = Command::new("sh").args(["-c", &format!("kill {}", self.0.id())]).status().and_then(|_| self.0.wait());
    }
}

fn start_cluster(command: &str, settings: &[String]) -> Result<Vec<Server>> {
    let start = |arguments: Vec<String>| -> Result<Server> {
        let mut server = Server(Command::new(command).args(arguments).stdout(Stdio::piped()).spawn()?);
        let first_line = server.0.stdout.as_mut().and_then(|output| BufReader::new(output).lines().next());
        first_line.map(|_| server).ok_or("a server did not start".into())
    };
    let (mut servers, cpus) =
        (vec![start(vec!["scheduler".into()])?], Execution::default().chosen_cpus(Runtime::new()?.topology())?);
    for (half, port) in cpus.chunks(cpus.len().div_ceil(2)).zip([50051, 50053]) {
        let own = [
            "executor".into(),
            format!("--scheduler={SCHEDULER}"),
            format!("--port={port}"),
            format!("--set=cpus={half:?}"),
        ];
        servers.insert(0, start(own.into_iter().chain(settings.iter().map(|it| format!("--set={it}"))).collect())?);
    }
    Ok(servers)
}

/// Gives the seconds, planning included, and the bytes that all stages wrote.
fn on_crosslane(command: &str, folder: &str, query: &str) -> Result<(f64, u64)> {
    let tables = TABLES.map(|table| format!("--table={table}={folder}/{table}.parquet"));
    let mut client = Command::new(command);
    let output = client
        .args(["sql", "--scheduler", SCHEDULER, "--json", query])
        .args(tables)
        .stderr(Stdio::inherit())
        .output()?;
    let record: Value = serde_json::from_slice(&output.stdout)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let shares = list(&record["stages"]).into_iter().flat_map(|stage| list(&stage["shares"]));
    let seconds =
        [&record["seconds"]["median"], &record["setup_seconds"]["plan"]].into_iter().filter_map(Value::as_f64).sum();
    Ok((seconds, shares.filter_map(|share| share["written_bytes"].as_u64()).sum()))
}

async fn on_ballista(folder: &str, query: &str) -> Result<f64> {
    let context = SessionContext::new_with_state(SessionState::new_ballista_state(format!("http://{SCHEDULER}"))?);
    for table in TABLES {
        context.register_parquet(table, format!("{folder}/{table}.parquet"), Default::default()).await?;
    }
    let start = Instant::now();
    for statement in query.split(';') {
        context.sql(statement).await?.collect().await?;
    }
    Ok(start.elapsed().as_secs_f64())
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, command, folder, scale, settings @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: against_ballista COMMAND FOLDER SCALE [KEY=VALUE]...".into());
    };
    let (scale, mut stock) = (scale.parse()?, [f64::INFINITY; 22]);
    let runs = || (0..RUNS).flat_map(|_| 0..22).map(|index| (index, tpch_query(index + 1, scale)));
    let servers = start_cluster(command, &["engine=datafusion".to_owned()])?;
    for (index, query) in runs() {
        stock[index] = stock[index].min(on_ballista(folder, &query).await?);
    }
    drop(servers);
    let (_servers, mut own) = (start_cluster(command, settings)?, [(f64::INFINITY, 0); 22]);
    for (index, query) in runs() {
        let (seconds, bytes) = on_crosslane(command, folder, &query)?;
        own[index] = (own[index].0.min(seconds), bytes);
    }
    let row = |name: &str, stock: f64, (own, bytes): (f64, u64)| {
        println!("| {name} | {stock:.2} | {own:.2} | {:.2} | {:.2} |", stock / own, bytes as f64 / 1e9);
    };
    println!(
        "| | Ballista, s | Crosslane, s | speed-up | Crosslane's shuffles, compressed GB |\n|---|---|---|---|---|"
    );
    (0..22).for_each(|index| row(&format!("q{}", index + 1), stock[index], own[index]));
    row("all", stock.iter().sum(), (own.iter().map(|it| it.0).sum(), own.iter().map(|it| it.1).sum()));
    Ok(())
}
