//! Two sides that are partitioned alike. A morsel is a run of co-partitions, or part of one that
//! is too large.

use std::ops::{Range, RangeInclusive};

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Location, View};
use crosslane_runtime::schedule::{Morsel, Size, Worker};

use super::{Shapes, Sides};
use crate::partition::phase::Piece;
use crate::partition::radix::{Digits, Radix};

/// A partitioned chunk of packed rows.
#[derive(Clone, Copy)]
pub(crate) struct PackedChunk<'a> {
    bounds: &'a [u32],
    /// The same, for a GPU to copy.
    bounds_view: View<'a, u32>,
    rows: View<'a, u8>,
}

impl<'a> PackedChunk<'a> {
    fn new(piece: &'a Piece) -> Result<Self> {
        Ok(Self { bounds: piece.bounds.as_slice()?, bounds_view: piece.bounds.view(), rows: piece.columns[0].view() })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CoPartitions {
    pub(crate) partitions: Range<usize>,
    /// Among each side's rows in these partitions, taken chunk after chunk. Only a morsel of one
    /// partition has fewer than all of them.
    rows: Sides<Range<u64>>,
    pub(crate) is_whole: bool,
    location: Location,
}

impl CoPartitions {
    pub(crate) fn lengths(&self) -> Sides<u64> {
        self.rows.as_ref().map(|rows| rows.end - rows.start)
    }

    /// Matches add up over the parts of either side, but each part reads all of the other side.
    fn split(&self, size: Size) -> (Self, Vec<Self>) {
        let Sides { build, probe } = self.lengths();
        let is_build_split = build > probe;
        let (kept, split) = if is_build_split { (probe, build) } else { (build, probe) };
        let rows = size.target.max(4 * kept).min(size.limit);
        if build + probe <= rows || split <= 1 {
            return (self.clone(), Vec::new());
        }
        let taken = if kept <= rows / 2 { rows - kept } else { split / 2 }.max(1);
        let (mut first, mut second) =
            (Self { is_whole: false, ..self.clone() }, Self { is_whole: false, ..self.clone() });
        let (head, tail) = match is_build_split {
            true => (&mut first.rows.build, &mut second.rows.build),
            false => (&mut first.rows.probe, &mut second.rows.probe),
        };
        (head.end, tail.start) = (head.start + taken, head.start + taken);
        let (morsel, mut rest) = first.split(size);
        rest.push(second);
        (morsel, rest)
    }
}

impl Morsel for CoPartitions {
    fn rows(&self) -> u64 {
        self.lengths().into_iter().sum()
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        (self.partitions.start, self.rows.build.start, self.rows.probe.start)
    }
}

pub(crate) struct Partitions<'a> {
    pub(crate) chunks: Sides<Vec<PackedChunk<'a>>>,
    pub(crate) shapes: Shapes,
    pub(crate) radix: Radix,
    pub(crate) mean_build_rows: u64,
}

impl<'a> Partitions<'a> {
    pub(crate) fn new(pieces: &'a Sides<Vec<Piece>>, shapes: Shapes, radix: Radix) -> Result<Self> {
        let chunks: Sides<Vec<_>> = pieces.as_ref().try_map(|pieces| pieces.iter().map(PackedChunk::new).collect())?;
        let build_bytes: usize = chunks.build.iter().map(|chunk| chunk.rows.len()).sum();
        let mean_build_rows = (build_bytes / shapes.build.bytes() / radix.fanout()) as u64;
        Ok(Self { chunks, shapes, radix, mean_build_rows })
    }

    fn whole(&self, partitions: Range<usize>, location: Location) -> CoPartitions {
        let rows_in = |chunk: &PackedChunk| u64::from(chunk.bounds[partitions.end] - chunk.bounds[partitions.start]);
        let rows = self.chunks.as_ref().map(|chunks| 0..chunks.iter().map(rows_in).sum());
        CoPartitions { partitions, rows, is_whole: true, location }
    }

    /// A partition with more has a heavy key.
    pub(crate) fn usual_build_rows(&self) -> u64 {
        self.mean_build_rows * 3 / 2
    }

