//! The `streamfit` command.

fn main() -> std::process::ExitCode {
    streamfit::internals::main(std::env::args_os().collect()).into()
}
