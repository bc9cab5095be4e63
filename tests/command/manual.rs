//! What the README and the docs show works. Their Rust is run as doctests, and their Python by the wheel's tests.

use std::path::PathBuf;
use std::process::Command;

use crate::common::*;

/// The examples run in a shell that knows these. The starter file is cut down to a size that suits a test, and the
/// profilers only start the command that they are given.
const PRELUDE: &str = r#"
    crosslane() {
        [ "$1 $2" != "run crosslane.toml" ] || set -- "$@" --set left.rows=1000 --set right.rows=1000
        [ "$1 $2" != "run crosslane.toml" ] || [[ $* == *--only* ]] || set -- "$@" --only generated
        "$CROSSLANE" "$@"
    }
    ncu() { [ -e crosslane.toml ] || crosslane init; while [ "$1" != crosslane ]; do shift; done; "$@"; }
    nsys() { ncu "$@"; }
    compute-sanitizer() { ncu "$@"; }
"#;

/// Goes through a page's fenced blocks in order, in one folder, and gives the number of things that it ran.
fn follow(page: &str) -> usize {
    let (project, mut runs) = (Project::new(""), 0);
    let mut run = |command: &str, expected: &str| {
        let mut shell = Command::new("bash");
        shell.current_dir(project.path("")).env("CROSSLANE", crosslane().get_program());
        let ran = Ran::of(shell.args(["-c", &format!("{PRELUDE}{command}")]));
        let lacks_gpu = command.contains("gpu") && ran.stderr.contains("NVIDIA driver");
        assert!(ran.status == Some(0) || lacks_gpu, "{command}: {}", ran.stderr);
        assert!(expected.is_empty() || ran.stdout == expected, "{command} prints\n{}", ran.stdout);
        runs += 1;
    };
    for block in page.split("```").skip(1).step_by(2) {
        let (heading, text) = block.split_once('\n').unwrap();
        match heading.split_once(' ') {
            Some((_, name)) => _ = project.put(name, text),
            None if heading == "toml" => {
                project.put("example.toml", text);
                run("crosslane run example.toml --set devices=cpu --set warmup=0 --set repetitions=1", "");
            }
            None if heading == "console" => {
                for step in format!("\n{}", text.trim_end()).split("\n$ ").skip(1) {
                    let (command, output) =
                        step.split_once('\n').map_or((step, String::new()), |it| (it.0, format!("{}\n", it.1)));
                    run(command, &output);
                }
            }
            None if heading == "sh" => text
                .replace("\\\n", "")
                .lines()
                .filter(|line| line.contains("crosslane "))
                .for_each(|line| run(line, "")),
            None => {}
        }
    }
    runs
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let root = configs().join("..");
    let files =
        root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    let pages = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

#[test]
fn every_example_runs_and_prints_what_it_shows() {
    assert!(pages().map(|(_, text)| follow(&text)).sum::<usize>() >= 35);
}

#[test]
fn every_link_between_pages_leads_to_a_heading() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    };
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| link.contains('#') && !link.contains("://")) {
            let (page, wanted) = link.split_once('#').unwrap();
            let target = if page.is_empty() {
                text.clone()
            } else {
                std::fs::read_to_string(path.with_file_name(page)).unwrap()
            };
            assert!(
                target.lines().any(|line| line.starts_with('#') && anchor(line) == wanted),
                "{link} in {}",
                path.display()
            );
        }
    }
}

#[test]
fn init_replaces_no_file() {
    let project = Project::new("");
    assert_eq!(project.call(&["init"]).status, Some(0));
    project.call(&["init"]).assert_refused(&["crosslane.toml exists"]);
}
