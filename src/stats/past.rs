//! Rows that were learnt on earlier nights, as the quadratic that their loss was near the fit of the time.
//!
//! It is added to the sums of every whole pass, so a solver sees one data set. For least squares that
//! is exact. A shrunk level has only its own curvature, about its column's mean, and that mean moves
//! with the column's margin.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::past_levels::{Levels, SeparatedLevel};
use super::projections::Projection;
use super::{Accumulator, Fitness, Moments, Noise, NullSums, Request, Sums, TableRequest};
use crate::design::{ABSENT, CONSTANT, Floats, Keys, Layout, ShrunkColumn};
use crate::linalg::{Triangle, add_scaled, difference, dot};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    pub moments: Moments,
    /// The coefficients at which the sums were taken. These are the first terms of the run.
    pub coef: Vec<f64>,
    pub deviance: f64,
    pub clipped: f64,
    pub gradient: Vec<f64>,
    pub gram: Triangle,
    pub flat: Vec<Flat>,
    /// The levels that are separated, in the order of their terms. The other sums leave their rows out.
    pub separated: Vec<SeparatedLevel>,
    /// The null model's intercept, and its sums there.
    pub null: (f64, NullSums),
    pub fitness: Fitness,
    pub noise: Noise,
    pub columns: BTreeMap<usize, PastColumn>,
}

/// A direction in which the Gram matrix is too flat to hold any digits, and its own sums.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flat {
    /// The direction is 1 for this term, and 0 for the terms of the others.
    pub term: usize,
    pub direction: Vec<f64>,
    pub sums: Projection,
}

/// A shrunk column's levels, in the order of their indices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastColumn {
    pub keys: Arc<Keys>,
    /// The factor that turns a weight into a coefficient, and the unit of half the deviance.
    pub scale: f64,
    pub unit: f64,
    /// How many typical rows the prior was worth, if there was one.
    pub prior_rows: Option<f64>,
    pub weights: Arc<Floats>,
    pub gradient: Arc<Floats>,
    pub information: Arc<Floats>,
}

/// How a shrunk column's weights have moved since, in the past's units.
struct Moved<'a> {
    past: &'a PastColumn,
    shrunk: &'a ShrunkColumn,
    slots: Vec<u32>,
    changes: Vec<f64>,
    /// The index of the level that is outside the margin, if there is one.
    outside: usize,
    /// The curvature of the margin, and how far the weights have moved it.
    whole: f64,
    mean: f64,
}

impl Moved<'_> {
    /// Returns the curvature that a level has in common with the margin.
    fn shared(&self, at: usize) -> f64 {
        let is_apart = self.shrunk.margin.is_empty() || at == self.outside;
        if is_apart { 0.0 } else { self.past.information.0[at].into() }
    }
}

impl Past {
    pub fn bytes(&self) -> u64 {
        let columns = self.columns.values().map(|it| it.keys.bytes() + 12 * it.keys.count());
        let means: usize = self.separated.iter().map(|it| 2 * it.means.len()).sum();
        let vectors = means + (2 * self.flat.len() + 10) * self.coef.len();
        (16 * self.gram.0.len() + 8 * vectors + columns.sum::<usize>()) as u64
    }

    /// Splits `v` into its amounts of the flat directions, and the rest.
    fn split(&self, v: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (amounts, mut rest) =
            (Vec::from_iter(self.flat.iter().map(|it| v[it.term])), v[..self.coef.len()].to_vec());
        self.flat
            .iter()
            .zip(&amounts)
            .for_each(|(it, amount)| add_scaled(&mut rest, -amount, &it.direction));
        (amounts, rest)
    }

    /// Returns the Gram matrix times `v`.
    pub(super) fn times(&self, v: &[f64]) -> Vec<f64> {
        let (amounts, rest) = self.split(v);
        let mut product = self.gram.times(&rest);
        self.flat
            .iter()
            .zip(amounts)
            .for_each(|(it, by)| add_scaled(&mut product, by, &it.sums.with_terms));
        product
    }

    /// Returns uᵀ·H·v, given `product`, which is H·v.
    fn form(&self, u: &[f64], v: &[f64], product: &[f64]) -> f64 {
        let ((of_u, rest_u), (of_v, rest_v)) = (self.split(u), self.split(v));
        let flat = |a: usize| {
            let between = |b: usize| of_v[b] * self.flat[a.max(b)].sums.with_directions[a.min(b)];
            of_u[a]
                * (dot(&self.flat[a].sums.with_terms, &rest_v)
                    + (0..of_v.len()).map(between).sum::<f64>())
        };
        dot(&rest_u, product) + (0..of_u.len()).map(flat).sum::<f64>()
    }

