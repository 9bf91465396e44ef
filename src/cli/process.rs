//! Settings for the whole process, which a library must leave alone.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use signal_hook::low_level;

/// Whether a first SIGTERM or SIGINT only asks the job to stop.
static STOPS_GENTLY: AtomicBool = AtomicBool::new(false);

/// Ends the process as `signal` does by default. For process 1, as in a container, the kernel drops that action.
fn end_by(signal: libc::c_int) {
    if std::process::id() != 1 {
        let _ = low_level::emulate_default_handler(signal);
    }
    low_level::exit(128 + signal)
}

pub fn set_up() {
    // Silence the panic hook: a decoder's panic on a damaged file is reported as that file's error,
    // and `main` reports any other panic.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    exit_when_a_mapped_file_shrinks();
    if std::process::id() == 1 {
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            let action = move || {
                if signal == libc::SIGHUP || !STOPS_GENTLY.load(SeqCst) {
                    end_by(signal)
                }
            };
            // SAFETY: an atomic load and `end_by` are async-signal-safe.
            let _ = unsafe { low_level::register(signal, action) };
        }
    }
    // SAFETY: ignoring a signal runs no code. A write past `ulimit -f` then fails as a full disk's does.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    reuse_freed_memory();
}

/// The first SIGTERM or SIGINT sets `stop`, and a second ends the process.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) -> io::Result<()> {
    /// Signals this close together count as one, because `timeout` and other wrappers signal the
    /// process and then its group.
    const ECHO_MILLIS: u64 = 250;
    let started = Instant::now();
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let (stop, echoes_until) = (stop.clone(), AtomicU64::new(0));
        let action = move || {
            let now = started.elapsed().as_millis() as u64;
            if now >= echoes_until.load(SeqCst) {
                echoes_until.store(now + ECHO_MILLIS, SeqCst);
                if stop.swap(true, SeqCst) {
                    end_by(signal);
                }
            }
        };
        // SAFETY: atomics, reading the clock and raising a signal are all async-signal-safe.
        unsafe { low_level::register(signal, action) }?;
    }
    STOPS_GENTLY.store(true, SeqCst);
    Ok(())
}

fn exit_when_a_mapped_file_shrinks() {
    extern "C" fn handler(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: with SA_SIGINFO the kernel passes a valid `info`.
        let address = unsafe { (*info).si_addr() } as usize;
        // This signal comes from the faulting thread's own read of a column, never from within the
        // allocator, so allocating here is safe.
        let file = mapped_file(address).unwrap_or_else(|| "an Arrow input".to_owned());
        let message =
            format!("error: {file}: the file changed or became unreadable during the run\n");
        // SAFETY: both calls are async-signal-safe, and the pointer and length are of one string.
        unsafe {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(1);
        }
    }
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

/// Returns the path of the file that is mapped at `address`, if the system can say.
fn mapped_file(address: usize) -> Option<String> {
    std::fs::read_to_string("/proc/self/maps").ok()?.lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.find('/')?..];
        range.contains(&address).then(|| path.to_owned())
    })
}

/// Makes glibc keep freed memory. Each row group's pages are freed together. By default glibc
/// returns them to the kernel, and faulting them in again takes longer than decoding them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn reuse_freed_memory() {
    // SAFETY: no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}
