//! Online Newton steps, one for each mini-batch, at a cost that follows its non-zeros.
//!
//! A level's step is its gradient over its curvature so far, which starts at the prior's. The
//! numeric terms share a small Gram matrix. Columns that move together would overshoot, so the
//! whole step is shortened to suit the mini-batch's curvature along it.

use serde::{Deserialize, Serialize};

use super::cells::{Cell, Cells, weight};
use super::refine::{Prior, Refine};
use super::{ElasticNet, OnlineSettings, Units};
use crate::design::kernels::Kernels;
use crate::design::{CONSTANT, Coded, Examples, Floats, Layout, Table};
use crate::linalg::{Gram, Unwatched, add_scaled};
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};
use crate::solver::hessian::{Hessian, Step};
use crate::solver::{Coefficients, Problem};
use crate::stats::Thinning;

/// After the sample, the numeric terms' Gram matrix takes one row in this many.
const STRIDE: usize = 32;
/// That Gram matrix is factorised again once the rows have grown by this factor.
const REFRESH_GROWTH: f64 = 1.25;
/// With more numeric terms than this, an L1 step for each mini-batch costs too much, so their L1
/// penalty waits for later epochs.
const MOST_L1_TERMS: usize = 64;
/// The sample was atypical if its null intercept is this many typical changes in `eta` from that of
/// all the rows.
const UNLIKE: f64 = 0.7;
/// If `eta` has no units, no step changes a level's effect by more than this.
const MAX_LEVEL_CHANGE: f64 = 1.0;
/// If `eta` has no units, no step changes any row's `eta` by more than this.
const MAX_ROW_CHANGE: f64 = 5.0;

/// The online fit of the constant and the numeric terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbers {
    coef: Vec<f64>,
    /// The Hessian of these terms. Only its shape is used: its scale comes from `curvature`.
    hessian: Hessian,
    /// The number of rows in `hessian`.
    rows: f64,
    gram: Gram,
    /// The total curvature of the rows so far.
    curvature: f64,
    /// The gradient of the quadratic model of the rows so far, divided by `curvature`.
    gradient: Vec<f64>,
}

impl Numbers {
    /// Starts at the null model, given the Gram matrix of the sample.
    pub fn new(gram: Gram, problem: &Problem) -> Self {
        let (width, rows) = (gram.terms(), problem.moments.rows as f64);
        let mut coef = vec![0.0; width];
        coef[CONSTANT] = problem.null_intercept();
        Self {
            coef,
            hessian: Self::hessian(gram.clone(), problem),
            rows,
            // Start as if each term had a row, so that the first few rows can't be overfitted.
            curvature: gram.get(CONSTANT, CONSTANT) * width as f64 / rows,
            gram,
            gradient: vec![0.0; width],
        }
    }

    fn hessian(gram: Gram, problem: &Problem) -> Hessian {
        let (width, all) = (gram.terms(), problem.layout);
        let mut layout = Layout { terms: width, factors: vec![], slopes: vec![], ..all.clone() };
        layout.order.retain(|&term| term < width);
        layout.numeric.iter_mut().for_each(|column| column.missing = None);
        layout.pin(problem.constants());
        let mut penalty = problem.penalty();
        penalty.terms.truncate(width);
        if width > MOST_L1_TERMS {
            penalty.terms.iter_mut().for_each(|net| net.l1 = 0.0);
        }

        Hessian::new(gram, layout, penalty)
    }

    /// Factorises the Hessian now, so that each clone need not do so for itself.
    pub fn factorise(&self) {
        self.hessian.inverse(&Unwatched);
    }

