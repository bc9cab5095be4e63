//! The keys' own orders, and comparators with their twins for the GPU.

use std::cmp::Ordering;
use std::fmt::Debug;

use crosslane_operators::{CudaFunction, SortKey};

pub(crate) trait Number: SortKey + Debug {
    fn order(&self, other: &Self) -> Ordering;
}

macro_rules! numbers {
    ($($number:ty: $compare:ident),+) => {$(
        impl Number for $number {
            fn order(&self, other: &Self) -> Ordering {
                self.$compare(other)
            }
        }
    )+};
}
numbers!(u32: cmp, i32: cmp, f32: total_cmp, u64: cmp, i64: cmp, f64: total_cmp);

/// The instance of a generic function for one of the six types of number.
#[macro_export]
macro_rules! for_number {
    ($function:ident, $index:expr) => {
        [$function::<u32>, $function::<i32>, $function::<f32>, $function::<u64>, $function::<i64>, $function::<f64>]
            [$index]
    };
}

/// Records are compared by this alone, so ties differ in their other bytes.
pub(crate) fn head<const BYTES: usize>(record: &[u8; BYTES]) -> u16 {
    u16::from_le_bytes([record[0], record[1]])
}

/// A function of records, which can call `head`.
pub(crate) fn of_records<const BYTES: usize>(parameters: &str, result: &str) -> CudaFunction<[u8; BYTES]> {
    let source = format!(
        "struct Record {{ unsigned char bytes[{BYTES}]; }};
         int head(Record record) {{ return record.bytes[0] + 256 * record.bytes[1]; }}
         bool test({parameters}) {{ return {result}; }}"
    );
    // SAFETY: the tests' functions read only their arguments.
    unsafe { CudaFunction::new(&source, "Record", "test") }
}

/// A comparator of two `u32`, `a` and `b`.
pub(crate) fn of_words(body: &str) -> CudaFunction<u32> {
    // SAFETY: the tests' functions read only their arguments.
    unsafe { CudaFunction::new(&format!("bool less(unsigned a, unsigned b) {{ {body} }}"), "unsigned", "less") }
}

pub(crate) fn of_bytes(body: &str) -> CudaFunction<u8> {
    let source = format!("bool holds(unsigned char a, unsigned char b) {{ {body} }}");
    // SAFETY: the tests' functions read only their arguments.
    unsafe { CudaFunction::new(&source, "unsigned char", "holds") }
}

type Less = fn(&u32, &u32) -> bool;

/// Comparators that are no strict weak order.
pub(crate) fn inconsistent_orders() -> [(Less, CudaFunction<u32>); 3] {
    [
        (|_, _| true, of_words("return true;")),
        (|a, b| a <= b, of_words("return a <= b;")),
        (
            |a, b| (a ^ b >> 3).wrapping_mul(0x9e37_79b9) >> 31 == 1,
            of_words("return (a ^ b >> 3) * 0x9e3779b9u >> 31;"),
        ),
    ]
}
