//! Textbook gradient descent: w ← w − α·(1/m)·Σ (f(x) − y)·x over batches of m rows, from w = 0.
//!
//! A survey of the data comes first. It gives the means and scales, and the Gram matrix from which
//! come the automatic learning rate, the test of convergence and the aliased terms. The update
//! itself uses none of that curvature.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::hessian::Hessian;
use super::scaling::Scaling;
use super::{Diverged, Solution, Span, add_scaled, dot};
use crate::design::{CONSTANT, Layout};
use crate::options::Schedule;
use crate::stats::{Curvature, Request, Sums};

/// Mini-batches make the loss wander. This many times the loss of w = 0 is no longer wandering.
const WANDERING: f64 = 10.0;
/// An automatic mini-batch rate is low enough that an epoch shrinks a typical error by only e to
/// this power. Any higher, and noise would cost more than the speed is worth.
const SHRINKAGE_PER_EPOCH: f64 = 10.0;
const POWER_ITERATIONS: usize = 50;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// `None` is every row.
    pub batch_rows: Option<NonZeroU64>,
    pub learning_rate: Option<f64>,
    pub schedule: Schedule,
    pub decay: f64,
    pub standardize: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Survey {
    hessian: Hessian,
    scaling: Scaling,
    /// The sums at w = 0.
    at_zero: Sums,
    learning_rate: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gd {
    settings: Settings,
    survey: Option<Survey>,
    /// About the scaling's origins, and in the columns' own units: w / standard deviation.
    coef: Vec<f64>,
    /// `coef` as the epoch began, which is where its exact gradient is taken.
    epoch_start: Vec<f64>,
    /// Σ residual·x over the `batch_rows` rows of the mini-batch under way.
    batch_gradient: Vec<f64>,
    batch_rows: u64,
    pub(super) steps: u64,
    pub(super) converged: bool,
}

/// One row, about the origins of [`Gd::origins`].
pub struct Row<'a> {
    pub dense: &'a [f64],
    pub terms: &'a [u32],
    pub target: f64,
}

