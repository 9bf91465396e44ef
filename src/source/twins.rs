//! Finding the files that have the same bytes.

use std::collections::BTreeMap;

use twox_hash::XxHash3_128;

use super::open_file::OpenFile;
use super::{Found, decoding};
use crate::error::Result;

const BLOCK_BYTES: u64 = 4 << 20;

/// Returns the groups of identical files among `files`, which all have this many `bytes`, as places among them. A file
/// is read only as far as it agrees with another.
pub fn twins(files: &[&Found], bytes: u64) -> Result<Vec<Vec<usize>>> {
    let mut groups = vec![Vec::from_iter(0..files.len())];
    for start in (0..bytes).step_by(BLOCK_BYTES as usize) {
        let mut split = BTreeMap::<_, Vec<usize>>::new();
        for (group, &at) in
            groups.iter().enumerate().flat_map(|(group, all)| all.iter().map(move |at| (group, at)))
        {
            let file = OpenFile::new(files[at])?;
            let block =
                decoding(files[at], || Ok(file.read(start, BLOCK_BYTES.min(bytes - start))?))?;
            split.entry((group, XxHash3_128::oneshot(&block))).or_default().push(at);
        }
        groups = split.into_values().filter(|it| it.len() > 1).collect();
    }
    Ok(groups)
}
