//! `crosslane sql`, and `operator = "sql"`.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;

use crate::common::{Project, Ran, crosslane};

const FLIGHTS: &str = "Carrier,Delay,Day\nUA,11,2024-01-31\nAA,33,2024-02-01\nUA,20,2024-02-01\nB6,,2024-02-02\n";
const WORST: &str = "select carrier, max(delay) as worst from f group by 1 order by 2 desc nulls last";

fn ints(values: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

impl Project {
    #[track_caller]
    fn sql(&self, arguments: &[&str]) -> String {
        let ran = self.call(&[&["sql"], arguments].concat());
        assert_eq!(ran.status, Some(0), "{}", ran.stderr);
        ran.stdout
    }

    /// The lines of the query's output, with spaces between them.
    #[track_caller]
    fn rows(&self, query: &str) -> String {
        self.sql(&[query, "--output=out.csv", "--overwrite"]);
        Vec::from_iter(self.read("out.csv").lines()).join(" ")
    }
}

#[test]
fn a_query_comes_from_an_argument_a_file_or_the_input() {
    let (project, expected) = (Project::new(""), "Carrier  worst\nAA          33\nUA          20\nB6        NULL\n");
    project
        .put("flights.csv", FLIGHTS)
        .put("q.sql", format!("\u{feff}-- a; comment\ncreate view f as select * from 'flights.csv';\n{WORST};\n"));
    assert_eq!(project.sql(&[WORST, "--table", "F=flights.csv"]), expected);
    assert_eq!(project.sql(&["--file", "q.sql"]), expected);
    assert_eq!(project.sql(&["prepare twice(int) as select 2 * $1 as n; execute twice(4)"]), "n\n8\n");

    let mut child = crosslane()
        .current_dir(project.path(""))
        .arg("sql")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(project.read("q.sql").as_bytes()).unwrap();
    assert_eq!(String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), expected);
}

#[test]
fn a_result_line_and_a_plan_say_what_is_native() {
    let project = Project::new("");
    project.put("flights.csv", FLIGHTS);
    let line = |query: &str, engine: &str| {
        project
            .call(&["sql", query, "--table=f=flights.csv", "--json", "--set=verify=true", "--set", engine])
            .verified()
            .remove(0)
    };
    let (own, stock) = (line(WORST, "engine=crosslane"), line(WORST, "engine=datafusion"));
    assert_eq!(
        (&own["native"], &stock["native"], &own["result"]["rows"], &own["input_rows"]),
        (&true.into(), &false.into(), &3.into(), &4.into())
    );
    assert!(
        own["result"]["checksum"].is_string()
            && own["result"] == stock["result"]
            && own["setup_seconds"]["plan"].is_number()
    );
    assert_eq!(own["phases"][0]["name"], "pipeline");

    let ranked = "select rank() over (order by delay) from f";
    assert_eq!(line(ranked, "engine=auto")["not_native"][0]["operator"], "BoundedWindowAggExec");
    let plan = project.sql(&[ranked, "--table=f=flights.csv", "--explain"]);
    assert!(plan.contains("sort by delay") && plan.contains("not native: BoundedWindowAggExec"), "{plan}");
}

#[test]
fn statuses_tell_a_bad_query_from_a_failed_one_and_no_file_is_lost() {
    let project = Project::new("");
    project.put("flights.csv", FLIGHTS).put("old.csv", "kept");
    let call = |query: &str, more: &[&str]| -> Ran {
        project.call(&[&["sql", query, "--table=f=flights.csv"], more].concat())
    };
    call("select delai from f", &[]).assert_refused(&["line 1, column 8", "delai"]);
    call("select * from 'flight.csv'", &[]).assert_refused(&["did you mean `flights.csv`"]);
    call("select 1", &["--set=repetitions=3"]).assert_refused(&["`repetitions` does not apply"]);
    call("select 1 / (delay - 11) from f", &["--output=old.csv", "--overwrite"]).assert_failed("divides by zero");
    call("select 1", &["--output=old.csv"]).assert_refused(&["it exists"]);
    call("select 1", &["--output=flights.csv", "--overwrite"]).assert_refused(&["is an input"]);
    call("select * from 'old.csv'", &["--output=./old.csv", "--overwrite"]).assert_refused(&["is an input"]);
    assert_eq!((project.read("old.csv"), project.files("").len()), ("kept".to_owned(), 3));
    assert_eq!(
        project.rows("select '=1+1' as a, 2 as a_2, * from (select 3 as b) x, (select 4 as b) y"),
        "a,a_2,b,b_2 '=1+1,2,3,4"
    );
}

