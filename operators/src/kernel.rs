//! Names one instance of a kernel template, and gets it compiled.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use crosslane_kernels::{File, HEADERS};
use crosslane_runtime::gpu::{Cubin, Gpu, Kernel, Source};
use crosslane_runtime::{Error, Result, Runtime};

/// A kernel template with its arguments. The function is named as its file is.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Instance {
    file: File,
    name: String,
    /// The text of `user.cuh`.
    user: Option<Arc<str>>,
    origin: Origin,
}

/// Who wrote the text of `user.cuh`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Caller,
    /// A pipeline's generator, whose floats must round as a CPU's do.
    Generator,
    /// The same, with a function of the caller's in it.
    Both,
}

/// Numbers as the `List` of kernels/src/common/list.cuh.
pub(crate) fn list(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    format!("List<{}>", Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join(", "))
}

impl Instance {
    pub(crate) fn new(file: File, template_arguments: std::fmt::Arguments) -> Self {
        let name = format!("{}<{template_arguments}>", file.name.trim_end_matches(".cu"));
        Self { file, name, user: None, origin: Origin::Caller }
    }

    pub(crate) fn with_user(self, user: Option<Arc<str>>) -> Self {
        Self { user, ..self }
    }

    pub(crate) fn with_pipeline(self, pipeline: Arc<str>, origin: Origin) -> Self {
        Self { user: Some(pipeline), origin, ..self }
    }

    /// Whether it can be loaded at once. If not, it starts to compile on another thread.
    pub(crate) fn prepare(&self, runtime: &Runtime, gpu: &Gpu) -> bool {
        runtime.prepare_kernel(gpu, &self.source(), &self.name)
    }

    pub(crate) fn load(&self, gpu: &Gpu) -> Result<Kernel> {
        gpu.kernel(&self.source(), &self.name)
    }

    pub(crate) fn compile(&self, architecture: u32) -> Result<Cubin> {
        self.source().compile(&self.name, architecture)
    }

    /// Hashing a source takes longer than a launch, so each is made once.
    fn source(&self) -> Cow<'static, Source> {
        const USER: &str = "user.cuh";
        static SOURCES: LazyLock<Mutex<HashMap<&str, &[Source; 2]>>> = LazyLock::new(Mutex::default);
        let mut sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
        let [incomplete, plain] = *sources.entry(self.file.name).or_insert_with(|| {
            let main = Source::new(self.file.name, self.file.text);
            let source = HEADERS.iter().fold(main, |source, header| source.header(header.name, header.text));
            Box::leak(Box::new([source.clone(), source.header(USER, "").built_in()]))
        });
        let Some(user) = &self.user else { return Cow::Borrowed(plain) };
        let source = incomplete.clone().header(USER, user);
        Cow::Owned(match self.origin {
            Origin::Caller => source,
            Origin::Generator => source.without_fused_floats().built_in(),
            Origin::Both => source.without_fused_floats(),
        })
    }
}

/// What a kernel's shape depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    pub(crate) architecture: u32,
    pub(crate) multiprocessors: usize,
    /// The dynamic shared memory that one block can have.
    pub(crate) shared_bytes: usize,
}

impl Hardware {
    /// What a block uses beside its dynamic shared memory is no more than this.
    const STATIC_BYTES: usize = 256;

    /// Of each thread, where a kernel has no number of its own.
    pub(crate) const USUAL_REGISTERS: usize = 64;

    pub(crate) fn of(gpu: &Gpu) -> Self {
        let properties = gpu.properties();
        Self {
            architecture: properties.architecture,
            multiprocessors: properties.multiprocessors,
            shared_bytes: properties.shared_bytes_per_block - Self::STATIC_BYTES,
        }
    }

    /// How many such blocks a multiprocessor should hold, each thread with so many registers or more.
    pub(crate) fn resident_blocks(self, threads: usize, registers: usize, shared_bytes: usize) -> Result<usize> {
        const REGISTERS: usize = 1 << 16;
        const DRIVER_BYTES: usize = 1024;
        if shared_bytes > self.shared_bytes {
            let cause = format!("a block would need {shared_bytes} bytes of shared memory, of {}", self.shared_bytes);
            return Err(Error::unavailable(cause, "tune for smaller tiles or tables"));
        }
        let by_memory = (self.shared_bytes + DRIVER_BYTES) / (shared_bytes + DRIVER_BYTES + Self::STATIC_BYTES);
        Ok(by_memory.min(REGISTERS / (registers * threads)).clamp(1, 16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sorted::{by_key, merge, select};
    use crate::transactions::{self, versions};
    use crate::{Tuning, gather, group, join, partition, pipeline, sort, stream};

    fn compile_all(architecture: u32, shared_kib: usize) {
        if let Ok(expected) = std::env::var("CROSSLANE_EXPECTED_NVRTC") {
            let (major, minor) = crosslane_runtime::Runtime::new().unwrap().nvrtc_version().unwrap();
            assert_eq!(format!("{major}.{minor}"), expected);
        }
        let hardware =
            Hardware { architecture, multiprocessors: 1, shared_bytes: (shared_kib << 10) - Hardware::STATIC_BYTES };
        let tuning = Tuning::default();
        let groups = [
            partition::gpu::instances(hardware, &tuning),
            join::instances(hardware, &tuning),
            partition::stream::instances(hardware),
            gather::instances(),
            stream::instances(),
            pipeline::instances(hardware),
            group::instances(hardware),
            sort::gpu::instances(hardware),
            merge::gpu::instances(hardware),
            select::gpu::instances(hardware),
            by_key::gpu::instances(hardware),
            versions::gpu::instances(hardware, &tuning),
            transactions::gpu::instances(),
        ];
        let mut seen = std::collections::HashSet::new();
        for instance in groups.iter().flatten().filter(|instance| seen.insert((&instance.name, &instance.user))) {
            let cubin = instance.compile(architecture).unwrap_or_else(|error| panic!("{error}"));
            assert!(cubin.image().starts_with(b"\x7fELF"), "{}", instance.name);
        }
    }

    #[test]
    fn every_kernel_compiles_for_sm_75() {
        compile_all(75, 64);
    }

    #[test]
    fn every_kernel_compiles_for_sm_90() {
        compile_all(90, 227);
    }
}
