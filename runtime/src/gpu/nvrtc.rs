//! Finds an NVRTC that suits the driver and the GPUs, and calls it.
//!
//! A machine often has several: the toolkit's, a Python package's and the one that `make install`
//! brought. The first on the loader's path may be one whose cubins the driver refuses.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use libloading::Library;

use super::{Cubin, cache, driver};
use crate::{Error, Result, lock};

/// The kernels are C++20, which NVRTC takes from this major version on.
const OLDEST_MAJOR: u32 = 12;

/// The major version that is tried first where no driver names its own.
const USUAL_MAJOR: u32 = 13;

type Handle = *mut c_void;
type Text = *const c_char;
type Texts = *const Text;

/// One library with the name of NVRTC.
struct Functions(Library);

/// Declares the functions of `nvrtc.h` that are used. Each returns a status, which is 0 for success.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {
        #[allow(non_snake_case, reason = "these are the names of the symbols")]
        impl Functions {$(
            unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                let (name, failed) = (stringify!($name), |cause: String| Error::system(stringify!($name), cause));
                // SAFETY: this is the function's signature, and the rest is passed on to the caller.
                let status = unsafe {
                    let function = self.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name);
                    function.map_err(|error| failed(error.to_string()))?($($argument),*)
                };
                if status == 0 { Ok(()) } else { Err(failed(format!("status {status}"))) }
            }
        )+}
    };
}
functions! {
    nvrtcVersion(major: &mut u32, minor: &mut u32);
    nvrtcGetNumSupportedArchs(count: &mut u32);
    nvrtcGetSupportedArchs(architectures: *mut u32);
    nvrtcCreateProgram(program: &mut Handle, text: Text, name: Text, headers: c_int, texts: Texts, names: Texts);
    nvrtcAddNameExpression(program: Handle, kernel: Text);
    nvrtcCompileProgram(program: Handle, count: c_int, options: Texts);
    nvrtcGetProgramLogSize(program: Handle, size: &mut usize);
    nvrtcGetProgramLog(program: Handle, log: *mut u8);
    nvrtcGetLoweredName(program: Handle, kernel: Text, symbol: &mut Text);
    nvrtcGetCUBINSize(program: Handle, size: &mut usize);
    nvrtcGetCUBIN(program: Handle, image: *mut u8);
    nvrtcDestroyProgram(program: &mut Handle);
}

impl Functions {
    /// The newest architecture that it compiles for.
    fn newest_architecture(&self) -> Option<u32> {
        let mut count = 0;
        // SAFETY: the vector has the length that NVRTC just gave.
        unsafe {
            self.nvrtcGetNumSupportedArchs(&mut count).ok()?;
            let mut architectures = vec![0; count as usize];
            self.nvrtcGetSupportedArchs(architectures.as_mut_ptr()).ok()?;
            architectures.into_iter().max()
        }
    }
}

/// A loaded NVRTC.
pub(crate) struct Nvrtc {
    functions: Functions,
    /// The major and the minor version.
    pub(crate) version: (u32, u32),
    /// NVRTC loads this companion by its bare name, which finds it only if it is loaded already or is on the path.
    _builtins: Option<Library>,
}

/// What the cubins must suit.
#[derive(Clone, Copy)]
struct Target<'a> {
    /// The driver's CUDA. It loads the cubins of any NVRTC up to its own major version.
    cuda: (u32, u32),
    /// Of the newest GPU. Only an NVRTC that is older than the driver may not know it.
    architecture: &'a dyn Fn() -> u32,
}