#[test]
fn an_ambiguous_column_can_only_be_passed_on() {
    let project = Project::new("");
    project.put("sales.csv", "Sales in spring\n\nday;price\n01/02/2024;1,5\n03/02/2024;2,25\n");
    assert_eq!(project.rows("select * from 'sales.csv'"), "day,price 01/02/2024,1.50 03/02/2024,2.25");
    project
        .call(&["sql", "select max(d) from (select day as d from 'sales.csv')"])
        .assert_refused(&["a date in two ways", "date_format"]);
    let latest =
        project.sql(&["select max(day) as d from s", "--table=s=sales.csv", "--set=tables.s.date_format=%d/%m/%Y"]);
    assert_eq!(latest, "d\n2024-02-03\n");

    project.put("stray.csv", "price\n1\n2\n12 kg\n");
    for query in ["select price * 2 from 'stray.csv'", "select sum(price) from 'stray.csv'"] {
        project.call(&["sql", query]).assert_refused(&["`price` holds text (line 4 has `12 kg`"]);
    }
}

#[test]
fn folders_give_partition_columns_and_added_columns_and_are_pruned() {
    let project =
        Project::new("[[experiment]]\noperator = 'sort'\ninput = { file = 'set', key = 'year', values = ['*'] }");
    for folder in
        ["set/year=2023/city=S%C3%A3o Paulo", "set/year=2024/city=007", "set/year=__HIVE_DEFAULT_PARTITION__/city=x"]
    {
        std::fs::create_dir_all(project.path(folder)).unwrap();
    }
    project.write("set/year=2023/city=S%C3%A3o Paulo/0.parquet", vec![("id", ints(&[1]))]);
    project.write(
        "set/year=2024/city=007/0.parquet",
        vec![("note", Arc::new(StringArray::from(vec!["a", "b", "c"]))), ("ID", ints(&[2, 3, 4]))],
    );
    project.write(
        "set/year=__HIVE_DEFAULT_PARTITION__/city=x/0.parquet",
        vec![("id", Arc::new(Int64Array::from(vec![1 << 40])))],
    );
    assert_eq!(
        project.rows("select * from 'set'"),
        "id,note,year,city 1,,2023,São Paulo 2,a,2024,007 3,b,2024,007 4,c,2024,007 1099511627776,,,x"
    );
    assert_eq!(project.output(&[])[..3], ["year,id,note,city", "2023,1,,São Paulo", "2024,2,a,007"]);
    for (condition, pieces, ids) in [
        ("year = 2024", 3, "2 3 4"),
        ("year = 2024 and id > 3", 2, "4"),
        ("id = 1 or id = 4", 2, "1 4"),
        ("year is null", 4, "1099511627776"),
    ] {
        let query = format!("select id from 'set' where {condition}");
        assert_eq!(project.rows(&query), format!("id {ids}"));
        assert!(project.sql(&[&query, "--explain"]).contains(&format!("{pieces} of 4 pieces")), "{condition}");
    }
}

