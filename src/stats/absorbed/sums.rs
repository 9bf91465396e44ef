//! The sums for each absorbed level, the cells, and the Gram matrix of the within parts.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::request::zip_lanes;
use super::{AbsorbedRequest, Linearised, Within};
use crate::design::{Capacity, Coded, Keys};
use crate::linalg::effects::{Cell, Cells, Combiner, EVENTLESS, Incidence};
use crate::linalg::{Gram, Unwatched, add_scaled};
use crate::stats::evaluated::Evaluated;
use crate::stats::{Accumulator, BoundBatch, Request, Statistic, same_terms};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AbsorbedSums {
    /// The sums that are still to be added to the fields below. A worker can't know the places of new levels.
    parts: Vec<Part>,
    /// The levels of each effect, in the first pass.
    pub keys: Vec<Keys>,
    pub width: usize,
    pub lines: Arc<Vec<Vec<f64>>>,
    pub cells: Cells,
    /// For each effect and each way of clustering, the cluster of each level, unless some level has two.
    homes: Arc<Vec<Vec<Homes>>>,
    /// These three are of the within parts. The meat is weighted by the squares of the slopes.
    pub gram: Option<Gram>,
    pub meat: Option<Gram>,
    pub gradient: Vec<f64>,
    pub squares: Vec<f64>,
}

/// The key of a cluster for each level. No cluster has the key 0, which a level with no rows does.
type Homes = Option<Vec<u64>>;

/// The sums of some rows, by their own numbers for their levels.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Part {
    width: usize,
    effects: Vec<PartLevels>,
    cells: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PartLevels {
    known_as: KnownAs,
    lines: Vec<f64>,
    homes: Vec<Homes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum KnownAs {
    /// The levels are at these places, among so many.
    Places(Vec<u32>, usize),
    /// The levels have these keys, and their names end at these bytes of the text. A null has no end.
    Names(Vec<u64>, String, Vec<Option<u32>>),
}

impl KnownAs {
    fn names<'a>(keys: Vec<u64>, names: impl Iterator<Item = Option<&'a str>>) -> Self {
        let mut text = String::new();
        let ends = names.map(|name| {
            name.map(|it| {
                text.push_str(it);
                text.len() as u32
            })
        });
        let ends = ends.collect();
        Self::Names(keys, text, ends)
    }
}

/// Puts `level` in `cluster`, or gives up the homes if it is in another.
#[inline(always)]
fn house(homes: &mut Homes, level: usize, cluster: u64) {
    homes.take_if(|all| {
        cluster != 0 && ![0, cluster].contains(&std::mem::replace(&mut all[level], cluster))
    });
}

impl Part {
    fn new(
        rows: &BoundBatch,
        request: &AbsorbedRequest,
        places: &[Vec<u32>],
        lines: Vec<Vec<f64>>,
        width: usize,
    ) -> Self {
        let of = |(effect, (column, lines)): (usize, (&Coded, Vec<f64>))| {
            let known_as = match places.get(effect) {
                Some(places) => KnownAs::Places(places.clone(), request.effects[effect].rows.len()),
                None => KnownAs::names(
                    column.places.clone(),
                    (0..column.places.len()).map(|it| column.names.as_ref()?.get(it)),
                ),
            };
            PartLevels { known_as, lines, homes: Vec::new() }
        };
        Self {
            width,
            effects: rows.coded.iter().zip(lines).enumerate().map(of).collect(),
            cells: Vec::new(),
        }
    }

    fn add_cells(&mut self, columns: &[Coded], weights: Option<&[f64]>) {
        let (rows, sizes) =
            (columns[0].codes.len(), Vec::from_iter(columns.iter().map(|it| it.places.len())));
        let (mut combiner, mut levels) = (Combiner::new(&sizes, rows), vec![0; columns.len()]);
        self.cells.reserve_exact(if combiner.is_some() {
            0
        } else {
            rows * Cell::words(columns.len())
        });
        for row in 0..rows {
            levels.iter_mut().zip(columns).for_each(|(level, column)| *level = column.codes[row]);
            let cell = Cell { levels: &levels, rows: 1, weight: weights.map_or(1.0, |it| it[row]) };
            match &mut combiner {
                Some(combiner) => combiner.add(cell),
                None => cell.write(&mut self.cells),
            }
        }
        combiner.into_iter().for_each(|it| it.finish(|cell| cell.write(&mut self.cells)));
    }

