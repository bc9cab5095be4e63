//! CUDA source to a cubin, through NVRTC.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use super::{Nvrtc, cache};
use crate::{Error, Result};

pub(super) type Digest = [u8; 32];

/// A CUDA C++ file, with the headers that it includes.
///
/// ```no_run
/// use crosslane_runtime::gpu::Source;
///
/// let source = Source::new("fill.cu", "template <class T> __global__ void fill(T* x) { *x = 1; }");
/// // Compiling needs NVRTC, but no GPU.
/// assert!(!source.compile("fill<float>", 90)?.image().is_empty());
/// # Ok::<(), crosslane_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Source {
    /// Each file's name and text, the main one first.
    files: Vec<Arc<(String, String)>>,
    digest: Digest,
    is_built_in: bool,
    fuses_floats: bool,
}

/// One kernel, compiled for one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cubin {
    pub(super) symbol: CString,
    pub(super) image: Vec<u8>,
}

impl Cubin {
    /// The file that `cuobjdump` and `nvdisasm` read.
    pub fn image(&self) -> &[u8] {
        &self.image
    }
}

impl Source {
    /// Error messages and Nsight refer to the text by `name`.
    pub fn new(name: &str, text: &str) -> Self {
        Self { files: Vec::new(), digest: Digest::default(), is_built_in: false, fuses_floats: true }.header(name, text)
    }

    /// Adds a file that `#include "name"` finds.
    pub fn header(mut self, name: &str, text: &str) -> Self {
        self.digest = hash([&self.digest[..], name.as_bytes(), text.as_bytes()]);
        self.files.push(Arc::new((name.to_owned(), text.to_owned())));
        self
    }

    /// Rounds every product and every sum of floats by itself, as a CPU does, and never fuses the two.
    pub fn without_fused_floats(self) -> Self {
        Self { fuses_floats: false, digest: hash([&self.digest[..], b"--fmad=false"]), ..self }
    }

    /// Marks it as Crosslane's own. If such a source does not compile, the machine is at fault and not
    /// the caller, so `auto` goes on without the GPU.
    #[doc(hidden)]
    pub fn built_in(self) -> Self {
        Self { is_built_in: true, ..self }
    }

    /// Compiles one kernel for `sm_<architecture>`, or finds it in the disk cache.
    pub fn compile(&self, kernel: &str, architecture: u32) -> Result<Cubin> {
        cache::get_or_insert(cache_folder().as_deref(), &self.cache_key(kernel, architecture)?, || {
            let _span = tracing::info_span!("compile", name = kernel).entered();
            self.compile_anew(kernel, architecture)
        })
    }

    pub(super) fn is_cached(&self, kernel: &str, architecture: u32) -> bool {
        cache_folder()
            .zip(self.cache_key(kernel, architecture).ok())
            .is_some_and(|(folder, key)| cache::has(&folder, &key))
    }

    pub(super) fn compile_anew(&self, kernel: &str, architecture: u32) -> Result<Cubin> {
        let (files, options) =
            (Vec::from_iter(self.files.iter().map(|file| (**file).clone())), self.options(architecture));
        let failure = |log| Error::Compile { kernel: kernel.to_owned(), log, is_built_in: self.is_built_in };
        Nvrtc::get()?.compile(&files, kernel, &options.each_ref().map(String::as_str))?.map_err(failure)
    }

    fn options(&self, architecture: u32) -> [String; 6] {
        let (target, fusing) =
            (format!("--gpu-architecture=sm_{architecture}"), format!("--fmad={}", self.fuses_floats));
        [&target, &fusing, "--std=c++20", "--generate-line-info", "--device-int128", "-default-device"]
            .map(str::to_owned)
    }

    fn cache_key(&self, kernel: &str, architecture: u32) -> Result<Digest> {
        let recipe = format!("{:?} {:?}", Nvrtc::get()?.version, self.options(architecture));
        Ok(hash([&self.digest[..], kernel.as_bytes(), recipe.as_bytes()]))
    }

    pub(super) fn digest(&self) -> Digest {
        self.digest
    }
}

fn cache_folder() -> Option<PathBuf> {
    cache::folder().map(|folder| folder.join("kernels"))
}

pub(super) fn hash<const N: usize>(parts: [&[u8]; N]) -> Digest {
    let add = |hasher: Sha256, part: &[u8]| hasher.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}
