//! Runs the command as a user would.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;
use tempfile::TempDir;

/// A packed test runs far from where it was built, so the environment can say where things are.
pub(crate) fn crosslane() -> Command {
    Command::new(std::env::var_os("CROSSLANE_BIN").unwrap_or(env!("CARGO_BIN_EXE_crosslane").into()))
}

/// Past it, writing fails as on a full disk.
pub(crate) fn with_file_limit(command: &mut Command, bytes: u64) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `setrlimit` may be called between fork and exec.
    unsafe { command.pre_exec(move || Ok(_ = libc::setrlimit(libc::RLIMIT_FSIZE, &limit))) }
}

pub(crate) fn configs() -> PathBuf {
    std::env::var_os("CROSSLANE_CONFIGS").map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("config"), PathBuf::from)
}

pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        Self {
            status: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    pub(crate) fn records(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The records of a run in which every point ran and was verified.
    #[track_caller]
    pub(crate) fn verified(&self) -> Vec<Value> {
        let records = self.records();
        assert!(self.status == Some(0) && records.iter().all(|record| record["verified"] == true), "{}", self.stderr);
        records
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, part: &str) {
        assert!(self.status == Some(1) && self.stderr.contains(part), "{:?}: {}", self.status, self.stderr);
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, parts: &[&str]) {
        assert!(
            self.status == Some(2) && parts.iter().all(|part| self.stderr.contains(part)),
            "{:?}: {}",
            self.status,
            self.stderr
        );
    }
}

/// A folder with an experiment file in it.
pub(crate) struct Project(TempDir);

impl Project {
    pub(crate) fn new(config: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        std::fs::write(project.path("test.toml"), config).unwrap();
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in one of its folders, hidden ones too, in order.
    pub(crate) fn files(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Row groups of two rows make every file several batches.
    pub(crate) fn write(&self, name: &str, columns: Vec<(&str, ArrayRef)>) {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(2))
            .set_compression(Compression::SNAPPY)
            .build();
        let mut writer =
            ArrowWriter::try_new(std::fs::File::create(self.path(name)).unwrap(), batch.schema(), Some(properties))
                .unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = crosslane();
        command.current_dir(self.0.path()).arg("run").arg(self.path("test.toml"));
        command
    }

    /// Any command, from within the folder.
    pub(crate) fn call(&self, arguments: &[&str]) -> Ran {
        Ran::of(crosslane().current_dir(self.0.path()).args(arguments))
    }

    /// The lines that the one point writes as its `output`.
    #[track_caller]
    pub(crate) fn output(&self, arguments: &[&str]) -> Vec<String> {
        self.run(&[arguments, &["--set=output=out.csv", "--overwrite"]].concat()).verified();
        self.read("out.csv").lines().map(str::to_owned).collect()
    }

    /// The same with the rows in order, for an operator that gives them in none.
    #[track_caller]
    pub(crate) fn sorted_output(&self, arguments: &[&str]) -> Vec<String> {
        let mut lines = self.output(arguments);
        lines[1..].sort();
        lines
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command().arg("--json").args(arguments))
    }
}

/// One experiment with these keys, run once on the CPU.
pub(crate) fn experiment(keys: &str) -> Project {
    Project::new(&format!("[defaults]\ndevices = 'cpu'\nwarmup = 0\nrepetitions = 1\n[[experiment]]\n{keys}"))
}

pub(crate) fn rows(ran: &Ran) -> Vec<u64> {
    ran.verified().iter().map(|record| record["result"]["rows"].as_u64().unwrap()).collect()
}

/// Sources that are files with an `id` and these other columns.
pub(crate) fn with_files(keys: &str, files: Vec<(&str, ArrayRef, ArrayRef)>) -> Project {
    let source = |name: &str| format!("{name} = {{ file = '{name}.parquet', key = 'id', values = '*' }}\n");
    let project = experiment(&(String::from_iter(files.iter().map(|file| source(file.0))) + keys));
    for (name, ids, amounts) in files {
        project.write(&format!("{name}.parquet"), vec![("id", ids), ("amount", amounts)]);
    }
    project
}

pub(crate) fn numbers(values: &[Option<i32>]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

/// A small join on the CPU. Lines that are added to it belong to its experiment.
pub(crate) const SMALL_JOIN: &str = r#"[[experiment]]
name = "small"
operator = "join"
devices = "cpu"
left = { generate = "unique", rows = 1000 }
right = { generate = "uniform", rows = "5k" }
result = { sum = "right.value" }
algorithm = "radix"
"#;
