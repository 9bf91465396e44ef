//! What a job may use of the machine, with the defaults filled in.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::event::{Event, Observer};
use crate::spec::Resources;
use crate::warning::WarningCode;

const DEFAULT_LIMIT: u64 = 1 << 30;
/// Footers are kept in up to one part in this many of the limit.
pub const FOOTER_SHARE: u64 = 8;
/// Memory allowed for the program's code, its main threads' stacks and the allocator's bookkeeping.
pub const PROGRAM_BYTES: u64 = 24 << 20;

#[derive(Clone, Debug)]
pub struct Machine {
    pub threads: u64,
    pub memory_limit: u64,
    pub maps_files: bool,
    pub temp_dir: PathBuf,
    /// Whether that folder was not asked for, and its files are held in memory.
    spills_to_memory: bool,
}

impl Machine {
    pub fn new(resources: &Resources) -> Self {
        let threads = resources.threads.or_else(|| std::thread::available_parallelism().ok());
        let half_the_container = || container_limit().map_or(u64::MAX, |limit| limit / 2);
        let temp_dir = resources.temp_dir.clone().unwrap_or_else(default_temp_dir);
        Self {
            threads: threads.map_or(1, NonZeroUsize::get) as u64,
            memory_limit: (resources.memory_limit)
                .unwrap_or_else(|| DEFAULT_LIMIT.min(half_the_container())),
            maps_files: resources.map_files,
            spills_to_memory: resources.temp_dir.is_none() && is_in_memory(&temp_dir),
            temp_dir,
        }
    }

    /// Returns the memory that is left for a job.
    pub fn room(&self) -> u64 {
        // A limit that has no room for the program is refused later, with all that the job needs.
        self.memory_limit.saturating_sub(PROGRAM_BYTES).max(PROGRAM_BYTES / 2)
    }

    /// Tells of `bytes` that have been spilled, if that was to memory which the limit does not count.
    pub fn remark_on_spill(&self, bytes: u64, observer: Observer) {
        if self.spills_to_memory && bytes > 0 {
            let text = format!(
                "{} is spilled to {}, a tmpfs, and so takes memory beyond --memory-limit; give a --temp-dir on a disk",
                bytesize::ByteSize(bytes),
                self.temp_dir.display(),
            );
            observer(match bytes > self.memory_limit / 8 {
                true => WarningCode::SpillInMemory.says(text).into(),
                false => Event::Note(text),
            });
        }
    }

    pub fn footer_room(&self) -> u64 {
        self.memory_limit / FOOTER_SHARE
    }
}

/// Returns the system's temporary folder. Where that is in memory and `TMPDIR` does not ask for it, it returns the
/// one for large files.
fn default_temp_dir() -> PathBuf {
    let (usual, large) = (std::env::temp_dir(), Path::new("/var/tmp"));
    let is_writable = || rustix::fs::access(large, rustix::fs::Access::WRITE_OK).is_ok();
    let is_better =
        std::env::var_os("TMPDIR").is_none() && is_in_memory(&usual) && !is_in_memory(large);
    if is_better && is_writable() { large.to_owned() } else { usual }
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|it| it.f_type as u64 == libc::TMPFS_MAGIC as u64)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

fn container_limit() -> Option<u64> {
    let process = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    let only = ProcessesToUpdate::Some(&[process]);
    system.refresh_processes_specifics(only, false, ProcessRefreshKind::nothing().without_tasks());
    Some(system.process(process)?.cgroup_limits()?.total_memory)
}
