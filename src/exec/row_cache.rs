//! Encoded chunks that are kept in memory, so that a later pass need not decode them again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::profiler::Sampling;
use super::{Chunk, Data};
use crate::encode::{Encoded, Part};
use crate::error::Result;
use crate::source::Cursor;
use crate::stats::Counts;
use crate::sync::lock;

#[derive(Default)]
pub struct RowCache(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// The cached chunks, keyed by their first row and the part of their rows that was wanted.
    chunks: HashMap<(u64, Part), Arc<Cached>>,
    bytes: u64,
    /// The size up to which more chunks are kept.
    room: u64,
}

struct Cached {
    batches: Vec<Encoded>,
    counts: Counts,
}

impl RowCache {
    /// From now on keeps the chunks that are read, until it holds `bytes`.
    pub fn keep_up_to(&self, bytes: u64) {
        lock(&self.0).room = bytes;
    }

    pub fn clear(&self) {
        *lock(&self.0) = Contents::default();
    }

    /// Hands `take` the rows of `chunk` that are in `part`, batch by batch, and counts all its
    /// rows.
    pub fn read(
        &self,
        data: &Data,
        chunk: &Chunk,
        part: Part,
        cursor: &mut Cursor,
        mut take: impl FnMut(&Encoded) -> Result<()>,
    ) -> Result<Counts> {
        let key = (chunk.rows.start, part);
        let (cached, keep) = {
            let cache = lock(&self.0);
            (cache.chunks.get(&key).cloned(), cache.bytes < cache.room)
        };
        if let Some(Cached { batches, counts }) = cached.as_deref() {
            return batches.iter().try_for_each(take).map(|()| *counts);
        }

        let mut counts = Counts::default();
        let (mut kept, mut set_bytes, planned) = (Vec::new(), 0, data.chunk_text().sets);
        let mut sampling = data.profiler.as_ref().and_then(|it| it.begin(chunk, part));
        cursor.read(&data.catalog, chunk.rows.clone(), |piece| {
            sampling.iter_mut().for_each(|it| it.add(data, &piece));
            let encoded = data.recipe.select(&piece, data.holdout, part, &mut counts)?;
            set_bytes += encoded.set_bytes();
            if set_bytes > planned {
                return Err(data.catalog.outgrown_by_sets(piece.file, set_bytes));
            }
            if encoded.rows > 0 {
                take(&encoded).map_err(|error| error.in_file(&piece.file.found().path))?;
                kept.extend(keep.then(|| encoded.detach()));
            }
            Ok(())
        })?;
        sampling.into_iter().for_each(Sampling::finish);
        let mut cache = lock(&self.0);
        let bytes = cache.bytes + kept.iter().map(Encoded::bytes).sum::<usize>() as u64;
        if keep && bytes <= cache.room {
            cache.bytes = bytes;
            cache.chunks.insert(key, Arc::new(Cached { batches: kept, counts }));
        } else if keep {
            cache.room = 0;
        }
        Ok(counts)
    }
}
