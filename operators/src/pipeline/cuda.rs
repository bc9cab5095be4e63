//! Generates a pipeline's CUDA source: a line for each instruction, which calls a primitive or a load.
//!
//! The source holds nothing that a user has written, other than the source of their own functions. Literals and
//! addresses are arguments, so a query with other constants finds its kernel compiled already.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::Error;
use crosslane_runtime::gpu::{Gpu, Kernel, Launchable};
use crosslane_runtime::schedule::GpuTask;

use super::memories::Memories;
use super::work::columns;
use super::{Sink, SinkKernel};
use crate::expression::{Call, Class, Compiled, Operation, Step};
use crate::kernel::{Hardware, Instance, Origin};
use crate::table::{Chunk, Encoding, Frame, Table, Type};

/// All the parameters of a kernel may have 4 KiB.
const MOST_ARGUMENTS: usize = 448;

/// More would take NVRTC many seconds.
const MOST_INSTRUCTIONS: usize = 1000;

/// Mirrors `Arguments` in kernels/src/device/pipeline.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Arguments([u64; MOST_ARGUMENTS]);

impl Arguments {
    pub(super) fn new<'a>(words: impl Iterator<Item = &'a u64>) -> Self {
        let mut arguments = Self::zeroed();
        arguments.0.iter_mut().zip(words).for_each(|(place, word)| *place = *word);
        arguments
    }
}

pub(super) struct Generator<'a> {
    pub(super) compiled: &'a Compiled,
    pub(super) memories: &'a Memories,
    pub(super) sink: &'a dyn Sink,
    /// By their GPU and their chunks' encodings. Writing and hashing a source takes longer than a small morsel does.
    kernels: Mutex<HashMap<(usize, Encodings), Kernel>>,
}

/// All that a kernel's source depends on in the columns of a chunk.
type Encodings = Vec<(Discriminant<Encoding>, usize, [bool; 2])>;

/// The words that an instruction takes among the arguments. [`Generator::arguments`] says what they are.
fn argument_words(operation: Operation, class: Class) -> usize {
    match operation {
        Operation::Literal(_) => class.bytes() / 8,
        Operation::Position => 1,
        Operation::Load(_) if class == Class::Wide => 3,
        Operation::Memory(_) | Operation::Load(_) | Operation::Validity(_) => 2,
        _ => 0,
    }
}

fn halves(number: i128) -> [u64; 2] {
    [number as u64, (number >> 64) as u64]
}

fn cuda_type(class: Class) -> &'static str {
    match class {
        Class::Narrow => "Word",
        Class::Wide => "i128",
        Class::Text => "Text",
    }
}

impl<'a> Generator<'a> {
    pub(super) fn new(compiled: &'a Compiled, memories: &'a Memories, sink: &'a dyn Sink) -> Self {
        Self { compiled, memories, sink, kernels: Mutex::default() }
    }

