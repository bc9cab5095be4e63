//! The `crosslane` command.

fn main() -> std::process::ExitCode {
    crosslane::main()
}
