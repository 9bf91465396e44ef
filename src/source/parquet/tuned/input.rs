//! The bytes of a row group, and the scratch space that its columns share.

use std::io::IoSliceMut;
use std::ops::Range;

use super::{Codec, OrDecline, Step, require};

/// A file, and the memory limit under which it is read.
pub trait Source: Send {
    /// Fills `parts` in turn with the bytes from `position` on.
    fn read(&mut self, position: u64, parts: &mut [IoSliceMut]) -> Step<()>;

    /// Fails unless memory of `before` bytes may be replaced by `after`.
    fn hold(&mut self, before: usize, after: usize) -> Step<()>;
}

/// Snappy compresses blocks of this size apart. One in which it finds no match becomes a single literal.
const SNAPPY_BLOCK: usize = 1 << 16;

pub struct Input {
    source: Box<dyn Source>,
    /// The bytes of the file that were last read whole, which are at the start of `window`.
    range: Range<u64>,
    window: Vec<u8>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Input {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self { source, range: 0..0, window: Vec::new(), zstd: None }
    }

    pub fn hold(&mut self, before: usize, after: usize) -> Step<()> {
        self.source.hold(before, after)
    }

    pub(super) fn has(&self, range: &Range<u64>) -> bool {
        self.range.start <= range.start && range.end <= self.range.end
    }

    /// Returns these bytes of the file. Any that are within them are then at hand without another read.
    pub fn fetch(&mut self, range: Range<u64>) -> Step<&[u8]> {
        let length = (range.end - range.start) as usize;
        if !self.has(&range) {
            if length > self.window.len() {
                let held = std::mem::take(&mut self.window).len();
                self.source.hold(held, length)?;
                self.window = vec![0; length];
            }
            self.range = 0..0;
            self.source.read(range.start, &mut [IoSliceMut::new(&mut self.window[..length])])?;
            self.range = range.clone();
        }
        Ok(&self.window[(range.start - self.range.start) as usize..][..length])
    }

    /// Decompresses a range that has been fetched, which must fill `page` exactly.
    pub(super) fn decompress(
        &mut self,
        codec: Codec,
        range: Range<u64>,
        page: &mut [u8],
    ) -> Step<()> {
        let stored = &self.window
            [(range.start - self.range.start) as usize..(range.end - self.range.start) as usize];
        let written = match codec {
            // A page with no values may have no compressed form at all.
            _ if page.is_empty() => Some(0),
            Codec::None => (stored.len() == page.len())
                .then(|| page.copy_from_slice(stored))
                .map(|()| page.len()),
            Codec::Snappy => snap::raw::Decoder::new().decompress(stored, page).ok(),
            Codec::Zstd => {
                let zstd = match &mut self.zstd {
                    Some(zstd) => zstd,
                    none => none.insert(zstd::bulk::Decompressor::new().ok().or_decline()?),
                };
                zstd.decompress_to_buffer(stored, page).ok()
            }
        };
        require(written == Some(page.len()))
    }

    /// Reads `range` straight into `page` if it holds just the page's bytes, as it does if they did not compress, and the
    /// bytes that follow into `after`. Returns whether it did.
    pub(super) fn read_in_place(
        &mut self,
        codec: Codec,
        range: Range<u64>,
        page: &mut [u8],
        after: &mut [u8],
    ) -> Step<bool> {
        let (stored, length) = ((range.end - range.start) as usize, page.len());
        if codec == Codec::None && stored == length {
            return self
                .source
                .read(range.start, &mut [IoSliceMut::new(page), IoSliceMut::new(after)])
                .map(|()| true);
        }
        if codec != Codec::Snappy || stored <= length {
            return Ok(false);
        }
        let expected = Vec::from_iter(
            (0..length).step_by(SNAPPY_BLOCK).map(|start| Tag::before(start, length)),
        );
        if length + expected.iter().map(|it| it.length).sum::<usize>() != stored {
            return Ok(false);
        }
        let mut found = expected.clone();
        let blocks = found.iter_mut().zip(page.chunks_mut(SNAPPY_BLOCK));
        let parts = blocks.flat_map(|(tag, block)| [&mut tag.bytes[..tag.length], block]);
        self.source
            .read(range.start, &mut Vec::from_iter(parts.chain([after]).map(IoSliceMut::new)))?;
        Ok(found == expected)
    }
}

/// The bytes that Snappy writes before a block that is one literal.
#[derive(Clone, Default, PartialEq)]
struct Tag {
    bytes: [u8; 8],
    length: usize,
}

impl Tag {
    /// Returns the tag of the block at `start`, among `total` bytes. The first has that total before it, as a varint.
    fn before(start: usize, total: usize) -> Self {
        let mut tag = Self::default();
        let mut push = |byte: usize| {
            tag.bytes[tag.length] = byte as u8;
            tag.length += 1;
        };
        for rest in std::iter::successors((start == 0).then_some(total), |it| {
            Some(it >> 7).filter(|&it| it > 0)
        }) {
            push(if rest < 0x80 { rest } else { rest | 0x80 });
        }
        match SNAPPY_BLOCK.min(total - start) - 1 {
            last @ ..60 => push(last << 2),
            last @ ..256 => [60 << 2, last].into_iter().for_each(push),
            last => [61 << 2, last, last >> 8].into_iter().for_each(push),
        }
        tag
    }
}