impl Nvrtc {
    /// The one that this process uses.
    pub(crate) fn get() -> Result<&'static Self> {
        static CHOSEN: LazyLock<Result<Nvrtc>> = LazyLock::new(|| {
            let cuda = driver::major_and_minor().unwrap_or((USUAL_MAJOR, 0));
            Nvrtc::choose(&folders(), Target { cuda, architecture: &|| driver::newest_architecture().unwrap_or(0) })
        });
        CHOSEN.as_ref().map_err(Error::clone)
    }

    /// Takes the first folder that has a suitable one. The error says why each that was found is not.
    fn choose(folders: &[PathBuf], target: Target) -> Result<Self> {
        let majors = (OLDEST_MAJOR..=target.cuda.0.max(USUAL_MAJOR)).rev();
        let names = Vec::from_iter(majors.map(|major| format!("libnvrtc.so.{major}")).chain(["libnvrtc.so".into()]));
        let mut objections = Vec::new();
        for path in folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))) {
            match Self::open(&path, target) {
                Some(Ok(nvrtc)) => return Ok(nvrtc),
                Some(Err(objection)) if !objections.contains(&objection) => objections.push(objection),
                _ => {}
            }
        }
        let package = if target.cuda.0 == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc==13.0.*" };
        let cause = match &objections[..] {
            [] => "NVRTC was not found (libnvrtc.so)".to_owned(),
            all => all.join(", and "),
        };
        let remedy = format!(
            "put the lib64 folder of CUDA {} on LD_LIBRARY_PATH, or run \
             `pip install --target ~/.cache/crosslane/wheels --upgrade '{package}'`",
            target.cuda.0
        );
        Err(Error::unavailable(cause, remedy))
    }

    /// `None` if there is no NVRTC at this path, and an error if it does not suit.
    fn open(path: &Path, target: Target) -> Option<Result<Self, String>> {
        // SAFETY: loading NVIDIA's libraries runs only their own initialisers.
        let load = |path: &Path| unsafe { Library::new(path) }.ok();
        let (functions, mut major, mut minor) = (Functions(load(path)?), 0, 0);
        // SAFETY: the call has no preconditions.
        unsafe { functions.nvrtcVersion(&mut major, &mut minor) }.ok()?;
        let lacks_the_gpu = || functions.newest_architecture().is_some_and(|newest| newest < (target.architecture)());
        Some(if major < OLDEST_MAJOR {
            Err(format!("NVRTC {major}.{minor} is older than {OLDEST_MAJOR}.0"))
        } else if major > target.cuda.0 {
            Err(format!("NVRTC {major} is newer than the driver, which supports CUDA {}", target.cuda.0))
        } else if (major, minor) < target.cuda && lacks_the_gpu() {
            Err(format!("NVRTC {major}.{minor} is too old for a GPU of sm_{}", (target.architecture)()))
        } else {
            let builtins = load(&path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")));
            Ok(Self { functions, version: (major, minor), _builtins: builtins })
        })
    }

    /// Compiles one kernel of the first file, which may include the others. The inner error is the compiler's log.
    pub(super) fn compile(
        &self,
        files: &[(String, String)],
        kernel: &str,
        options: &[&str],
    ) -> Result<Result<Cubin, String>> {
        let names = c_strings(files.iter().map(|file| file.0.as_str()))?;
        let texts = c_strings(files.iter().map(|file| file.1.as_str()))?;
        // Cubins have a cache already. After a hit in NVRTC's own, it would also register some destructors only in a
        // later compilation, and those would run before the exit has waited for that (see background.rs).
        let uncached = (self.version >= (12, 9)).then_some("--no-cache");
        let (kernel, options) = (&c_strings([kernel])?[0], c_strings(options.iter().copied().chain(uncached))?);
        let [names, texts, options] = [&names, &texts, &options].map(|strings| pointers(strings));
        let (nvrtc, headers) = (&self.functions, files.len() as c_int - 1);
        let (mut handle, mut size, mut symbol) = (std::ptr::null_mut(), 0, std::ptr::null());
        // SAFETY: the strings outlive the calls, each vector has the size that NVRTC just gave, and
        // the symbol is copied while the program still owns it.
        unsafe {
            let (header_texts, header_names) = (texts[1..].as_ptr(), names[1..].as_ptr());
            nvrtc.nvrtcCreateProgram(&mut handle, texts[0], names[0], headers, header_texts, header_names)?;
            let _program = Program { nvrtc, handle };
            nvrtc.nvrtcAddNameExpression(handle, kernel.as_ptr())?;
            if nvrtc.nvrtcCompileProgram(handle, options.len() as c_int, options.as_ptr()).is_err() {
                nvrtc.nvrtcGetProgramLogSize(handle, &mut size)?;
                let mut log = vec![0; size];
                nvrtc.nvrtcGetProgramLog(handle, log.as_mut_ptr())?;
                return Ok(Err(String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned()));
            }
            nvrtc.nvrtcGetLoweredName(handle, kernel.as_ptr(), &mut symbol)?;
            nvrtc.nvrtcGetCUBINSize(handle, &mut size)?;
            let mut image = vec![0; size];
            nvrtc.nvrtcGetCUBIN(handle, image.as_mut_ptr())?;
            Ok(Ok(Cubin { symbol: CStr::from_ptr(symbol).to_owned(), image }))
        }
    }
}

