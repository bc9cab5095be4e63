//! Stamps the revision and the compiler into the command, for its result files.

use std::process::Command;

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// `cargo package` notes the commit in a file.
fn packaged_revision() -> Option<String> {
    let noted = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let commit = noted.split('"').find(|word| word.len() == 40)?;
    Some(format!("{}{}", commit.get(..12)?, if noted.contains("\"dirty\": true") { "-dirty" } else { "" }))
}

fn main() {
    // A packaged crate has no repository, and must not report that of a folder around it.
    let git =
        |arguments| std::fs::exists(".git").ok().filter(|&exists| exists).and_then(|_| output_of("git", arguments));
    let revision = git(&["describe", "--always", "--dirty", "--abbrev=12"]).or_else(packaged_revision);
    let compiler = std::env::var("RUSTC").ok().and_then(|rustc| output_of(&rustc, &["--version"]));
    for (name, value) in [("REVISION", revision), ("COMPILER", compiler)] {
        println!("cargo::rustc-env=CROSSLANE_{name}={}", value.as_deref().unwrap_or("unknown"));
    }

    let log_of_head = git(&["rev-parse", "--git-path", "logs/HEAD"]);
    let sources = ["build.rs", "experiments", "kernels/src", "operators/src", "runtime/src"];
    for path in sources.into_iter().chain(log_of_head.as_deref()).filter(|path| std::path::Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={path}");
    }
}