    /// Adds a mini-batch's gradient and total curvature to the model, and returns the Newton step.
    fn step(&mut self, gradient: &[f64], curvature: f64) -> Step {
        let (gram, before) = (self.hessian.gram(), self.curvature);
        let size = gram.get(CONSTANT, CONSTANT);
        self.curvature += curvature;
        for (mean, added) in self.gradient.iter_mut().zip(gradient) {
            *mean = (*mean * before + added) / self.curvature;
        }
        let sized = Vec::from_iter(self.gradient.iter().map(|mean| mean * size));
        let (step, overlap) =
            (self.hessian.step(&self.coef, &sized, &Unwatched), self.hessian.overlap());
        // What a shortened step leaves undone was done by other columns, so it is not owed.
        let gradient_change = self.hessian.gradient_change(&self.coef, &sized, &step.change);
        add_scaled(&mut self.gradient, size.recip(), &gradient_change);
        Step { decrement: step.decrement * self.curvature / (size * overlap), ..step }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Online {
    pub settings: OnlineSettings,
    pub units: Units,
    pub numbers: Numbers,
    pub cells: Cells,
    /// The penalties on the indicator terms and on the slots.
    pub penalties: [ElasticNet; 2],
    /// The feature of each indicator term.
    pub owners: Vec<usize>,
    /// The intercept of the sample's null model.
    pub first_intercept: f64,
}

/// The curvature along a step, if the columns were orthogonal.
struct DirectionalCurvature {
    /// The curvature over all the rows so far.
    apart: f64,
    /// The part of `apart` that comes from this mini-batch.
    own: f64,
}

impl Online {
    /// Learns from `batches`, and returns their total weight and deviance. `ordinal` is the number
    /// of the first batch, or `None` for the sample, whose Gram matrix is known.
    pub fn learn(
        &mut self,
        batches: &[(Examples, Outcomes)],
        ordinal: Option<u64>,
        problem: &Problem,
    ) -> (f64, f64) {
        self.cells.grow(problem.layout.terms);
        self.owners.resize(problem.layout.terms, 0);
        let thinning = Thinning::new(STRIDE, self.numbers.hessian.gram(), self.numbers.rows);
        let (mut weight, mut loss) = (0.0, 0.0);
        for (at, (examples, outcomes)) in (0..).zip(batches) {
            let (own_loss, curvatures) = self.update(examples, outcomes);
            weight += outcomes.total_weight();
            loss += own_loss;
            if let Some(ordinal) = ordinal.map(|first| first + at) {
                let mut random = Random::new(self.settings.seed, Purpose::Thinning, 0, ordinal);
                let (batch, weights) = (examples.numeric(), Some(curvatures.as_slice()));
                for (picks, times) in thinning.pick(&batch, weights, &mut random, ordinal) {
                    self.numbers.gram.add(&batch, &picks, times, weights);
                }
            }
        }
        let (numbers, rows) = (&mut self.numbers, problem.moments.rows as f64);
        if rows >= REFRESH_GROWTH * numbers.rows {
            (numbers.hessian, numbers.rows) =
                (Numbers::hessian(numbers.gram.clone(), problem), rows);
        }
        (weight, loss)
    }

    /// Takes one step on a mini-batch. Returns the deviance before the step, and each row's
    /// weighted curvature.
    fn update(&mut self, examples: &Examples, outcomes: &Outcomes) -> (f64, Vec<f64>) {
        let (loss, kernels, batch) = (self.settings.loss, Kernels::best(), examples.numeric());
        let mut eta = batch.eta(&self.numbers.coef);
        let read = Vec::from_iter(examples.coded.iter().map(|column| self.read(column, &mut eta)));
        let mut points = loss.at_rows(eta, outcomes, 1.0);
        for values in [&mut points.deviance, &mut points.slope, &mut points.curvature] {
            outcomes.weigh(values);
        }
        let (deviance, curvatures) = (kernels.sum(&points.deviance), points.curvature);
        if !deviance.is_finite() {
            return (deviance, curvatures);
        }
        let curvature_along = |moves: &[f64]| {
            let weighted = Vec::from_iter(moves.iter().zip(&curvatures).map(|(x, by)| x * by));
            kernels.dot(&weighted, moves)
        };

        let mut gradient = vec![0.0; self.numbers.coef.len()];
        batch.add_gradient(&points.slope, &mut gradient);
        let step = self.numbers.step(&gradient, kernels.sum(&curvatures));
        let mut moves = batch.eta(&step.change);
        let mut along =
            DirectionalCurvature { apart: step.decrement, own: curvature_along(&moves) };
        let of_rows = Vec::from_iter(points.slope.iter().zip(&curvatures).map(|(&a, &b)| [a, b]));
        let changes =
            examples.coded.iter().zip(read).map(|(column, cells)| {
                self.propose(column, cells, &of_rows, &mut moves, &mut along)
            });
        let changes = Vec::from_iter(changes);

        let mut share =
            along.apart / ((along.apart - along.own).max(0.0) + curvature_along(&moves));
        if loss.link().is_unitless() {
            let extent = kernels.extent(crate::design::Values::F64(&moves));
            share = share.min(MAX_ROW_CHANGE / extent.max.max(-extent.min));
        }
        let share = if share > 0.0 { share.min(1.0) } else { 0.0 };
        if share > 0.0 {
            add_scaled(&mut self.numbers.coef, share, &step.change);
        }
        for (column, changes) in examples.coded.iter().zip(changes) {
            let cells = self.cells.of(column);
            for (&place, [change, curvature]) in column.places.iter().zip(changes) {
                let cell = &mut cells[place as usize];
                *cell = [cell[0] + share as f32 * change, cell[1] + curvature];
            }
        }
        (deviance, curvatures)
    }

    /// Adds a column's effects to `eta`, and returns its levels' cells.
    fn read(&mut self, column: &Coded, eta: &mut [f64]) -> Vec<Cell> {
        let (penalty, scale) = self.terms_for(column);
        if !column.is_hashed {
            column.places.iter().for_each(|&term| self.owners[term as usize] = column.feature);
        }
        let all = self.cells.of(column);
        let cells = Vec::from_iter(column.places.iter().map(|&place| all[place as usize]));
        column
            .add_effects(&Vec::from_iter(cells.iter().map(|&it| scale * weight(it, penalty))), eta);
        cells
    }

    /// Turns a column's cells into their changes, and adds what those do to `moves` and `along`.
    fn propose(
        &self,
        column: &Coded,
        mut cells: Vec<Cell>,
        of_rows: &[[f64; 2]],
        moves: &mut [f64],
        along: &mut DirectionalCurvature,
    ) -> Vec<Cell> {
        let (penalty, scale) = self.terms_for(column);
        let per_unit = scale / self.units.loss;
        let furthest =
            if self.settings.loss.link().is_unitless() { MAX_LEVEL_CHANGE } else { 1e30 };
        let (mut apart, mut own) = (0.0, 0.0);
        let effects = cells.iter_mut().zip(column.totals(of_rows)).map(|(cell, totals)| {
            let (gradient, added) = (per_unit * totals[0], per_unit * scale * totals[1]);
            let (unshrunk, before) = (f64::from(cell[0]), weight(*cell, penalty));
            let curvature = penalty.l2 + f64::from(cell[1]) + added;
            let change = (added * (before - unshrunk) - gradient) / curvature;
            // A slot is in use once it has any curvature.
            let changes = [
                change.clamp(-furthest, furthest) as f32,
                (added as f32).clamp(f32::MIN_POSITIVE, 1e30),
            ];
            let moved = weight([cell[0] + changes[0], cell[1] + changes[1]], penalty) - before;
            apart += curvature * moved * moved;
            own += added * moved * moved;
            *cell = changes;
            scale * moved
        });
        column.add_effects(&Vec::from_iter(effects), moves);
        along.apart += self.units.loss * apart;
        along.own += self.units.loss * own;
        cells
    }

    fn terms_for(&self, column: &Coded) -> (ElasticNet, f64) {
        (self.penalties[usize::from(column.is_hashed)], self.units.scales[column.feature])
    }

    /// Gives each level that is first seen in `batches` its weight from `start`. If these are the
    /// first batches, the numeric terms take their coefficients from `start` too.
    pub fn start_from(
        &mut self,
        start: &Coefficients,
        batches: &[(Examples, Outcomes)],
        is_first: bool,
    ) {
        if is_first {
            self.numbers.coef.iter_mut().zip(&start.terms).for_each(|(own, &it)| *own = it);
        }
        self.cells.grow(start.terms.len());
        for column in batches.iter().flat_map(|(examples, _)| &examples.coded) {
            let (scale, cells) = (self.units.scales[column.feature], self.cells.of(column));
            let coefficient = |place: u32| match column.is_hashed {
                true => Some(start.table.as_ref()?.weight(place)? * start.scales[column.feature]?),
                false => Some(start.terms[place as usize]),
            };
            for &place in &column.places {
                if let [weight, 0.0] = &mut cells[place as usize] {
                    *weight = coefficient(place).map_or(0.0, |it| (it / scale) as f32);
                }
            }
        }
    }

    /// Returns the coefficients of the terms, and the weights of the slots in use.
    pub fn coefficients(&self, layout: &Layout) -> (Vec<f64>, Table) {
        let mut coef = self.numbers.coef.clone();
        let indicators = self.cells.terms().iter().zip(&self.owners).skip(coef.len());
        coef.extend(
            indicators.map(|(&cell, &it)| self.units.scales[it] * weight(cell, self.penalties[0])),
        );
        coef.resize(layout.terms, 0.0);
        let (slots, cells) = self.cells.used();
        let mut weights = Vec::with_capacity(slots.count());
        weights.extend(cells.map(|cell| weight(cell, self.penalties[1]) as f32));
        (coef, Table { slots: slots.into(), weights: Floats(weights).into() })
    }

    pub fn finish(&self, problem: &Problem) -> Refine {
        let (coef, table) = self.coefficients(problem.layout);
        let hessian = Numbers::hessian(self.numbers.gram.clone(), problem);
        let aliased = [hessian.inverse(problem.watch).aliased(), &problem.constants()].concat();
        let (rows, units) = (problem.moments.rows as f64, self.units.clone());
        let prior = Prior {
            precision: self.penalties[1].l2,
            is_unrepresentative: (problem.null_intercept() - self.first_intercept).abs()
                > UNLIKE * units.eta,

            row_curvature: self.numbers.curvature * units.eta.powi(2) / (rows * units.loss),
        };
        Refine::new(coef, table, aliased, (units, prior), problem)
    }
}
