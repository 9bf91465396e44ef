//! Sequences of words that may be too long for memory, and are only ever read in order.
//!
//! A [`Pager`] decides where each page is kept. Like an allocator, it belongs to the thread and is
//! not passed around, since pages are also made while a checkpoint is being deserialised.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_bytes::ByteBuf;

/// The most words in a page.
pub const PAGE_WORDS: usize = 1 << 16;

pub trait Pager {
    fn keep(&self, words: Vec<u32>) -> Arc<dyn Kept>;
}

pub trait Kept: Send + Sync {
    /// Returns the page's words, or `None` if they are lost. The pager then fails the run.
    fn words(&self) -> Option<Cow<'_, [u32]>>;
}

impl Kept for Vec<u32> {
    fn words(&self) -> Option<Cow<'_, [u32]>> {
        Some(self.into())
    }
}

thread_local! {
    static PAGER: RefCell<Option<Box<dyn Pager>>> = const { RefCell::new(None) };
}

/// While this lives, the pages that its thread makes go to a pager. Otherwise they stay in memory.
pub struct Paging(Option<Box<dyn Pager>>);

impl Paging {
    pub fn new(pager: impl Pager + 'static) -> Self {
        Self(PAGER.replace(Some(Box::new(pager))))
    }
}

impl Drop for Paging {
    fn drop(&mut self) {
        PAGER.set(self.0.take());
    }
}

#[derive(Clone)]
pub struct Page(Arc<dyn Kept>);

impl Page {
    pub fn new(words: Vec<u32>) -> Self {
        Self(PAGER.with_borrow(|pager| match pager {
            Some(pager) => pager.keep(words),
            None => Arc::new(words),
        }))
    }

    pub fn words(&self) -> Cow<'_, [u32]> {
        self.0.words().unwrap_or_default()
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Page")
    }
}

impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let words = self.0.words().ok_or_else(|| ser::Error::custom("a spilled page is lost"))?;
        let bytes = Vec::from_iter(words.iter().map(|word| word.to_le_bytes()));
        serializer.serialize_bytes(bytes.as_flattened())
    }
}

impl<'de> Deserialize<'de> for Page {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = ByteBuf::deserialize(deserializer)?;
        Ok(Self::new(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()))
    }
}

/// Cuts records into pages, so that no record is split.
#[derive(Default)]
pub struct PageWriter {
    pages: Vec<Page>,
    words: Vec<u32>,
}

impl PageWriter {
    pub fn push(&mut self, record: &[u32]) {
        if self.words.len() + record.len() > PAGE_WORDS && !self.words.is_empty() {
            let full = std::mem::replace(&mut self.words, Vec::with_capacity(PAGE_WORDS));
            self.pages.push(Page::new(full));
        }
        self.words.extend_from_slice(record);
    }

    pub fn finish(mut self) -> Vec<Page> {
        self.words.shrink_to_fit();
        self.pages.extend((!self.words.is_empty()).then(|| Page::new(self.words)));
        self.pages
    }
}

pub fn float_words(value: f64) -> [u32; 2] {
    [value.to_bits() as u32, (value.to_bits() >> 32) as u32]
}

#[inline(always)]
pub fn float_of(low: u32, high: u32) -> f64 {
    f64::from_bits(u64::from(low) | u64::from(high) << 32)
}
