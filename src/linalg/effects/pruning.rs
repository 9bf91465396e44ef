//! Finding the rows that the effects fit perfectly, and that so say nothing of the slopes.
//!
//! They are the rows of a level that has only one, or whose rows all have a target of 0 under a log link. Dropping some
//! makes others, so the search is repeated (Correia, 2015).

use super::{Cell, Cells};
use crate::linalg::Watch;

/// This stands in for the rows of a level that has no event.
pub const EVENTLESS: u32 = u32::MAX;

/// Returns whether a level for which [`prune`] gave `rows` is kept.
pub fn is_kept(rows: u32) -> bool {
    rows != 0 && rows != EVENTLESS
}

/// Returns the rows that each level of each effect keeps, or [`EVENTLESS`]. A cell has an event if its weight is above 0.
pub fn prune(cells: &Cells, sizes: &[usize], watch: &dyn Watch) -> Vec<Vec<u32>> {
    let mut kept = Vec::from_iter(sizes.iter().map(|&it| vec![1; it]));
    loop {
        let mut rows = Vec::from_iter(sizes.iter().map(|&it| vec![0u32; it]));
        let mut has_event = Vec::from_iter(sizes.iter().map(|&it| vec![false; it]));
        each_kept(cells, &kept, watch, |cell| {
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
        if !watch.goes_on() || !(has_changed || drop_singletons(cells, &mut kept, watch)) {
            return kept;
        }
    }
}

fn each_kept(cells: &Cells, kept: &[Vec<u32>], watch: &dyn Watch, mut visit: impl FnMut(Cell)) {
    cells.for_each(kept.len(), watch, |cell| {
        if cell.levels.iter().zip(kept).all(|(&level, rows)| is_kept(rows[level as usize])) {
            visit(cell);
        }
    });
}

/// Takes the singletons from `rows`, and then those that this makes, however long the chain. Returns whether there were any.
fn drop_singletons(cells: &Cells, rows: &mut [Vec<u32>], watch: &dyn Watch) -> bool {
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
    each_kept(cells, rows, watch, |cell| toggle(&mut folded, cell.levels));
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
            prune(&cells, &[5, 4], &Unwatched),
            [vec![2, 2, 0, 0, EVENTLESS], vec![2, 2, 0, 0]]
        );
    }
}
