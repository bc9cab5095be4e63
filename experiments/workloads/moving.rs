//! How an operator is measured whose result is rows of its inputs.

use crosslane_operators::{Relation, Value};
use crosslane_runtime::schedule::Outcome;

use crate::data::Loaded;
use crate::failure::Result;
use crate::measure::{Bench, Verdict, expect_room};

type Run<'a, K, Out = K> = dyn Fn(&[Relation<K>]) -> crosslane_runtime::Result<Outcome<Relation<Out>>> + 'a;
type Check<'a, K, Out = K> = dyn Fn(&[Relation<K>], &Relation<Out>) -> Result<Verdict> + 'a;

pub(super) fn measure<K: Value>(bench: &mut Bench, loaded: &Loaded<K>, run: &Run<K>, check: &Check<K>) -> Result<()> {
    drop(time(bench, loaded, run, check)?);
    bench.write_rows(loaded, |bench, numbered| once(bench, numbered, run, check))
}

/// Times it, and records and verifies its rows.
pub(super) fn time<K: Value, Out: Value>(
    bench: &mut Bench,
    loaded: &Loaded<K>,
    run: &Run<K, Out>,
    check: &Check<K, Out>,
) -> Result<Relation<Out>> {
    let output = bench.time(&loaded.views(), || run(loaded.relations()))?;
    bench.record("rows", output.len());
    bench.note_relation("result", &output);
    verify(bench, loaded.relations(), &output, check).map(|()| output)
}

/// Runs it untimed, and verifies its rows.
pub(super) fn once<K: Value>(
    bench: &mut Bench,
    loaded: &Loaded<K>,
    run: &Run<K>,
    check: &Check<K>,
) -> Result<Vec<Relation<K>>> {
    let output = run(loaded.relations())?.value;
    verify(bench, loaded.relations(), &output, check).map(|()| vec![output])
}

/// The references copy the result and the inputs.
fn verify<K: Value, Out: Value>(
    bench: &mut Bench,
    inputs: &[Relation<K>],
    output: &Relation<Out>,
    check: &Check<K, Out>,
) -> Result<()> {
    let (runtime, bytes) = (bench.runtime, inputs.iter().map(|input| input.bytes() + 24 * input.len()).sum::<u64>());
    bench.verify(|| expect_room(runtime, bytes + output.bytes()).and_then(|()| check(inputs, output)))
}
