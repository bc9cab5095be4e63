//! CSV and TSV as people save them.

use serde_json::json;

use crate::common::*;

const CLEAN: &str = "id,name,amount\n10,\"Doe, J\",1234.50\n9,NA,NA\n,\"two\nlines\",-0.25\n";
const SORTED: &str = "id,name,amount\n9,NA,\n10,\"Doe, J\",1234.50\n,\"two\nlines\",-0.25";

fn sort(keys: &str, content: impl AsRef<[u8]>) -> Project {
    let project =
        experiment(&format!("operator = 'sort'\ninput = {{ file = 'in.csv', key = 'id', values = '*', {keys} }}"));
    project.put("in.csv", content);
    project
}

/// The sorted keys of a file with these cells as its `id`.
#[track_caller]
fn keys(options: &str, cells: &[&str]) -> Vec<String> {
    let rows = cells.iter().map(|cell| format!("\"{cell}\",x\n"));
    let lines = sort(options, format!("id,other\n{}", String::from_iter(rows))).output(&[]);
    lines[1..].iter().map(|line| line.trim_end_matches(",x").to_owned()).collect()
}

#[test]
fn every_usual_form_gives_the_clean_result() {
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        CLEAN,
        CLEAN.trim_end(),
        &format!("\u{feff}{CLEAN}"),
        "id,name,amount\r\n10,\"Doe, J\",1234.50\r\n9,NA,NA\r\n,\"two\nlines\",-0.25\r\n",
        "id,name,amount\r10,\"Doe, J\",1234.50\r9,NA,NA\r,\"two\nlines\",-0.25\r",
        "sep=;\nid;name;amount\n10;Doe, J;1.234,50\n9;NA;\n;\"two\nlines\";-0,25\n",
        "id\tname\tamount\n10.0\tDoe, J\t1,234.50\n9.0\tNA\tNA\nNA\t\"two\nlines\"\t-.25\n",
        "Orders by id,,\nkey:,id\n\n ID ,name,amount,,\n10,\"Doe, J\",1234.50,,\n,,,,\n\n  \n\
         9,NA,NA\n,\"two\nlines\",-0.25,\n,,\n",
        "id | name | amount\n10 | Doe, J | +1234.5\n9 | NA | NA\n|\"two\nlines\" | -0.25\n",
        "id,name,amount\n10,\"Doe, J\",1234.50\nid,name,amount\n9,NA,NA\n,\"two\nlines\",-0.25\n",
    ];
    for form in forms.map(|form| form.as_bytes().to_vec()).into_iter().chain([utf16]) {
        assert_eq!(sort("", &form).output(&[]).join("\n"), SORTED, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn what_is_ambiguous_names_the_key_that_settles_it() {
    for (content, cause, setting, expected) in [
        ("id;x\n1.234;a\n5;b\n", "line 2 has `1.234`", "decimal=,", ["5,b", "1234,a"]),
        ("id,x\n7,a\n\"1,234\",b\n", "line 3 has `1,234`", "decimal=.", ["7,a", "1234,b"]),
        ("id,x\n01/02/2024,a\n02/01/2024,b\n", "two ways", "date_format=%m/%d/%Y", ["2024-01-02,a", "2024-02-01,b"]),
        ("id,x\n31/01/24,a\n1/1/99,b\n", "no century", "date_format=%d/%m/%y", ["1999-01-01,b", "2024-01-31,a"]),
        ("id,x\n2,5\n1,6\n\n,Total:\n,\n", "line 5 begins with `Total:`", "skip_footer=1", ["1,6", "2,5"]),
        ("id,x\ntotal,5\nsum,6", "line 3 begins with `sum`", "skip_footer=0", ["sum,6", "total,5"]),
        ("id,x\n2,5\n1,6\nSource:\nus\n", "line 4 has 1 cells", "skip_footer=2", ["1,6", "2,5"]),
        ("id,x\r\nkg,m\r\n10,a\r\n9,b\r\n", "line 2 has `kg`", "skip_after_header=1", ["9,b", "10,a"]),
        ("id,x\n+10,a\n+9,b\n", "line 2 has `+10`", "types.id=i64", ["9,b", "10,a"]),
        ("id,x\nNULL,a\n10,b\n", "line 2 has `NULL`", "null=NULL", ["10,b", ",a"]),
        ("id,x\n2,\"a\n1,b\n", "line 2 opens a quote", "quote=false", ["1,b", "2,\"\"\"a\""]),
    ] {
        let (project, key) = (sort("", content), setting.split(['=', '.']).next().unwrap());
        project.run(&[]).assert_refused(&["test.toml:7", "in.csv", cause, &format!("`{key}")]);
        assert_eq!(project.output(&["--set", &format!("input.{setting}")])[1..], expected);
    }
}

#[test]
fn an_ambiguous_value_travels_as_it_was_written() {
    let project = sort("", "id;day;price\n2;01/02/2024;1.234\n1;02/02/2024;N/A\n");
    assert_eq!(project.output(&[]), ["id,day,price", "1,02/02/2024,N/A", "2,01/02/2024,1.234"]);
    project
        .run(&["--set=operator=reduce-by-key", "--set=op=max"])
        .assert_refused(&["`day` holds text", "`date_format`"]);
}

#[test]
fn broken_files_name_their_line() {
    for (content, parts) in [
        (&b"id,x\r\n1,a\r\n\r\n2"[..], &["line 4 has 1 cells, and the header 2"][..]),
        (b"id,x\n\"1\n\",a\n2,b,c\n", &["line 4 has 3 cells"]),
        (b"id,x\n1,\"a\"b\n", &["line 2 opens a quote"]),
        (b"id,x\n1,a\n2,caf\xe9\n", &["line 3 is not UTF-8"]),
        (b"id,ID ,id\n1,2,3\n", &["could be the column"]),
        (b"1,a\n2,b\n", &["there is no column `id`", "`header`"]),
        (b"", &["no header"]),
    ] {
        sort("", content).run(&[]).assert_refused(parts);
    }
    sort("types = { id = 'u32' }", "id\n1\n1.5\n").run(&[]).assert_refused(&["line 3 has `1.5`", "`types`"]);
    sort("types = { id = 'u32' }", "id\n-1\n").run(&[]).assert_refused(&["-1", "UInt32"]);
    sort("types = { di = 'u32' }", "id\n1\n").run(&[]).assert_refused(&["there is no column `di`"]);
    sort("delimiter = ';;'", "id\n1\n").run(&[]).assert_refused(&["one ASCII character"]);
}

#[test]
fn each_spelling_gets_the_type_that_holds_it_exactly() {
    assert_eq!(
        keys("", &["9223372036854775807", "-9223372036854775808"]),
        ["-9223372036854775808", "9223372036854775807"]
    );
    assert_eq!(keys("", &["18446744073709551615", "9"]), ["9", "18446744073709551615"]);
    assert_eq!(keys("", &["18446744073709551617", "-1", "9"]), ["-1", "9", "18446744073709551617"]);
    assert_eq!(keys("", &["12345678901234567.89", "2.5"]), ["2.50", "12345678901234567.89"]);
    assert_eq!(keys("", &["1e3", "-inf", "20"]), ["-inf", "20.0", "1000.0"]);
    assert_eq!(keys("", &["10", "009"]), ["009", "10"]);
    assert_eq!(keys("types = { ID = 'i32' }", &["10", "009"]), ["9", "10"]);
    assert_eq!(keys("types = { id = 'text' }", &["9", "10"]), ["10", "9"]);
    assert_eq!(keys("", &["TRUE", "False"]), ["false", "true"]);
    assert_eq!(keys("", &["192.168.100.200", "10.100.200.255"]), ["10.100.200.255", "192.168.100.200"]);
    for days in [
        ["13/02/2024", "1/3/2023"],
        ["2/13/2024", "03/01/2023"],
        ["13.02.2024", "01.03.2023"],
        ["Feb 13, 2024", "March 1, 2023"],
    ] {
        assert_eq!(keys("", &days), ["2023-03-01", "2024-02-13"]);
    }
    assert_eq!(keys("", &["2024-01-05 1:30 PM", "2024-01-05"]), ["2024-01-05T00:00:00", "2024-01-05T13:30:00"]);
    assert_eq!(
        keys("", &["2024-01-05T09:00:00.5Z", "2024-01-05 10:00+02:00"]),
        ["2024-01-05T08:00:00Z", "2024-01-05T09:00:00.500Z"]
    );
}

#[test]
fn a_file_may_lack_a_header_or_rows() {
    let project = sort("header = false, skip_rows = 2", "A title\n\n2;b\n1;a\n");
    assert_eq!(project.output(&["--set=input.key=column_1"]), ["column_1,column_2", "1,a", "2,b"]);
    assert_eq!(sort("skip_footer = '2^60'", "id,x\n1,a\n").output(&[]), ["id,x"]);
    assert_eq!(sort("", "id,x\n").output(&[]), ["id,x"]);
    assert_eq!(sort("", "id\n\"\"\n2\n\n").output(&[]), ["id", "2", "\"\""]);
}

/// The file is several blocks long, and has quoted line ends wherever one could be cut.
#[test]
fn the_last_row_has_a_say_in_a_columns_type() {
    let rows = String::from_iter((0..150_000).map(|row| format!("{row},\"a\n\"\"b\"\",\n\",{}\n", row % 2)));
    let project = experiment(
        "operator = 'join'\nleft = { file = 'left.csv', key = 'id' }\nresult = { sum = 'right.amount' }
         right = { file = 'right.csv', key = 'id', values = ['amount'] }",
    );
    project.put("left.csv", "id\n3\n149999\n").put("right.csv", format!("id,note,amount\n{rows}3,,0.5\n"));
    assert_eq!(project.run(&[]).verified()[0]["result"], json!({ "rows": 3, "sum": "2.5" }));

    project.put("right.csv", format!("id,note,amount\n{rows}A17,,4\n"));
    project.run(&[]).assert_refused(&["holds text (line 450002 has `A17`", "holds numbers", "`types`"]);
    let ran = project.put("left.csv", "id\nA17\n3\n").run(&[]);
    assert_eq!(ran.verified()[0]["result"], json!({ "rows": 2, "sum": "5" }));
    assert!(ran.stderr.contains("warning: in `right`, the key `id` holds text"), "{}", ran.stderr);
}

#[test]
fn a_row_of_data_is_never_taken_for_the_header() {
    for content in ["city,metric,value\nOslo,id,9\nRome,id,7\n", "city,metric,\nOslo,id,9\n", "name\nid\nother\n"] {
        sort("", content).run(&[]).assert_refused(&["there is no column `id`", "`skip_rows`"]);
    }
    assert_eq!(sort("", "A title\r\n\r\nid\r\n7\r\n").output(&[]), ["id", "7"]);
    assert_eq!(sort("", "Source,us\n\nid,2023,2024\n1,2,3\n").output(&[]), ["id,2023,2024", "1,2,3"]);
}

#[test]
fn no_cell_loses_a_sign_or_a_digit() {
    let kept = "id,phone,code,long,wide,huge,country\n\
        1,+4915112345678,1E5,0.1234567890123456789012,0.1234567890123456789012,1.5e400,NA\n\
        2,+15551234567,2E3,12345678901234567.5,1.0000000000000000000001,1,NA";
    assert_eq!(sort("", kept).output(&[]).join("\n"), kept);
    assert_eq!(keys("", &["+4915112345678", "4915112345678"]), ["+4915112345678", "4915112345678"]);
    assert_eq!(keys("", &["+10", "-9"]), ["-9", "10"]);
    assert_eq!(keys("", &["123.5", "0.30000000000000004"]), ["0.30000000000000004", "123.5"]);
    assert_eq!(keys("", &["1.000000000000000056e-01", "1e-07"]), ["1e-7", "0.1"]);
    assert_eq!(keys("", &["08", "09", "10", "11"]), ["08", "09", "10", "11"]);
}

#[test]
fn a_column_of_only_na_is_text() {
    let project =
        experiment("operator = 'join'\nleft = { file = 'l.csv', key = 'k' }\nright = { file = 'r.csv', key = 'k' }");
    project.put("l.csv", "k\nNA\nDE\n").put("r.csv", "k\nNA\n");
    assert_eq!(project.output(&[])[1..], ["NA,NA"]);
    assert_eq!(rows(&project.run(&["--set=right.null=NA"])), [0]);
}

#[test]
fn two_quotes_are_empty_text_unless_they_stand_for_null() {
    let rows = "2,\"\",\"\"\r\n1,,\"5\"\r\n";
    assert_eq!(sort("", format!("id,s,n\r\n{rows}")).output(&[]), ["id,s,n", "1,,5", "2,\"\","]);
    assert_eq!(sort("", format!("\"id\",\"s\",\"n\"\r\n{rows}")).output(&[]), ["id,s,n", "1,,5", "2,,"]);
    assert_eq!(sort("null = ''", format!("id,s,n\r\n{rows}")).output(&[]), ["id,s,n", "1,,5", "2,,"]);
}
