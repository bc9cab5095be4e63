//! Tables that are read as a query needs them, and that may be larger than the host's memory.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crosslane_runtime::memory::{Memory, Placement};
use crosslane_runtime::schedule::Job;
use crosslane_runtime::{Error, Result, require};
use rayon::prelude::*;

use super::{Field, Node, Operator, Storage, Table};
use crate::pipeline::Context;

/// Larger portions would hide no more of a pipeline's fixed costs.
const MOST_PORTION_BYTES: u64 = 512 << 20;

/// A table whose rows are read a piece at a time, such as the row groups of a file.
///
/// A query reads many pieces at once, and the next ones while it computes. It holds no more of them than that, so its
/// memory goes to what its joins, groupings and sorts keep, and to its result. Each run reads the pieces anew.
///
/// ```
/// use crosslane_operators::query::{Aggregate, Column, Field, LazyTable, Piece, Query, Table, Type, column};
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
///
/// let pieces = [Piece::new(1000, 8000); 50];
/// let read = |piece| Table::new([("n", Column::new(vec![piece as i64; 1000]))]);
/// let numbers = LazyTable::new([Field::new("n", Type::Int64)], pieces, read).portion_bytes(64_000);
/// let total = Query::scan_lazily(&numbers).aggregate([("sum", Aggregate::sum(column("n")))])?;
/// assert_eq!(total.run(&Runtime::new()?, &Execution::default())?.value.to_vec("sum")?, [Some(1_225_000i64)]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Clone)]
pub struct LazyTable {
    /// It has no rows, unless a run has read some for their statistics.
    pub(super) sample: Table,
    pieces: Arc<[Piece]>,
    /// Each gives some of a piece's columns.
    readers: Vec<Reader>,
    portion_bytes: u64,
}

type Reader = Arc<dyn Fn(usize) -> Result<Table> + Send + Sync>;

/// The size of a piece of a [`LazyTable`].
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    rows: u64,
    bytes: u64,
}

impl Piece {
    /// One of about so many rows, which take about so many bytes once they are read.
    pub fn new(rows: u64, bytes: u64) -> Self {
        Self { rows, bytes }
    }
}

impl LazyTable {
    /// `read` gives the piece at an index, as a table with columns of these types. Several threads call it at once.
    pub fn new(
        fields: impl IntoIterator<Item = Field>,
        pieces: impl IntoIterator<Item = Piece>,
        read: impl Fn(usize) -> Result<Table> + Send + Sync + 'static,
    ) -> Self {
        let (sample, pieces) = (Table::empty(fields), pieces.into_iter().collect());
        Self { sample, pieces, readers: vec![Arc::new(read)], portion_bytes: MOST_PORTION_BYTES }
    }

    /// The columns of some lazy tables side by side. Their pieces must have the same rows, in chunks of the same sizes.
    ///
    /// A query makes each table's piece compact as soon as that is read. So where columns can be read one by one, a table
    /// for each keeps the work within a core's cache.
    pub fn zip(tables: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut tables = tables.into_iter();
        let first = tables.next().ok_or_else(|| Error::Invalid("there are no tables to zip".to_owned()))?;
        tables.try_fold(first, |all, next| {
            let [own, other] = [&all, &next].map(|table| table.pieces.iter());
            let are_alike = own.clone().map(|piece| piece.rows).eq(other.clone().map(|piece| piece.rows));
            require!(are_alike, "the tables to zip have pieces of different sizes");
            Ok(Self {
                pieces: own.zip(other).map(|(own, other)| Piece::new(own.rows, own.bytes + other.bytes)).collect(),
                sample: Table::zip([all.sample, next.sample])?,
                readers: [all.readers, next.readers].concat(),
                portion_bytes: all.portion_bytes.min(next.portion_bytes),
            })
        })
    }

    /// Lowers the bytes that are read at once, from 512 MiB or a twelfth of the host's free memory. A portion has at least
    /// one piece, and a query holds up to four times as much.
    pub fn portion_bytes(self, bytes: u64) -> Self {
        Self { portion_bytes: self.portion_bytes.min(bytes), ..self }
    }

