//! The ways in which host data reaches a GPU and comes back.

mod frames;
mod gather;
mod mover;
mod packer;
mod stage;

pub(super) use mover::Mover;

use crate::gpu::Gpu;
use crate::memory::{Memory, Placement};
use crate::{Error, Result};

/// How host data reaches a GPU. Every method overlaps with the kernels of other morsels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transfer {
    /// Zero-copy on a coherent machine. Otherwise packed if the input is large and the call may use all
    /// CPUs but gives them no morsels, and else staged, copy or prefetch, as the memory allows.
    #[default]
    Auto,
    /// The driver copies pageable memory.
    Pageable,
    /// CPU threads copy pageable memory through small pinned buffers.
    Staged,
    /// Pageable memory is pinned where it is, as each morsel comes up, and then copied.
    Register,
    /// The copy engines read pinned or unified memory.
    Copy,
    /// Kernels read host memory where it is.
    ZeroCopy,
    /// The pages of unified memory move to the GPU ahead of the kernels.
    Prefetch,
    /// CPU threads pack pageable or pinned columns whose neighbouring values lie close together, and
    /// the GPU unpacks them. Other columns are staged or copied.
    Packed,
}

impl std::fmt::Display for Transfer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase().replace("zerocopy", "zero-copy"))
    }
}

impl Transfer {
    fn applies_to(self, gpu: &Gpu, placement: &Placement) -> bool {
        match self {
            Self::Auto => false,
            Self::Pageable | Self::Staged | Self::Register => placement.memory == Memory::Pageable,
            Self::Copy => matches!(placement.memory, Memory::Pinned | Memory::Unified),
            Self::ZeroCopy => gpu.reaches(placement),
            Self::Prefetch => placement.memory == Memory::Unified,
            Self::Packed => {
                matches!(placement.memory, Memory::Pageable | Memory::Pinned) && gpu.reaches(&Placement::pinned())
            }
        }
    }

    /// For a call whose CPUs would otherwise be idle.
    pub(super) fn with_spare_cpus(self, gpu: &Gpu, host_bytes: u64) -> Self {
        /// In a shorter call, a thread that wakes late costs what packing saves.
        const LEAST_BYTES: u64 = 256 << 20;
        if self == Self::Auto && host_bytes >= LEAST_BYTES && !gpu.properties().coherent { Self::Packed } else { self }
    }

    /// Refuses a method that an operator's host input rules out.
    pub(super) fn check(self, gpu: &Gpu, placement: &Placement) -> Result<()> {
        if self == Self::Auto || !placement.memory.is_host_accessible() || self.applies_to(gpu, placement) {
            return Ok(());
        }
        Err(Error::unavailable(
            format!("the `{self}` transfer cannot move {} memory to this GPU", placement.memory),
            format!("use `{}`, or other memory", Self::Auto.resolve(gpu, placement)),
        ))
    }

    /// This method if it applies, and otherwise the best one that does.
    pub(super) fn resolve(self, gpu: &Gpu, placement: &Placement) -> Self {
        let in_place = gpu.reaches(placement) && (gpu.properties().coherent || !placement.memory.is_host_accessible());
        match placement.memory {
            _ if self.applies_to(gpu, placement) => self,
            Memory::Unified => Self::Prefetch,
            _ if in_place => Self::ZeroCopy,
            Memory::Pageable => Self::Staged,
            _ => Self::Copy,
        }
    }
}
