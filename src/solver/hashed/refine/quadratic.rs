//! The loss as a quadratic in the terms and the levels together, solved in memory.
//!
//! Nested columns share all the rows of a level, which belief propagation takes for independent evidence.
//! But their matrix has a sparse factor, so the restricted likelihood itself is cheap to maximise.

use std::ops::Range;

use crate::design::Layout;
use crate::linalg::{Effort, Inverse, System, Watch, add_scaled, difference, dot};
use crate::solver::hashed::evidence::WEAKEST;

const MOST_ROUNDS: usize = 50;
/// An extrapolation goes as far as this many steps would, at most.
const MOST_STRIDE: f64 = 30.0;
/// The change in the logarithm of a precision over which the determinant is differentiated.
const NUDGE: f64 = 1e-3;

/// Half the deviance, as a quadratic in the terms and the levels' coefficients.
pub struct JointQuadratic<'a> {
    pub system: &'a System,
    pub layout: &'a Layout,
    /// The ridge on the terms.
    pub ridge: Vec<f64>,
    /// The places of each column's levels.
    pub columns: Vec<Range<usize>>,
    /// The least precision that each column's prior may have, whatever its levels' curvature.
    pub floors: Vec<f64>,
    /// The point at which it was summed, and the gradient there.
    pub coef: Vec<f64>,
    pub gradient: Vec<f64>,
    pub dispersion: f64,
    /// For ordinary least squares, the deviance and the residual degrees of freedom, which give the dispersion exactly.
    pub residual: Option<(f64, f64)>,
    pub watch: &'a dyn Watch,
}

/// The mode of the posterior under some priors.
pub struct Mode {
    pub precisions: Vec<f64>,
    pub coef: Vec<f64>,
    pub dispersion: f64,
    /// Minus twice the restricted log-likelihood, less a constant.
    pub deviance: f64,
    /// The part of that which comes from the determinants.
    complexity: f64,
}

impl JointQuadratic<'_> {
    /// Returns the inverse with these priors, and the gradient with them too.
    fn with_priors(
        &self,
        precisions: &[f64],
        layout: &Layout,
        effort: Effort,
    ) -> (Inverse, Vec<f64>) {
        let mut ridge = self.ridge.clone();
        ridge.resize(self.coef.len(), 0.0);
        self.columns
            .iter()
            .zip(precisions)
            .for_each(|(levels, &it)| ridge[levels.clone()].fill(it));
        let mut slope = Vec::from_iter(ridge.iter().zip(&self.coef).map(|(by, it)| by * it));
        add_scaled(&mut slope, 1.0, &self.gradient);
        (Inverse::new(self.system, layout, &ridge, effort, self.watch), slope)
    }

    /// Returns the mode under these priors, and how many standard errors the terms are from it.
    pub fn newton(&self, precisions: &[f64]) -> Option<(Vec<f64>, f64)> {
        let step = |layout: &Layout| {
            let (inverse, slope) = self.with_priors(precisions, layout, Effort::STEP);
            let solved = inverse.solve(&slope, self.watch);
            solved.is_whole.then(|| (dot(&slope, &solved.x), solved.x))
        };
        let mut held = self.layout.clone();
        held.pin(0..self.columns.first()?.start);
        let ((whole, step), (of_levels, _)) = (step(self.layout)?, step(&held)?);
        let distance = ((whole - of_levels).max(0.0) / self.dispersion).sqrt();
        whole.is_finite().then(|| (difference(&self.coef, &step), distance))
    }

    /// Returns the mode under these priors with its likelihood, unless the factor is too large.
    pub fn mode(&self, precisions: Vec<f64>) -> Option<Mode> {
        let effort = Effort { finds_aliased: true, ..Effort::STEP };
        let (inverse, slope) = self.with_priors(&precisions, self.layout, effort);
        let of_priors =
            self.columns.iter().zip(&precisions).map(|(levels, it)| levels.len() as f64 * it.ln());
        let complexity = inverse.exact()?.log_determinant() - of_priors.sum::<f64>();
        let step = inverse.solve(&slope, self.watch).x;
        let penalty = dot(&difference(&slope, &self.gradient), &self.coef);
        let rise = penalty - dot(&slope, &step);
        let (dispersion, deviance) = match self.residual {
            Some((before, freedom)) => {
                ((before + rise) / freedom, complexity + freedom * (before + rise).ln())
            }
            None => (self.dispersion, complexity + rise / self.dispersion),
        };
        deviance.is_finite().then(|| Mode {
            precisions,
            coef: difference(&self.coef, &step),
            dispersion,
            deviance,
            complexity,
        })
    }

    /// Returns the mean curvature of a column's levels.
    fn typical(&self, column: usize) -> f64 {
        let levels = self.columns[column].clone();
        levels.clone().map(|it| self.system.gram.get(it, it)).sum::<f64>() / levels.len() as f64
    }

    fn weakest(&self, column: usize) -> f64 {
        (WEAKEST * self.typical(column)).max(self.floors[column])
    }

    /// Takes a step of Fellner and Schall's iteration.
    fn improved(&self, mode: &Mode) -> Option<Mode> {
        let next = self.columns.iter().enumerate().map(|(at, levels)| {
            let mut nudged = mode.precisions.clone();
            nudged[at] *= (-NUDGE).exp();
            let freedom = (self.mode(nudged)?.complexity - mode.complexity) / NUDGE;
            let own = &mode.coef[levels.clone()];
            let found = Some(mode.dispersion * freedom / dot(own, own))
                .filter(|it| it.is_normal() && *it > 0.0);
            Some(found.map_or(mode.precisions[at], |it| it.max(self.weakest(at))))
        });
        self.mode(next.collect::<Option<_>>()?)
    }

    /// Extrapolates from two steps, by the squared method of Varadhan and Roland.
    fn extrapolated(&self, modes: [&Mode; 3]) -> Option<Mode> {
        let [mut at, once, twice] =
            modes.map(|it| Vec::from_iter(it.precisions.iter().map(|it| it.ln())));
        let step = difference(&once, &at);
        let bend = difference(&difference(&twice, &once), &step);
        let stride = (dot(&step, &step) / dot(&bend, &bend)).sqrt().min(MOST_STRIDE);
        add_scaled(&mut at, 2.0 * stride, &step);
        add_scaled(&mut at, stride * stride, &bend);
        let within = |(column, it): (usize, f64)| {
            it.exp().max(self.weakest(column)).min(self.typical(column) / WEAKEST)
        };
        self.mode(at.into_iter().enumerate().map(within).collect())
    }

    /// Returns the mode under the likeliest priors. The search ends once a round gains less than `enough`.
    pub fn likeliest(&self, from: &[f64], enough: f64) -> Option<Mode> {
        // A prior that has shrunk its levels to nothing would take many rounds to let go of them.
        let mut mode =
            self.mode(from.iter().enumerate().map(|(at, it)| it.min(self.typical(at))).collect())?;
        for _ in (0..MOST_ROUNDS).take_while(|_| self.watch.goes_on()) {
            let once = self.improved(&mode)?;
            let twice = self.improved(&once)?;
            let (leap, before) = (self.extrapolated([&mode, &once, &twice]), mode.deviance);
            mode = [mode, once, twice]
                .into_iter()
                .chain(leap)
                .min_by(|a, b| a.deviance.total_cmp(&b.deviance))?;
            if before - mode.deviance < enough {
                break;
            }
        }
        Some(mode)
    }
}
