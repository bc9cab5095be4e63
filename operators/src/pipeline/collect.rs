//! The sink that writes a pipeline's rows as columns.

use crosslane_kernels::{COLLECT_ROWS, COPY_TEXT};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::{Destination, Finished, GpuTask, Needs, Progress, Worker};

use super::{Context, Flow, Launch, Rows, Sink, SinkKernel, SinkMemory, Slice, scan};
use crate::expression::{Class, Operation, Register};
use crate::gpu::{Launcher, STATUS_BYTES};
use crate::kernel::{Hardware, Instance, list};
use crate::row::with_type;
use crate::scratch::Layout;
use crate::table::{Bits, Bytes, Chunk, Column, Encoding, Frame, Table, Type, typed, typed_mut};

const THREADS: usize = 256;
const TEXT_THREADS: usize = 512;

/// A register, and how to store it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Output {
    /// In so many bytes, unless the table has it already in some frame.
    Numbers(Register, usize),
    /// In exactly so many bytes, and with no base, as a sort's keys must be.
    Words(Register, usize),
    Bits(Register),
    Text(Register),
}

impl Output {
    pub(super) fn register(self) -> Register {
        let (Self::Numbers(register, _) | Self::Words(register, _) | Self::Bits(register) | Self::Text(register)) =
            self;
        register
    }

    /// For each row.
    fn least_bytes(&self) -> u64 {
        match *self {
            Self::Numbers(_, width) | Self::Words(_, width) => width as u64,
            Self::Bits(_) => 0,
            Self::Text(text) => 8 + text.bounds.min as u64,
        }
    }

    /// The chunks of the table that hold it already, if all of them store it alike.
    fn shared(self, flow: &Flow) -> Option<Vec<Column>> {
        let chunks = match flow.program.operation(self.register()) {
            _ if flow.program.has_filter() => return None,
            Operation::Load(column) => {
                Vec::from_iter(flow.table.column(column).map(|chunk| Column { validity: None, ..chunk.clone() }))
            }
            Operation::Validity(column) if matches!(self, Self::Bits(_)) => {
                let bits = |chunk: &Column| Some(self.column(chunk.rows, Encoding::Bits(chunk.validity.clone()?)));
                flow.table.column(column).map(bits).collect::<Option<_>>()?
            }
            _ => return None,
        };
        let is_fit = |chunk: &Column| match (self, &chunk.encoding, &chunks[0].encoding) {
            (Self::Numbers(..), Encoding::Numbers(frame, _), Encoding::Numbers(first, _)) => frame == first,
            (Self::Words(_, width), Encoding::Numbers(frame, _), _) => (frame.width, frame.base) == (width, 0),
            (Self::Bits(_), encoding, _) => matches!(encoding, Encoding::Bits(_)),
            (output, ..) => matches!(output, Self::Text(_)),
        };
        chunks.iter().all(is_fit).then_some(chunks)
    }

    fn column(self, rows: usize, encoding: Encoding) -> Column {
        let data_type = if matches!(self, Self::Text(_)) { Type::Bytes } else { Type::UInt64 };
        Column::bounded(data_type, rows, encoding, self.register().bounds)
    }
}

