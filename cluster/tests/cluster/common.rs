//! Real processes on the loopback, and files for them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use crosslane::embed::Connection;
use crosslane::operators::runtime::Runtime;
use crosslane_sql::Statement;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const SCALE: f64 = 0.01;
pub(crate) const TPCH_TABLES: [&str; 8] =
    ["lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region"];

/// It is killed when it is dropped.
pub(crate) struct Server {
    pub(crate) process: Child,
    pub(crate) address: String,
    /// Its own folder for temporary files.
    pub(crate) scratch: TempDir,
}

pub(crate) struct Cluster {
    pub(crate) executors: Vec<Server>,
    pub(crate) scheduler: Server,
    pub(crate) files: Files,
}

pub(crate) struct Files(TempDir);

pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A packed test runs far from where it was built, so the environment can say where the command is.
pub(crate) fn command() -> Command {
    Command::new(std::env::var_os("CROSSLANE_CLUSTER_BIN").unwrap_or(env!("CARGO_BIN_EXE_crosslane-cluster").into()))
}

/// The first of two. They lie below those that the system hands out, so no connection takes one meanwhile.
pub(crate) fn free_ports() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(23_000);
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| NEXT.fetch_add(2, Relaxed)).find(|&port| is_free(port) && is_free(port + 1)).unwrap()
}

impl Server {
    /// Returns once it has said where it listens.
    fn start(command: &mut Command) -> Self {
        let (scratch, mut line) = (TempDir::new().unwrap(), String::new());
        let mut process = command.env("TMPDIR", scratch.path()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.split(' ').nth(4).unwrap_or_default().trim_end_matches(['.', ',', '\n']).to_owned();
        let server = Self { process, address, scratch };
        assert!(line.contains("listens on"), "the server did not start");
        server
    }

    pub(crate) fn executor(scheduler: &str, setting: &str) -> Self {
        let port = free_ports().to_string();
        Self::start(command().args(["executor", "--scheduler", scheduler, "--port", &port, "--set", setting]))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Cluster {
    /// With an executor for each setting.
    pub(crate) fn of(settings: &[&str]) -> Self {
        let scheduler = Server::start(command().args(["scheduler", "--port=0"]));
        let executors = settings.iter().map(|setting| Server::executor(&scheduler.address, setting)).collect();
        Self { executors, scheduler, files: Files::new() }
    }

    /// `crosslane-cluster sql` in the folder of the files, each of which is a table too. If it hangs, it is killed.
    pub(crate) fn client(&self, arguments: &[&str]) -> Command {
        let mut client = Command::new("timeout");
        client.args(["-sKILL", "300"]).arg(command().get_program());
        client.current_dir(self.files.path("")).args(["sql", "--scheduler", &self.scheduler.address]).args(arguments);
        client.args(self.files.tables().iter().map(|name| format!("--table={name}={name}.parquet")));
        client
    }

    pub(crate) fn sql(&self, arguments: &[&str]) -> Ran {
        self.client(arguments).output().unwrap().into()
    }

    /// The result lines of some queries, which have all given what DataFusion gives in one process.
    pub(crate) fn verified(&self, statements: &str) -> Vec<Value> {
        // A comment at its very start would pass for an option.
        let ran = self.sql(&[&format!("\n{statements}"), "--json", "--set=verify=true"]);
        assert_eq!(
            ran.status,
            Some(0),
            "after {} queries of {statements:.80}: {}",
            ran.stdout.lines().count(),
            ran.stderr
        );
        let records = Vec::from_iter(ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        records.iter().for_each(|record| assert_eq!(record["verified"], true, "{}", record["warnings"]));
        records
    }
}

impl Files {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn tables(&self) -> Vec<String> {
        let names = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter_map(|name| Some(name.strip_suffix(".parquet")?.to_owned())).collect()
    }

    /// Writes each query's rows as Parquet, in about seven row groups. The queries may read TPC-H's tables.
    pub(crate) fn write(&self, files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<str>)>) {
        let connection =
            Connection::new(&Runtime::new().unwrap(), &json!({ "scale": SCALE, "devices": "cpu" })).unwrap();
        for (name, query) in files {
            let rows =
                connection.run(&Statement::only(query.as_ref()).unwrap(), &[], &Default::default()).unwrap().rows;
            let (path, group_rows) = (self.0.path().join(name), rows.count() as usize / 7 + 1);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
            let file = std::fs::File::create(path).unwrap();
            let mut writer = ArrowWriter::try_new(file, rows.schema().clone(), Some(properties)).unwrap();
            rows.batches().unwrap().iter().for_each(|batch| writer.write(batch).unwrap());
            writer.close().unwrap();
        }
    }

    pub(crate) fn write_tpch(&self) {
        self.write(TPCH_TABLES.map(|table| (format!("{table}.parquet"), format!("select * from {table}"))));
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: status.code(), stdout, stderr }
    }
}

impl Ran {
    /// It has printed nothing but an error with these words.
    #[track_caller]
    pub(crate) fn assert_error(&self, status: i32, words: &str) {
        assert!(self.stderr.contains(words) && self.stdout.is_empty(), "{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, Some(status), "{}", self.stderr);
    }
}

/// One field of each share of each stage.
pub(crate) fn of_shares<'a>(record: &'a Value, field: &'a str) -> impl Iterator<Item = &'a Value> {
    let stages = record["stages"].as_array().into_iter().flatten();
    stages.flat_map(|stage| stage["shares"].as_array().unwrap()).map(move |share| &share[field])
}
