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
    for (rows, width) in [(0, 4), (1, 4), (3000, 263), (5000, 100), (100_000, 4)] {
        let values = |rows: std::ops::Range<usize>| match width {
            4 => Values::Narrow.columns(rows),
            263 => Values::Several.columns(rows),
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

#[test]
#[ignore = "needs a GPU"]
fn joins_are_queued_on_lengths_that_only_the_device_knows() -> Result<()> {
    let (cpu, on) = (&Execution::on(Devices::Cpu), &mut on_stream());
    for (rows, values) in [
        ([0, 9], [Values::Narrow, Values::Several]),
        ([9, 0], [Values::Narrow, Values::Several]),
        ([5000, 3000], [Values::None, Values::Wide]),
        ([20_000, 30_000], [Values::Several, Values::Narrow]),
    ] {
        let [left, right] =
            [0, 1].map(|side| move || input(rows[side], 1 + side as u64, |rows| values[side].columns(rows)));
        let there = [Unique::new(&on.upload(left())?).queue(on)?, Sort::new(&on.upload(right())?).queue(on)?];
        let here = [Unique::new(&left()).run(&RUNTIME, cpu)?.value, Sort::new(&right()).run(&RUNTIME, cpu)?.value];
        for (kind, build) in KINDS.into_iter().flat_map(|kind| [(kind, Side::Left), (kind, Side::Right)]) {
            for are_positions in [false, true] {
                let join = Join::new(&there[0], &there[1]).kind(kind).build(build).sorted(Side::Right);
                let joined = join.positions(are_positions).queue(on, 60_000)?;
                assert_joined(&on.download(&joined)?.wait()?, &here, kind, are_positions);
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_nulls_of_an_outer_join_go_on_through_other_operators() -> Result<()> {
    let on = &mut on_stream();
    let mut upload = |keys: Vec<u32>, values: Vec<i32>| on.upload(Chunk::new(keys, [Column::new(values)])?.into());
    let (items, more) = (upload(vec![3, 1, 3], vec![-6, 7, -6])?, upload(vec![1, 4], vec![9, 8])?);
    let orders = on.upload(Relation::from(vec![2u32, 3, 1, 0]))?;
    let joined = Sort::new(&Join::new(&orders, &items).kind(JoinKind::Left).queue(on, 9)?).queue(on)?;
    let merged = Merge::new(&joined, &more).queue(on)?;
    let (least, sums) = (Reduce::new(&merged, Aggregate::Min).queue(on)?, Scan::plain(&merged, Aggregate::Sum));
    let (before, so_far) = (sums.queue(on)?, sums.inclusive(true).queue(on)?);

    fn values<K: Value>(on: &mut OnStream, queued: &GpuRelation<K>) -> Result<Vec<Option<i32>>> {
        on.download(queued)?.wait()?.nullable_values_to_vec(0)
    }
    assert_eq!(values(on, &least)?, [None, Some(7), None, Some(-6), Some(8)]);
    assert_eq!(values(on, &before)?, [0, 0, 7, 16, 16, 10, 4].map(Some));
    assert_eq!(values(on, &so_far)?, [None, Some(7), Some(16), Some(16), Some(10), Some(4), Some(12)]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_join_with_too_little_room_fails_the_downloads_that_depend_on_it() -> Result<()> {
    let on = &mut on_stream();
    let sevens = on.upload(Relation::from(vec![7u32; 300]))?;
    for (capacity, fits) in [(89_999, false), (90_000, true)] {
        let distinct = Unique::new(&Join::new(&sevens, &sevens).queue(on, capacity)?).queue(on)?;
        match on.download(&distinct)?.wait() {
            Ok(rows) => assert!(fits && rows.keys_to_vec()? == [7]),
            Err(error) => assert!(!fits && error.to_string().contains("has 90000 rows"), "{error}"),
        }
    }
    let others = on.upload(Relation::from(vec![7u32, 8, 9]))?;
    for capacity in [5, 301] {
        let full = Join::new(&others, &sevens).kind(JoinKind::Full).queue(on, capacity)?;
        assert!(on.download(&full)?.wait().unwrap_err().to_string().contains("has 302 rows"));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_queued_partition_has_the_rows_and_bounds_of_one_that_runs() -> Result<()> {
    let (on, values) = (&mut on_stream(), |rows| Values::Narrow.columns(rows));
    for (rows, bits, is_hashed) in
        [(0, 3, true), (5000, 0, false), (50_001, 5, false), (150_001, 11, true), (9000, 20, true)]
    {
        let (here, there) = (input(rows, 1, values), on.upload(input(rows, 1, values))?);
        let queued = Partition::new(&there, bits).hashed(is_hashed).queue(on)?;
        let ran = Partition::new(&here, bits).hashed(is_hashed).run(&RUNTIME, &Execution::on(Devices::Cpu))?.value;
        let mut expected = fingerprints(&here);
        expected.sort_by_key(|row| ran.partition_of(row.0));
        assert_rows(&on.download(&queued.relation)?.wait()?, &expected);
        let bounds =
            (0..=1 << bits).map(|partition| expected.partition_point(|row| ran.partition_of(row.0) < partition) as u32);
        assert!(on.download(&queued.bounds)?.wait()?.keys_to_vec()?.into_iter().eq(bounds));
    }
    Ok(())
}