/// Runs a flow's program, and gives chunks with a column for each output. It is an error if a row has a `fault`.
pub(crate) fn collect(context: &Context, flow: &Flow, outputs: &[Output], fault: Register) -> Result<Vec<Chunk>> {
    let shared = Vec::from_iter(outputs.iter().map(|output| output.shared(flow)));
    let written =
        Vec::from_iter(outputs.iter().zip(&shared).filter(|(_, shared)| shared.is_none()).map(|(output, _)| *output));
    let assemble = |chunk: usize, rows: std::ops::Range<usize>, pages: Vec<Bytes>| {
        let mut pages = pages.into_iter();
        let mut page = || pages.next().expect("each output that is written has its pages");
        let column = |(output, shared): (&Output, &Option<Vec<Column>>)| {
            let encoding = match (*output, shared) {
                (_, Some(chunks)) => {
                    let column = chunks[chunk].slice(rows.clone())?;
                    return Ok(Column {
                        statistics: crate::table::Statistics { nulls: 0, ..column.statistics },
                        ..column
                    });
                }
                (Output::Numbers(register, width) | Output::Words(register, width), _) => {
                    Encoding::Numbers(Frame::plain(width, register.bounds), page())
                }
                (Output::Bits(_), _) => Encoding::Bits(Bits { bytes: page(), first: 0 }),
                (Output::Text(_), _) => Encoding::Text { offset_width: 8, offsets: page(), heap: page() },
            };
            Ok(output.column(rows.len(), encoding))
        };
        Ok(Chunk { rows: rows.len(), columns: outputs.iter().zip(&shared).map(column).collect::<Result<_>>()? })
    };
    let Table { chunks, .. } = &flow.table;
    if written.is_empty() && !flow.program.has_filter() && !flow.program.may_fail() && fault.is(Register::ZERO) {
        return chunks.iter().enumerate().map(|(index, chunk)| assemble(index, 0..chunk.rows, Vec::new())).collect();
    }

    let mut program = flow.program.clone();
    let stored = |output: &Output| match *output {
        Output::Numbers(register, width) => {
            program.in_class(register, if width == 16 { Class::Wide } else { Class::Narrow })
        }
        other => other.register(),
    };
    let registers = written.iter().map(stored).collect();
    if !program.has_filter() && !context.is_dry {
        let row_bytes = written.iter().map(Output::least_bytes).sum::<u64>();
        context.job.expect_bytes(flow.table.rows().saturating_mul(row_bytes), context.home).or_else(|error| {
            // What a GPU has no room for is spilled.
            context.job.expect_host_bytes(flow.table.rows().saturating_mul(row_bytes)).map_err(|_| error)
        })?;
    }
    let context = &context.giving(flow.table.rows());
    let sink = Collect { outputs: &written, destination: context.destination(), keeps_order: flow.keeps_order };
    let finished = scan(context, flow, &program.compile(registers, fault), &sink)?;
    if context.is_dry {
        let most = context.stand_in_rows(flow.table.rows());
        let zeros = Bytes::from(vec![0u128; most + 1]);
        let stand_in = |(index, chunk): (usize, &Chunk)| {
            assemble(index, 0..chunk.rows.min(most), vec![zeros.clone(); written.len() + sink.texts()])
        };
        return chunks.iter().enumerate().map(stand_in).collect();
    }
    let chunk = |Finished { morsel: Slice { range, .. }, outputs, pages, .. }: Finished<Slice>| {
        let counts = &typed::<u64>(outputs[0].as_slice()?)[1..];
        // A morsel that is to be resumed has kept nothing.
        let is_kept = counts[0] > 0 && pages.first().is_none_or(|page| !page.is_empty());
        let (rows, pages) =
            (range.rows.start..range.rows.start + counts[0] as usize, pages.into_iter().map(Bytes::from));
        is_kept.then(|| assemble(range.chunk, rows, pages.collect())).transpose()
    };
    finished.into_iter().map(chunk).filter_map(Result::transpose).collect()
}

/// Its counts are the rows, and then the bytes of each text. A text has a page of offsets and a page for its heap.
struct Collect<'a> {
    outputs: &'a [Output],
    destination: Destination,
    keeps_order: bool,
}

impl Collect<'_> {
    fn texts(&self) -> usize {
        self.outputs.iter().filter(|output| matches!(output, Output::Text(_))).count()
    }

    /// The rows that each thread takes, so that their words fit its registers.
    fn items(&self) -> usize {
        (16 / (self.outputs.len() + self.texts()).max(1)).clamp(1, 8)
    }

    fn tiles(&self, rows: usize) -> usize {
        rows.div_ceil(THREADS * self.items())
    }

    /// The tiles that look back to those before them.
    fn statuses(&self, rows: usize) -> usize {
        if self.keeps_order { self.tiles(rows) } else { 0 }
    }
}

