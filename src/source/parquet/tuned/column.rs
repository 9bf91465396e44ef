//! One column chunk, batch by batch.

use std::sync::Arc;

use arrow_array::types::{Int8Type, Int16Type, Int32Type, UInt8Type, UInt16Type};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, DictionaryArray, FixedSizeListArray,
    Int32Array, PrimitiveArray, StringArray, downcast_primitive,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, BooleanBufferBuilder, Buffer, NullBuffer, ScalarBuffer,
};
use arrow_schema::DataType;

use super::header::Encoding;
use super::pages::Pages;
use super::recycled::Recycled;
use super::strings::Strings;
use super::{Chunk, Halt, Input, OrDecline, Step, Stored, require};

/// Keys are unpacked so many at a time, and looked up while they are in the first-level cache.
const KEYS_AT_ONCE: usize = 1024;
/// The memory for each row in finding a batch's distinct strings.
const DISTINCT_BYTES: usize = 80;

pub struct Column {
    pages: Pages,
    /// The dictionary, while the pages use it, and its memory.
    dictionary: Option<(Dictionary, usize)>,
    values: Recycled,
    /// The memory of the last batch's own strings.
    text_bytes: usize,
}

enum Dictionary {
    Numbers(Buffer),
    Strings(Arc<StringArray>),
}

impl Column {
    /// Starts reading `chunk` at its row `skip`.
    pub fn open(chunk: Chunk, skip: u64, input: &mut Input) -> Step<Self> {
        let width = if let DataType::FixedSizeList(_, width) = chunk.data_type {
            Some(width as usize)
        } else {
            None
        };
        let mut this = Self {
            pages: Pages::new(chunk, width),
            dictionary: None,
            values: Recycled::default(),
            text_bytes: 0,
        };
        if skip > 0 {
            let skip = skip * width.unwrap_or(1) as u64;
            let passed = this.pages.turn(skip, input)?;
            this.skip_in_page((skip - passed) as usize)?;
        }
        Ok(this)
    }

    fn skip_in_page(&mut self, entries: usize) -> Step<()> {
        let page = &mut self.pages.page;
        let present =
            page.validity.as_ref().map_or(entries, |it| it.slice(0, entries).count_set_bits());
        page.entries.start = entries;
        match (page.encoding, self.pages.chunk.stored) {
            (Encoding::Plain, Stored::FourBytes) => page.take_plain(4 * present).map(drop),
            (Encoding::Plain, Stored::EightBytes) => page.take_plain(8 * present).map(drop),
            (Encoding::Plain, Stored::Strings) => {
                (0..present).try_for_each(|_| page.take_string().map(drop))
            }
            _ => page.skip_runs(present),
        }
    }

    pub fn read(&mut self, rows: usize, input: &mut Input) -> Step<ArrayRef> {
        let entries = rows * self.pages.width.unwrap_or(1);
        let (values, nulls) = match self.pages.chunk.stored {
            Stored::Strings => return self.read_strings(rows, input),
            Stored::Bits => self.gather(entries, input, |this, all: &mut [u32], _| {
                this.pages.page.read_runs(all, 2)
            })?,
            Stored::FourBytes => self.read_numbers::<u32>(entries, input)?,
            Stored::EightBytes => self.read_numbers::<u64>(entries, input)?,
        };
        match &self.pages.chunk.data_type {
            DataType::FixedSizeList(item, width) => {
                let items = typed(item.data_type(), values, None)?;
                Ok(Arc::new(
                    FixedSizeListArray::try_new(item.clone(), *width, items, None)
                        .ok()
                        .or_decline()?,
                ))
            }
            flat => typed(flat, values, nulls),
        }
    }

    /// Goes on to the next page if this one has ended.
    fn ensure_page(&mut self, input: &mut Input) -> Step<()> {
        if self.pages.page.entries.is_empty() {
            self.pages.turn(0, input)?;
        }
        Ok(())
    }

    /// Returns the next `entries`, with any value in the place of a null. `fill` is to give a page's next values.
    fn gather<T: ArrowNativeType>(
        &mut self,
        entries: usize,
        input: &mut Input,
        fill: impl FnMut(&mut Self, &mut [T], &mut Input) -> Step<()>,
    ) -> Step<(Buffer, Option<NullBuffer>)> {
        let mut buffer = self.values.take(entries * size_of::<T>(), input)?;
        let all = &mut buffer.typed_data_mut::<T>()[..entries];
        let nulls = self.gather_present(all, input, fill)?;
        nulls.iter().for_each(|it| spread(all, it));
        Ok((self.values.keep(buffer).slice_with_length(0, entries * size_of::<T>()), nulls))
    }

