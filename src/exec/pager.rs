//! Keeping the pages of sparse Gram matrices: in memory up to a share of the limit, and then in a
//! temporary file. The file has no name, so it disappears however the process ends.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::linalg::{Kept, PAGE_WORDS, Pager};
use crate::spec::Machine;
use crate::sync::lock;

/// Pages are held in up to this many eighths of the memory limit.
pub const PAGE_EIGHTHS: u64 = 1;

#[derive(Clone)]
pub struct Spiller(Arc<Mutex<Space>>);

struct Space {
    folder: PathBuf,
    /// The memory that is still free for pages.
    room: u64,
    file: Option<Arc<File>>,
    /// The end of the file, and the places in it that pages have given up.
    end: u64,
    free: Vec<u64>,
    fault: Option<io::Error>,
}

struct Held {
    words: Vec<u32>,
    spiller: Spiller,
}

struct Spilled {
    file: Arc<File>,
    place: u64,
    words: usize,
    spiller: Spiller,
}

impl Spiller {
    pub fn new(machine: &Machine) -> Self {
        let (folder, room) = (machine.temp_dir.clone(), machine.memory_limit / 8 * PAGE_EIGHTHS);
        Self(
            Mutex::new(Space { folder, room, file: None, end: 0, free: Vec::new(), fault: None })
                .into(),
        )
    }

    /// Returns the most that the file has held.
    pub fn spilled_bytes(&self) -> u64 {
        lock(&self.0).end
    }

    /// Fails if any page could not be written or read back.
    pub fn check(&self) -> Result<()> {
        let space = lock(&self.0);
        let Some(fault) = &space.fault else { return Ok(()) };
        let problem = format!("{fault}; choose another --temp-dir, or raise --memory-limit");
        Err(Error::io(&space.folder, "keep the products of levels there", problem))
    }

    fn spill(&self, words: &[u32]) -> io::Result<Spilled> {
        let mut space = lock(&self.0);
        let file = match &space.file {
            Some(file) => file.clone(),
            None => tempfile::tempfile_in(&space.folder)?.into(),
        };
        space.file = Some(file.clone());
        let place = space.free.pop_if(|_| words.len() <= PAGE_WORDS).unwrap_or_else(|| {
            let end = space.end + 4 * words.len().max(PAGE_WORDS) as u64;
            std::mem::replace(&mut space.end, end)
        });
        file.write_all_at(bytemuck::cast_slice(words), place)?;
        Ok(Spilled { file, place, words: words.len(), spiller: self.clone() })
    }

    fn fail(&self, fault: io::Error) {
        lock(&self.0).fault.get_or_insert(fault);
    }
}

impl Pager for Spiller {
    fn keep(&self, words: Vec<u32>) -> Arc<dyn Kept> {
        let mut space = lock(&self.0);
        if let Some(left) = space.room.checked_sub(4 * words.capacity() as u64) {
            space.room = left;
            return Arc::new(Held { words, spiller: self.clone() });
        }
        drop(space);
        match self.spill(&words) {
            Ok(spilled) => Arc::new(spilled),
            Err(fault) => {
                self.fail(fault);
                Arc::new(Lost)
            }
        }
    }
}

/// A page that could not be written. Holding it instead would break the memory limit.
struct Lost;

impl Kept for Lost {
    fn words(&self) -> Option<Cow<'_, [u32]>> {
        None
    }
}

impl Kept for Held {
    fn words(&self) -> Option<Cow<'_, [u32]>> {
        Some(self.words.as_slice().into())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        lock(&self.spiller.0).room += 4 * self.words.capacity() as u64;
    }
}

impl Kept for Spilled {
    fn words(&self) -> Option<Cow<'_, [u32]>> {
        let mut words = vec![0u32; self.words];
        let read = self.file.read_exact_at(bytemuck::cast_slice_mut(&mut words), self.place);
        read.map(|()| words.into()).map_err(|fault| self.spiller.fail(fault)).ok()
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        lock(&self.spiller.0).free.push(self.place);
    }
}