    /// The kernels for each GPU and for each way in which a table's chunks are encoded, or the reason why there are none.
    pub(super) fn instances<'g>(&self, table: &Table, gpus: &[&'g Gpu]) -> Result<Vec<(Instance, &'g Gpu)>, String> {
        let mut seen = HashSet::new();
        let chunks = table.chunks.iter().filter(|chunk| !gpus.is_empty() && seen.insert(self.encodings(chunk)));
        let instance = |chunk, gpu| Ok((self.instance(chunk, &self.sink.kernel(Hardware::of(gpu))?)?, gpu));
        chunks.flat_map(|chunk| gpus.iter().map(move |&gpu| instance(chunk, gpu))).collect()
    }

    pub(super) fn kernel(&self, chunk: &Chunk, gpu: &Gpu) -> crosslane_runtime::Result<Kernel> {
        let (key, known) =
            ((gpu.ordinal(), self.encodings(chunk)), || self.kernels.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(kernel) = known().get(&key) {
            return Ok(kernel.clone());
        }
        let instance = self.sink.kernel(Hardware::of(gpu)).and_then(|sink| self.instance(chunk, &sink));
        let kernel = instance.map_err(Error::Invalid)?.load(gpu)?;
        Ok(known().entry(key).or_insert(kernel).clone())
    }

    fn encodings(&self, chunk: &Chunk) -> Encodings {
        let encodings = columns(self.compiled, &self.compiled.steps).map(|column| &chunk.columns[column].encoding);
        let describe = |encoding: &Encoding| match *encoding {
            Encoding::Numbers(Frame { width, is_signed, base }, _) => {
                (discriminant(encoding), width, [is_signed, base == 0])
            }
            Encoding::Text { offset_width, .. } => (discriminant(encoding), offset_width, [false; 2]),
            _ => (discriminant(encoding), 0, [false; 2]),
        };
        encodings.map(describe).collect()
    }

    /// The kernel for a chunk whose columns are encoded as this one's are.
    fn instance(&self, chunk: &Chunk, sink: &SinkKernel) -> Result<Instance, String> {
        let Compiled { program, steps, outputs } = self.compiled;
        if steps.len() > MOST_INSTRUCTIONS {
            return Err(format!("it has more than {MOST_INSTRUCTIONS} instructions"));
        }
        let (mut functions, mut body, mut arguments) = (String::new(), String::new(), 0);
        for step in steps {
            let line = match *step {
                Step::Filter(condition) => format!("EACH rows.filter(i, {});", self.name(condition)),
                Step::Raise(fault) => format!("EACH rows.raise(i, {});", self.name(fault)),
                Step::Compute(index) => {
                    let instruction = &program.instructions[index];
                    let (value, of) =
                        (self.value(index, chunk, arguments, &mut functions)?, cuda_type(instruction.class));
                    arguments += argument_words(instruction.operation, instruction.class);
                    match instruction.is_uniform() {
                        true => format!("const {of} r{index} = {value};"),
                        false => format!("{of} r{index}[ITEMS]; EACH r{index}[i] = {value};"),
                    }
                }
            };
            writeln!(body, "    {line}").expect("a string has room");
        }
        if arguments + sink.addresses > MOST_ARGUMENTS {
            return Err(format!("its columns and literals take more than {MOST_ARGUMENTS} words"));
        }
        let words = outputs.iter().flat_map(|output| match (self.name(output.index), output.class) {
            (name, Class::Narrow) => vec![format!("{name}.bits")],
            (name, Class::Wide) => vec![format!("u64({name})"), format!("u64({name} >> 64)")],
            (name, Class::Text) => vec![format!("u64({name}.bytes)"), format!("{name}.length")],
        });
        let words =
            Vec::from_iter(words.enumerate().map(|(index, word)| format!("    EACH words[i][{index}] = {word};\n")));
        let drops_rows = steps.iter().any(|step| matches!(step, Step::Filter(_)));
        let source = format!(
            "#pragma once\n#include \"device/pipeline.cuh\"\n{functions}\nstruct Pipeline {{\n  \
             static constexpr u32 ITEMS = {}, WORDS = {}, ARGUMENTS = {arguments};\n  \
             static constexpr bool DROPS_ROWS = {drops_rows};\n  \
             __device__ __forceinline__ static void run(const Arguments& a, Rows<ITEMS>& rows, u64 (&words)[ITEMS][WORDS]) {{\n\
             {body}{}  }}\n}};\n",
            sink.items,
            words.len().max(1),
            words.concat(),
        );
        let origin = if functions.is_empty() { Origin::Generator } else { Origin::Both };
        Ok(Instance::new(sink.file, format_args!("Pipeline, {}", sink.template_arguments))
            .with_pipeline(source.into(), origin))
    }

    fn name(&self, register: usize) -> String {
        format!("r{register}{}", if self.compiled.program.instructions[register].is_uniform() { "" } else { "[i]" })
    }

    /// An instruction's value in row `i`. Its argument words begin `at` this one, and it may add a user's function.
    fn value(&self, index: usize, chunk: &Chunk, at: usize, functions: &mut String) -> Result<String, String> {
        let program = &self.compiled.program;
        let (instruction, next) = (&program.instructions[index], at + 1);
        let (operands, is_wide) =
            (Vec::from_iter(instruction.arguments.iter().map(|&it| self.name(it))), instruction.class == Class::Wide);
        let bit = format!("rows.load_bit(i, a.address<const u8>({at}), a.words[{next}])");
        Ok(match instruction.operation {
            Operation::Constant(number) if is_wide => {
                format!("wide({:#x}ull, {:#x}ull)", halves(number)[0], halves(number)[1])
            }
            Operation::Constant(number) => format!("{:#x}ull", number as u64),
            Operation::Literal(_) if is_wide => format!("a.wide_at({at})"),
            Operation::Literal(_) => format!("a.words[{at}]"),
            Operation::Memory(_) => format!("a.text_at({at})"),
            Operation::Position => format!("a.words[{at}] + rows.at(i)"),
            Operation::Validity(_) => bit,
            Operation::Load(column) => match chunk.columns[column].encoding {
                Encoding::Bits(_) => bit,
                Encoding::Records { .. } => format!("rows.load_record(i, a.address<const u8>({at}), a.words[{next}])"),
                Encoding::Text { offset_width, .. } => {
                    format!(
                        "rows.load_text(i, a.address<const u{}>({at}), a.address<const u8>({next}))",
                        8 * offset_width
                    )
                }
                Encoding::Numbers(Frame { width, is_signed, base }, _) => {
                    let stored = format!(
                        "rows.load(i, a.address<const {}{}>({at}))",
                        if is_signed { "i" } else { "u" },
                        8 * width
                    );
                    match (is_wide, base) {
                        (true, _) => format!("primitive::add_wide({stored}, a.wide_at({next}))"),
                        // Without a base, the compiler can see how few bits a narrow column has.
                        (false, 0) => format!("u64({stored})"),
                        (false, _) => format!("u64({stored}) + a.words[{next}]"),
                    }
                }
            },
            Operation::Apply(primitive) => {
                let (result, of) = (
                    format!("primitive::{}({})", primitive.cuda_name(), operands.join(", ")),
                    cuda_type(instruction.class),
                );
                if instruction.is_costly() { format!("rows.is_alive[i] ? {of}({result}) : {of}{{}}") } else { result }
            }
            Operation::Call(call) => {
                let Call { function, arguments } = &program.calls[call];
                let cuda = function.cuda().ok_or_else(|| format!("`{}` has no code for a GPU", function.name()))?;
                let source = &cuda.source;
                *functions +=
                    &format!("namespace user{call} {{\n#line 1 \"function.cu\"\n{source}\n#line 1 \"user.cuh\"\n}}\n");
                let of = |data_type: &Type| if data_type.is_float() { "double" } else { "i64" };
                let values = operands[1..].iter().step_by(2).zip(arguments);
                let values =
                    Vec::from_iter(values.map(|(name, (field, _))| format!("{}({name})", of(&field.data_type))));
                let result = format!("{}(user{call}::{}({}))", of(function.result()), cuda.name, values.join(", "));
                format!("rows.is_alive[i] && bool({}) ? Word({result}) : Word{{}}", operands[0])
            }
            // A function that a GPU can run is null only where its arguments are.
            Operation::CallValidity => "true".to_owned(),
        })
    }

    /// The argument words for these rows of a chunk, the first of which has this position in its table.
    pub(super) fn arguments(
        &self,
        chunk: &Chunk,
        rows: &Range<usize>,
        first_position: usize,
        task: &GpuTask,
    ) -> Vec<u64> {
        let mut inputs = task.inputs.iter().map(Launchable::address);
        let (mut input, mut words) = (|| inputs.next().unwrap_or(0), Vec::new());
        for (_, instruction) in self.compiled.instructions() {
            let own = match instruction.operation {
                Operation::Literal(number) => halves(number).to_vec(),
                Operation::Position => vec![first_position as u64],
                Operation::Memory(memory) => {
                    let (block, bytes) = &self.memories.places[memory];
                    vec![task.shared[*block].address() + bytes.start as u64, bytes.len() as u64]
                }
                Operation::Validity(column) => chunk.columns[column]
                    .validity
                    .as_ref()
                    .map_or(vec![0, 0], |bits| vec![input(), bits.locate(rows).1 as u64]),
                Operation::Load(column) => match &chunk.columns[column].encoding {
                    Encoding::Bits(bits) => vec![input(), bits.locate(rows).1 as u64],
                    Encoding::Records { width, .. } => vec![input(), *width as u64],
                    Encoding::Text { .. } => vec![input(), input()],
                    Encoding::Numbers(frame, _) => [&[input()][..], &halves(frame.base)].concat(),
                },
                _ => Vec::new(),
            };
            words.extend(&own[..argument_words(instruction.operation, instruction.class)]);
        }
        words
    }
}

