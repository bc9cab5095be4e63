//! The files that `output` names.

use std::fs::File;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::common::*;

fn with_csv(keys: &str, files: &[(&str, &str)]) -> Project {
    let source = |(name, _): &(&str, _)| format!("{name} = {{ file = '{name}.csv', key = 'id', values = '*' }}\n");
    let project = experiment(&(String::from_iter(files.iter().map(source)) + keys));
    files.iter().for_each(|(name, content)| _ = project.put(&format!("{name}.csv"), content));
    project
}

const SIDES: &[(&str, &str)] = &[("left", "id,name,x\n1,a,1\n2,b,2\n,c,3\n"), ("right", "id,town,x\n2,d,0.5\n3,e,\n")];

fn every_operator_writes_its_columns(devices: &str) {
    let with = |settings: &[&str]| {
        Vec::from_iter(
            [&format!("devices={devices}")[..]].iter().chain(settings).map(|setting| format!("--set={setting}")),
        )
    };
    let lines = |project: &Project, settings: &[&str]| {
        project.output(&Vec::from_iter(with(settings).iter().map(String::as_str)))
    };
    let sorted = |mut lines: Vec<String>| (lines[1..].sort(), lines).1;

    let sides = with_csv("", SIDES);
    assert_eq!(
        sorted(lines(&sides, &["operator=join", "kind=full"])),
        ["left.id,name,left.x,right.id,town,right.x", ",,,3,e,", ",c,3,,,", "1,a,1,,,", "2,b,2,2,d,0.5"]
    );
    assert_eq!(sorted(lines(&sides, &["operator=join", "kind=anti", "result=count"])), ["id,name,x", ",c,3", "1,a,1"]);
    assert_eq!(lines(&sides, &["operator=union"]), ["id,name,x", "1,a,1.0", "2,b,2.0", "3,e,", ",c,3.0"]);
    assert_eq!(lines(&sides, &["operator=difference", "count_only=true"]), ["id,name,x", "1,a,1", ",c,3"]);

    let input = with_csv("", &[("input", "id,price,day\n3,1.25,2024-01-02\n3,NA,2024-01-01\n2,0.5,\n")]);
    let price = "input.values=['price']";
    assert_eq!(lines(&input, &["operator=unique-by-key", price]), ["id,price", "3,1.25", "2,0.50"]);
    assert_eq!(lines(&input, &["operator=reduce-by-key", "op=min"]), ["id,price,day", "3,1.25,2024-01-01", "2,0.50,"]);
    assert_eq!(lines(&input, &["operator=scan-by-key", price]), ["id,price", "3,0.00", "3,1.25", "2,0.00"]);
    assert_eq!(lines(&input, &["operator=sort", "argsort=true", price]), ["id,price", "2,0.50", "3,1.25", "3,"]);
    assert_eq!(
        lines(&input, &["operator=partition", "bits=1", "input.values=['id']"]),
        ["id,partition", "2,0", "3,1", "3,1"]
    );

    let operations = with_csv("operator = 'plan-versions'", &[("input", "id,writes\ny,1\nx,0\ny,0\ny,1\n")]);
    assert_eq!(lines(&operations, &[]), ["id,writes,source,version", "y,1,-1,0", "x,0,-1,-1", "y,0,0,0", "y,1,0,-2"]);
}

