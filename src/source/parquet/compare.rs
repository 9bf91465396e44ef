//! Checking the tuned decoder against the parquet crate, for the tests.

use std::path::Path;
use std::sync::Arc;

use super::{Decoder, Footer};
use crate::error::caught;
use crate::source::nodes::nodes;
use crate::source::open_file::OpenFile;
use crate::source::{Decoded, Found};

/// Decodes each row group of a file both ways, from `skip` batches into it. Returns how many batches the tuned decoder
/// had a part in, or else where the two differ. A file or a row group that the crate can't read counts as having none.
pub fn compare_decoders(path: &Path, batch_rows: usize, skip: u64) -> Result<u64, String> {
    let (file, gauge) = (
        OpenFile::new(&Found::new(path.to_owned(), path)).map_err(|it| it.to_string())?,
        Arc::default(),
    );
    let Ok(Ok(footer)) =
        caught(|| Footer::read(&file, false, false, (&gauge, &Default::default())))
    else {
        return Ok(0);
    };
    let columns = Vec::from_iter(nodes(&footer.schema).into_iter().filter(|it| it.path.len() == 1));
    let (decoders, mut tuned_batches) =
        ([false, true].map(|it| Decoder::new(&footer, &columns, it)), 0);
    for (group, about) in footer.groups().iter().enumerate() {
        let start = (skip * batch_rows as u64).min(about.num_rows() as u64);
        let [mut general, mut tuned] =
            decoders.each_ref().map(|it| it.open(&file, (group, start), batch_rows, &gauge));
        while let Ok(Some(Ok(expected))) = caught(|| general.next()) {
            let found: Option<Decoded<_>> = tuned.next();
            if !matches!(&found, Some(Ok(found)) if *found == expected) {
                return Err(format!("row group {group}: {found:?} in place of {expected:?}"));
            }
            tuned_batches += u64::from(!tuned.has_declined);
        }
    }
    Ok(tuned_batches)
}