impl Sink for Collect<'_> {
    fn counts(&self) -> usize {
        1 + self.texts()
    }

    fn handover_bytes(&self) -> f64 {
        self.outputs.iter().map(Output::least_bytes).sum::<u64>() as f64
    }

    /// The morsel's `room` is the bytes that a row needs in the largest heap.
    fn needs<'a>(&self, needs: Needs<'a>, morsel: &Slice, worker: Worker, text_bytes: usize) -> Needs<'a> {
        /// For the text of literals and dictionaries, until a morsel has shown how long that is.
        const USUAL_BYTES: usize = 32;
        /// A few long texts should not cost a second try.
        const FEWEST_BYTES: usize = 32 << 10;
        let rows = morsel.range.rows.len();
        let page = |needs: Needs<'a>, bytes| needs.page(bytes, self.destination.clone());
        let needs = self.outputs.iter().fold(needs, |needs, output| match *output {
            Output::Numbers(_, width) | Output::Words(_, width) => page(needs, rows * width),
            Output::Bits(_) => page(needs, 4 * rows.div_ceil(32)),
            Output::Text(register) => {
                let most =
                    usize::try_from(register.bounds.max).map_or(usize::MAX, |longest| longest.saturating_mul(rows));
                let likely = text_bytes + rows * morsel.room.max(USUAL_BYTES);
                page(page(needs, 8 * (rows + 1)), most.min(likely.max(FEWEST_BYTES)))
            }
        });
        let of_texts = [16 * rows, rows.div_ceil(TEXT_THREADS) * STATUS_BYTES].repeat(self.texts());
        let on_gpu = Layout::total(of_texts.into_iter().chain([self.statuses(rows) * STATUS_BYTES]));
        needs.scratch(if matches!(worker, Worker::Gpu(_)) { on_gpu } else { 0 })
    }

    fn run(&self, mut rows: Rows, SinkMemory { counts, mut pages, .. }: SinkMemory) -> Result<()> {
        let (written, text_bytes) = counts.split_at_mut(1);
        while let Some(count) = rows.next_vector()? {
            let (start, mut pages, mut text_bytes) = (written[0] as usize, pages.iter_mut(), text_bytes.iter_mut());
            let mut page = || pages.next().expect("each output has its pages");
            for (index, output) in self.outputs.iter().enumerate() {
                match *output {
                    Output::Numbers(_, 16) => {
                        typed_mut::<i128>(page())[start..][..count].copy_from_slice(rows.output(index))
                    }
                    Output::Numbers(_, width) | Output::Words(_, width) => with_type!(T = width, {
                        let column = typed_mut::<T>(page())[start..].iter_mut();
                        column.zip(rows.output::<i64>(index)).for_each(|(place, &number)| *place = number as T);
                    }, 1 => u8, 2 => u16, 4 => u32, _ => u64),
                    Output::Bits(_) => {
                        let bytes = page();
                        for (row, &bit) in (start..).zip(rows.output::<u64>(index)) {
                            bytes[row / 8] = bytes[row / 8] & !(0xff << (row % 8)) | u8::from(bit != 0) << (row % 8);
                        }
                    }
                    Output::Text(_) => {
                        let (offsets, heap, end) =
                            (typed_mut::<u64>(page()), page(), text_bytes.next().expect("it has a count"));
                        offsets[0] = 0;
                        for (offset, text) in offsets[start + 1..].iter_mut().zip(rows.texts(index)) {
                            let place = heap.get_mut(*end as usize..*end as usize + text.len());
                            place.into_iter().for_each(|place| place.copy_from_slice(text));
                            *end += text.len() as u64;
                            *offset = *end;
                        }
                    }
                }
            }
            written[0] += count as u64;
        }
        Ok(())
    }

    fn kernel(&self, _: Hardware) -> Result<SinkKernel, String> {
        let widths = self.outputs.iter().map(|output| match output {
            Output::Numbers(_, width) | Output::Words(_, width) => *width,
            Output::Bits(_) => 0,
            Output::Text(_) => 16,
        });
        let template_arguments = format!("{}, {}, {THREADS}", list(widths), self.keeps_order);
        Ok(SinkKernel { file: COLLECT_ROWS, template_arguments, items: self.items(), addresses: self.outputs.len() })
    }

    /// The pipeline's kernel only notes where each text is. Another then copies the bytes.
    fn queue<'s>(&self, morsel: &Slice, task: &GpuTask<'s>, launch: Launch<'_, 's>) -> Result<()> {
        let (rows, summary) = (morsel.range.rows.len(), task.outputs[0].address());
        let mut launcher = Launcher::on(task.queue, task.scratch);
        let (mut addresses, mut texts, mut pages) = (Vec::new(), Vec::new(), task.pages.iter());
        let mut page = || *pages.next().expect("each output has its pages");
        for output in self.outputs {
            let first = page();
            addresses.push(match output {
                Output::Numbers(..) | Output::Words(..) => first.address(),
                Output::Bits(_) => task.queue.fill(&first.cast()?, u32::MAX).map(|()| first.address())?,
                Output::Text(_) => launcher.scratch(16 * rows).inspect(|&noted| texts.push((noted, first, page())))?,
            });
        }
        let statuses = launcher.statuses(self.statuses(rows))?;
        launch(Grid::new(self.tiles(rows), THREADS), &addresses, &[&statuses])?;
        for ((noted, offsets, heap), needed) in texts.into_iter().zip((summary + 16..).step_by(8)) {
            let tiles = rows.div_ceil(TEXT_THREADS);
            let (statuses, count, room) = (launcher.statuses(tiles)?, summary + 8, heap.len() as u64);
            let grid = Grid::new(tiles, TEXT_THREADS);
            // SAFETY: it gets the texts that the pipeline has counted, their offsets, and the size of their heap.
            unsafe {
                launcher.launch(copy_text(), grid, &[&noted, &count, &statuses, &offsets, &heap, &room, &needed])
            }?;
        }
        Ok(())
    }

    fn progress(&self, morsel: &Slice, counts: &[u64], pages: &[usize]) -> Progress<Slice> {
        let (rows, mut text_bytes) = (counts[0] as usize, counts[1..].iter().map(|&bytes| bytes as usize));
        let filled = self.outputs.iter().flat_map(|output| match output {
            Output::Numbers(_, width) | Output::Words(_, width) => vec![rows * width],
            Output::Bits(_) => vec![rows.div_ceil(8)],
            Output::Text(_) => vec![8 * (rows + 1), text_bytes.next().unwrap_or(0)],
        });
        let filled = Vec::from_iter(filled);
        if filled.iter().zip(pages).all(|(filled, room)| filled <= room) {
            return Progress::filled(filled);
        }
        let room = counts[1..].iter().max().map_or(0, |&bytes| (bytes as usize).div_ceil(morsel.range.rows.len()));
        Progress::filled(vec![0; pages.len()]).resume(Slice { room, ..morsel.clone() })
    }
}

fn copy_text() -> Instance {
    Instance::new(COPY_TEXT, format_args!("{TEXT_THREADS}"))
}

#[cfg(test)]
pub(crate) fn instances(hardware: Hardware) -> Vec<Instance> {
    let register = Register::ZERO;
    let outputs =
        [Output::Bits(register), Output::Numbers(register, 2), Output::Numbers(register, 16), Output::Text(register)];
    let kernel =
        Collect { outputs: &outputs, destination: Destination::Host, keeps_order: true }.kernel(hardware).unwrap();
    let classes = [Class::Narrow, Class::Narrow, Class::Wide, Class::Text];
    vec![
        copy_text(),
        super::sample_instance(&super::marks::kernel(), &[], &[Class::Narrow]),
        super::sample_instance(&SinkKernel { items: 1, ..kernel }, crate::expression::Primitive::ALL, &classes),
    ]
}
