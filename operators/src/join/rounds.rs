//! Joins a build side that a GPU's budget cannot hold, or that has too many rows for one table (the Grace hash join).
//!
//! Both sides are partitioned by their keys and spilled to the host. Each round is then a whole join of one partition.

use crosslane_runtime::Result;
use crosslane_runtime::memory::Buffer;

use super::keys::{self, KeyColumn, Packing};
use super::probe::{Deliver, Wanted};
use super::{EquiJoin, Used, phase};
use crate::partition::phase::{PartitionPhase, Piece, Target};
use crate::partition::radix::Radix;
use crate::pipeline::{Context, Flow, Stored};
use crate::table::{Bytes, Table};

pub(crate) struct Rounds {
    packing: Packing,
    radix: Radix,
    build: Vec<Stored>,
}

impl Rounds {
    /// There are none if one will do. If that was in doubt, the flow has then been stored.
    pub(super) fn plan(join: &EquiJoin, context: &Context, flow: &mut Flow, used: &Used) -> Result<Option<Self>> {
        let most_row_bytes = 8 * (1 + used.read.iter().filter(|&&is_read| is_read).count());
        if join.round_bits(context, flow.table.rows(), most_row_bytes) == 0 {
            return Ok(None);
        }
        let keys = keys::bind(flow, join.keys_of(join.build))?;
        let packing = Packing::new(KeyColumn::all(flow, &keys), join, context.seed);
        let rows =
            packing.store(context, flow.clone().keeping_order(join.may_merge()), join.keys_of(join.build), used)?;
        context.needs_rows()?;
        let bits = join.round_bits(context, rows.rows() as u64, rows.widths().iter().sum());
        if bits == 0 {
            *flow = rows.scan().0;
            return Ok(None);
        }
        context.job.note("rounds", 1u64 << bits);
        let radix = Radix::spreading(context.seed, 8 * rows.widths()[0] as u32, bits);
        Ok(Some(Self { packing, radix, build: spill(context, &rows, radix)? }))
    }

    pub(super) fn probe(
        &self,
        join: &EquiJoin,
        context: &Context,
        flow: Flow,
        wanted: Wanted,
        deliver: Deliver,
    ) -> Result<()> {
        let (side, context) = (join.build.other(), &context.for_pipeline_of(phase::PARTITION).reseeded());
        let probes =
            self.packing.store(context, flow.keeping_order(false), join.keys_of(side), &wanted.used[side as usize])?;
        // Partitioning has shuffled the rows.
        let (join, used) = (&mut join.clone(), &wanted.used[join.build as usize]);
        (join.method.is_sorted, join.profiles) = Default::default();
        let building = &context.for_pipeline_of(phase::JOIN);
        self.build.iter().zip(spill(context, &probes, self.radix)?).try_for_each(|(build, probe)| {
            join.probe_whole(
                context,
                probe.scan().0,
                &join.build_whole(building, build.scan().0, used)?,
                wanted,
                deliver,
            )
        })
    }
}

/// The rows of each round.
fn spill(context: &Context, rows: &Stored, radix: Radix) -> Result<Vec<Stored>> {
    let rounds = 0..1 << radix.bits;
    if rows.rows() == 0 {
        return Ok(rounds.map(|_| rows.clone()).collect());
    }
    let (source, target) = (rows.source(0), Target::KeptColumns { headroom: u64::MAX });
    context.job.expect_host_bytes(source.rows() * source.row_bytes() as u64)?;
    let pieces = context.job.run(&PartitionPhase::new(&source, radix, target, context.core, context.tuning))?;
    let (bounds, chunks): (Vec<_>, Vec<_>) =
        pieces.into_iter().map(|Piece { bounds, columns }| (bounds, columns)).unzip();
    let all = rows.moved(chunks.into_iter().map(|columns| columns.into_iter().map(Bytes::from).collect()));
    let of_round = |round: usize| {
        let run = |(chunk, bounds): (_, &Buffer<u32>)| {
            let [start, end] = [round, round + 1].map(|at| bounds.as_slice().map(|bounds| u64::from(bounds[at])));
            Table::of_chunks(all.table.fields.clone(), vec![chunk]).slice(start?..end?)
        };
        let runs = all.table.chunks.iter().cloned().zip(&bounds).map(run).collect::<Result<Vec<_>>>()?;
        Table::concatenate(runs).map(|table| all.with_table(table))
    };
    rounds.map(of_round).collect()
}