#[test]
fn stored_and_constant_columns_line_up_in_a_row_group_of_several_batches() {
    let project = Project::new("");
    for folder in ["set/year=1", "set/year=2"] {
        std::fs::create_dir_all(project.path(folder)).unwrap();
    }
    project.write("set/year=2/0.parquet", vec![("id", ints(&[-1])), ("added", ints(&[7]))]);
    let batch = RecordBatch::try_from_iter([("id", ints(&Vec::from_iter(1..=300_000)))]).unwrap();
    let file = std::fs::File::create(project.path("set/year=1/0.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    assert_eq!(writer.close().unwrap().num_row_groups(), 1);
    assert_eq!(
        project.rows("select year, sum(id) as ids, max(added) as most from 'set' group by 1 order by 1"),
        "year,ids,most 1,45000150000, 2,-1,7"
    );
}

#[test]
fn an_experiment_loads_its_tables_and_spares_them() {
    let project = Project::new(
        "[[experiment]]\noperator = 'sql'\nrepetitions = 1\nquery_file = 'q.sql'\ntables.f.file = 'flights.csv'\n\
         tables.g = { generate = 'uniform', rows = 5000, type = 'u64', domain = 7, sparse = true, value_domain = 10 }",
    );
    project.put("flights.csv", FLIGHTS).put("q.sql", WORST);
    for setting in ["--set=load=true", "--set=load=false", "--set=encode=false", "--set=engine=datafusion"] {
        assert_eq!(project.output(&[setting]), ["Carrier,worst", "AA,33", "UA,20", "B6,"]);
    }
    let sparse = "--set=query=select count(distinct key), max(key) > 1000000, max(value) from g";
    assert_eq!(project.output(&[sparse])[1], "7,true,9");
    project.run(&["--set=output=flights.csv", "--overwrite"]).assert_refused(&["is an input"]);
    project.put("q.sql", "select nope from f").call(&["check", "test.toml"]).assert_refused(&[
        "test.toml:4",
        "line 1, column 8",
        "nope",
    ]);
}

#[test]
fn keys_that_come_back_suggest_a_group_by() {
    let project = Project::new(
        "[[experiment]]\noperator = 'reduce-by-key'\ninput = { file = 'in.csv', key = 'k', values = ['v'] }",
    );
    for (rows, is_suggested) in [("k,v\n1,1\n2,1\n1,1\n", true), ("k,v\n2,1\n2,1\n1,1\n", false)] {
        let warnings = project.put("in.csv", rows).run(&[]).verified()[0]["warnings"].to_string();
        assert_eq!(warnings.contains("2 keys come in 3 runs") && warnings.contains("GROUP BY"), is_suggested);
    }
}

#[test]
fn a_file_of_20_000_columns_passes_through() {
    let (project, header) =
        (Project::new(""), Vec::from_iter((0..20_000).map(|column| format!("c{column}"))).join(","));
    let text = format!("{header}\n{}\n", vec!["1"; 20_000].join(","));
    project.put("wide.csv", &text).sql(&["select * from 'wide.csv'", "--output=wide.parquet"]);
    let query = "select * from 'wide.parquet' where c7 = 1 order by c19999 limit 1";
    assert_eq!(project.rows(query), text.trim().replace('\n', " "));
    project.call(&["sql", "select distinct * from 'wide.parquet'"]).assert_refused(&["4096 columns", "has 20000"]);
}

/// One array of such a result would pass its 32-bit offsets at thirty times the rows.
#[test]
fn long_text_is_written_in_batches_of_few_rows() {
    let project = Project::new(
        "[[experiment]]\noperator = 'join'\nrepetitions = 1\noutput = 'out.arrow'\n\
         left = { file = 'long.parquet', key = 'key', values = ['text'] }\nright = { generate = 'constant', rows = 2000 }",
    );
    project.write(
        "long.parquet",
        vec![("key", ints(&[0])), ("text", Arc::new(StringArray::from(vec!["x".repeat(40_000)])))],
    );
    project.run(&[]).verified();
    let batches = arrow_ipc::reader::FileReader::try_new(std::fs::File::open(project.path("out.arrow")).unwrap(), None);
    assert_eq!(Vec::from_iter(batches.unwrap().map(|batch| batch.unwrap().num_rows())), [1000, 1000]);
    assert_eq!(project.rows("select sum(length(text)) as n from 'out.arrow'"), "n 80000000");
}

#[test]
#[ignore = "needs a GPU"]
fn an_experiment_keeps_columns_on_the_gpu_only_if_asked() {
    let project = crate::common::experiment(
        "operator = 'sql'\nquery = 'select sum(n) from t'\ntables.t = { file = 't.csv', memory = 'pinned' }\n\
         devices = 'gpu'\nwarmup = 2\nsweep.cases = [{}, { gpu_cache = '16 MiB' }]",
    );
    project.put("t.csv", String::from_iter((0..100_000).map(|row| format!("{}\n", row * 1001))).replacen('0', "n", 1));
    let sent = Vec::from_iter(project.run(&[]).verified().iter().map(|line| line["link_bytes"].as_u64().unwrap()));
    assert!(sent[0] >= 399_996 && sent[1] < 10_000, "{sent:?}");
}