    /// Reads as many entries as `all` has room for, and puts the values of those that are not null at its start.
    fn gather_present<T>(
        &mut self,
        all: &mut [T],
        input: &mut Input,
        mut fill: impl FnMut(&mut Self, &mut [T], &mut Input) -> Step<()>,
    ) -> Step<Option<NullBuffer>> {
        let (mut validity, mut done, mut present) = (None::<BooleanBufferBuilder>, 0, 0);
        while done < all.len() {
            self.ensure_page(input)?;
            let page = &mut self.pages.page;
            let count = page.entries.len().min(all.len() - done);
            let own = page.validity.as_ref().map(|it| it.slice(page.entries.start, count));
            let values = own.as_ref().map_or(count, BooleanBuffer::count_set_bits);
            if let Some(own) = own.filter(|_| values < count) {
                let validity = validity.get_or_insert_with(|| BooleanBufferBuilder::new(all.len()));
                validity.append_n(done - validity.len(), true);
                validity.append_buffer(&own);
            }
            page.entries.start += count;
            if values > 0 {
                fill(self, &mut all[present..][..values], input)?;
            }
            (done, present) = (done + count, present + values);
        }
        Ok(validity.map(|mut it| {
            it.append_n(done - it.len(), true);
            it.finish().into()
        }))
    }

    fn read_numbers<T: ArrowNativeType>(
        &mut self,
        entries: usize,
        input: &mut Input,
    ) -> Step<(Buffer, Option<NullBuffer>)> {
        self.ensure_page(input)?;
        let page = &mut self.pages.page;
        if page.encoding == Encoding::Plain
            && page.validity.is_none()
            && page.entries.len() >= entries
        {
            page.entries.start += entries;
            let own = page.take_plain(entries * size_of::<T>())?;
            let values = page.bytes().slice_with_length(own.start, own.len());
            return self.forget_dictionary(input).map(|()| (values, None));
        }
        self.gather(entries, input, |this, all: &mut [T], input| {
            let page = &mut this.pages.page;
            if page.encoding == Encoding::Plain {
                let own = page.take_plain(size_of_val(all))?;
                all.copy_from_slice(
                    page.bytes().slice_with_length(own.start, own.len()).typed_data(),
                );
                return Ok(());
            }
            this.ensure_dictionary(input)?;
            let Some((Dictionary::Numbers(dictionary), _)) = &this.dictionary else {
                return Err(Halt::Declined);
            };
            let (dictionary, mut keys) = (dictionary.typed_data::<T>(), [0; KEYS_AT_ONCE]);
            for values in all.chunks_mut(KEYS_AT_ONCE) {
                let keys = &mut keys[..values.len()];
                this.pages.page.read_runs(keys, dictionary.len())?;
                for (value, &key) in values.iter_mut().zip(&*keys) {
                    // SAFETY: `read_runs` has just checked that every key is below the dictionary's length.
                    *value = unsafe { *dictionary.get_unchecked(key as usize) };
                }
            }
            Ok(())
        })
    }

    fn read_strings(&mut self, rows: usize, input: &mut Input) -> Step<ArrayRef> {
        input.hold(std::mem::take(&mut self.text_bytes), 0)?;
        let mut buffer = self.values.take(4 * rows, input)?;
        let (keys, mut plain) = (&mut buffer.typed_data_mut::<u32>()[..rows], None::<Strings>);
        let nulls = self.gather_present(keys, input, |this, keys, input| {
            if this.pages.page.encoding == Encoding::Keys {
                // No writer goes back to its dictionary, but if one did, plain strings would have taken its numbers.
                require(plain.is_none())?;
                this.ensure_dictionary(input)?;
                let bound = this.strings().map_or(0, |it| it.len());
                return this.pages.page.read_runs(keys, bound);
            }
            let (known, plain) = (
                this.strings().map_or(0, |it| it.len()),
                plain.get_or_insert_with(|| Strings::new(rows)),
            );
            keys.iter_mut().try_for_each(|key| {
                *key = (known + plain.len()) as u32;
                plain.push(this.pages.page.take_string()?, input)
            })
        })?;
        let present = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        let strings: ArrayRef = match (plain, self.strings()) {
            (None, Some(dictionary)) => dictionary.clone(),
            (plain, dictionary) => {
                let mut plain = plain.unwrap_or_else(|| Strings::new(0));
                input.hold(0, DISTINCT_BYTES * present)?;
                let distinct =
                    plain.distinct(dictionary.map(|it| &**it), &mut keys[..present], input)?;
                self.text_bytes = distinct.get_buffer_memory_size();
                input.hold(DISTINCT_BYTES * present + plain.held, self.text_bytes)?;
                self.forget_dictionary(input)?;
                distinct
            }
        };
        nulls.iter().for_each(|it| spread(keys, it));
        let keys =
            Int32Array::new(ScalarBuffer::new(self.values.keep(buffer).clone(), 0, rows), nulls);
        // SAFETY: a key that is not null was checked by `read_runs` against the length of this dictionary, or else was
        // given by `distinct` for these strings.
        Ok(Arc::new(unsafe { DictionaryArray::<Int32Type>::new_unchecked(keys, strings) }))
    }