    fn add_homes(&mut self, rows: &BoundBatch) {
        for (own, column) in self.effects.iter_mut().zip(&rows.coded) {
            own.homes = vec![Some(vec![0; column.places.len()]); rows.outcomes.clusters.len()];
            for (homes, keys) in own.homes.iter_mut().zip(&rows.outcomes.clusters) {
                column
                    .codes
                    .iter()
                    .zip(keys)
                    .for_each(|(&code, &key)| house(homes, code as usize, key));
            }
        }
    }
}

impl AbsorbedSums {
    /// Returns the memory that a fit takes with this many levels of each effect, besides their keys.
    pub fn bytes_to_fit(sizes: &[usize], width: usize, cells: usize) -> usize {
        // A level has two lines, its rows, its weight, its place in a sort, its step or its cluster, and its components.
        let of_level = 16 * width + 24 + 4 * sizes.len();
        // A minor also has the two lines of a solution.
        sizes.iter().sum::<usize>() * of_level
            + Incidence::minors_among(sizes) * 16 * width
            + Self::bytes_to_solve(sizes, cells)
    }

    /// Returns the part of that which is free during a pass: the vectors that are iterated, and the room to sort or factorise.
    pub fn bytes_to_solve(sizes: &[usize], cells: usize) -> usize {
        let minors = Incidence::minors_among(sizes);
        128 * minors + (512 * minors).min(1 << 25) + Incidence::scratch_bytes(sizes, cells)
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.lines.iter().map(|it| it.len() / self.width).collect()
    }

    /// Returns the memory that the levels which this pass has listed so far will need, and the part of it that is to solve in.
    pub fn bytes_listed(&self) -> (usize, usize) {
        if self.keys.is_empty() {
            return (0, 0);
        }
        let (keys, sizes) = (self.keys.iter().map(Keys::bytes).sum::<usize>(), self.sizes());
        (
            keys + Self::bytes_to_fit(&sizes, self.width, self.cells.count),
            Self::bytes_to_solve(&sizes, self.cells.count),
        )
    }

    /// Returns whether each of the effect's levels lies within one cluster, under some way of clustering.
    pub fn is_nested(&self, effect: usize) -> bool {
        self.homes.get(effect).is_some_and(|ways| ways.iter().any(Option::is_some))
    }

    /// Adds rows that the effects fit perfectly. All that is kept is the slope of each level that has no event.
    pub(in crate::stats) fn add_dropped(
        &mut self,
        rows: &BoundBatch,
        (request, asked): (&Request, &AbsorbedRequest),
        coef: &[f64],
    ) {
        if request.loss.is_least_squares() {
            return;
        }
        let (places, mut eta) = (asked.places(&rows.coded), rows.batch.eta(coef));
        asked.add_effects(&rows.coded, &places, &mut eta);
        let mut slopes = request.loss.at_rows(eta, rows.outcomes, 0.0).slope;
        rows.outcomes.weigh(&mut slopes);
        let of = |(effect, column): (usize, &Coded)| {
            let mut lines = vec![0.0; column.places.len() * asked.width];
            for (&code, slope) in column.codes.iter().zip(&slopes) {
                if asked.effects[effect].rows.get(places[effect][code as usize] as usize)
                    == Some(&EVENTLESS)
                {
                    lines[code as usize * asked.width] += slope;
                }
            }
            lines
        };
        self.parts.push(Part::new(
            rows,
            asked,
            &places,
            rows.coded.iter().enumerate().map(of).collect(),
            asked.width,
        ));
    }

