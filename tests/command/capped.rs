//! Files of several times the memory that the command may use. `make test-numa` runs this in its guest, which can set a cap.

mod in_guest {
    use std::fs::{File, create_dir, write};
    use std::process::Command;
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array, RecordBatch};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::{EnabledStatistics, WriterProperties};

    use crate::common::{Project, Ran, crosslane};

    const CAP: u64 = 100 << 20;
    const GROUP_ROWS: i64 = 1 << 15;
    const GROUPS: i64 = 400;

    fn write_large_file(file: File) {
        let batch = |group: i64| {
            let column = |value: fn(i64) -> i64| -> ArrayRef {
                Arc::new(Int64Array::from_iter_values((group * GROUP_ROWS..(group + 1) * GROUP_ROWS).map(value)))
            };
            let columns = [column(|row| row % 4), column(|row| row), column(|row| -row), column(|_| 3)];
            RecordBatch::try_from_iter(["kind", "a", "b", "c"].into_iter().zip(columns)).unwrap()
        };
        let plain = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_max_row_group_row_count(Some(GROUP_ROWS as usize));
        let mut writer = ArrowWriter::try_new(file, batch(0).schema(), Some(plain.build())).unwrap();
        (0..GROUPS).for_each(|group| writer.write(&batch(group)).unwrap());
        writer.close().unwrap();
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn a_file_streams_through_a_memory_cap_and_a_state_past_it_is_refused() {
        let project = Project::new("");
        write_large_file(File::create(project.path("large.parquet")).unwrap());
        assert!(project.path("large.parquet").metadata().unwrap().len() >= 4 * CAP);
        create_dir("/sys/fs/cgroup/capped").unwrap();
        write("/sys/fs/cgroup/capped/memory.max", CAP.to_string()).unwrap();
        let capped = |query: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", "echo $$ >/sys/fs/cgroup/capped/cgroup.procs && exec \"$0\" sql \"$1\""]);
            Ran::of(shell.arg(crosslane().get_program()).arg(query).current_dir(project.path("")))
        };

        let ran = capped(
            "select name, sum(a + b + c) as total from 'large.parquet' \
             join (values (1, 'odd'), (2, 'even'), (3, 'odd')) as names (kind, name) using (kind) group by 1 order by 1",
        );
        let each = 3 * GROUPS * GROUP_ROWS / 4;
        let words = Vec::from_iter(ran.stdout.split_whitespace()).join(" ");
        assert_eq!(words, format!("name total even {each} odd {}", 2 * each), "{}", ran.stderr);
        capped("select * from 'large.parquet' order by b").assert_failed("out of pageable memory");
    }
}
