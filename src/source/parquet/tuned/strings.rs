//! The distinct strings of a dictionary page, or of a batch that has plain ones.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::OffsetBuffer;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::pages::after_length;
use super::{Input, OrDecline, Step, require};

/// Memory is claimed in steps of this size, and for this many times the text, which allows for its buffer's growth.
const STEP_BYTES: usize = 16 << 10;
const GROWTH: usize = 3;

/// Strings that have been copied out of their pages.
pub struct Strings {
    text: Vec<u8>,
    ends: Vec<i32>,
    /// The memory that has been claimed for them.
    pub held: usize,
}

impl Strings {
    pub fn new(count: usize) -> Self {
        let mut ends = Vec::with_capacity(count + 1);
        ends.push(0);
        Self { text: Vec::new(), ends, held: 0 }
    }

    /// Reads the `count` strings of a dictionary page, which take about as much memory as the page.
    pub fn of_page(page: &[u8], count: usize) -> Step<Arc<StringArray>> {
        require(count <= page.len() / 4)?;
        let (mut all, mut rest) = (Self::new(count), 0..page.len());
        all.text.reserve_exact(page.len() - 4 * count);
        (0..count).try_for_each(|_| all.append(&page[after_length(page, &mut rest)?]))?;
        all.finish()
    }

    pub fn len(&self) -> usize {
        self.ends.len() - 1
    }

    fn get(&self, at: usize) -> &[u8] {
        &self.text[self.ends[at] as usize..self.ends[at + 1] as usize]
    }

    fn append(&mut self, string: &[u8]) -> Step<()> {
        self.text.extend_from_slice(string);
        i32::try_from(self.text.len()).ok().or_decline().map(|end| self.ends.push(end))
    }

    pub fn push(&mut self, string: &[u8], input: &mut Input) -> Step<()> {
        let wanted = GROWTH * (self.text.len() + string.len());
        if wanted > self.held {
            input.hold(self.held, wanted + STEP_BYTES)?;
            self.held = wanted + STEP_BYTES;
        }
        self.append(string)
    }

    fn finish(self) -> Step<Arc<StringArray>> {
        let all = StringArray::try_new(OffsetBuffer::new(self.ends.into()), self.text.into(), None);
        all.ok().or_decline().map(Arc::new)
    }

    /// Returns the distinct strings among those that `keys` stand for, and renumbers the keys to suit. Those past the end
    /// of `dictionary` stand for these strings.
    pub fn distinct(
        &mut self,
        dictionary: Option<&StringArray>,
        keys: &mut [u32],
        input: &mut Input,
    ) -> Step<ArrayRef> {
        let known = dictionary.map_or(0, |it| it.offsets().len() - 1);
        let string = |key: usize| match dictionary.filter(|_| key < known) {
            Some(dictionary) => dictionary.value(key).as_bytes(),
            None => self.get(key - known),
        };
        let mut numbers =
            FxHashMap::<&[u8], u32>::with_capacity_and_hasher(keys.len(), FxBuildHasher);
        let mut order = Vec::with_capacity(keys.len());
        for key in keys {
            let (own, next) = (string(*key as usize), order.len() as u32);
            *key = *numbers.entry(own).or_insert(next);
            order.extend((*key == next).then_some(own));
        }
        let (mut distinct, bytes) = (Self::new(order.len()), order.iter().map(|it| it.len()).sum());
        input.hold(0, bytes)?;
        distinct.text.reserve_exact(bytes);
        order.into_iter().try_for_each(|it| distinct.append(it))?;
        self.held += bytes;
        Ok(distinct.finish()?)
    }
}