    fn moved<'a>(
        &'a self,
        shrunk: &'a ShrunkColumn,
        now: &TableRequest,
        rows: f64,
    ) -> Option<Moved<'a>> {
        let past = self.columns.get(&shrunk.feature)?;
        let slots =
            now.table.slots.find(shrunk.feature, &Vec::from_iter(past.keys.all().map(|it| it.1)));
        let factor = now.scales[shrunk.feature] / past.scale;
        let weights = now.table.weights.gather(&slots).into_iter().zip(&past.weights.0);
        let changes =
            Vec::from_iter(weights.map(|(now, &was)| factor * f64::from(now) - f64::from(was)));
        let outside =
            shrunk.outside_margin.map_or(ABSENT, |key| past.keys.indices(&[key], 0)[0]) as usize;
        let mut moved = Moved { past, shrunk, slots, changes, outside, whole: 0.0, mean: 0.0 };
        let shared = (0..moved.changes.len()).map(|at| moved.shared(at));
        let whole = match shrunk.is_set {
            true => shared.fold(rows * past.scale.powi(2) / past.unit, f64::max),
            false => shared.sum(),
        };
        moved.whole = whole.max(f64::MIN_POSITIVE);
        let parts = moved.changes.iter().enumerate().map(|(at, change)| moved.shared(at) * change);
        moved.mean = parts.sum::<f64>() / moved.whole;
        Some(moved)
    }

    /// Adds the past's part to `sums`, which `request` asked for at the coefficients `coef`.
    pub fn add_to(&self, sums: &mut Sums, request: &Request, coef: &[f64], layout: &Layout) {
        let (terms, diagonal) = (self.coef.len(), self.gram.diagonal(self.coef.len()));
        let mut change = coef.to_vec();
        change.resize(terms, 0.0);
        change = difference(&change, &self.coef);
        let columns =
            request.table.iter().flat_map(|now| layout.shrunk.iter().map(move |it| (it, now)));
        let columns =
            Vec::from_iter(columns.filter_map(|(it, now)| self.moved(it, now, diagonal[CONSTANT])));
        let margin = |it: &Moved| {
            Vec::from_iter(it.shrunk.margin.iter().copied().filter(|part| part.0 < terms))
        };
        let mut in_all = change.clone();
        for column in &columns {
            margin(column)
                .iter()
                .for_each(|&(term, part)| in_all[term] += part * column.past.scale * column.mean);
        }
        let product = self.times(&in_all);
        let mut gradient = self.gradient.clone();
        add_scaled(&mut gradient, 1.0, &product);
        let mut rise = 2.0 * dot(&self.gradient, &change) + self.form(&in_all, &in_all, &product);
        for (column, now) in columns.iter().flat_map(|it| Some(it).zip(request.table.as_ref())) {
            let of_margin: f64 =
                margin(column).iter().map(|&(term, part)| part * product[term]).sum();
            rise += column.add_to(sums, now, of_margin);
        }

        let levels = Levels {
            past: self,
            loss: request.loss,
            hidden: &request.separated,
            change: &in_all,
            product: &product,
            diagonal: &diagonal,
        };
        rise += 2.0 * levels.add_to(sums, layout, request.is_at_means);
        add_scaled(&mut sums.totals.gradient, 1.0, &gradient);
        sums.totals.weight += self.moments.weight();
        sums.totals.deviance += self.deviance + rise;
        sums.totals.clipped += self.clipped;
        sums.totals.curvature += diagonal[CONSTANT];
        sums.gram.iter_mut().for_each(|gram| gram.add_triangle(&self.gram));
        for (end, (own, direction)) in
            sums.projections.iter_mut().zip(&request.directions).enumerate()
        {
            let product = self.times(direction);
            add_scaled(&mut own.with_terms, 1.0, &product);
            let earlier = own.with_directions.iter_mut().zip(&request.directions[..=end]);
            earlier.for_each(|(sum, other)| *sum += self.form(other, direction, &product));
        }
        if let Some(intercept) = request.null {
            let (at, mut null) = self.null;
            null.extrapolate(
                intercept - at,
                request.loss.curvature_rate(self.moments.mean_target()),
            );
            sums.null.merge(null, &[]);
        }
        if request.wants_fitness {
            sums.fitness.merge(self.fitness, &[]);
        }
        sums.table.noise.add_earlier(&self.noise);
        sums.probe.forget_line();
    }
}

impl Moved<'_> {
    /// Adds the column's part to the table's sums, and returns what it adds to the deviance. `of_margin`
    /// is how far the slope along its margin has risen.
    fn add_to(&self, sums: &mut Sums, now: &TableRequest, of_margin: f64) -> f64 {
        let PastColumn { scale, unit, gradient, information, .. } = self.past;
        let (factor, mut rise) = (now.scales[self.shrunk.feature] / scale, 0.0);
        let (per_unit, pull) = (factor * unit / now.unit, of_margin * scale / (unit * self.whole));
        for (at, (&slot, &change)) in self.slots.iter().zip(&self.changes).enumerate() {
            let (before, own, shared) =
                (f64::from(gradient.0[at]), f64::from(information.0[at]), self.shared(at));
            let apart = match self.shrunk.is_set {
                true => (own - shared * shared / self.whole) * change,
                false => own * change - shared * self.mean,
            };
            rise += change * (2.0 * before + apart);
            let (table, curvature) = (&mut sums.table, (per_unit * factor * own) as f32);
            if slot != ABSENT {
                table.gradient.0[slot as usize] +=
                    (per_unit * (before + apart + shared * pull)) as f32;
                table.curvature.0[slot as usize] += curvature;
                table.information.0[slot as usize] += curvature;
            }
        }
        rise * unit
    }
}
