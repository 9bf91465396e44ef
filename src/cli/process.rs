//! Settings for the whole process, which a library must leave alone.

pub fn set_up() {
    // A decoder's panic on a damaged file is reported as that file's error, and any other by `main`.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    exit_when_a_mapped_file_shrinks();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    reuse_freed_memory();
}

fn exit_when_a_mapped_file_shrinks() {
    extern "C" fn handler(_: libc::c_int) {
        const MESSAGE: &str =
            "error: an Arrow input shrank or became unreadable during the run; run again\n";
        // SAFETY: both calls are async-signal-safe, and the pointer and length are of one string.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1);
        }
    }
    // SAFETY: the handler has the signature that `signal` requires.
    unsafe { libc::signal(libc::SIGBUS, handler as *const () as libc::sighandler_t) };
}

/// Each row group's pages are freed together. By default glibc hands them back to the kernel, and
/// faulting them in again for the next takes longer than decoding them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn reuse_freed_memory() {
    // SAFETY: no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}
