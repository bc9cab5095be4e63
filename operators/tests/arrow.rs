//! Relations from and to Arrow arrays.

#![cfg(feature = "arrow")]

use std::sync::Arc;

use arrow_array::*;
use arrow_schema::DataType;
use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Column, Relation, Sort};

/// Sliced, so that neither the values nor the nulls begin where their buffers do.
fn batch(order: impl Fn(i64) -> i64) -> RecordBatch {
    let rows = || (-3..20).map(&order);
    let codes = FixedSizeBinaryArray::try_from_iter(rows().map(|row| [row as u8; 3])).unwrap();
    let columns: [(&str, ArrayRef); 4] = [
        ("time", Arc::new(TimestampMicrosecondArray::from_iter_values(rows()))),
        ("price", Arc::new(Decimal128Array::from_iter(rows().map(|row| (row % 3 > 0).then_some(row.into()))))),
        ("size", Arc::new(Int16Array::from_iter_values(rows().map(|row| row as i16)))),
        ("code", Arc::new(codes)),
    ];
    RecordBatch::try_from_iter(columns).unwrap().slice(3, 20)
}

fn address(batch: &RecordBatch, column: usize) -> usize {
    batch.column(column).to_data().buffers()[0].as_ptr() as usize
}

fn sorts_from(placement: &Placement, devices: Devices) {
    let (runtime, given) = (Runtime::new().unwrap(), batch(|row| 19 - row));
    let relation = Relation::<i64>::from_arrow([&given.slice(0, 9), &given.slice(9, 11)]).unwrap();
    let sort = Sort::new(&relation).result_memory(placement.clone());
    let sorted = sort.run(&runtime, &Execution::on(devices)).unwrap().value.into_arrow(given.schema()).unwrap();
    let rows = sorted.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
    assert!(rows.eq((0..20).map(|row| batch(|row| row).slice(row, 1))));
}

#[test]
fn types_and_nulls_pass_through_an_operator() {
    sorts_from(&Placement::pageable(), Devices::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn a_result_on_a_gpu_is_downloaded() {
    sorts_from(&Placement::device(0), Devices::Gpu);
}

#[test]
fn nothing_is_copied_either_way() {
    let given = batch(|row| row);
    let relation = Relation::<i64>::from_arrow([&given]).unwrap();
    assert_eq!(relation.chunks()[0].keys().address(), address(&given, 0));
    let returned = relation.into_arrow(given.schema()).unwrap().remove(0);
    assert_eq!(returned, given);
    assert!((0..4).all(|column| address(&returned, column) == address(&given, column)));
}

#[test]
fn writing_to_shared_keys_leaves_the_array_alone() {
    let given = batch(|row| row);
    let (mut keys, _) = Relation::<i64>::from_arrow([&given]).unwrap().into_chunks().remove(0).into_parts();
    keys.write(1, &[-7]).unwrap();
    keys.as_mut_slice().unwrap()[2] = -8;
    assert_eq!((&keys.as_slice().unwrap()[..4], given), (&[0, -7, -8, 3][..], batch(|row| row)));
}

#[test]
fn what_has_no_such_layout_is_refused() {
    let (given, null) = (batch(|row| row), Arc::new(Int64Array::new_null(1)) as ArrayRef);
    for (refusal, cause) in [
        (Column::from_arrow(&StringArray::from(vec!["a"])).err(), "no fixed width"),
        (Column::new(vec![1u32]).into_arrow(&DataType::Float32).err(), "not stored as that"),
        (Relation::<u64>::from_arrow([&given]).err(), "holds I64"),
        (Relation::<i64>::from_arrow([&RecordBatch::try_from_iter([("key", null)]).unwrap()]).err(), "null keys"),
        (Relation::from(vec![1i64]).into_arrow(given.schema()).err(), "the schema 4"),
    ] {
        assert!(refusal.is_some_and(|error| error.to_string().contains(cause)), "{cause}");
    }
}