    /// Adds the within parts, and returns the lines of each column's levels.
    fn add_within(&mut self, at: &Evaluated, within: &Within, wants_meat: bool) -> Vec<Vec<f64>> {
        let (&Within { width, stride, .. }, columns) = (within, &at.rows.coded);
        let (slopes, curvatures) = (at.weighted_slopes(), at.diagonal());
        let mut lines =
            Vec::from_iter(columns.iter().map(|it| vec![0.0; it.places.len() * stride]));
        let mut gradient = vec![0.0; stride];
        dispatch!(Level::new(), _ => for (row, &slope) in slopes.iter().enumerate() {
            let (x, curvature) = (within.row(row), curvatures.map_or(1.0, |it| it[row]));
            zip_lanes(&mut gradient, x, |sum, x| sum + slope * x);
            for (lines, column) in lines.iter_mut().zip(columns) {
                zip_lanes(&mut lines[column.codes[row] as usize * stride..][..stride], x, |sum, x| sum + curvature * x);
            }
        });
        for (lines, column) in lines.iter_mut().zip(columns) {
            column
                .codes
                .iter()
                .zip(slopes)
                .for_each(|(&code, slope)| lines[code as usize * stride] += slope);
            (1..column.places.len()).for_each(|level| {
                lines.copy_within(level * stride..level * stride + width, level * width)
            });
            lines.truncate(column.places.len() * width);
            lines.shrink_to_fit();
        }
        add_to(&mut self.gradient, &gradient[..width]);
        add_to(&mut self.squares, &within.squares[..width]);
        let (batch, rows) = (within.batch(), Vec::from_iter(0..slopes.len() as u32));
        self.gram
            .get_or_insert_with(|| Gram::new(width, usize::MAX))
            .add(&batch, &rows, 1.0, curvatures);
        if wants_meat {
            self.meat.get_or_insert_with(|| Gram::new(width, usize::MAX)).add(
                &batch,
                &rows,
                1.0,
                Some(&Vec::from_iter(slopes.iter().map(|it| it * it))),
            );
        }
        lines
    }

    /// Gives the levels of the parts their places, and adds their sums there.
    pub fn compact(&mut self) {
        for Part { width, effects, cells } in std::mem::take(&mut self.parts) {
            self.width = width;
            let (lines, homes) = (Arc::make_mut(&mut self.lines), Arc::make_mut(&mut self.homes));
            lines.resize_with(effects.len(), Vec::new);
            homes.resize_with(effects.len(), Vec::new);
            let mut all_places = Vec::new();
            for (effect, part) in effects.into_iter().enumerate() {
                let (places, size) = match part.known_as {
                    KnownAs::Places(places, size) => (places, size),
                    KnownAs::Names(keys, text, ends) => {
                        self.keys.resize_with(lines.len(), Keys::default);
                        let start = |at: usize| {
                            ends[..at].iter().rev().find_map(|it| *it).unwrap_or(0) as usize
                        };
                        let name =
                            |at: usize| Some(ends[at].map(|end| &text[start(at)..end as usize]));
                        (
                            self.keys[effect].enrol(&keys, name, Capacity::UNLIMITED),
                            self.keys[effect].places_end(),
                        )
                    }
                };
                lines[effect].resize(size * width, 0.0);
                let known =
                    || places.iter().map(|&it| it as usize).enumerate().filter(|it| it.1 < size);
                known().for_each(|(level, place)| {
                    add_scaled(
                        &mut lines[effect][place * width..][..width],
                        1.0,
                        &part.lines[level * width..],
                    )
                });
                for (way, own) in part.homes.iter().enumerate() {
                    if way == homes[effect].len() {
                        homes[effect].push(Some(vec![0; size]));
                    }
                    match own {
                        Some(own) => known().for_each(|(level, place)| {
                            house(&mut homes[effect][way], place, own[level])
                        }),
                        None => homes[effect][way] = None,
                    }
                }
                all_places.push(Vec::from_iter(places.iter().map(|&it| it.min(size as u32 - 1))));
            }
            let mut levels = vec![0; all_places.len()];
            for cell in Cell::all(&cells, all_places.len()) {
                levels
                    .iter_mut()
                    .zip(all_places.iter().zip(cell.levels))
                    .for_each(|(to, (places, &own))| *to = places[own as usize]);
                self.cells.push(Cell { levels: &levels, ..cell });
            }
        }
    }