    pub(super) fn rows(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.rows).sum()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.bytes).sum()
    }

    pub(super) fn most_bytes_at_once(&self, job: &Job) -> u64 {
        /// Asking the system takes longer than reading less does.
        const ALWAYS_FREE: u64 = 1 << 20;
        let room = if self.bytes() <= ALWAYS_FREE { ALWAYS_FREE } else { job.runtime().free_host_memory() / 12 };
        self.portion_bytes.min(room)
    }

    /// Gives each portion of about so many bytes to `each`, with whether it is the last. There is at least one.
    /// For a reader that may stop early, the first has one piece and they grow from there.
    pub(super) fn for_portions(
        &self,
        job: &Job,
        bytes: u64,
        may_stop: bool,
        mut each: impl FnMut(Table, bool) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let following = |start: usize| {
            let totals =
                self.pieces[start..].iter().scan(0, |total, it| Some(std::mem::replace(total, *total + it.bytes)));
            let most_pieces = if may_stop { 1 + 7 * start } else { usize::MAX };
            start..start + totals.take_while(|&before| before < bytes.max(1)).take(most_pieces).count()
        };
        let (mut end, mut portion) = (following(0).end, self.portion(job, following(0))?);
        while end < self.pieces.len() {
            let (pieces, mut next) = (following(end), None);
            end = pieces.end;
            let flow = rayon::in_place_scope(|scope| {
                scope.spawn(|_| next = Some(self.portion(job, pieces)));
                each(portion, false)
            });
            if flow?.is_break() {
                return Ok(());
            }
            portion = next.expect("the scope has waited for it")?;
        }
        each(portion, true).map(drop)
    }

    /// For GPUs it is encoded into pinned memory, which costs the CPUs less than staging its plain columns would.
    fn portion(&self, job: &Job, pieces: Range<usize>) -> Result<Table> {
        const FEWEST_SENT_ROWS: u64 = 1 << 16;
        let table = self.read(job, pieces.collect())?;
        match job.gpus(Context::PHASE).next().filter(|_| table.rows() >= FEWEST_SENT_ROWS) {
            Some((gpu, _)) => table.store(job.runtime(), &Storage::new(Placement::pinned().gpu(gpu.ordinal()))),
            None => Ok(table),
        }
    }

    fn read(&self, job: &Job, pieces: Vec<usize>) -> Result<Table> {
        // What a reader allocates comes from no pool that could refuse it, and it has buffers of its own beside the rows.
        let needed = 3 * pieces.iter().map(|&piece| self.pieces[piece].bytes).sum::<u64>();
        if let Some(free) = (needed > 4 << 20).then(|| job.runtime().free_host_memory()).filter(|&free| free < needed) {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free));
        }
        let read = |piece| {
            if job.is_cancelled() {
                return Err(Error::Cancelled);
            }
            // While they are in the cache, this costs less than the pages for a whole portion of wide numbers would.
            let columns = self.readers.par_iter().map(|read| read(piece)?.narrowed(job.runtime()));
            let table = Table::zip(columns.collect::<Result<Vec<_>>>()?)?;
            let [own, declared] = [&table, &self.sample].map(|it| it.fields.iter().map(Field::data_type));
            require!(own.eq(declared), "piece {piece} of a lazy table has other columns than the table");
            Ok(table)
        };
        let tables: Vec<_> = pieces.into_par_iter().map(read).collect::<Result<_>>()?;
        Table::concatenate([Table::empty(self.sample.fields.iter().cloned())].into_iter().chain(tables))
    }
}

impl std::fmt::Debug for LazyTable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("LazyTable").field("fields", &self.sample.fields).field("rows", &self.rows()).finish()
    }
}

/// The same query with each lazy table that is only one portion read. If it has joins to order, each of the others gets
/// its first and last piece as a sample, which shows the range of a sorted column too.
pub(super) fn open(job: &Job, root: &Arc<Node>) -> Result<Arc<Node>> {
    fn open(
        job: &Job,
        node: &Arc<Node>,
        samples: bool,
        done: &mut HashMap<*const Node, Arc<Node>>,
    ) -> Result<Arc<Node>> {
        if let Some(opened) = done.get(&Arc::as_ptr(node)).or(Some(node).filter(|node| !node.is_lazy)) {
            return Ok(opened.clone());
        }
        let operator = match &node.operator {
            Operator::Lazy(table) if table.pieces.len() <= 1 || table.bytes() <= table.most_bytes_at_once(job) => {
                Operator::Scan(table.portion(job, 0..table.pieces.len())?)
            }
            Operator::Lazy(table) if samples => {
                let sample = table.read(job, vec![0, table.pieces.len() - 1])?;
                Operator::Lazy(LazyTable { sample, ..table.clone() })
            }
            other => other.clone(),
        };
        let inputs = node.inputs.iter().map(|input| open(job, input, samples, done)).collect::<Result<_>>()?;
        Ok(done.entry(Arc::as_ptr(node)).or_insert(Node::new(operator, inputs, node.fields.clone())).clone())
    }
    open(job, root, !root.is_simple, &mut HashMap::new())
}