    fn strings(&self) -> Option<&Arc<StringArray>> {
        if let Some((Dictionary::Strings(strings), _)) = &self.dictionary {
            Some(strings)
        } else {
            None
        }
    }

    fn ensure_dictionary(&mut self, input: &mut Input) -> Step<()> {
        if self.dictionary.is_some() {
            return Ok(());
        }
        let (page, count) = self.pages.read_dictionary(input)?;
        let numbers = |size: usize| {
            require(size * count <= page.len())
                .map(|()| Dictionary::Numbers(page.slice_with_length(0, size * count)))
        };
        let dictionary = match self.pages.chunk.stored {
            Stored::Bits | Stored::FourBytes => numbers(4)?,
            Stored::EightBytes => numbers(8)?,
            Stored::Strings => {
                input.hold(0, page.len())?;
                let strings = Strings::of_page(&page, count)?;
                input.hold(page.len(), 0)?;
                Dictionary::Strings(strings)
            }
        };
        self.dictionary = Some((dictionary, page.len()));
        Ok(())
    }

    fn forget_dictionary(&mut self, input: &mut Input) -> Step<()> {
        self.dictionary.take().map_or(Ok(()), |(_, bytes)| input.hold(bytes, 0))
    }
}

/// Moves the values at the start of `all` to the rows that are not null. A null gets a copy of one of them, or 0.
fn spread<T: ArrowNativeType>(all: &mut [T], nulls: &NullBuffer) {
    let mut present = all.len() - nulls.null_count();
    all.get_mut(present).into_iter().for_each(|it| *it = T::default());
    let words = Vec::from_iter(nulls.inner().bit_chunks().iter_padded());
    for (at, &word) in words.iter().enumerate().rev() {
        // Whether a row is null is unpredictable, so this loop does not branch on it.
        for row in (64 * at..all.len().min(64 * at + 64)).rev() {
            present -= (word >> (row % 64) & 1) as usize;
            all[row] = all[present];
        }
    }
}

/// Returns an array of this type from its values as Parquet stores them, in which booleans and short integers take four bytes.
fn typed(data_type: &DataType, values: Buffer, nulls: Option<NullBuffer>) -> Step<ArrayRef> {
    fn narrowed<T: ArrowPrimitiveType>(values: &Buffer, nulls: Option<NullBuffer>) -> ArrayRef {
        let all = values.typed_data::<u32>().iter().map(|&it| T::Native::usize_as(it as usize));
        Arc::new(PrimitiveArray::<T>::new(all.collect(), nulls))
    }
    macro_rules! as_stored {
        ($type:ty) => {
            Arc::new(
                PrimitiveArray::<$type>::new(values.into(), nulls)
                    .with_data_type(data_type.clone()),
            )
        };
    }
    Ok(match data_type {
        DataType::Boolean => {
            let all = values.typed_data::<u32>();
            Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(all.len(), |at| all[at] != 0),
                nulls,
            ))
        }
        DataType::Int8 => narrowed::<Int8Type>(&values, nulls),
        DataType::Int16 => narrowed::<Int16Type>(&values, nulls),
        DataType::UInt8 => narrowed::<UInt8Type>(&values, nulls),
        DataType::UInt16 => narrowed::<UInt16Type>(&values, nulls),
        other => downcast_primitive! { other => (as_stored), _ => return Err(Halt::Declined) },
    })
}
