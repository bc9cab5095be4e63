//! The first k rows of an order, without sorting the others.
//!
//! One pass deals the rows into a few times k buckets, and finds the least leading word of a key in each. At least k rows
//! are no greater than the k-th of those minima, and seldom many more. A second pass keeps just those for the sort. The
//! order of the input does not matter, as it does to a heap.

use crosslane_runtime::Result;

use super::order_by::{self, OrderKey};
use crate::expression::{Direction, Register, Value, leading_word};
use crate::group::{Fold, Grouping, Slots};
use crate::pipeline::{Context, Flow};
use crate::table::{Bounds, Type};

/// With fewer rows for each bucket, two passes would take longer than sorting them all.
const LEAST_ROWS_PER_BUCKET: u64 = 16;

/// Sorts a flow. With a limit, it may leave out rows past that many.
pub(crate) fn order_by(context: &Context, flow: Flow, keys: &[OrderKey], limit: Option<u64>) -> Result<Flow> {
    let (mut flow, directions) =
        (order_by::with_keys(flow, keys)?, Vec::from_iter(keys.iter().map(|key| key.direction)));
    if let Some(limit @ 1..) = limit
        && let Some(buckets) = limit.saturating_mul(2).checked_next_power_of_two()
        && buckets <= flow.table.rows() / LEAST_ROWS_PER_BUCKET
    {
        // A caller's function need not give the same value in both passes.
        if !flow.program.calls.is_empty() {
            flow = Flow::scan(flow.materialize(context)?);
        }
        keep_candidates(context, &mut flow, &directions, limit, buckets)?;
        // So few rows are sorted sooner where they are, and their long text is quickly ranked.
        flow = Flow::derived(flow.materialize(&context.giving(limit))?);
        context.needs_rows()?;
        context.job.note("top_k_candidates", flow.table.rows());
    }
    order_by::sort(context, flow, &directions)
}

fn keep_candidates(
    context: &Context,
    flow: &mut Flow,
    directions: &[Direction],
    limit: u64,
    buckets: u64,
) -> Result<()> {
    let position = flow.position();
    let (program, keys) = (&mut flow.program, &flow.columns[..directions.len()]);
    let fault = keys.iter().fold(Register::ZERO, |fault, key| program.first_not_zero(fault, key.fault));
    // Ties go by position, so that a short key with few values leaves few candidates too.
    let by_position = (Value::new(Type::UInt64, position), Direction { is_descending: false, nulls_first: false });
    let word = leading_word(
        program,
        &Vec::from_iter(keys.iter().cloned().zip(directions.iter().copied()).chain([by_position])),
    );

    let (mut slots, all) = (Slots::default(), program.constant(Bounds::U64.max));
    slots.add(&[(Fold::Max, program.xor(word, all))]);
    let bucket = program.low_bits(position, buckets.ilog2());
    let groups = Grouping { words: vec![bucket], slots, fault, estimate: buckets }
        .run(context, flow, false)?
        .select([2])
        .to_host()?;
    let mut minima = Vec::from_iter(
        groups.column(0).flat_map(|chunk| (0..chunk.rows).map(chunk.numbers()).map(|number| !(number as u64))),
    );
    let has_enough = minima.len() as u64 >= limit;
    let threshold = if has_enough { *minima.select_nth_unstable(limit as usize - 1).1 } else { u64::MAX };
    let threshold = flow.program.literal(threshold.into());
    // The threshold's own bounds would make the kernel depend on its size.
    let is_later = flow.program.less(Register { bounds: Bounds::U64, ..threshold }, word);
    let is_candidate = flow.program.not(is_later);
    flow.program.filter(is_candidate, Register::ZERO);
    Ok(())
}
