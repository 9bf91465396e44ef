//! Preconditioned mini-batch SGD that tunes itself.
//!
//! 1. A fit to a small sample gives the starting point.
//! 2. Epoch 1 takes mini-batches that grow, each with the step β ← β − H⁻¹·Σ gradient, where H is
//!    the Gram matrix of all the rows so far. Were H exact this would be recursive least squares,
//!    which ends at the optimum in any row order. On wide data H is estimated from a share of each
//!    large mini-batch, and the epoch ends close to it.
//! 3. Later epochs take the exact gradient, and an L-BFGS step preconditioned by H.

use serde::{Deserialize, Serialize};

use super::hessian::{BLOCK_CAUTION, Hessian};
use super::lbfgs::{Lbfgs, Point};
use super::{Coverage, Solution, Span, add_scaled, dot};
use crate::design::{CONSTANT, Layout};
use crate::stats::{Curvature, Request, Sums, Thinning};

/// Up to this many numeric columns, an exact Gram matrix costs little beside decoding them.
const EXACT_COLUMNS: usize = 24;
/// Rows times numeric columns squared that a step over all the data would spend on its Gram matrix.
const GRAM_BUDGET: u64 = 1 << 29;
/// However wide the data, a step's Gram matrix is estimated from this many rows for each column.
const LEAST_ROWS_PER_COLUMN: u64 = 64;
/// A term with less than this share unexplained by earlier ones is nearly collinear with them.
const NEARLY_COLLINEAR: f64 = 1e-4;
/// The share of its distance from the optimum that an exact-gradient step is assumed to leave at
/// the least. Sampling theory gives far less; the margin is for data with heavy tails.
const LEAST_CONTRACTION: f64 = 0.25;
/// An epoch that leaves more than this share of the distance shows that H is poor.
const SLOW_CONTRACTION: f64 = 0.3;
/// After this many steps L-BFGS has met the flat directions that a block H hides, and the fit need
/// be only this many times nearer than the tolerance.
const SEASONED: (u64, f64) = (60, 100.0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Sample,
    FirstEpoch,
    ExactGradient,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sgd {
    phase: Phase,
    coef: Vec<f64>,
    hessian: Option<Hessian>,
    /// Σ (stride − 1) over the rows in H: rows² times the variance that thinning gave its entries.
    thinning_noise: f64,
    /// Whether the next epoch replaces an estimated H with the exact one.
    refresh: bool,
    lbfgs: Lbfgs,
    /// The last gradientᵀ·H⁻¹·gradient measured.
    decrement: Option<f64>,
    pub(super) steps: u64,
    pub(super) converged: bool,
}

impl Sgd {
    pub fn span(&self) -> Span {
        match self.phase {
            Phase::Sample => Span::Sample,
            Phase::FirstEpoch => Span::Growing,
            Phase::ExactGradient => Span::Whole,
        }
    }

    pub fn request(&self, rows: u64, total_rows: u64, layout: &Layout) -> Request {
        let curvature = match self.phase {
            Phase::ExactGradient if !self.refresh => Curvature::None,
            // The first mini-batch is the sample, whose Gram matrix is known.
            Phase::FirstEpoch if self.steps == 0 && self.hessian.is_some() => Curvature::None,
            _ => {
                self.thinning(rows, total_rows, layout).map_or(Curvature::Exact, Curvature::Thinned)
            }
        };
        Request { coef: self.coef.clone(), curvature }
    }

    fn thinning(&self, rows: u64, total_rows: u64, layout: &Layout) -> Option<Thinning> {
        let hessian = self.hessian.as_ref().filter(|_| self.phase == Phase::FirstEpoch)?;
        let columns = layout.numeric.len() as u64;
        // Where columns are collinear or nearly so, a row that looks ordinary may be what parts them.
        if layout.numeric.len() <= EXACT_COLUMNS
            || hessian.is_collinear(layout)
            || hessian.preconditioner(layout).least_unexplained() < NEARLY_COLLINEAR
        {
            return None;
        }
        // The error left at the end is least when each step's part goes as the root of its size.
        let part = (rows as f64 / total_rows as f64).sqrt();
        let wanted = ((GRAM_BUDGET / columns.pow(2)) as f64 * part) as u64;
        let wanted = wanted.max(LEAST_ROWS_PER_COLUMN * columns);
        let stride = (rows / wanted) as usize;
        (stride > 1).then(|| Thinning::new(stride, hessian.gram()))
    }

    pub fn step(
        &mut self,
        request: &Request,
        mut sums: Sums,
        coverage: Coverage,
        layout: &Layout,
        tolerance: f64,
    ) {
        self.coef.resize(layout.terms, 0.0);
        let gram = sums.gram.take().filter(|_| sums.rows() > 0.0);
        if self.phase == Phase::Sample {
            if let Some(gram) = gram {
                let hessian = self.hessian.insert(Hessian::new(gram));
                let step = hessian.preconditioner(layout).solve_block(&sums.gradient);
                add_scaled(&mut self.coef, -1.0, &step);
            }
            self.phase = Phase::FirstEpoch;
            return;
        }

        match (gram, &mut self.hessian) {
            (Some(gram), Some(hessian)) if self.phase == Phase::FirstEpoch => hessian.add(&gram),
            (Some(gram), hessian) => {
                *hessian = Some(Hessian::new(gram));
                (self.thinning_noise, self.lbfgs) = (0.0, Lbfgs::default());
            }
            (None, _) => {}
        }
        if let Curvature::Thinned(thinning) = &request.curvature {
            self.thinning_noise += (thinning.stride() - 1) as f64 * sums.rows();
        }
        if sums.rows() > 0.0 {
            self.steps += 1;
            match coverage {
                Coverage::Whole => self.exact_gradient_step(sums, layout, tolerance),
                Coverage::Part | Coverage::LastPart => self.mini_batch_step(&sums, layout),
            }
        }
        if coverage != Coverage::Part {
            self.phase = Phase::ExactGradient;
            let collinear = self.hessian.as_ref().is_some_and(|h| h.is_collinear(layout));
            self.refresh = self.thinning_noise > 0.0 && (self.refresh || collinear);
        }
    }

    fn mini_batch_step(&mut self, sums: &Sums, layout: &Layout) {
        let Some(hessian) = &self.hessian else { return };
        let preconditioner = hessian.preconditioner(layout);
        preconditioner.fold(hessian.gram(), &mut self.coef);
        let step = preconditioner.solve(&sums.gradient);
        add_scaled(&mut self.coef, -1.0 / preconditioner.overlap(), &step);
    }

    fn exact_gradient_step(&mut self, sums: Sums, layout: &Layout, tolerance: f64) {
        let Some(hessian) = &self.hessian else { return };
        let preconditioner = hessian.preconditioner(layout);
        let decrement = dot(&sums.gradient, &self.lbfgs.solve(&sums.gradient, preconditioner));
        let mut distance = hessian.distance(&self.coef, &sums, decrement, layout);
        if hessian.gram().is_full() {
            let rows = hessian.gram().get(CONSTANT, CONSTANT);
            // Twice this is the spectral error of a sampled covariance; eight times is a safe bound.
            let error = (preconditioner.rank() as f64 * self.thinning_noise).sqrt() / rows;
            distance *= (8.0 * error).clamp(LEAST_CONTRACTION, 1.0);
        } else if self.steps >= SEASONED.0 {
            distance *= SEASONED.1 / BLOCK_CAUTION;
        }
        self.converged = distance < tolerance;
        let before = self.decrement.replace(decrement);
        self.refresh = before.is_some_and(|before| decrement > SLOW_CONTRACTION.powi(2) * before);

        preconditioner.fold(hessian.gram(), &mut self.coef);
        if hessian.gram().is_full() && self.thinning_noise == 0.0 {
            // H is exact, so only rounding is left, and L-BFGS would learn from noise.
            add_scaled(&mut self.coef, -1.0, &preconditioner.solve(&sums.gradient));
        } else {
            let point = Point { coef: self.coef.clone(), gradient: sums.gradient };
            self.coef = self.lbfgs.advance(point, preconditioner);
        }
    }

    pub fn restart_epoch(&mut self) {
        if self.phase == Phase::FirstEpoch {
            // H holds some of the rows already, so it is gathered anew in one step.
            (self.phase, self.refresh) = (Phase::ExactGradient, true);
        }
    }

    pub fn solution(&self, layout: &Layout) -> Option<Solution> {
        let hessian = self.hessian.as_ref()?;
        // Without the cross products, a step that has not been tried may overshoot.
        let tried = self.lbfgs.best().filter(|_| !hessian.gram().is_full());
        Some(hessian.settle(tried.unwrap_or(&self.coef), layout))
    }
}
