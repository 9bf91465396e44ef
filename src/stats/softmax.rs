//! The deviance, gradient and curvature of a multinomial, for all its classes at once.
//!
//! Coefficients and gradients are stored term by term, with the classes side by side. A row with probabilities p has
//! the curvature (diag p − ppᵀ) ⊗ xxᵀ. So with a Gram matrix weighted by pₖ·pₗ for each pair of classes, the block for
//! that pair is minus its matrix, and a class's own block is the sum of the matrices of its pairs.

use std::collections::BTreeMap;
use std::sync::Arc;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::ExtraBytes;
use super::class_table::ClassTableSums;
use super::evaluated::Evaluated;
use super::{Accumulator, Statistic, Thinning, same_terms};
use crate::design::{Rows, Table, triangle};
use crate::linalg::{Gram, add_scaled};
use crate::loss::Outcomes;
use crate::loss::math::exp;
use crate::random::{Purpose, Random};

/// The most probabilities that are held at once, and the most rows whose terms are.
const TILE_VALUES: usize = 1 << 18;
const KERNEL_ROWS: usize = 256;
/// A probability below e to this power counts as that, so that the product of two is still a normal number.
const LEAST_LOG_PROBABILITY: f64 = -300.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClassRequest {
    /// The place of each class by its label.
    pub places: Arc<BTreeMap<String, usize>>,
    pub coef: Vec<f64>,
    /// The shrunk levels' weights, each slot's for all the classes.
    pub table: Option<Table>,
    /// How many terms are the constant or numeric.
    pub dense: usize,
    pub form: CurvatureForm,
    pub wants_curvature: bool,
    /// How the rows of the Gram matrices are sampled, if they are, and for each class the weighted probability past
    /// which a row is always taken.
    pub thinning: Option<(Thinning, Vec<f64>)>,
}

/// How much of the Hessian is kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CurvatureForm {
    /// There is a Gram matrix for each pair of classes, in the order of a lower triangle.
    Joint,
    /// There is one for each class.
    Blocks,
    Diagonal,
}

impl CurvatureForm {
    pub fn grams(self, classes: usize) -> usize {
        match self {
            Self::Joint => triangle(classes - 1),
            Self::Blocks => classes,
            Self::Diagonal => 0,
        }
    }
}

