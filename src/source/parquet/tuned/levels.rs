//! A data page's levels, which say where its nulls are and where its lists begin.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

use super::hybrid::{Hybrid, Run};
use super::{Step, require};

/// Returns which of a page's `entries` have a level of 1, where the others have 0, or `None` if one run says that all do.
pub fn ones(page: &[u8], bytes: Range<usize>, entries: usize) -> Step<Option<BooleanBuffer>> {
    let mut runs = Hybrid::new(bytes, 1)?;
    if entries == 0
        || matches!(runs.clone().next(page, entries)?, Run::Repeated { value: 1, count } if count == entries)
    {
        return Ok(None);
    }
    let mut bits = BooleanBufferBuilder::new(entries);
    while bits.len() < entries {
        match runs.next(page, entries - bits.len())? {
            Run::Repeated { value, count } => {
                require(value <= 1).map(|()| bits.append_n(count, value == 1))?
            }
            Run::Packed { start, values } => bits.append_packed_range(values, &page[start..]),
        }
    }
    Ok(Some(bits.finish()))
}

/// Declines unless each of a page's `entries` has the level `defined`.
pub fn require_all(page: &[u8], bytes: Range<usize>, entries: usize, defined: u32) -> Step<()> {
    let (mut runs, mut left) = (Hybrid::new(bytes, 1 + defined.ilog2() as usize)?, entries);
    while left > 0 {
        let before = runs.clone();
        left -= match runs.next(page, left)? {
            Run::Repeated { value, count } => require(value == defined).map(|()| count)?,
            Run::Packed { values, .. } => {
                let (mut levels, count) = ([defined; 64], values.len().min(64));
                runs = before;
                runs.read(page, &mut levels[..count], usize::MAX)?;
                require(levels == [defined; 64]).map(|()| count)?
            }
        };
    }
    Ok(())
}

/// Declines unless the repetition levels of `entries`, which are numbered within their chunk, begin a list at each
/// multiple of `width` and nowhere else.
pub fn require_lists(
    page: &[u8],
    bytes: Range<usize>,
    entries: Range<u64>,
    width: usize,
) -> Step<()> {
    let first = (entries.start.next_multiple_of(width as u64) - entries.start) as usize;
    let count = (entries.end - entries.start) as usize;
    let mut starts = (first..count).step_by(width);
    match ones(page, bytes, count)? {
        None => require(starts.len() == 0),
        Some(goes_on) => require(
            count - goes_on.count_set_bits() == starts.len() && starts.all(|at| !goes_on.value(at)),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_run_with_no_bytes_is_declined() {
        assert!(require_all(&[3; 64], 0..1, 8, 2).is_err());
    }
}
