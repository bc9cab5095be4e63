//! The `crosslane` command.

/// Decoding a file frees and allocates large buffers all the time. The system's allocator returns those to the kernel, and
/// has their pages faulted in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    crosslane::main()
}
