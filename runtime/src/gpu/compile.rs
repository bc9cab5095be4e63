//! CUDA source to a cubin, through NVRTC.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use cudarc::nvrtc::sys::{self as nvrtc, nvrtcResult};
use sha2::{Digest as _, Sha256};

use super::{cache, driver};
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
    files: Vec<(String, String)>,
    digest: Digest,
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
        Self { files: Vec::new(), digest: Digest::default() }.header(name, text)
    }

    /// Adds a file that `#include "name"` finds.
    pub fn header(mut self, name: &str, text: &str) -> Self {
        self.digest = hash([&self.digest[..], name.as_bytes(), text.as_bytes()]);
        self.files.push((name.to_owned(), text.to_owned()));
        self
    }

    /// Compiles one kernel for `sm_<architecture>`, or finds it in the disk cache.
    pub fn compile(&self, kernel: &str, architecture: u32) -> Result<Cubin> {
        let target = format!("--gpu-architecture=sm_{architecture}");
        let options = [target.as_str(), "--std=c++20", "--generate-line-info", "--device-int128", "-default-device"];
        let recipe = format!("{:?} {options:?}", NVRTC_VERSION.clone()?);
        let key = hash([&self.digest[..], kernel.as_bytes(), recipe.as_bytes()]);
        cache::get_or_insert(cache::folder().map(|folder| folder.join("kernels")).as_deref(), &key, || {
            let _span = tracing::info_span!("compile", name = kernel).entered();
            Program::new(&self.files)?.compile(kernel, &options)
        })
    }

    pub(super) fn digest(&self) -> Digest {
        self.digest
    }
}

pub(super) fn hash<const N: usize>(parts: [&[u8]; N]) -> Digest {
    let add = |hasher: Sha256, part: &[u8]| hasher.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

static NVRTC_VERSION: LazyLock<Result<(i32, i32)>> = LazyLock::new(|| {
    // SAFETY: loading NVIDIA's library runs only its own initialisers.
    let present = || unsafe { nvrtc::is_culib_present() };
    let toolkit = std::env::var_os("CUDA_HOME").map_or_else(|| "/usr/local/cuda".into(), PathBuf::from);
    let wheel = cache::folder().map(|folder| folder.join("wheels/nvidia/cu13/lib"));
    let mut folders = wheel.into_iter().chain([toolkit.join("lib64")]);
    while !present() {
        let remedy = "put CUDA's lib64 folder on LD_LIBRARY_PATH, or run \
                      `pip install --target ~/.cache/crosslane/wheels 'nvidia-cuda-nvrtc==13.0.*'`";
        preload_nvrtc(folders.next().ok_or_else(|| Error::unavailable("NVRTC was not found (libnvrtc.so)", remedy))?);
    }
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is present, and the pointers are to locals.
    check("nvrtcVersion", unsafe { nvrtc::nvrtcVersion(&mut major, &mut minor) })?;
    Ok((major, minor))
});

/// Once a library is loaded by its path, `dlopen` finds it by its bare name. That is how cudarc
/// asks for NVRTC, and how NVRTC asks for its builtins.
fn preload_nvrtc(folder: PathBuf) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        if ["libnvrtc.so.", "libnvrtc-builtins.so."].iter().any(|stem| name.to_string_lossy().starts_with(stem))
            && let Ok(path) = CString::new(entry.path().into_os_string().into_vec())
        {
            // SAFETY: loading NVIDIA's library runs only its own initialisers.
            unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
        }
    }
}

pub(crate) fn nvrtc_version() -> Result<(u32, u32)> {
    NVRTC_VERSION.clone().map(|(major, minor)| (major as u32, minor as u32))
}

/// A driver loads the cubins of any NVRTC up to its own major version.
pub(crate) fn check_driver_accepts_cubins() -> Result<()> {
    let (driver, nvrtc) = (driver::version()? / 1000, NVRTC_VERSION.clone()?.0);
    if nvrtc <= driver {
        return Ok(());
    }
    Err(Error::unavailable(
        format!("NVRTC {nvrtc} is newer than the driver, which supports CUDA {driver}"),
        format!("update the driver, or put NVRTC {driver} on LD_LIBRARY_PATH"),
    ))
}

fn check(call: &str, status: nvrtcResult) -> Result<()> {
    if status == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(Error::system(call, format!("{status:?}"))) }
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>> {
    let convert = |text| CString::new(text).map_err(|_| Error::Invalid("CUDA source holds a zero byte".to_owned()));
    texts.into_iter().map(convert).collect()
}

fn pointers(texts: &[CString]) -> Vec<*const std::ffi::c_char> {
    texts.iter().map(|text| text.as_ptr()).collect()
}

struct Program(nvrtc::nvrtcProgram);

impl Program {
    fn new(files: &[(String, String)]) -> Result<Self> {
        let names = c_strings(files.iter().map(|file| file.0.as_str()))?;
        let texts = c_strings(files.iter().map(|file| file.1.as_str()))?;
        let (names, texts, mut program) = (pointers(&names), pointers(&texts), std::ptr::null_mut());
        let headers = files.len() as i32 - 1;
        // SAFETY: the strings outlive the call, which copies them.
        check("nvrtcCreateProgram", unsafe {
            nvrtc::nvrtcCreateProgram(
                &mut program,
                texts[0],
                names[0],
                headers,
                texts[1..].as_ptr(),
                names[1..].as_ptr(),
            )
        })?;
        Ok(Self(program))
    }

    fn compile(&self, kernel: &str, options: &[&str]) -> Result<Cubin> {
        let (name, options) = (&c_strings([kernel])?[0], c_strings(options.iter().copied())?);
        let (options, mut size, mut symbol) = (pointers(&options), 0, std::ptr::null());
        // SAFETY: the program is live, each vector has the size that NVRTC just gave, and the
        // symbol is copied while the program still owns it.
        unsafe {
            check("nvrtcAddNameExpression", nvrtc::nvrtcAddNameExpression(self.0, name.as_ptr()))?;
            if nvrtc::nvrtcCompileProgram(self.0, options.len() as i32, options.as_ptr()) != nvrtcResult::NVRTC_SUCCESS
            {
                check("nvrtcGetProgramLogSize", nvrtc::nvrtcGetProgramLogSize(self.0, &mut size))?;
                let mut log = vec![0u8; size];
                check("nvrtcGetProgramLog", nvrtc::nvrtcGetProgramLog(self.0, log.as_mut_ptr().cast()))?;
                let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
                return Err(Error::Compile { kernel: kernel.to_owned(), log });
            }
            check("nvrtcGetLoweredName", nvrtc::nvrtcGetLoweredName(self.0, name.as_ptr(), &mut symbol))?;
            check("nvrtcGetCUBINSize", nvrtc::nvrtcGetCUBINSize(self.0, &mut size))?;
            let mut image = vec![0u8; size];
            check("nvrtcGetCUBIN", nvrtc::nvrtcGetCUBIN(self.0, image.as_mut_ptr().cast()))?;
            Ok(Cubin { symbol: CStr::from_ptr(symbol).to_owned(), image })
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: we created the program, and nothing else refers to it.
        let _ = unsafe { nvrtc::nvrtcDestroyProgram(&mut self.0) };
    }
}
