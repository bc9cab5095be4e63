//! The one error type of the runtime and the operators.

use bytesize::ByteSize;

use crate::memory::Memory;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// The request is valid, but this machine or these inputs rule it out.
    #[error("{cause}; {remedy}")]
    #[non_exhaustive]
    Unavailable { cause: String, remedy: String },
    /// An allocation does not fit the machine, or a pool's limit.
    #[error(
        "out of {memory} memory: {needed} bytes ({}) needed, {free} bytes ({}) free",
        ByteSize(*.needed), ByteSize(*.free)
    )]
    #[non_exhaustive]
    OutOfMemory { memory: Memory, needed: u64, free: u64 },
    /// The GPU budget cannot hold even the smallest morsel.
    #[error("a GPU budget of {budget} bytes is too small; the smallest that will do is {smallest} bytes")]
    #[non_exhaustive]
    BudgetTooSmall { budget: u64, smallest: u64 },
    /// An argument is wrong on any machine.
    #[error("{0}")]
    Invalid(String),
    /// An exact result does not fit its type.
    #[error("{0}")]
    Overflow(String),
    /// An expression has no value for some row, as in a division by zero.
    #[error("{0}")]
    Evaluation(String),
    /// A CUDA driver call failed.
    #[error("{call} failed: {cause}{}", if *.fault { FAULT_REMEDY } else { "" })]
    #[non_exhaustive]
    Cuda { call: String, cause: String, fault: bool },
    /// NVRTC rejected a kernel.
    #[error("could not compile {kernel}:\n{log}")]
    #[non_exhaustive]
    Compile { kernel: String, log: String, is_built_in: bool },
    /// A call to the operating system or hwloc failed.
    #[error("{call} failed: {cause}")]
    #[non_exhaustive]
    System { call: String, cause: String },
    /// A wait passed its bound.
    #[error("{0}")]
    TimedOut(String),
    /// The work was cancelled.
    #[error("cancelled")]
    Cancelled,
    /// A worker panicked with this message.
    #[error("a worker panicked: {0}")]
    Panicked(String),
}

const FAULT_REMEDY: &str = "; a kernel faulted, and the GPU is unusable until this process ends \
                            (set CROSSLANE_SYNC_LAUNCHES=1 to name the kernel)";

impl Error {
    /// An [`Error::Unavailable`].
    pub fn unavailable(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Unavailable { cause: cause.into(), remedy: remedy.into() }
    }

    /// An [`Error::OutOfMemory`].
    pub fn out_of_memory(memory: Memory, needed: u64, free: u64) -> Self {
        Self::OutOfMemory { memory, needed, free }
    }

    /// An [`Error::Panicked`], from what `catch_unwind` caught.
    pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Self::Panicked(text.unwrap_or("no message").to_owned())
    }

    pub(crate) fn system(call: impl Into<String>, cause: impl ToString) -> Self {
        Self::System { call: call.into(), cause: cause.to_string() }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
#[doc(hidden)]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)).into());
        }
    };
}
