//! Log-likelihoods, from the deviance and a sum that does not depend on the coefficients.

use std::f64::consts::TAU;
use std::sync::LazyLock;

use statrs::function::gamma::ln_gamma;

use super::{Family, Loss, Outcomes, negative_binomial};

/// Returns the Poisson log-probability of a count y when the mean is y too.
pub(super) fn poisson_peak(y: f64) -> f64 {
    if y > 0.0 { y * y.ln() - y - ln_gamma(y + 1.0) } else { 0.0 }
}

static POISSON_PEAKS: LazyLock<[f64; 1024]> =
    LazyLock::new(|| std::array::from_fn(|count| poisson_peak(count as f64)));

impl Loss {
    /// Returns the part of the log-likelihood that these rows add whatever their means.
    pub fn likelihood_constant(self, rows: &Outcomes) -> f64 {
        let each = rows.target.iter().enumerate().map(|(row, &y)| (y, rows.weight_of(row)));
        let peaks = &*POISSON_PEAKS;
        let peak = |y: f64| match peaks.get(y as usize) {
            Some(&peak) if y as u32 as f64 == y => peak,
            _ => poisson_peak(y),
        };
        match self.family {
            Family::Gaussian => rows.weight.iter().flatten().map(|weight| 0.5 * weight.ln()).sum(),
            Family::Binomial => (each.filter(|&(y, _)| 0.0 < y && y < 1.0))
                .map(|(y, trials)| peak(y * trials) + peak((1.0 - y) * trials) - peak(trials))
                .sum(),
            Family::Poisson => each.map(|(y, weight)| weight * peak(y)).sum(),
            Family::Gamma => each.map(|(y, weight)| -weight * y.ln()).sum(),
            _ if let Some(theta) = self.theta() => each
                .zip(negative_binomial::peaks(theta, &rows.target))
                .map(|((_, weight), peak)| weight * peak[0])
                .sum(),
            _ => 0.0,
        }
    }

    /// Returns the log-likelihood, given the number of the rows and their total `weight`. There is
    /// none for Tweedie, whose density has no closed form, or for the losses that are not meant as one.
    pub fn log_likelihood(
        self,
        deviance: f64,
        constant: f64,
        rows: f64,
        weight: f64,
    ) -> Option<f64> {
        let value = match self.family {
            Family::Gaussian => constant - 0.5 * rows * ((TAU * deviance / rows).ln() + 1.0),
            Family::Binomial
            | Family::Poisson
            | Family::NegativeBinomial { .. }
            | Family::Multinomial => constant - 0.5 * deviance,
            // As in R, the dispersion is the mean deviance, and a weight counts as so many rows.
            Family::Gamma => {
                constant
                    + weight * (poisson_peak(weight / deviance) + (weight / deviance).ln() - 0.5)
            }
            Family::Tweedie { .. }
            | Family::Huber { .. }
            | Family::Quasipoisson
            | Family::Quantile { .. } => return None,
        };
        value.is_finite().then_some(value)
    }
}
