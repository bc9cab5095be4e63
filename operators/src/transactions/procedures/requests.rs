//! Calls of procedures, and what comes of them.

use std::marker::PhantomData;
use std::sync::Arc;

use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Result, Runtime, require};

use super::Procedures;
use crate::Value;
use crate::gpu::MOST_ROWS;
use crate::transactions::work::Status;

/// Names one of some [`Procedures`], which takes an `A` and gives an `O`.
#[derive(Clone, Copy, Debug)]
pub struct Procedure<A, O> {
    pub(super) set: u64,
    pub(super) number: u8,
    pub(super) types: PhantomData<fn(A) -> O>,
}

/// One call of a procedure.
#[derive(Clone, Debug)]
pub struct Request {
    set: u64,
    procedure: u8,
    arguments: Box<[u8]>,
}

/// A batch of requests, in the order in which they should run.
#[derive(Debug)]
pub struct Requests {
    pub(super) set: u64,
    pub(super) request_bytes: usize,
    pub(super) bytes: Buffer<u8>,
    /// The number of each one's procedure.
    pub(super) procedures: Arc<[u8]>,
}

/// The transactions that finished in one epoch, by committing or by aborting.
#[derive(Debug)]
pub struct Finished {
    pub(super) set: u64,
    pub(super) batch: usize,
    /// This and the next three have an element for each request of the batch.
    pub(super) procedures: Arc<[u8]>,
    pub(super) statuses: Vec<Status>,
    pub(super) replies: Buffer<u8>,
    pub(super) reasons: Buffer<u8>,
}

impl<A: Value, O> Procedure<A, O> {
    /// With these arguments.
    pub fn call(&self, arguments: A) -> Request {
        Request { set: self.set, procedure: self.number, arguments: bytemuck::bytes_of(&arguments).into() }
    }
}

impl Requests {
    /// Of these procedures, all of which must have been added. It is in pageable memory.
    pub fn new(procedures: &Procedures, requests: impl IntoIterator<Item = Request>) -> Result<Self> {
        let (request_bytes, mut bytes, mut numbers) = (procedures.request_bytes(), Vec::new(), Vec::new());
        for Request { set, procedure, arguments } in requests {
            require!(set == procedures.id, "request {} calls a procedure of another set", numbers.len());
            require!(numbers.len() < MOST_ROWS, "a batch has at most {MOST_ROWS} requests");
            numbers.push(procedure);
            bytes.extend(arguments);
            bytes.resize(numbers.len() * request_bytes - 1, 0);
            bytes.push(procedure);
        }
        Ok(Self { set: procedures.id, request_bytes, bytes: bytes.into(), procedures: numbers.into() })
    }

    /// The number of requests.
    pub fn len(&self) -> usize {
        self.procedures.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.procedures.is_empty()
    }

    /// A copy in other memory.
    pub fn copy_to(&self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        let mut bytes = runtime.buffer(self.bytes.len(), placement)?;
        bytes.write(0, &self.bytes)?;
        Ok(Self { bytes, procedures: self.procedures.clone(), ..*self })
    }
}

impl Finished {
    /// The number of the batch that they belong to.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Their places in that batch, in serial order.
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        (0..self.statuses.len()).filter(|&number| matches!(self.statuses[number], Status::ABORTED | Status::COMMITTED))
    }

    /// How many of the batch's transactions are left for a later epoch.
    pub fn deferred(&self) -> usize {
        self.statuses.iter().filter(|&&status| status == Status::DEFERRED).count()
    }

    /// Copies those of one procedure to the host: each one's place in the batch, with its output or the reason of its abort.
    pub fn outcomes<A, O: Value>(&self, procedure: Procedure<A, O>) -> Result<Vec<(usize, Result<O, u8>)>> {
        require!(procedure.set == self.set, "the procedure belongs to another set");
        let (replies, reasons) = (self.replies.to_vec()?, self.reasons.to_vec()?);
        let reply = |number: usize| &replies[number * (replies.len() / reasons.len())..][..size_of::<O>()];
        let outcome = |number: usize| match self.statuses[number] {
            Status::COMMITTED => (number, Ok(bytemuck::pod_read_unaligned(reply(number)))),
            _ => (number, Err(reasons[number])),
        };
        Ok(self.numbers().filter(|&number| self.procedures[number] == procedure.number).map(outcome).collect())
    }
}
