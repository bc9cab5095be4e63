//! Partitions stored rows on one GPU. One value travels with each word, and the others follow them within each tile.

use crosslane_runtime::Result;
use crosslane_runtime::gpu::Gpu;
use crosslane_runtime::schedule::GpuTask;

use super::Digits;
use crate::kernel::Hardware;
use crate::partition::gpu::{Follower, MOST_FOLLOWERS, Memory, Partitioner, Table};
use crate::partition::radix::Radix;
use crate::pipeline::{Context, Step, Stored};
use crate::row::Shape;
use crate::table::Bytes;

/// Gives the columns and the bounds, unless this is for the CPUs.
pub(super) fn partition(context: &Context, rows: &Stored, digits: Digits) -> Result<Option<(Vec<Bytes>, Bytes)>> {
    let (widths, Digits { seed, place_bits, bits }) = (rows.widths(), digits);
    let payload = (1..widths.len()).find(|&column| widths[column] >= 4);
    let following = Vec::from_iter((1..widths.len()).filter(|&column| Some(column) != payload));
    let shape = Shape { key: widths[0], payload: payload.map_or(0, |column| widths[column]) };
    let partitioner = |gpu: &Gpu| {
        let radix = seed.map_or(Radix::top(place_bits, bits), |seed| Radix::seeded(seed, place_bits, bits));
        let plain = Partitioner::new(shape, radix, false, Hardware::of(gpu), context.tuning);
        if seed.is_some() { plain.by_table_hash() } else { plain }
            .followed_by(following.iter().map(|&it| widths[it]).collect())
    };
    let gpus = context.job.gpus(context.phase).filter(|_| following.len() <= MOST_FOLLOWERS);
    let Some(scratch) = gpus.map(|(gpu, _)| partitioner(gpu).scratch_bytes(rows.rows())).max() else { return Ok(None) };
    let mut step = Step { scratch, ..Step::moving(&rows.table) };
    step.outputs.push(4 * ((1 << bits) + 1));
    if !step.suits_gpu(context) {
        return Ok(None);
    }
    let mut columns = step.run(context, |GpuTask { queue, inputs, outputs, scratch, .. }| {
        let memory = Memory {
            input: Table::Columns { keys: inputs[0], payloads: payload.map_or(inputs[0].slice(0..0), |it| inputs[it]) },
            output: Table::Columns {
                keys: outputs[0],
                payloads: payload.map_or(outputs[0].slice(0..0), |it| outputs[it]),
            },
            followers: &Vec::from_iter(following.iter().map(|&it| Follower { input: inputs[it], output: outputs[it] })),
            bounds: outputs[widths.len()].cast()?,
            scratch,
        };
        partitioner(queue.gpu()).queue(queue, step.rows, memory)
    })?;
    Ok(columns.pop().map(|bounds| (columns, bounds)))
}
