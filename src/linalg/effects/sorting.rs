//! Bringing together the cells of each major level, in little memory.

use super::{Cell, Cells};
use crate::linalg::pages::PAGE_WORDS;
use crate::linalg::{Unwatched, Watch};

/// Returns how many cells are sorted at once. They take about as much memory as an open page for each such range does.
fn range_cells(cells: usize) -> usize {
    (cells * PAGE_WORDS / 8).isqrt().max(1 << 18)
}

/// Returns the memory that [`by_major`] takes.
pub fn scratch_bytes(cells: usize, effects: usize) -> usize {
    let range = range_cells(cells);
    4 * (range.min(cells) * Cell::words(effects) + (2 + cells / range) * PAGE_WORDS)
}

/// Calls `visit` with each level of the effect `major`, in order, and the words of its cells. `counts` has the number of
/// those. A level whose count is given as 0 is passed over.
pub fn by_major(
    cells: &Cells,
    (major, effects): (usize, usize),
    counts: &[u32],
    watch: &dyn Watch,
    mut visit: impl FnMut(usize, &[u32]),
) {
    let (most, size) = (range_cells(cells.count), Cell::words(effects));
    let (mut ends, mut range_of, mut filled) = (Vec::new(), Vec::with_capacity(counts.len()), 0);
    for (level, &count) in counts.iter().enumerate() {
        if filled + count as usize > most {
            ends.push(level);
            filled = 0;
        }
        filled += count as usize;
        range_of.push(if count == 0 { u32::MAX } else { ends.len() as u32 });
    }
    ends.push(counts.len());
    let mut ranges = vec![Cells::default(); ends.len()];
    cells.for_each(effects, watch, |cell| {
        ranges
            .get_mut(range_of[cell.levels[major] as usize] as usize)
            .into_iter()
            .for_each(|it| it.push(cell));
    });
    drop(range_of);
    let (mut first, mut sorted, mut words) = (0, Vec::new(), Vec::new());
    for (range, end) in ranges.into_iter().zip(ends).take_while(|_| watch.goes_on()) {
        let (counts, mut total) = (&counts[first..end], 0);
        let mut next = Vec::from_iter(counts.iter().map(|&count| {
            total += count as usize * size;
            total - count as usize * size
        }));
        sorted.clear();
        sorted.resize(total, 0);
        range.for_each(effects, &Unwatched, |cell| {
            words.clear();
            cell.write(&mut words);
            let at = &mut next[cell.levels[major] as usize - first];
            sorted[*at..].iter_mut().zip(&words).for_each(|(to, word)| *to = *word);
            *at += size;
        });
        let mut rest = &sorted[..];
        for (level, &count) in (first..).zip(counts).filter(|it| *it.1 > 0) {
            let (own, later) = rest.split_at(count as usize * size);
            visit(level, own);
            rest = later;
        }
        first = end;
    }
}