/// A pipeline into this sink, for the test that compiles every kernel. It reads every encoding and applies the given
/// primitives, and its outputs have these classes.
#[cfg(test)]
pub(crate) fn sample_instance(
    sink: &SinkKernel,
    primitives: &[crate::expression::Primitive],
    outputs: &[Class],
) -> Instance {
    use crate::table::{Bounds, Column};
    let columns = [
        Column::nullable([Some(-3i16), None]),
        Column::new([i128::MIN, 0]),
        Column::new(["a", ""]),
        Column::new([true; 2]),
    ];
    let mut flow = super::Flow::scan(Table::new(columns.map(|column| ("sample", column))).unwrap());
    let (mut latest, program) = ([0, 1, 2].map(|column| flow.columns[column].data), &mut flow.program);
    let passes = program.and(flow.columns[0].valid, flow.columns[3].data);
    program.filter(passes, latest[0]);
    for &primitive in primitives {
        let arguments = Vec::from_iter(primitive.parameters().iter().map(|&class| latest[class as usize]));
        let result = program.apply(primitive, &arguments, Bounds::I64);
        // Each result is used, so that no primitive is left out.
        latest[result.class as usize] = result;
        program.filter(
            if result.class == Class::Narrow { Register { bounds: Bounds::U64, ..result } } else { Register::ONE },
            Register::ZERO,
        );
    }
    use crate::expression::Register;
    let compiled = flow.program.compile(outputs.iter().map(|&class| latest[class as usize]).collect(), Register::ZERO);
    let (memories, any_sink) = (Memories::of(&compiled), super::marks::Marking { count: 0 });
    Generator::new(&compiled, &memories, &any_sink).instance(&flow.table.chunks[0], sink).unwrap()
}