impl Gd {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            survey: None,
            coef: Vec::new(),
            epoch_start: Vec::new(),
            batch_gradient: Vec::new(),
            batch_rows: 0,
            steps: 0,
            converged: false,
        }
    }

    pub fn span(&self) -> Span {
        match (&self.survey, self.settings.batch_rows) {
            (None, _) => Span::Survey,
            (Some(_), None) => Span::Whole,
            (Some(_), Some(_)) => Span::MiniBatches,
        }
    }

    /// What each numeric column is measured from in the rows given to [`Gd::feed`].
    pub fn origins(&self) -> &[f64] {
        self.survey.as_ref().map_or(&[], |survey| &survey.scaling.origins)
    }

    pub fn request(&self, layout: &Layout) -> Request {
        match &self.survey {
            None => Request { coef: Vec::new(), curvature: Curvature::Exact },
            Some(survey) => Request {
                coef: survey.scaling.coef_about_centres(&self.epoch_start, layout),
                curvature: Curvature::None,
            },
        }
    }

    /// Takes the answer to a request: the survey, or the end of an epoch.
    pub fn step(
        &mut self,
        request: &Request,
        sums: Sums,
        layout: &Layout,
        tolerance: f64,
    ) -> Result<(), Diverged> {
        let Some(survey) = &self.survey else {
            self.start(sums, layout);
            return Ok(());
        };
        let constant_rate = self.settings.schedule == Schedule::Constant;
        if !sums.is_finite() || (constant_rate && self.is_too_high(sums.loss)) {
            return Err(self.diverged());
        }
        let preconditioner = survey.hessian.preconditioner(layout);
        let decrement = dot(&sums.gradient, &preconditioner.solve(&sums.gradient));
        self.converged =
            survey.hessian.distance(&request.coef, &sums, decrement, layout) < tolerance;

        if self.settings.batch_rows.is_none() {
            self.batch_gradient = survey.scaling.gradient_about_origins(&sums.gradient, layout);
            self.batch_rows = sums.rows() as u64;
        }
        self.update();
        if self.converged && self.settings.batch_rows.is_some() {
            // The test was of the epoch's start, and noise may have carried its end away.
            self.coef.clone_from(&self.epoch_start);
        }
        self.epoch_start.clone_from(&self.coef);
        Ok(())
    }

    fn start(&mut self, mut at_zero: Sums, layout: &Layout) {
        let Some(gram) = at_zero.gram.take() else { return };
        let scaling = match self.settings.standardize {
            true => Scaling::standard(&at_zero, layout),
            false => Scaling::raw(layout),
        };
        let mut survey =
            Survey { hessian: Hessian::new(gram), scaling, at_zero, learning_rate: 0.0 };
        survey.learning_rate = (self.settings.learning_rate)
            .unwrap_or_else(|| survey.automatic_rate(self.settings.batch_rows, layout));
        self.survey = Some(survey);
        for zeros in [&mut self.coef, &mut self.epoch_start, &mut self.batch_gradient] {
            *zeros = vec![0.0; layout.terms];
        }
    }

    /// Learns from `rows` in turn until there have been `max_steps` updates. Their count, loss and
    /// gradient, each row scored as it comes, are added to `as_read`.
    pub fn feed<'a>(
        &mut self,
        rows: impl Iterator<Item = Row<'a>>,
        max_steps: u64,
        layout: &Layout,
        as_read: &mut Sums,
    ) -> Result<(), Diverged> {
        let batch_rows = self.settings.batch_rows.map_or(u64::MAX, NonZeroU64::get);
        let width = 1 + layout.numeric.len();
        as_read.grow(layout.terms);
        let mut gradient = vec![0.0; layout.terms];
        for row in rows {
            if self.steps >= max_steps {
                break;
            }
            let dense = &row.dense[..width];
            let levels: f64 = row.terms.iter().map(|&term| self.coef[term as usize]).sum();
            let residual = dot(dense, &self.coef) + levels - row.target;
            for sum in [&mut self.batch_gradient, &mut gradient] {
                add_scaled(sum, residual, dense);
                row.terms.iter().for_each(|&term| sum[term as usize] += residual);
            }
            as_read.loss += residual * residual;
            as_read.sum[CONSTANT] += 1.0;
            self.batch_rows += 1;
            if self.batch_rows == batch_rows {
                self.update();
            }
        }
        if let Some(survey) = &self.survey {
            let gradient = survey.scaling.gradient_about_centres(&gradient, layout);
            add_scaled(&mut as_read.gradient, 1.0, &gradient);
        }
        if as_read.is_finite() { Ok(()) } else { Err(self.diverged()) }
    }

    fn update(&mut self) {
        let Some(survey) = self.survey.as_ref().filter(|_| self.batch_rows > 0) else { return };
        let decayed = self.settings.decay * self.steps as f64;
        let rate = match self.settings.schedule {
            Schedule::Constant => survey.learning_rate,
            Schedule::InverseTime => survey.learning_rate / (1.0 + decayed),
            Schedule::InverseSqrt => survey.learning_rate / (1.0 + decayed).sqrt(),
            Schedule::Exponential => survey.learning_rate * (-decayed).exp(),
        };
        let per_row = rate / self.batch_rows as f64;
        let sums = self.batch_gradient.iter_mut().zip(&survey.scaling.factors);
        for (coef, (sum, factor)) in self.coef.iter_mut().zip(sums) {
            // One factor scales the column, and the other turns w into the column's own units.
            *coef -= per_row * (std::mem::take(sum) * factor) * factor;
        }
        self.batch_rows = 0;
        self.steps += 1;
    }

    pub fn restart_epoch(&mut self) {
        self.batch_gradient.fill(0.0);
        self.batch_rows = 0;
        self.epoch_start.clone_from(&self.coef);
    }

    fn is_too_high(&self, loss: f64) -> bool {
        let Some(survey) = &self.survey else { return false };
        // A stable full-batch step never raises the loss.
        let allowed = if self.settings.batch_rows.is_some() { WANDERING } else { 1.0 + 1e-6 };
        loss.is_nan() || loss > allowed * survey.at_zero.loss
    }

    fn diverged(&self) -> Diverged {
        let learning_rate = self.survey.as_ref().map(|survey| survey.learning_rate);
        Diverged { learning_rate, steps: self.steps }
    }

    /// Fails if the last updates, which no epoch has scored, went astray.
    pub fn check_end(&self, layout: &Layout) -> Result<(), Diverged> {
        let Some(survey) = &self.survey else { return Ok(()) };
        let coef = survey.scaling.coef_about_centres(&self.coef, layout);
        let gram = survey.hessian.gram();
        let (at_zero, slope) = (survey.at_zero.loss, dot(&coef, &survey.at_zero.gradient));
        let curvature = match gram.is_full() {
            true => dot(&coef, &gram.times(&coef)),
            // The least that it can be, by Cauchy-Schwarz.
            false => slope * (slope / at_zero.max(f64::MIN_POSITIVE)),
        };
        let loss = at_zero + 2.0 * slope + curvature;
        if self.is_too_high(loss) { Err(self.diverged()) } else { Ok(()) }
    }

    pub fn solution(&self, layout: &Layout) -> Option<Solution> {
        let survey = self.survey.as_ref()?;
        Some(survey.hessian.settle(&survey.scaling.coef_about_centres(&self.coef, layout), layout))
    }
}

