//! The effects at which rows are summed, and what they leave of a batch.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use crate::design::kernels::{Extent, LANES};
use crate::design::{Batch, Coded, Dense, Keys, Rows, Values};
use crate::linalg::effects::{Split, is_kept};

/// Rows are copied out this many at a time.
const TILE_ROWS: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AbsorbedRequest {
    /// This is empty in the first pass, which lists the levels.
    pub effects: Arc<Vec<EffectLevels>>,
    pub splits: Arc<Vec<Split>>,
    /// The length of the lines in `effects`. Later entries count as 0.
    pub known_width: usize,
    /// The length of the lines that are to be summed. In the first pass it is that of the constant and the numeric terms.
    pub width: usize,
    pub linearised: Linearised,
    pub drops_rows: bool,
    pub wants_cells: bool,
    /// Whether the products of the rows' scores are wanted, for a sandwich.
    pub wants_meat: bool,
}

/// One effect's levels, each by its place among the keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EffectLevels {
    pub keys: Arc<Keys>,
    /// Each level's rows, as [`prune`](crate::linalg::effects::prune) gives them.
    pub rows: Vec<u32>,
    pub lines: Vec<f64>,
}

/// Where each row's loss is made a quadratic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Linearised {
    /// At the request's coefficients.
    #[default]
    AtFit,
    /// Halfway from there to the row's target, which is a safe start under a log link.
    Halfway,
    /// Nowhere. A level's line is its total target and its total exposure, and a cell's weight is its total target.
    Nowhere,
}

/// The within parts of a batch's rows, whose entry 0 is 0.
pub struct Within {
    pub width: usize,
    pub stride: usize,
    values: Vec<f64>,
    /// Σ curvature·x² for each term, before anything was taken from it.
    pub squares: Vec<f64>,
}

impl Within {
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.stride..][..self.stride]
    }

    /// Returns the rows as a batch, for the kernels of a Gram matrix.
    pub fn batch(&self) -> Batch<'_> {
        let column = |term: usize| Dense {
            stride: self.stride,
            ..Dense::new(
                Values::F64(&self.values[term..]),
                0.0,
                Extent { min: f64::MIN, max: f64::MAX, has_nan: false },
            )
        };
        Batch {
            rows: self.values.len() / self.stride,
            dense: (1..self.width).map(column).collect(),
            factors: Vec::new(),
            flags: Vec::new(),
        }
    }
}

impl AbsorbedRequest {
    pub fn lists_levels(&self) -> bool {
        self.effects.is_empty()
    }

    /// Returns the places of each column's levels, once they have been listed.
    pub fn places(&self, columns: &[Coded]) -> Vec<Vec<u32>> {
        self.effects
            .iter()
            .zip(columns)
            .map(|(effect, column)| effect.keys.places(&column.places))
            .collect()
    }

    /// Only rows that have changed since the first pass can have a level with no place, and the fit then fails.
    fn line(&self, effect: usize, place: u32) -> &[f64] {
        let start = place as usize * self.known_width;
        self.effects[effect].lines.get(start..start + self.known_width).unwrap_or(&[f64::NAN])
    }

    pub fn add_effects(&self, columns: &[Coded], places: &[Vec<u32>], eta: &mut [f64]) {
        for (effect, (column, places)) in columns.iter().zip(places).enumerate() {
            column.add_effects(
                &Vec::from_iter(places.iter().map(|&it| self.line(effect, it)[0])),
                eta,
            );
        }
    }

    /// Returns the rows that are kept and those that the effects fit perfectly, if there are any of those.
    pub fn split(&self, columns: &[Coded]) -> Option<(Vec<u32>, Vec<u32>)> {
        let mut keeps = vec![true; columns.first().filter(|_| self.drops_rows)?.codes.len()];
        let places = self.places(columns);
        for split in &*self.splits {
            let levels =
                |row: usize| split.effects.map(|at| places[at][columns[at].codes[row] as usize]);
            keeps
                .iter_mut()
                .enumerate()
                .for_each(|(row, keeps)| *keeps &= !split.parts(levels(row)));
        }
        for ((effect, column), places) in self.effects.iter().zip(columns).zip(places) {
            let of_levels = Vec::from_iter(
                places.iter().map(|&it| effect.rows.get(it as usize).is_none_or(|&it| is_kept(it))),
            );
            keeps
                .iter_mut()
                .zip(&*column.codes)
                .for_each(|(keeps, &code)| *keeps &= of_levels[code as usize]);
        }
        keeps
            .contains(&false)
            .then(|| (0..keeps.len() as u32).partition(|&row| keeps[row as usize]))
    }

    pub fn within(
        &self,
        batch: &Batch,
        (columns, places): (&[Coded], &[Vec<u32>]),
        curvatures: Option<&[f64]>,
    ) -> Within {
        let stride = self.width.next_multiple_of(LANES);
        let known = Vec::from_iter(places.iter().enumerate().map(|(effect, places)| {
            let mut lines = vec![0.0; places.len() * stride];
            for (line, &place) in lines.chunks_exact_mut(stride).zip(places) {
                line.iter_mut()
                    .zip(self.line(effect, place))
                    .skip(1)
                    .for_each(|(to, it)| *to = *it);
            }
            lines
        }));
        let (mut values, mut squares, mut rows) =
            (vec![0.0; batch.rows * stride], vec![0.0; stride], Rows::default());
        for (tile, values) in Vec::from_iter(0..batch.rows as u32)
            .chunks(TILE_ROWS)
            .zip(values.chunks_mut(TILE_ROWS * stride))
        {
            rows.fill(batch, tile);
            dispatch!(Level::new(), _ => for (at, x) in values.chunks_exact_mut(stride).enumerate() {
                let (row, own) = (tile[at] as usize, rows.get(at));
                zip_lanes(x, own.dense, |_, value| value);
                own.indicators().filter(|it| it.0 < self.width).for_each(|(term, value)| x[term] = value);
                let curvature = curvatures.map_or(1.0, |it| it[row]);
                zip_lanes(&mut squares, x, |sum, x| sum + curvature * x * x);
                for (lines, column) in known.iter().zip(columns) {
                    zip_lanes(x, &lines[column.codes[row] as usize * stride..], |x, effect| x - effect);
                }
                x[0] = 0.0;
            });
        }
        Within { width: self.width, stride, values, squares }
    }
}

/// Replaces each value in `own` by what `join` makes of it and its like in `other`, in whole vectors.
#[inline(always)]
pub(super) fn zip_lanes(own: &mut [f64], other: &[f64], join: impl Fn(f64, f64) -> f64) {
    for (own, other) in own.as_chunks_mut::<LANES>().0.iter_mut().zip(other.as_chunks::<LANES>().0)
    {
        *own = std::array::from_fn(|lane| join(own[lane], other[lane]));
    }
}
