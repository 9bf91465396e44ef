//! Parquet's hybrid of run lengths and bit packing, in which levels and a dictionary's keys are written.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch, prelude::*, u8x16, u8x32, u32x8};

use super::thrift::Skimmer;
use super::{OrDecline, Step, require};

/// Values are unpacked by loads that may go this far past their bytes, so a page is followed by so many more.
pub const SLACK: usize = 32;
/// Up to this width, a value lies within four bytes wherever it starts.
const MOST_VECTOR_WIDTH: usize = 25;

#[derive(Clone, Debug)]
pub enum Run {
    Repeated {
        value: u32,
        count: usize,
    },
    /// The values with these numbers, among those that are packed from the byte `start` on.
    Packed {
        start: usize,
        values: Range<usize>,
    },
}

/// A position among the runs in some range of a page.
#[derive(Clone, Debug, Default)]
pub struct Hybrid {
    rest: Range<usize>,
    width: usize,
    /// What is left of the run that has been begun.
    begun: Option<Run>,
}

impl Run {
    pub fn len(&self) -> usize {
        match self {
            Self::Repeated { count, .. } => *count,
            Self::Packed { values, .. } => values.len(),
        }
    }
}

impl Hybrid {
    pub fn new(bytes: Range<usize>, width: usize) -> Step<Self> {
        require(width <= 32).map(|()| Self { rest: bytes, width, begun: None })
    }

    /// Returns a position at the start of plain booleans, which are like one packed run.
    pub fn of_bits(bytes: Range<usize>) -> Self {
        let begun = Some(Run::Packed { start: bytes.start, values: 0..8 * bytes.len() });
        Self { rest: 0..0, width: 1, begun }
    }

    /// Takes the next run, or its first `most` values.
    #[inline(always)]
    pub fn next(&mut self, page: &[u8], most: usize) -> Step<Run> {
        let run = self.begun.take().map_or_else(|| self.begin(page).or_decline(), Ok)?;
        if run.len() <= most {
            return Ok(run);
        }
        let (taken, left) = match run {
            Run::Repeated { value, count } => {
                (Run::Repeated { value, count: most }, Run::Repeated { value, count: count - most })
            }
            Run::Packed { start, values } => {
                let middle = values.start + most;
                (
                    Run::Packed { start, values: values.start..middle },
                    Run::Packed { start, values: middle..values.end },
                )
            }
        };
        self.begun = Some(left);
        Ok(taken)
    }

    #[inline(always)]
    fn begin(&mut self, page: &[u8]) -> Option<Run> {
        let mut skimmer = Skimmer::new(&page[..self.rest.end], self.rest.start);
        let head = u32::try_from(skimmer.unsigned()?).ok().filter(|&it| it > 1)? as usize;
        let (start, count, room) = (skimmer.at, head >> 1, self.rest.end - skimmer.at);
        if head & 1 == 0 {
            self.rest.start =
                Some(start + self.width.div_ceil(8)).filter(|&it| it <= self.rest.end)?;
            let value =
                page[start..self.rest.start].iter().rfold(0, |all, &it| all << 8 | u32::from(it));
            return Some(Run::Repeated { value, count });
        }
        // Some writers leave out the padding of the last run.
        let bytes = room.min(count * self.width);
        self.rest.start = start + bytes;
        let count = if bytes == count * self.width { 8 * count } else { 8 * bytes / self.width };
        (count > 0).then_some(Run::Packed { start, values: 0..count })
    }

    pub fn skip(&mut self, page: &[u8], mut count: usize) -> Step<()> {
        while count > 0 {
            count -= self.next(page, count)?.len();
        }
        Ok(())
    }

    /// Fills `all` with the next values, and declines unless each is below `bound`.
    pub fn read(&mut self, page: &[u8], all: &mut [u32], bound: usize) -> Step<()> {
        dispatch!(Level::new(), simd => self.read_with(simd, page, all, bound))
    }

    #[inline(always)]
    fn read_with<S: Simd>(
        &mut self,
        simd: S,
        page: &[u8],
        all: &mut [u32],
        bound: usize,
    ) -> Step<()> {
        let (unpacker, mut done) = (Unpacker::new(simd, self.width), 0);
        while done < all.len() {
            let run = self.next(page, all.len() - done)?;
            let own = &mut all[done..][..run.len()];
            done += run.len();
            match run {
                Run::Repeated { value, .. } => own.fill(value),
                Run::Packed { start, values } => unpacker.unpack(&page[start..], values.start, own),
            }
        }
        let mut most = 0;
        for &value in &*all {
            most = value.max(most);
        }
        require(all.is_empty() || (most as usize) < bound)
    }
}

/// Unpacks eight values at once. Each half of a vector is loaded from the byte at which its four values start.
struct Unpacker<S: Simd> {
    simd: S,
    width: usize,
    /// For each value, the four bytes of its half that hold it, and its first bit within those.
    bytes: u8x32<S>,
    shifts: u32x8<S>,
}

impl<S: Simd> Unpacker<S> {
    #[inline(always)]
    fn new(simd: S, width: usize) -> Self {
        let (mut bytes, mut shifts) = ([0; 8], [0; 8]);
        for lane in 0..8 {
            let bit = lane * width - if lane < 4 { 0 } else { width / 2 * 8 };
            (bytes[lane], shifts[lane]) =
                (0x0302_0100 + 0x0101_0101 * (bit / 8) as u32, (bit % 8) as u32);
        }
        Self {
            simd,
            width,
            bytes: u32x8::load_array(simd, bytes).to_bytes(),
            shifts: u32x8::load_array(simd, shifts),
        }
    }

    /// Fills `all` with the values from number `first` on.
    #[inline(always)]
    fn unpack(&self, packed: &[u8], first: usize, all: &mut [u32]) {
        let (simd, width, mask) = (self.simd, self.width, ((1u64 << self.width) - 1) as u32);
        let alone = |number: usize| {
            let word =
                packed[number * width / 8..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
            (word >> (number * width % 8)) as u32 & mask
        };
        let ahead = if width <= MOST_VECTOR_WIDTH {
            all.len().min(first.wrapping_neg() % 8)
        } else {
            all.len()
        };
        let (head, rest) = all.split_at_mut(ahead);
        let (groups, tail) = rest.as_chunks_mut::<8>();
        for (value, number) in head
            .iter_mut()
            .zip(first..)
            .chain(tail.iter_mut().zip(first + ahead + 8 * groups.len()..))
        {
            *value = alone(number);
        }
        let mut start = (first + ahead) / 8 * width;
        for group in groups {
            let own = &packed[start..start + SLACK];
            let (low, high) = (&own[..16], &own[(width / 2) & 15..][..16]);
            let halves = u8x16::from_slice(simd, low).combine(u8x16::from_slice(simd, high));
            let words = u32x8::from_bytes(halves.swizzle_dyn_within_blocks(self.bytes));
            ((words >> self.shifts) & mask).store_array(group);
            start += width;
        }
    }
}
