//! Orders the writer and the readers of each lent buffer across a scope's streams.

use std::cell::RefCell;

use super::{Event, Gpu, Stream};
use crate::{Result, require};

/// One operation's use of a lent buffer.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub(super) buffer: usize,
    pub(super) writes: bool,
}

/// The streams of a scope, and what each last did to each buffer.
pub(crate) struct Ledger {
    pub(super) gpu: Gpu,
    streams: RefCell<Vec<Stream>>,
    buffers: RefCell<Vec<Uses>>,
}

#[derive(Default)]
struct Uses {
    write: Option<Use>,
    /// Since that write, the last on each stream.
    reads: Vec<Use>,
    on_host: bool,
}

#[derive(Clone)]
struct Use {
    stream: usize,
    /// Left out while the scope has one stream, whose own order is enough.
    event: Option<Event>,
}

impl Uses {
    fn conflicts(&self, writes: bool) -> impl Iterator<Item = &Use> {
        self.write.iter().chain(self.reads.iter().filter(move |_| writes))
    }
}

impl Ledger {
    pub(crate) fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), streams: RefCell::default(), buffers: RefCell::default() }
    }

    pub(super) fn add_stream(&self, stream: &Stream) -> Result<usize> {
        require!(stream.context().handle() == self.gpu.context().handle(), "the stream belongs to another GPU");
        let mut streams = self.streams.borrow_mut();
        if let [only] = &streams[..] {
            let so_far = only.mark()?;
            for uses in self.buffers.borrow_mut().iter_mut() {
                uses.write.iter_mut().chain(&mut uses.reads).for_each(|past| past.event = Some(so_far.clone()));
            }
        }
        streams.push(stream.clone());
        Ok(streams.len() - 1)
    }

    pub(super) fn stream(&self, index: usize) -> Stream {
        self.streams.borrow()[index].clone()
    }

    pub(super) fn add_buffer(&self) -> usize {
        let mut buffers = self.buffers.borrow_mut();
        buffers.push(Uses::default());
        buffers.len() - 1
    }

    /// Queues an operation after the uses that it conflicts with, and notes its own.
    pub(super) fn ordered(
        &self,
        index: usize,
        accesses: impl Iterator<Item = Access> + Clone,
        operation: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        let (streams, mut buffers) = (self.streams.borrow(), self.buffers.borrow_mut());
        let stream = &streams[index];
        for Access { buffer, writes } in accesses.clone() {
            require!(!buffers[buffer].on_host, "a stream cannot use a buffer while `on_host` has it");
            let elsewhere = buffers[buffer].conflicts(writes).filter(|past| past.stream != index);
            elsewhere.filter_map(|past| past.event.as_ref()).try_for_each(|event| stream.after(event))?;
        }
        let queued = operation(stream);
        let event = (streams.len() > 1).then(|| stream.mark()).transpose();
        let this = Use { stream: index, event: event.clone().unwrap_or(None) };
        if event.is_err() {
            // With no event to wait for, later work is only safe once this work has ended.
            let _ = stream.wait();
        }
        for Access { buffer, writes } in accesses {
            let uses = &mut buffers[buffer];
            uses.reads.retain(|past| !writes && past.stream != index);
            if writes { uses.write = Some(this.clone()) } else { uses.reads.push(this.clone()) }
        }
        queued.and(event.map(drop))
    }

    /// Waits for every use of a buffer, and keeps streams from it while `work` runs.
    pub(super) fn on_host<R>(&self, buffer: usize, work: impl FnOnce() -> R) -> Result<R> {
        {
            let uses = &mut self.buffers.borrow_mut()[buffer];
            require!(!uses.on_host, "`on_host` already has this buffer");
            for past in uses.conflicts(true) {
                past.event.as_ref().map_or_else(|| self.stream(past.stream).wait(), Event::wait)?;
            }
            *uses = Uses { on_host: true, ..Uses::default() };
        }
        let result = work();
        self.buffers.borrow_mut()[buffer].on_host = false;
        Ok(result)
    }

    /// Waits for every stream, even after one has failed.
    pub(super) fn drain(&self) -> Result<()> {
        self.streams.borrow().iter().map(Stream::wait).fold(Ok(()), Result::and)
    }
}
