//! The meter behind pools and GPU budgets, under every interleaving. The rest of the scheduler takes locks.

#[path = "../src/memory/meter.rs"]
#[allow(dead_code, reason = "only charging is concurrent")]
mod meter;

use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Result};
use loom::sync::atomic::AtomicU64;
use meter::Meter;

#[test]
fn charges_never_pass_the_limit_and_all_come_back() {
    loom::model(|| {
        let meter = Meter::new(Memory::Pageable, 10);
        let other = meter.clone();
        let other = loom::thread::spawn(move || (other.charge(1).is_ok(), other.charge(6)));
        let (own, (was_small_one_taken, other)) = (meter.charge(7), other.join().unwrap());
        assert!(was_small_one_taken && own.is_ok() != other.is_ok());
        let held = if own.is_ok() { 7 } else { 6 };
        assert!(meter.current() == held && (held..=held + 1).contains(&meter.peak()));
        drop((own, other));
        assert_eq!(meter.current(), 0);
    });
}
