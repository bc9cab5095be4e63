//! What the README and the docs show works. Their Rust is run as doctests.

use crate::common::*;

const PAGES: [&str; 6] = [
    include_str!("../../README.md"),
    include_str!("../../docs/config.md"),
    include_str!("../../docs/data.md"),
    include_str!("../../docs/results.md"),
    include_str!("../../docs/transactions.md"),
    include_str!("../../docs/sql.md"),
];

fn blocks(page: &'static str, language: &str) -> Vec<&'static str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn every_experiment_file_in_the_docs_is_valid() {
    let configs = Vec::from_iter(PAGES.into_iter().flat_map(|page| blocks(page, "toml")));
    assert!(configs.len() >= 3);
    for config in configs {
        let ran = Project::new(config).put("orders.csv", blocks(PAGES[2], "csv")[0]).call(&["check", "test.toml"]);
        assert_eq!(ran.status, Some(0), "{config}{}", ran.stderr);
    }
}

#[test]
fn the_example_of_a_users_files_gives_the_rows_that_it_shows() {
    let (files, project) = (blocks(PAGES[2], "csv"), Project::new(blocks(PAGES[2], "toml")[0]));
    project.put("orders.csv", files[0]).run(&[]).verified();
    assert_eq!(project.read("sorted.csv"), files[1]);
}

#[test]
fn the_example_of_a_query_prints_what_it_shows() {
    let (command, rows) = blocks(PAGES[5], "console")[0].split_once('\n').unwrap();
    let (project, query) = (Project::new(""), command.strip_prefix("$ crosslane sql ").unwrap().trim_matches('"'));
    assert_eq!(project.put("flights.csv", blocks(PAGES[5], "csv")[0]).call(&["sql", query]).stdout, rows);
}

#[test]
fn the_commands_in_the_docs_run() {
    let lines = PAGES.into_iter().flat_map(|page| blocks(page, "sh")).flat_map(str::lines);
    let commands = Vec::from_iter(lines.filter_map(|line| line.split('#').next()?.strip_prefix("crosslane ")));
    let project = Project::new("");
    assert!(commands.len() >= 6);
    for command in commands {
        let mut arguments = Vec::from_iter(command.split_whitespace());
        if arguments[0] == "run" {
            arguments.extend(["--only=generated", "--set=left.rows=1000", "--set=right.rows=1000"]);
        }
        let ran = project.call(&arguments);
        assert_eq!(ran.status, Some(0), "{command}: {}", ran.stderr);
    }
    project.call(&["init"]).assert_refused(&["crosslane.toml exists"]);
}
