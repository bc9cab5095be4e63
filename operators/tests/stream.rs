//! The asynchronous forms against the ones that `run`.

mod common;

use common::*;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::*;

fn on_stream() -> OnStream {
    let gpu = RUNTIME.gpu(0).unwrap();
    OnStream::new(&RUNTIME, gpu, &gpu.stream("test").unwrap())
}

fn input(rows: usize, seed: u64, values: impl Fn(std::ops::Range<usize>) -> Vec<Column>) -> Relation<u64> {
    let setting =
        Setting { placements: vec![Placement::pinned(), Placement::device(0)], ..Setting::usual(Devices::Cpu) };
    setting.relation(&Keys { pattern: Pattern::Sparse, domain: rows as u64 + 1 }.generate(rows, seed), values)
}

fn assert_same<K: Value + std::fmt::Debug>(on: &mut OnStream, queued: &GpuRelation<K>, expected: &Relation<K>) {
    assert_rows(&on.download(queued).unwrap().wait().unwrap(), &fingerprints(expected));
}

#[test]
#[ignore = "needs a GPU"]
fn chains_on_two_streams_meet_without_the_host() -> Result<()> {
    let cpu = Execution::on(Devices::Cpu);
    for (rows, width) in [(0, 4), (1, 4), (5000, 100), (100_000, 4)] {
        let values = |rows: std::ops::Range<usize>| match width {
            4 => Values::Narrow.columns(rows),
            _ => vec![Column::new(Vec::from_iter(rows.map(|row| [row as u32; 25])))],
        };
        let distinct = |on: &mut OnStream, seed| -> Result<_> {
            let uploaded = on.upload(input(rows, seed, values))?;
            let queued = Unique::new(&Sort::new(&uploaded).queue(on)?).queue(on)?;
            let sorted = Sort::new(&input(rows, seed, values)).run(&RUNTIME, &cpu)?.value;
            Ok((queued, Unique::new(&sorted).run(&RUNTIME, &cpu)?.value))
        };
        let (mut first, mut second) = (on_stream(), on_stream());
        let (left, right) = (distinct(&mut first, 1)?, distinct(&mut second, 2)?);
        for operation in [None, Some(SetOperation::Intersection), Some(SetOperation::SymmetricDifference)] {
            let merge = operation.into_iter().fold(Merge::new(&left.0, &right.0), Merge::operation);
            let (queued, counted) = (merge.queue(&mut first)?, merge.queue_count(&mut second)?);
            let expected =
                operation.into_iter().fold(Merge::new(&left.1, &right.1), Merge::operation).run(&RUNTIME, &cpu)?.value;
            assert_same(&mut second, &queued, &expected);
            assert_eq!(first.download(&counted)?.wait()?.len(), expected.len());
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn every_operator_takes_a_length_that_only_the_device_knows() -> Result<()> {
    let (cpu, on, values) = (&Execution::on(Devices::Cpu), &mut on_stream(), |rows| Values::Narrow.columns(rows));
    for divisor in [3, u64::MAX] {
        let source = format!("bool keep(unsigned long long key) {{ return key % {divisor}ull == 0; }}");
        // SAFETY: it reads only its argument.
        let on_gpu = unsafe { CudaFunction::new(&source, "unsigned long long", "keep") };
        let keep = |key: &u64| key.is_multiple_of(divisor);
        let there = Select::by(&on.upload(input(60_000, 1, values))?, keep, Some(&on_gpu)).queue(on)?;
        let here = Select::by(&input(60_000, 1, values), keep, None).run(&RUNTIME, cpu)?.value;

        macro_rules! compare {
            ($there:ident, $here:ident, |$input:ident| $operator:expr) => {{
                let queued = {
                    let $input = &$there;
                    $operator.queue(on)?
                };
                let expected = {
                    let $input = &$here;
                    $operator.run(&RUNTIME, cpu)?.value
                };
                assert_same(on, &queued, &expected);
                (queued, expected)
            }};
        }
        compare!(there, here, |input| Sort::new(input).algorithm(SortAlgorithm::Merge).argsort(true));
        let (there, here) = compare!(there, here, |input| Sort::new(input).descending(true));
        compare!(there, here, |input| Reduce::new(input, Aggregate::Sum));
        compare!(there, here, |input| Scan::new(input, Aggregate::Max).reverse(true));
        compare!(there, here, |input| Scan::plain(input, Aggregate::Sum).inclusive(true));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_callers_scratch_must_be_what_was_asked_for() -> Result<()> {
    let on = &mut on_stream();
    let keys = on.upload(Relation::from(Vec::from_iter((0..50_000u32).rev())))?;
    let sort = Sort::new(&keys);
    on.set_scratch(RUNTIME.buffer(sort.scratch_bytes()? - 1, &Placement::device(0))?)?;
    assert!(sort.queue(on).unwrap_err().to_string().contains(&format!("needs {} bytes", sort.scratch_bytes()?)));
    on.set_scratch(RUNTIME.buffer(sort.scratch_bytes()?, &Placement::device(0))?)?;
    let sorted = sort.queue(on)?;
    assert_same(on, &sorted, &Relation::from(Vec::from_iter(0..50_000)));
    assert!(on.set_scratch(vec![0; 1 << 20].into()).is_err());
    Ok(())
}