    /// Takes all that has been compacted, as one part.
    fn take_compacted(&mut self) -> Option<Part> {
        let (width, mut cells) = (self.width, Vec::new());
        let lines = Arc::unwrap_or_clone(
            Some(std::mem::take(&mut self.lines)).filter(|it| !it.is_empty())?,
        );
        let mut numbers = Vec::new();
        let of = |(effect, (lines, homes)): (usize, (Vec<f64>, &Vec<Homes>))| {
            let size = lines.len() / width;
            let Some(keys) = self.keys.get(effect) else {
                return PartLevels {
                    known_as: KnownAs::Places((0..size as u32).collect(), size),
                    lines,
                    homes: homes.clone(),
                };
            };
            let mut own = vec![0; size];
            (0..).zip(keys.all()).for_each(|(number, (place, _))| own[place] = number);
            numbers.push(own);
            PartLevels {
                known_as: KnownAs::names(
                    keys.all().map(|it| it.1).collect(),
                    keys.names().into_iter().flatten(),
                ),
                lines: keys
                    .all()
                    .flat_map(|(place, _)| &lines[place * width..][..width])
                    .copied()
                    .collect(),
                homes: Vec::new(),
            }
        };
        let effects = Vec::from_iter(lines.into_iter().zip(&*self.homes).enumerate().map(of));
        self.cells.for_each(effects.len(), &Unwatched, |cell| {
            let start = cells.len();
            cell.write(&mut cells);
            cells[start..]
                .iter_mut()
                .zip(&numbers)
                .for_each(|(level, own)| *level = own[*level as usize]);
        });
        Some(Part { width, effects, cells })
    }
}

fn add_to(sums: &mut Vec<f64>, added: &[f64]) {
    sums.resize(sums.len().max(added.len()), 0.0);
    add_scaled(sums, 1.0, added);
}

impl Statistic for AbsorbedSums {
    fn add(&mut self, at: &Evaluated) {
        let (Some(request), rows) = (&at.request.absorbed, at.rows) else { return };
        let mut part;
        if let Some(within) = &at.within {
            let lines = self.add_within(at, within, request.wants_meat);
            part = Part::new(rows, request, &at.table_indices, lines, request.width);
            if request.wants_cells {
                part.add_cells(&rows.coded, at.diagonal());
            }
        } else {
            debug_assert_eq!(request.linearised, Linearised::Nowhere);
            let of_row = |(row, y): (usize, &f64)| {
                [*y, rows.outcomes.offset_of(row).exp()].map(|it| it * rows.outcomes.weight_of(row))
            };
            let of_rows = Vec::from_iter(rows.outcomes.target.iter().enumerate().map(of_row));
            part = Part::new(
                rows,
                request,
                &[],
                rows.coded.iter().map(|it| it.totals(&of_rows).into_flattened()).collect(),
                2,
            );
            part.add_cells(&rows.coded, Some(&Vec::from_iter(of_rows.iter().map(|it| it[0]))));
        }
        if at.request.wants_clusters {
            part.add_homes(rows);
        }
        self.parts.push(part);
    }
}

impl Accumulator for AbsorbedSums {
    /// Only the constant and the numeric terms are summed until every term is known, so none is renumbered.
    fn merge(&mut self, mut other: Self, _: &[usize]) {
        self.parts.extend(other.take_compacted());
        self.parts.append(&mut other.parts);
        self.compact();
        for (own, added) in [(&mut self.gram, other.gram), (&mut self.meat, other.meat)] {
            let terms = same_terms(added.as_ref().map_or(0, Gram::terms));
            own.merge(added, &terms);
        }
        add_to(&mut self.gradient, &other.gradient);
        add_to(&mut self.squares, &other.squares);
    }

    fn bytes(&self) -> usize {
        let of_levels = |it: &PartLevels| {
            let known_as = match &it.known_as {
                KnownAs::Places(places, _) => 4 * places.len(),
                KnownAs::Names(keys, text, _) => 16 * keys.len() + text.capacity(),
            };
            known_as + 8 * (it.lines.len() + it.homes.iter().flatten().map(Vec::len).sum::<usize>())
        };
        let parts = self
            .parts
            .iter()
            .map(|it| 4 * it.cells.capacity() + it.effects.iter().map(of_levels).sum::<usize>());
        parts.sum::<usize>() + self.gram.bytes() + self.meat.bytes()
    }
}
