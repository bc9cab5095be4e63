//! Seeded random queries on random tables, against stock DataFusion.

use arrow_array::RecordBatch;
use crosslane_operators::query::{Storage, Table};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Devices, Execution, Processor};
use crosslane_sql::{Data, Engine, Mode, Session, Statement};

use crate::generator::Generator;
use crate::{RUNTIME, session};

crate::on_all_devices!(random_queries_agree_with_datafusion, random_joins_agree_with_datafusion);

const QUERIES_PER_TABLE: usize = 8;

fn random_queries_agree_with_datafusion(devices: Devices) {
    compare(devices, [100, 12, 3], &[("t", &[0, 1, 33, 257, 1025, 2049, 5000, 9000])], Generator::query);
}

fn random_joins_agree_with_datafusion(devices: Devices) {
    compare(devices, [40, 6, 1], &[("t", &[1, 33, 100, 257]), ("u", &[0, 3, 8, 8, 14])], Generator::join_query);
}

/// It makes so many sets of tables on the CPUs, on a GPU and on an emulated one, unless `CROSSLANE_SQL_TABLES` asks for
/// more. Each table has one of some sizes.
fn compare(devices: Devices, counts: [u64; 3], sizes: &[(&str, &[usize])], query: fn(&mut Generator) -> String) {
    let usual = match (devices, std::env::var_os("CROSSLANE_EMULATED")) {
        (Devices::Cpu, _) => counts[0],
        (_, None) => counts[1],
        (_, Some(_)) => counts[2],
    };
    let tables = std::env::var("CROSSLANE_SQL_TABLES").map_or(usual, |count| count.parse().unwrap());
    let (mut unanswered, mut on_gpu) = (0, 0);
    for seed in (0..tables).map(|table| 3 * table + devices as u64) {
        let mut generator = Generator::new(seed);
        let (own, stock) = (own_session(&mut generator, devices), session(Devices::Cpu, Mode::DataFusion));
        for (name, sizes) in sizes {
            let rows = generator.pick(sizes);
            let batch = generator.table(rows);
            let (schema, table) = (batch.schema(), stored(&mut generator, devices, &batch));
            own.register_with(name, &schema, move |columns| Ok(Data::Table(table.select(columns.iter().copied()))))
                .unwrap();
            stock
                .register_with(name, &schema, move |columns| Ok(Data::Batches(vec![batch.project(columns).unwrap()])))
                .unwrap();
        }
        for query in (0..QUERIES_PER_TABLE).map(|_| query(&mut generator)) {
            let reference = stock.prepare(&Statement::only(&query).unwrap());
            let outcome = match own.sql(&query) {
                Ok(outcome) => outcome,
                Err(error) => {
                    assert!(reference.and_then(|it| it.run()).is_err(), "seed {seed}: {query}\n{error}");
                    unanswered += 1;
                    continue;
                }
            };
            on_gpu +=
                usize::from(outcome.report.rows_by_processor().keys().any(|it| matches!(it, Processor::Gpu { .. })));
            match reference.and_then(|it| it.difference(&outcome.value)) {
                Ok(difference) => assert_eq!(difference, None, "seed {seed}: {query}"),
                Err(_) => unanswered += 1,
            }
        }
    }
    let queries = tables as usize * QUERIES_PER_TABLE;
    assert!(unanswered <= queries / 8, "DataFusion answered only {} of {queries}", queries - unanswered);
    assert!(devices != Devices::Gpu || on_gpu >= queries / 2, "only {on_gpu} of {queries} ran on a GPU");
}

/// It refuses whatever is not native.
fn own_session(generator: &mut Generator, devices: Devices) -> Session {
    let execution = generator.pick(&[None, Some(700)]).into_iter().fold(Execution::on(devices), Execution::morsel_rows);
    let execution = generator.pick(&[None, None, Some(8 << 20)]).into_iter().fold(execution, Execution::gpu_memory);
    Session::new(Engine::new(&RUNTIME).execution(execution).mode(Mode::Crosslane))
}

/// With a random placement, cut and encoding.
fn stored(generator: &mut Generator, devices: Devices, batch: &RecordBatch) -> Table {
    let placements = [Placement::pageable(), Placement::pinned(), Placement::device(0)];
    let placement = generator.pick(&placements[..if devices == Devices::Cpu { 1 } else { 3 }]);
    let storage = Storage::new(placement).chunks(generator.pick(&[1, 3])).encode(generator.pick(&[false, true]));
    Table::from_arrow(&*batch.schema(), std::slice::from_ref(batch)).unwrap().store(&RUNTIME, &storage).unwrap()
}
