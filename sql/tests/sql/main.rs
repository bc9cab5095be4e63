//! SQL through the library, against stock DataFusion and against answers worked out from the rows.

mod cases;
mod context;
mod generator;
mod random;

use std::sync::LazyLock;

use arrow_cast::display::{ArrayFormatter, FormatOptions};
use crosslane_runtime::Runtime;
use crosslane_runtime::schedule::{Devices, Execution};
use crosslane_sql::{Engine, Mode, Result, Session};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Makes three tests of each function.
macro_rules! on_all_devices {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crosslane_runtime::schedule::Devices;

            #[test]
            fn cpu() {
                super::$test(Devices::Cpu);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$test(Devices::Gpu);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cpu_and_gpu() {
                super::$test(Devices::CpuAndGpu);
            }
        }
    )+};
}
use on_all_devices;

fn session(devices: Devices, mode: Mode) -> Session {
    Session::new(Engine::new(&RUNTIME).execution(Execution::on(devices)).mode(mode))
}

/// A query's rows, with commas between their cells and `; ` between them.
fn answer(session: &Session, query: &str) -> Result<String> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_null("null");
    let mut rows = Vec::new();
    for batch in session.sql(query)?.value.batches()? {
        let columns =
            Vec::from_iter(batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &OPTIONS).unwrap()));
        rows.extend(
            (0..batch.num_rows())
                .map(|row| Vec::from_iter(columns.iter().map(|it| it.value(row).to_string())).join(",")),
        );
    }
    Ok(rows.join("; "))
}
