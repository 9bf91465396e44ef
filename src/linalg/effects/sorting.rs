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

/// Returns for each of so many `ranges` some cells, in their order, among which are all of its own.
fn spread(
    cells: &Cells,
    (major, effects): (usize, usize),
    (range_of, ranges): (&[u32], usize),
    watch: &dyn Watch,
) -> Vec<Vec<Cells>> {
    let range_of = |cell: &Cell| {
        Some(range_of[cell.levels[major] as usize] as usize).filter(|&it| it < ranges)
    };
    // A panel is usually in order already. Then few pages lie in two ranges, and none need be copied.
    let (mut shared, mut spare) = (vec![Vec::new(); ranges], 2 * ranges);
    let is_in_order = cells.pages().all(|page| {
        let (mut least, mut most) = (ranges, 0);
        page.for_each(effects, watch, |cell| {
            range_of(&cell).into_iter().for_each(|it| (least, most) = (least.min(it), most.max(it)))
        });
        (least..=most).for_each(|it| shared[it].push(page.clone()));
        spare.checked_sub(most.saturating_sub(least)).map(|left| spare = left).is_some()
    });
    if is_in_order {
        return shared;
    }
    let mut copies = vec![vec![Cells::default()]; ranges];
    cells.for_each(effects, watch, |cell| {
        range_of(&cell).into_iter().for_each(|it| copies[it][0].push(cell))
    });
    copies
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
    let ranges = spread(cells, (major, effects), (&range_of, ends.len()), watch);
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
        for part in range {
            part.for_each(effects, &Unwatched, |cell| {
                let own = (cell.levels[major] as usize).wrapping_sub(first);
                if counts.get(own).is_some_and(|&it| it > 0) {
                    words.clear();
                    cell.write(&mut words);
                    sorted[next[own]..].iter_mut().zip(&words).for_each(|(to, word)| *to = *word);
                    next[own] += size;
                }
            });
        }
        let mut rest = &sorted[..];
        for (level, &count) in (first..).zip(counts).filter(|it| *it.1 > 0) {
            let (own, later) = rest.split_at(count as usize * size);
            visit(level, own);
            rest = later;
        }
        first = end;
    }
}
