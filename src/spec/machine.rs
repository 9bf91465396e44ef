//! What a job may use of the machine, with the defaults filled in.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::spec::Resources;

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
}

impl Machine {
    pub fn new(resources: &Resources) -> Self {
        let threads = resources.threads.or_else(|| std::thread::available_parallelism().ok());
        let half_the_container = || container_limit().map_or(u64::MAX, |limit| limit / 2);
        Self {
            threads: threads.map_or(1, NonZeroUsize::get) as u64,
            memory_limit: (resources.memory_limit)
                .unwrap_or_else(|| DEFAULT_LIMIT.min(half_the_container())),
            maps_files: resources.map_files,
            temp_dir: resources.temp_dir.clone().unwrap_or_else(std::env::temp_dir),
        }
    }

    pub fn footer_room(&self) -> u64 {
        self.memory_limit / FOOTER_SHARE
    }
}

fn container_limit() -> Option<u64> {
    let process = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    let only = ProcessesToUpdate::Some(&[process]);
    system.refresh_processes_specifics(only, false, ProcessRefreshKind::nothing().without_tasks());
    Some(system.process(process)?.cgroup_limits()?.total_memory)
}
