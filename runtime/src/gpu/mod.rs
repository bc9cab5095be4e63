//! GPUs, kernels and streams.
//!
//! Safe code cannot race with a GPU or free what a stream still uses, because work is queued in
//! one of two ways. [`Gpu::scope`] borrows buffers, and waits for its streams before it returns.
//! [`Gpu::detach`] takes buffers by value, and gives them back through a [`Pending`].

mod background;
mod cache;
mod compile;
mod context;
mod copy;
mod detach;
mod device;
pub(crate) mod driver;
mod kernel;
mod lent;
mod nvrtc;
mod order;
mod queue;
mod scope;
mod stream;

pub use compile::{Cubin, Source};
pub use detach::{Lend, Pending};
pub use device::{Gpu, Properties};
pub use kernel::{Argument, Grid, Kernel};
pub use lent::{Launchable, Lent, Read, Write};
pub use nvrtc::add_nvrtc_folders;
pub use queue::Queue;
pub use scope::Scope;
pub use stream::{Event, Stream};

pub(crate) use background::Compilers;
pub(crate) use context::Context;
pub(crate) use copy::{Endpoint, copy_async};
pub(crate) use driver::cuda;
pub(crate) use nvrtc::Nvrtc;
pub(crate) use order::Ledger;

/// Makes a lifetime invariant, so that the handles of two scopes can never be mixed, and keeps
/// them on their thread.
type Brand<'scope> = std::marker::PhantomData<*mut &'scope ()>;

#[cfg(doctest)]
#[doc = include_str!("misuse.md")]
mod misuse {}
