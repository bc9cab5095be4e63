//! A folder gives the rows of each of its Parquet parts once, or is refused.

use std::os::unix::fs::symlink;

use crate::common::*;

/// A project that sorts the folder `table`, with these parts. Each has its own number as its one row.
fn with_parts(names: &[&str]) -> Project {
    let project = experiment("operator = 'sort'\ninput = { file = 'table', key = 'id' }");
    for (id, name) in (1..).zip(names) {
        std::fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
        project.write(name, vec![("id", numbers(&[Some(id)]))]);
    }
    project
}

#[test]
fn a_part_may_have_any_name() {
    let project = with_parts(&["table/a.parquet", "table/b.parquet.gzip", "table/000000_0", "table/_day=1/c.pq"]);
    project.put("table/README", "no part").put("table/a.parquet.md5", "");
    assert_eq!(project.output(&[]), ["id", "1", "2", "3", "4"]);
    for (name, content) in [("table/000001_0", "PAR1, and then cut"), ("table/d.parquet.gz", "compressed as a whole")] {
        project.put(name, content).run(&[]).assert_refused(&[name, "not a whole Parquet file"]);
        std::fs::remove_file(project.path(name)).unwrap();
    }
}

#[test]
fn links_are_followed_and_no_part_is_read_twice() {
    let project = with_parts(&["table/v1/a.parquet", "elsewhere/b.parquet"]);
    for (target, link) in [("../elsewhere", "more"), ("v1", "latest"), (".", "again"), ("v1/a.parquet", "c.parquet")] {
        symlink(target, project.path("table").join(link)).unwrap();
    }
    assert_eq!(project.output(&[]), ["id", "1", "2"]);
    for output in ["elsewhere/b.parquet", "elsewhere/new.pq"] {
        project.run(&["--overwrite", &format!("--set=output={output}")]).assert_refused(&["which is an input"]);
    }
    for (target, cause) in [("../unmounted", "No such file"), ("..", "a link to a folder above")] {
        symlink(target, project.path("table/link")).unwrap();
        project.run(&[]).assert_refused(&["table/link", cause]);
        std::fs::remove_file(project.path("table/link")).unwrap();
    }
}

#[test]
fn a_table_with_a_log_is_refused_by_name() {
    for (log, name) in
        [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/0.commit", "Hudi")]
    {
        let project = with_parts(&["all/table/data/day=1/a.parquet", &format!("all/table/{log}")]);
        for folder in ["all", "all/table", "all/table/data", "all/table/data/day=1"] {
            project.run(&[&format!("--set=input.file={folder}")]).assert_refused(&[name]);
        }
    }
}