    /// A morsel's rows in each chunk.
    pub(crate) fn segments(&self, morsel: &CoPartitions) -> Sides<Vec<View<'a, u8>>> {
        self.chunks.as_ref().zip(self.shapes).zip(morsel.rows.as_ref()).map(|((chunks, shape), wanted)| {
            let mut passed = 0;
            let segment = |chunk: &PackedChunk<'a>| {
                let [begin, end] =
                    [morsel.partitions.start, morsel.partitions.end].map(|at| u64::from(chunk.bounds[at]));
                let byte = |row: u64| (begin + row.saturating_sub(passed)).min(end) as usize * shape.bytes();
                let segment = chunk.rows.slice(byte(wanted.start)..byte(wanted.end));
                passed += end - begin;
                segment
            };
            chunks.iter().map(segment).collect()
        })
    }

    /// Of the largest among these partitions.
    pub(crate) fn most_build_rows(&self, partitions: Range<usize>) -> u64 {
        let mut rows = vec![0; partitions.len()];
        for bounds in self.chunks.build.iter().map(|chunk| &chunk.bounds[partitions.start..=partitions.end]) {
            rows.iter_mut()
                .zip(bounds.iter().zip(&bounds[1..]))
                .for_each(|(rows, (start, end))| *rows += u64::from(end - start));
        }
        rows.into_iter().max().unwrap_or(0)
    }

    /// Whether any partition has more than so many rows on both sides.
    pub(crate) fn is_flooded(&self, most_rows: u64) -> bool {
        let mut ranges = vec![0..self.radix.fanout(); 1];
        while let Some(Range { start, end }) = ranges.pop() {
            if self.whole(start..end, Location::Host).lengths().into_iter().all(|rows| rows > most_rows) {
                if end - start == 1 {
                    return true;
                }
                ranges.extend([start..start.midpoint(end), start.midpoint(end)..end]);
            }
        }
        false
    }

    /// The bounds of a morsel's partitions in each chunk.
    pub(crate) fn bounds(&self, morsel: &CoPartitions) -> Sides<Vec<View<'a, u8>>> {
        let of_chunk = |chunk: &PackedChunk<'a>| {
            chunk.bounds_view.slice(morsel.partitions.start..morsel.partitions.end + 1).as_bytes()
        };
        self.chunks.as_ref().map(|chunks| chunks.iter().map(of_chunk).collect())
    }

    /// Cuts a morsel's [segments](Self::segments), once they are on the host, into those of each partition.
    pub(crate) fn for_each(
        &self,
        morsel: &CoPartitions,
        mut rest: Vec<Vec<&[u8]>>,
        mut visit: impl FnMut(Sides<&[&[u8]]>) -> Result<()>,
    ) -> Result<()> {
        let mut segments = Sides { build: Vec::new(), probe: Vec::new() };
        for partition in morsel.partitions.clone() {
            let sides = Sides { build: &mut segments.build, probe: &mut segments.probe }
                .zip(self.chunks.as_ref().zip(self.shapes));
            for ((segments, (chunks, shape)), rest) in sides.into_iter().zip(&mut rest) {
                segments.clear();
                segments.extend(rest.iter_mut().zip(chunks).map(|(rest, chunk)| {
                    let bytes = (chunk.bounds[partition + 1] - chunk.bounds[partition]) as usize * shape.bytes();
                    let (segment, later) = rest.split_at(bytes.min(rest.len()));
                    *rest = later;
                    segment
                }));
            }
            visit(segments.as_ref().map(Vec::as_slice))?;
        }
        Ok(())
    }

    pub(crate) fn work(&self) -> Vec<CoPartitions> {
        let mut locations = self.chunks.as_ref().into_iter().flatten().map(|chunk| chunk.rows.location());
        let shared = locations.next().filter(|&first| locations.all(|location| location == first));
        vec![self.whole(0..self.radix.fanout(), shared.unwrap_or(Location::Host))]
    }

    pub(crate) fn morsel_rows(work: &CoPartitions, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            Worker::Cpu { .. } => 1 << 16..=1 << 21,
            Worker::Gpu(gpu) if work.location == Location::Gpu(gpu.ordinal()) => u64::MAX..=u64::MAX,
            Worker::Gpu(_) => 1 << 22..=1 << 25,
        }
    }

    pub(crate) fn cut(&self, work: &CoPartitions, size: Size) -> Result<(CoPartitions, Vec<CoPartitions>)> {
        let Range { start, end } = work.partitions;
        if !work.is_whole {
            return Ok(work.split(size));
        }
        // The most partitions that stay within the size, and at least one.
        let mut taken = start + 1;
        for step in (0..=self.radix.bits).rev().map(|bit| 1 << bit) {
            if taken + step <= end
                && self.whole(start..taken + step, work.location).rows() <= size.target.min(size.limit)
            {
                taken += step;
            }
        }
        let (morsel, mut rest) = self.whole(start..taken, work.location).split(size);
        rest.extend((taken < end).then(|| self.whole(taken..end, work.location)));
        Ok((morsel, rest))
    }
}