static ADDED_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Looks for NVRTC in these folders too, right after those on `LD_LIBRARY_PATH`. It has no effect once one is in use.
pub fn add_nvrtc_folders(folders: impl IntoIterator<Item = PathBuf>) {
    lock(&ADDED_FOLDERS).extend(folders);
}

/// Where NVRTC is looked for, in order. The empty path stands for the loader's own search.
fn folders() -> Vec<PathBuf> {
    let given = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let wheels = cache::folder()
        .into_iter()
        .flat_map(|cache| ["cu13", "cuda_nvrtc"].map(|package| cache.join("wheels/nvidia").join(package).join("lib")));
    let toolkit = std::env::var_os("CUDA_HOME").map_or_else(|| "/usr/local/cuda".into(), PathBuf::from);
    let named = std::env::split_paths(&given).chain(lock(&ADDED_FOLDERS).clone());
    named.chain([PathBuf::new()]).chain(wheels).chain([toolkit.join("lib64")]).collect()
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>> {
    let convert = |text| CString::new(text).map_err(|_| Error::Invalid("CUDA source holds a zero byte".to_owned()));
    texts.into_iter().map(convert).collect()
}

fn pointers(texts: &[CString]) -> Vec<Text> {
    texts.iter().map(|text| text.as_ptr()).collect()
}

struct Program<'a> {
    nvrtc: &'a Functions,
    handle: Handle,
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: we created the program, and nothing else refers to it.
        let _ = unsafe { self.nvrtc.nvrtcDestroyProgram(&mut self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// A folder with a library of this name that only says its version and its newest architecture.
    fn stub(root: &Path, name: &str, (major, minor): (u32, u32), architecture: u32) -> PathBuf {
        let source = format!(
            "int nvrtcVersion(int* a, int* b) {{ *a = {major}; *b = {minor}; return 0; }}
             int nvrtcGetNumSupportedArchs(int* count) {{ *count = 1; return 0; }}
             int nvrtcGetSupportedArchs(int* all) {{ *all = {architecture}; return 0; }}"
        );
        let folder = root.join(format!("{major}.{minor}"));
        std::fs::create_dir(&folder).and_then(|()| std::fs::write(folder.join("stub.c"), source)).unwrap();
        let built = Command::new("cc").current_dir(&folder).args(["-shared", "-fPIC", "stub.c", "-o", name]).status();
        assert!(built.unwrap().success());
        folder
    }

    #[test]
    fn the_first_that_suits_the_driver_and_the_gpu_is_chosen() {
        let root = tempfile::tempdir().unwrap();
        let folders = [
            stub(root.path(), "libnvrtc.so", (11, 8), 90),
            stub(root.path(), "libnvrtc.so.13", (13, 0), 121),
            stub(root.path(), "libnvrtc.so.12", (12, 2), 90),
            stub(root.path(), "libnvrtc.so.12", (12, 9), 121),
        ];
        let choose = |folders: &[PathBuf], cuda, architecture: u32| {
            Nvrtc::choose(folders, Target { cuda, architecture: &|| architecture }).map(|nvrtc| nvrtc.version)
        };
        assert_eq!(choose(&folders, (13, 0), 90), Ok((13, 0)));
        assert_eq!(choose(&folders, (12, 4), 90), Ok((12, 2)));
        assert_eq!(choose(&folders, (12, 8), 120), Ok((12, 9)));

        let refusal = choose(&folders[..3], (12, 8), 120).unwrap_err().to_string();
        for part in ["11.8 is older", "13 is newer than the driver", "12.2 is too old", "nvidia-cuda-nvrtc-cu12"] {
            assert!(refusal.contains(part), "{refusal}");
        }
    }
}