impl ClassRequest {
    /// Returns the memory for this many terms, if a chunk has up to this many entries in its shrunk columns.
    pub fn bytes(&self, terms: usize, chunk_entries: u64) -> ExtraBytes {
        /// The memory for each coefficient, in the solver's vectors, its past steps and the model.
        const STATE: usize = 768;
        let (classes, entries) = (self.places.len(), self.places.len() * terms);
        let grams = self.form.grams(classes) * (256 + Gram::bytes(self.dense, terms, usize::MAX));
        // The last matrix is kept while the next is built and factorised.
        let matrices =
            if self.form == CurvatureForm::Joint { 4 * 8 * triangle(entries) } else { 3 * grams };
        let slots =
            self.table.as_ref().map_or(0, |it| it.slots.count()).min(chunk_entries as usize);
        ExtraBytes {
            fixed: (STATE * entries + grams + matrices) as u64,
            result: (16 * entries + grams + slots * (40 + 16 * classes)) as u64,
            batch: (8 * TILE_VALUES + 24 * KERNEL_ROWS * (classes + self.dense + 8)) as u64,
            pages: 0,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassSums {
    pub deviance: f64,
    pub gradient: Vec<f64>,
    pub diagonal: Vec<f64>,
    pub grams: Vec<Gram>,
    pub table: ClassTableSums,
}

/// Sets `eta`, which has the classes of each row in turn, to the rows' predictors.
fn predict(rows: &Rows, ClassRequest { coef, dense, places, .. }: &ClassRequest, eta: &mut [f64]) {
    let classes = places.len();
    let slopes = MatRef::from_column_major_slice(&coef[..dense * classes], classes, *dense);
    let x =
        MatRef::from_column_major_slice(&rows.dense, rows.stride, rows.len()).subrows(0, *dense);
    matmul(
        MatMut::from_column_major_slice_mut(eta, classes, rows.len()),
        Accum::Replace,
        slopes,
        x,
        1.0,
        Par::Seq,
    );
    dispatch!(Level::new(), _ => for (row, eta) in eta.chunks_exact_mut(classes).enumerate() {
        for (term, x) in rows.get(row).indicators() {
            let effects = coef.get(term * classes..(term + 1) * classes).unwrap_or_default();
            eta.iter_mut().zip(effects).for_each(|(eta, effect)| *eta += x * effect);
        }
    });
}

/// Adds the products of the rows' terms and their `amounts`, which have the classes of each row in turn. Each term
/// `is_squared` or not.
fn add_products(
    rows: &mut Rows,
    amounts: &[f64],
    (dense, is_squared): (usize, bool),
    sums: &mut [f64],
) {
    let classes = amounts.len() / rows.len();
    rows.dense.iter_mut().filter(|_| is_squared).for_each(|x| *x *= *x);
    let x = MatRef::from_column_major_slice(&rows.dense, rows.stride, rows.len()).subrows(0, dense);
    let of_dense =
        MatMut::from_column_major_slice_mut(&mut sums[..dense * classes], classes, dense);
    matmul(
        of_dense,
        Accum::Add,
        MatRef::from_column_major_slice(amounts, classes, rows.len()),
        x.transpose(),
        1.0,
        Par::Seq,
    );
    dispatch!(Level::new(), _ => for (row, amounts) in amounts.chunks_exact(classes).enumerate() {
        for (term, x) in rows.get(row).indicators() {
            let (own, x) = (sums.get_mut(term * classes..(term + 1) * classes).unwrap_or_default(), if is_squared { x * x } else { x });
            own.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += x * amount);
        }
    });
}

/// Turns the rows' `eta` into their probabilities, fills in their weighted `slopes`, and returns their deviance. Each row
/// has its class and its weight in `outcomes`.
#[inline(always)]
fn soften(eta: &mut [f64], outcomes: &[(usize, f64)], slopes: &mut [f64]) -> f64 {
    let (classes, mut deviance) = (eta.len() / outcomes.len(), 0.0);
    for (eta, &(own, weight)) in eta.chunks_exact_mut(classes).zip(outcomes) {
        let most = eta.iter().fold(f64::MIN, |most, &it| if it > most { it } else { most });
        eta.iter_mut().for_each(|it| *it -= most);
        deviance -= 2.0 * weight * eta[own];
    }
    eta.iter_mut().for_each(|it| {
        *it = exp(if *it < LEAST_LOG_PROBABILITY { LEAST_LOG_PROBABILITY } else { *it })
    });
    for ((odds, slopes), &(own, weight)) in
        eta.chunks_exact_mut(classes).zip(slopes.chunks_exact_mut(classes)).zip(outcomes)
    {
        // The other classes are summed apart, as subtracting from 1 would lose them where they are small.
        let of_own = std::mem::take(&mut odds[own]);
        let others: f64 = odds.iter().sum();
        let scale = (of_own + others).recip();
        odds[own] = of_own;
        for (odds, slope) in odds.iter_mut().zip(&mut *slopes) {
            *odds *= scale;
            *slope = weight * *odds;
        }
        slopes[own] = -weight * others * scale;
        deviance += 2.0 * weight * (others + (of_own - 1.0)).ln_1p();
    }
    deviance
}

impl ClassRequest {
    /// Returns each row's class and weight.
    fn of_rows(&self, outcomes: &Outcomes) -> Vec<(usize, f64)> {
        let places = Vec::from_iter(
            outcomes.labels.iter().flat_map(|it| it.iter()).map(|it| self.places.get(it)),
        );
        // Only rows that have changed since the first pass can have another class, and the fit then fails.
        let own = |(row, &y): (usize, &f64)| {
            places[y as usize].map_or((0, f64::NAN), |&it| (it, outcomes.weight_of(row)))
        };
        outcomes.target.iter().enumerate().map(own).collect()
    }
}

/// Returns the weighted slopes of the classes of each row in turn, in a model that has no shrunk columns.
pub(super) fn slopes(rows: &Rows, request: &ClassRequest, outcomes: &Outcomes) -> Vec<f64> {
    let [mut eta, mut slopes] = [(); 2].map(|()| vec![0.0; rows.len() * request.places.len()]);
    predict(rows, request, &mut eta);
    soften(&mut eta, &request.of_rows(outcomes), &mut slopes);
    slopes
}

impl ClassSums {
    /// Adds the Gram matrices of the rows from `first` on, which have these `probabilities`.
    fn add_grams(
        &mut self,
        at: &Evaluated,
        request: &ClassRequest,
        first: usize,
        probabilities: &[f64],
    ) {
        let (batch, outcomes, classes) = (&at.rows.batch, at.rows.outcomes, request.places.len());
        let rows = first..first + probabilities.len() / classes;
        let of_row = |row: usize| &probabilities[(row - first) * classes..][..classes];
        let mut weights = vec![0.0; batch.rows];
        let mut picks = vec![(Vec::from_iter(rows.start as u32..rows.end as u32), 1.0)];
        if let Some((thinning, limits)) = &request.thinning {
            let is_heavy = |&row: &usize| {
                of_row(row)
                    .iter()
                    .zip(limits)
                    .any(|(it, &most)| it * outcomes.weight_of(row) > most)
            };
            rows.clone().filter(is_heavy).for_each(|row| weights[row] = f64::INFINITY);
            let mut random = Random::new(0, Purpose::Thinning, 1, at.rows.ordinal);
            picks = thinning.pick(batch, Some(&weights), &mut random, at.rows.ordinal).collect();
            picks.iter_mut().for_each(|it| it.0.retain(|&row| rows.contains(&(row as usize))));
        }
        self.grams.resize_with(request.form.grams(classes), || Gram::bounded(request.dense));
        let pairs = (0..classes).flat_map(|a| {
            match request.form {
                CurvatureForm::Joint => 0..a,
                _ => a..a + 1,
            }
            .map(move |b| (a, b))
        });
        for (gram, (a, b)) in self.grams.iter_mut().zip(pairs) {
            gram.grow(at.rows.terms);
            for (picks, times) in picks.iter().filter(|it| !it.0.is_empty()) {
                for row in picks.iter().map(|&row| row as usize) {
                    let own = of_row(row);
                    weights[row] = outcomes.weight_of(row)
                        * own[a]
                        * if a == b { (1.0 - own[a]).max(f64::EPSILON) } else { own[b] };
                }
                gram.add(batch, picks, *times, Some(&weights));
            }
        }
    }
}

impl Statistic for ClassSums {
    fn add(&mut self, at: &Evaluated) {
        let (batch, outcomes) = (&at.rows.batch, at.rows.outcomes);
        let Some(request) = &at.request.classes else { return };
        let (classes, of_rows) = (request.places.len(), request.of_rows(outcomes));
        let (wants_diagonal, every_row) = (
            request.wants_curvature && request.form == CurvatureForm::Diagonal,
            Vec::from_iter(0..batch.rows as u32),
        );
        self.gradient.resize(request.coef.len(), 0.0);
        self.diagonal.resize(if wants_diagonal { request.coef.len() } else { 0 }, 0.0);
        let (mut rows, mut probabilities, mut amounts, mut curvatures) =
            (Rows::default(), Vec::new(), Vec::new(), Vec::new());
        let shrunk = request
            .table
            .as_ref()
            .map_or(Vec::new(), |it| self.table.enter(&at.rows.coded, it, classes));
        self.table.squared_weights += of_rows.iter().map(|it| it.1 * it.1).sum::<f64>();
        for tile in every_row.chunks(TILE_VALUES / classes) {
            probabilities.resize(tile.len() * classes, 0.0);
            for (picks, probabilities) in
                tile.chunks(KERNEL_ROWS).zip(probabilities.chunks_mut(KERNEL_ROWS * classes))
            {
                let (outcomes, place) =
                    (&of_rows[picks[0] as usize..][..picks.len()], (picks[0] as usize, classes));
                rows.fill(batch, picks);
                amounts.resize(probabilities.len(), 0.0);
                predict(&rows, request, probabilities);
                dispatch!(Level::new(), _ => shrunk.iter().for_each(|it| it.add_effects(place, probabilities)));
                self.deviance +=
                    dispatch!(Level::new(), _ => soften(probabilities, outcomes, &mut amounts));
                add_products(&mut rows, &amounts, (request.dense, false), &mut self.gradient);
                if wants_diagonal || !shrunk.is_empty() {
                    curvatures.clear();
                    for (own, &(_, weight)) in probabilities.chunks_exact(classes).zip(outcomes) {
                        curvatures.extend(
                            own.iter().map(|it| weight * it * (1.0 - it).max(f64::EPSILON)),
                        );
                    }
                    dispatch!(Level::new(), _ => self.table.add(&shrunk, place, &amounts, &curvatures));
                }
                if wants_diagonal {
                    add_products(&mut rows, &curvatures, (request.dense, true), &mut self.diagonal);
                }
            }
            if request.wants_curvature && !wants_diagonal {
                self.add_grams(at, request, tile[0] as usize, &probabilities);
            }
        }
    }
}

impl Accumulator for ClassSums {
    /// Every term is known before these sums are asked for, so none is renumbered.
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.deviance += other.deviance;
        self.table.merge(other.table);
        for (own, added) in
            [(&mut self.gradient, other.gradient), (&mut self.diagonal, other.diagonal)]
        {
            own.resize(own.len().max(added.len()), 0.0);
            add_scaled(own, 1.0, &added);
        }
        for (at, added) in other.grams.into_iter().enumerate() {
            match self.grams.get_mut(at) {
                Some(own) => own.merge(&added, &same_terms(added.terms())),
                None => self.grams.push(added),
            }
        }
    }

    fn bytes(&self) -> usize {
        self.table.bytes()
            + 8 * (self.gradient.len() + self.diagonal.len())
            + self.grams.iter().map(|it| 256 + it.size()).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::soften;

    #[test]
    fn slopes_and_curvatures_match_finite_differences_at_extreme_predictors_too() {
        const STEP: f64 = 1e-5;
        const WEIGHT: f64 = 2.5;
        let at = |mut eta: [f64; 3], own: usize, moved: usize, by: f64| {
            let mut slopes = [0.0; 3];
            eta[moved] += by;
            let deviance = soften(&mut eta, &[(own, WEIGHT)], &mut slopes);
            (deviance, slopes, eta)
        };
        for eta in [[0.3, -1.0, 2.0], [40.0, 0.0, -40.0], [-900.0, 900.0, 899.0]] {
            for (own, moved) in (0..9).map(|it| (it / 3, it % 3)) {
                let [low, (_, slopes, chances), high] =
                    [-STEP, 0.0, STEP].map(|by| at(eta, own, moved, by));
                assert!(((high.0 - low.0) / (4.0 * STEP) - slopes[moved]).abs() < 1e-6, "{eta:?}");
                for class in 0..3 {
                    let curvature =
                        WEIGHT * chances[class] * (f64::from(class == moved) - chances[moved]);
                    assert!(
                        ((high.1[class] - low.1[class]) / (2.0 * STEP) - curvature).abs() < 1e-6,
                        "{eta:?}"
                    );
                }
            }
        }
    }
}