impl Survey {
    /// A rate at which batches of this size are stable.
    fn automatic_rate(&self, batch_rows: Option<NonZeroU64>, layout: &Layout) -> f64 {
        let (rows, sums) = (self.at_zero.rows(), &self.at_zero);
        let steepest = self.largest_eigenvalue(layout) / rows;
        if steepest <= 0.0 {
            return 1.0;
        }
        let Some(batch_rows) = batch_rows.map(|m| m.get() as f64).filter(|&m| m < rows) else {
            // Stable up to 2, which leaves room for an eigenvalue that was found only roughly.
            return 1.5 / steepest;
        };
        let mut squares = sums.squares.clone();
        let mut longest_row = 0.0;
        for (column, origin) in layout.numeric.iter().zip(&self.scaling.origins) {
            let offset = column.centre - origin;
            squares[column.term] += offset * (2.0 * sums.sum[column.term] + offset * rows);
            let furthest = sums.furthest[column.term] + offset.abs();
            longest_row += (furthest * self.scaling.factors[column.term]).powi(2);
        }
        let scaled = squares.iter().zip(&self.scaling.factors).map(|(sum, by)| sum * by * by);
        let trace = scaled.sum::<f64>() / rows;
        // One outlying row can make its batch far steeper than the data as a whole.
        let stable = 1.0 / (steepest + (2.0 * trace + longest_row) / batch_rows);
        stable.min(SHRINKAGE_PER_EPOCH * batch_rows / rows * layout.terms as f64 / trace)
    }

    /// Of the Gram matrix of the scaled columns, by power iteration.
    fn largest_eigenvalue(&self, layout: &Layout) -> f64 {
        // Any start will do that no real data makes orthogonal to the answer.
        let mut vector: Vec<f64> =
            (0..layout.terms).map(|term| 2.0 + (term as f64).sin()).collect();
        let mut length = dot(&vector, &vector).sqrt();
        for _ in 0..POWER_ITERATIONS {
            vector.iter_mut().zip(&self.scaling.factors).for_each(|(x, by)| *x *= by / length);
            let product =
                self.hessian.gram().times(&self.scaling.coef_about_centres(&vector, layout));
            vector = self.scaling.scaled_gradient(&product, layout);
            length = vector.iter().fold(0.0, |length: f64, &x| length.hypot(x));
            if length == 0.0 {
                break;
            }
        }
        length * self.hessian.preconditioner(layout).overlap()
    }
}
