//! Finding the rows that the effects fit perfectly, and that so say nothing of the slopes.
//!
//! They are the rows of a level that has only one, or whose rows all have a target of 0 under a log link, and those that two effects
//! separate together. Dropping some
//! makes others, so the search is repeated (Correia, 2015).

use super::{Cell, Cells, Split};
use crate::linalg::Watch;

/// This stands in for the rows of a level that has no event.
pub const EVENTLESS: u32 = u32::MAX;

/// Returns whether a level for which [`prune`] gave `rows` is kept.
pub fn is_kept(rows: u32) -> bool {
    rows != 0 && rows != EVENTLESS
}

/// Returns the rows that each level of each effect keeps, or [`EVENTLESS`], and the splits that drop further rows.
/// A cell has an event if its weight is above 0.
pub fn prune(cells: &Cells, sizes: &[usize], watch: &dyn Watch) -> (Vec<Vec<u32>>, Vec<Split>) {
    let mut splits = Vec::new();
    let mut kept = Vec::from_iter(sizes.iter().map(|&it| vec![1; it]));
    loop {
        let mut rows = Vec::from_iter(sizes.iter().map(|&it| vec![0u32; it]));
        let mut has_event = Vec::from_iter(sizes.iter().map(|&it| vec![false; it]));
        let mut has_zeros = false;
        each_kept(cells, (&kept, &splits), watch, |cell| {
            has_zeros |= cell.weight == 0.0;
            for ((rows, has_event), &level) in rows.iter_mut().zip(&mut has_event).zip(cell.levels)
            {
                rows[level as usize] =
                    rows[level as usize].saturating_add(cell.rows).min(EVENTLESS - 1);
                has_event[level as usize] |= cell.weight > 0.0;
            }
        });
        let mut has_changed = false;
        for ((kept, rows), has_event) in kept
            .iter_mut()
            .flatten()
            .zip(rows.into_iter().flatten())
            .zip(has_event.into_iter().flatten())
        {
            let is_eventless = rows > 0 && !has_event;
            has_changed |= is_eventless;
            *kept = if is_eventless || *kept == EVENTLESS { EVENTLESS } else { rows };
        }
        has_changed = has_changed
            || drop_singletons(cells, (&mut kept, &splits), watch)
            || (has_zeros && split(cells, (&kept, &mut splits), watch));
        if !watch.goes_on() || !has_changed {
            return (kept, splits);
        }
    }
}

/// Adds a split for each pair of effects that separates some of the rows that are left. Returns whether there was any.
fn split(cells: &Cells, (kept, splits): (&[Vec<u32>], &mut Vec<Split>), watch: &dyn Watch) -> bool {
    let mut has_found = false;
    for pair in (0..kept.len()).flat_map(|second| (0..second).map(move |first| [first, second])) {
        if let Some(found) = Split::find(pair, pair.map(|it| kept[it].len()), |visit| {
            each_kept(cells, (kept, splits), watch, visit)
        }) {
            // Dropping rows only ever divides a component, so this covers any earlier split of the pair.
            splits.retain(|it| it.effects != pair);
            splits.push(found);
            has_found = true;
        }
    }
    has_found
}

fn each_kept(
    cells: &Cells,
    (kept, splits): (&[Vec<u32>], &[Split]),
    watch: &dyn Watch,
    mut visit: impl FnMut(Cell),
) {
    cells.for_each(kept.len(), watch, |cell| {
        if cell.levels.iter().zip(kept).all(|(&level, rows)| is_kept(rows[level as usize]))
            && !splits.iter().any(|it| it.parts(it.effects.map(|at| cell.levels[at])))
        {
            visit(cell);
        }
    });
}

/// Takes the singletons from `rows`, and then those that this makes, however long the chain. Returns whether there were any.
fn drop_singletons(
    cells: &Cells,
    (rows, splits): (&mut [Vec<u32>], &[Split]),
    watch: &dyn Watch,
) -> bool {
    let effects = rows.len();
    let singles = rows.iter().enumerate().flat_map(|(effect, all)| {
        (0..).zip(all).filter(|it| *it.1 == 1).map(move |it| (effect as u32, it.0))
    });
    let mut due: Vec<(u32, u32)> = singles.collect();
    if due.is_empty() {
        return false;
    }
    // Each level has the exclusive or of its cells' levels. When one cell is left, that is the cell.
    let mut folded = Vec::from_iter(rows.iter().map(|it| vec![0; it.len() * effects]));
    let toggle = |folded: &mut [Vec<u32>], levels: &[u32]| {
        for (all, &own) in folded.iter_mut().zip(levels) {
            all[own as usize * effects..]
                .iter_mut()
                .zip(levels)
                .for_each(|(sum, level)| *sum ^= level);
        }
    };
    each_kept(cells, (rows, splits), watch, |cell| toggle(&mut folded, cell.levels));
    while let Some((effect, level)) =
        due.pop().map(|it| (it.0 as usize, it.1 as usize)).filter(|_| watch.goes_on())
    {
        if rows[effect][level] == 1 {
            let levels = folded[effect][level * effects..][..effects].to_vec();
            toggle(&mut folded, &levels);
            for (effect, level) in (0..).zip(levels) {
                // A page that was lost leaves nonsense here, and fails the run.
                let Some(left) = rows[effect as usize].get_mut(level as usize) else {
                    return false;
                };
                *left = left.saturating_sub(1);
                due.extend((*left == 1).then_some((effect, level)));
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::Unwatched;

    #[test]
    fn dropping_one_kind_of_row_makes_the_other() {
        // Workers 0 and 1 each have two firms. A chain of singletons hangs from firm 1, and worker 4 has no event.
        let rows = [
            [0, 0, 1],
            [0, 1, 1],
            [1, 0, 0],
            [1, 1, 1],
            [2, 1, 1],
            [2, 2, 1],
            [3, 2, 1],
            [3, 3, 1],
            [4, 3, 0],
            [4, 0, 0],
        ];
        let mut cells = Cells::default();
        rows.iter()
            .for_each(|it| cells.push(Cell { levels: &it[..2], rows: 1, weight: it[2].into() }));
        assert_eq!(
            prune(&cells, &[5, 4], &Unwatched).0,
            [vec![2, 2, 0, 0, EVENTLESS], vec![2, 2, 0, 0]]
        );
    }
}
