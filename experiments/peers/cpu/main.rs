//! Times a CPU sort of an exported input's keys, or a copy of all its columns, on every core.
//!
//! Usage: `cpu_peers FOLDER KEY_BYTES rdst|voracious|copy`

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use crosslane_runtime::Runtime;
use crosslane_runtime::memory::{Buffer, Placement};
use rayon::prelude::*;
use rdst::RadixSort;
use voracious_radix_sort::RadixSort as _;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [folder, key_bytes, work] = &arguments[..] else { return Err("expected FOLDER KEY_BYTES WORK".into()) };
    let (folder, threads) = (Path::new(folder), rayon::current_num_threads());
    let time = match (work.as_str(), key_bytes.as_str()) {
        ("rdst", "4") => time_sort::<u32>(folder, |keys| keys.radix_sort_unstable()),
        ("rdst", "8") => time_sort::<u64>(folder, |keys| keys.radix_sort_unstable()),
        ("voracious", "4") => time_sort::<u32>(folder, |keys| keys.voracious_mt_sort(threads)),
        ("voracious", "8") => time_sort::<u64>(folder, |keys| keys.voracious_mt_sort(threads)),
        ("copy", _) => time_copy(folder, threads),
        _ => Err(format!("there is no `{work}` for keys of {key_bytes} bytes").into()),
    }?;
    println!(r#"{{"seconds": {:.9}}}"#, time.as_secs_f64());
    Ok(())
}

/// An input that holds these files, and an output as large. They lie on the same huge pages as Crosslane gets.
fn buffers<T: Pod + Send + Sync>(paths: &[PathBuf]) -> Result<[Buffer<T>; 2]> {
    let sizes = paths.iter().map(|path| Ok(path.metadata()?.len() as usize)).collect::<Result<Vec<_>>>()?;
    let (runtime, length) = (Runtime::new()?, sizes.iter().sum::<usize>() / size_of::<T>());
    let mut input = runtime.buffer::<T>(length, &Placement::pageable())?;
    let mut rest: &mut [u8] = bytemuck::cast_slice_mut(input.as_mut_slice()?);
    for (path, size) in paths.iter().zip(sizes) {
        File::open(path)?.read_exact(rest.split_off_mut(..size).expect("the sizes add up"))?;
    }
    Ok([input, runtime.buffer(length, &Placement::pageable())?])
}

/// These sort in place, so the keys are restored outside the timing.
fn time_sort<K: Pod + Ord + Send + Sync>(folder: &Path, sort: impl Fn(&mut [K])) -> Result<Duration> {
    let [input, mut keys] = buffers(&[folder.join("input.0")])?;
    let (input, keys) = (input.as_slice()?, keys.as_mut_slice()?);
    let median = median(|| {
        keys.copy_from_slice(input);
        timed(|| sort(keys))
    });
    if keys.is_sorted() { Ok(median) } else { Err("the keys are not sorted".into()) }
}

fn time_copy(folder: &Path, threads: usize) -> Result<Duration> {
    let columns = folder.read_dir()?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    let [input, mut output] = buffers::<u8>(&columns)?;
    let (input, output) = (input.as_slice()?, output.as_mut_slice()?);
    let share = input.len().div_ceil(threads);
    let copy = |(to, from): (&mut [u8], _)| to.copy_from_slice(from);
    Ok(median(|| timed(|| output.par_chunks_mut(share).zip(input.par_chunks(share)).for_each(copy))))
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn median(sample: impl FnMut() -> Duration) -> Duration {
    const WARMUP: usize = 2;
    const REPETITIONS: usize = 9;
    let mut samples = Vec::from_iter(std::iter::repeat_with(sample).skip(WARMUP).take(REPETITIONS));
    samples.sort_unstable();
    samples[REPETITIONS / 2]
}
