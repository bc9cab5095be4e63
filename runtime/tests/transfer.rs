//! Which transfer a call gets.

use crosslane_runtime::Runtime;
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Demand, Devices, Execution, Transfer};

#[test]
#[ignore = "needs a GPU"]
fn cpus_pack_a_large_input_if_all_are_allowed_and_idle() {
    const LARGE: usize = 256 << 20;
    let runtime = Runtime::new().unwrap();
    let is_coherent = runtime.gpu(0).unwrap().properties().coherent;
    // An input that is on the GPU already keeps the work there.
    let resident = runtime.buffer::<u8>(1, &Placement::device(0)).unwrap();
    for (placement, plain) in [(Placement::pinned(), Transfer::Copy), (Placement::pageable(), Transfer::Staged)] {
        let input = runtime.buffer::<u8>(LARGE, &placement).unwrap();
        for (execution, bytes, transfer) in [
            (Execution::default(), LARGE, Transfer::Packed),
            (Execution::default(), LARGE - 1, plain),
            (Execution::on(Devices::CpuAndGpu), LARGE, Transfer::Packed),
            (Execution::on(Devices::CpuAndGpu).threads(1), LARGE, plain),
            (Execution::on(Devices::CpuAndGpu).phase("only", Devices::CpuAndGpu), LARGE, plain),
            (Execution::on(Devices::Gpu), LARGE, plain),
        ] {
            let inputs = [resident.view(), input.view().slice(0..bytes)];
            let demand = Demand::new("test", &["only"]).inputs(inputs).exchanges_data();
            let report = runtime.execute(&execution, &demand, |_| Ok(())).unwrap().report;
            let expected = if is_coherent { Transfer::ZeroCopy } else { transfer };
            assert_eq!(report.transfers, [expected], "{bytes} bytes under {execution:?}");
        }
    }
}