#[test]
fn every_operator_writes_its_columns_on_cpus() {
    every_operator_writes_its_columns("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn every_operator_writes_its_columns_on_a_gpu() {
    every_operator_writes_its_columns("gpu");
}

#[test]
fn queries_and_probes_write_their_results() {
    let query = experiment("scale = 0.01");
    assert_eq!(query.output(&["--set=operator=tpch-q6"]), ["revenue", "1193053.2253"]);
    assert_eq!(
        query.output(&["--set=operator=tpch-q12"]),
        ["l_shipmode,high_line_count,low_line_count", "MAIL,64,86", "SHIP,61,96"]
    );
    assert_eq!(experiment("operator = 'latency'\nbytes = 4096\nsteps = 9").output(&[])[0], "nanoseconds");
}

#[test]
fn values_of_any_type_come_out_as_they_went_in() {
    let table = |rows: [i32; 3]| {
        let lists = rows.map(|row| (row > 0).then(|| vec![Some(row), None]));
        let columns: [(&str, ArrayRef, bool); 5] = [
            ("id", Arc::new(Int8Array::from_iter_values(rows.map(|row| row as i8))), true),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)), true),
            ("bytes", Arc::new(BinaryArray::from_iter_values(rows.map(i32::to_le_bytes))), true),
            ("wide", Arc::new(Decimal128Array::from_iter_values(rows.map(|row| i128::from(row) << 90))), true),
            ("flag", Arc::new(BooleanArray::from_iter(rows.map(|row| (row < 2).then_some(row == 1)))), true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let (project, given) =
        (experiment("operator = 'sort'\ninput = { file = 'in.parquet', key = 'id', values = '*' }"), table([2, 0, 1]));
    project.write(
        "in.parquet",
        given.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(given.columns().to_vec()).collect(),
    );
    project.run(&["--set=output=out.arrow"]).verified();
    project.run(&["--set=input.file=out.arrow", "--set=order=descending", "--set=output=new/out.parquet"]).verified();

    let open = |name| File::open(project.path(name)).unwrap();
    assert_eq!(
        arrow_ipc::reader::FileReader::try_new(open("out.arrow"), None).unwrap().next().unwrap().unwrap(),
        table([0, 1, 2])
    );
    let mut parquet = ParquetRecordBatchReaderBuilder::try_new(open("new/out.parquet")).unwrap().build().unwrap();
    assert_eq!(parquet.next().unwrap().unwrap(), table([2, 1, 0]));
    project.run(&["--set=output=out.csv"]).assert_refused(&["`list`", ".parquet or .arrow"]);
}

#[test]
fn many_rows_come_back_in_order_from_every_format() {
    let project = experiment("operator = 'sort'\ninput = { generate = 'unique', rows = '300k' }");
    for format in ["parquet", "arrow", "csv", "tsv"] {
        project.run(&[&format!("--set=output=all.{format}")]).verified();
        let check = format!(
            "[[experiment]]\noperator = 'intersection'\ndevices = 'cpu'\nleft = {{ file = 'all.{format}', key = 'key' }}
             right = {{ generate = 'sorted', rows = 10, domain = '300k' }}"
        );
        let ran = project.put("check.toml", check).call(&["run", "check.toml", "--json"]);
        assert_eq!((rows(&ran), &ran.records()[0]["input_rows"]), (vec![10], &300_010.into()));
    }
}

#[test]
fn placeholders_give_each_point_a_file() {
    let project = with_csv("name = '../a b'\noperator = 'join'\nsweep.kind = ['inner', 'semi']", SIDES);
    project.run(&["--set=output=rows/{name}-{kind}.csv"]).verified();
    assert_eq!(project.files("rows"), ["a_b-inner.csv", "a_b-semi.csv"]);
    project.run(&["--set=output={kidn}.csv"]).assert_refused(&["did you mean `kind`"]);
    project.run(&["--set=output=all.csv"]).assert_refused(&["all.csv", "kind=inner", "kind=semi"]);
    project.run(&["--set=output={kind}.xlsx"]).assert_refused(&["must end in"]);
}

#[test]
fn no_input_and_no_earlier_file_is_lost() {
    let project = with_csv("operator = 'join'", SIDES);
    std::os::unix::fs::symlink("left.csv", project.path("link.csv")).unwrap();
    for input in ["left.csv", "link.csv", "new/../right.csv"] {
        project.run(&["--overwrite", &format!("--set=output={input}")]).assert_refused(&["which is an input"]);
    }
    project.run(&["--overwrite", "--trace=test.toml"]).assert_refused(&["which is an input"]);
    project.put("out.csv", "earlier").run(&["--set=output=out.csv"]).assert_refused(&["out.csv", "--overwrite"]);
    project.run(&["--set=output=out.csv/below.csv"]).assert_refused(&["cannot write"]);

    let full = Ran::of(with_file_limit(&mut project.command(), 20).args(["--set=output=out.csv", "--overwrite"]));
    assert!(full.status == Some(1) && full.stderr.matches("cannot write").count() == 1, "{}", full.stderr);
    assert_eq!((project.read("out.csv"), project.read("left.csv")), ("earlier".into(), SIDES[0].1.into()));
    assert_eq!(project.files(""), ["left.csv", "link.csv", "out.csv", "right.csv", "test.toml"]);
}

#[test]
fn values_of_one_name_pair_up_in_any_order() {
    let merge =
        |right| with_csv("operator = 'merge'", &[("left", "id,a,b,c\n1,10,x,30\n"), ("right", right)]).output(&[]);
    for right in ["id,c,B,a\n2,31,y,11\n", "id,b,other,c\n2,y,11,31\n", "id,p,q,r\n2,11,y,31\n"] {
        assert_eq!(merge(right), ["id,a,b,c", "1,10,x,30", "2,11,y,31"]);
    }
}

#[test]
fn empty_text_and_null_are_written_apart() {
    let texts = || Arc::new(StringArray::from(vec![Some(""), None]));
    let project = with_files("operator = 'sort'", vec![("input", numbers(&[Some(1), Some(2)]), texts())]);
    assert_eq!(project.output(&[]), ["id,amount", "1,\"\"", "2,"]);
    assert_eq!(project.output(&["--set=input.key=amount", "--set=input.values=[]"]), ["amount", "\"\"", ""]);
}

#[test]
fn empty_text_and_null_come_back_from_a_csv_output() {
    let project = Project::new("");
    for (columns, rows, expected) in [
        ("k, s", "(1, ''), (2, null), (3, 'a,\"\"')", "3,1,1"),
        ("k, s", "('', ''), ('x', null)", "2,1,1"),
        ("s", "(''), ('a')", "2,1,0"),
        ("s", "(null), ('a')", "2,0,1"),
    ] {
        let write = format!("select * from (values {rows}) t ({columns})");
        assert_eq!(project.call(&["sql", &write, "--output=t.csv", "--overwrite"]).status, Some(0));
        let count = "select count(*) a, count(*) filter (where s = '') b, count(*) - count(s) c from 't.csv'";
        assert_eq!(project.call(&["sql", count, "--output=n.csv", "--overwrite"]).status, Some(0));
        assert_eq!(project.read("n.csv"), format!("a,b,c\n{expected}\n"), "{}", project.read("t.csv"));
    }
}

#[test]
fn a_spreadsheet_runs_no_text_of_an_output() {
    let given = "id,=1+2,n\n1,=1+1,-1\n2,+1+1,-2\n3,-1+1,-3\n4,\"@SUM(A1,A2)\",-4\n5,\tx,-5\n6,-7,-6\n";
    let project = with_csv("operator = 'sort'", &[("input", given)]);
    let ran = project.run(&["--set=output=out.csv"]);
    assert_eq!(
        project.read("out.csv"),
        "id,'=1+2,n\n1,'=1+1,-1\n2,'+1+1,-2\n3,'-1+1,-3\n4,\"'@SUM(A1,A2)\",-4\n5,'\tx,-5\n6,-7,-6\n"
    );
    assert!(ran.stderr.contains("guarded 6 cells") && ran.stderr.contains("`exact_text = true`"), "{}", ran.stderr);
    assert_eq!(project.output(&["--set=exact_text=true"]), Vec::from_iter(given.lines()));
}
