//! Keeping a descent downhill: a step that raises the objective is at least halved, and tried again.

use serde::{Deserialize, Serialize};

use super::penalty::Penalty;
use crate::linalg::{add_scaled, dot};
use crate::loss::Loss;
use crate::stats::{Sums, Totals, Weighting};

/// The relative rounding error of a loss, at best and at worst. Large counts give the worst.
const LOSS_ROUNDING: (f64, f64) = (1e-13, 1e-4);
/// Huber's outliers keep this share of curvature, so that a level with no other rows has some.
pub const LEAST_OUTLIER_SHARE: f64 = 1e-6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Best {
    pub coef: Vec<f64>,
    gradient: Vec<f64>,
    pub deviance: f64,

    slack: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    /// The last point that was accepted.
    pub best: Option<Best>,
    /// Whether the last point was turned down.
    pub is_retrying: bool,
    /// See [`Weighting::Observed`]. It falls while steps succeed, which turns Huber's safe but slow
    /// reweighting into Newton's method.
    outlier_share: f64,
}

impl Default for Search {
    fn default() -> Self {
        Self { best: None, is_retrying: false, outlier_share: 1.0 }
    }
}

impl Search {
    /// For a descent that begins near the optimum.
    pub fn near() -> Self {
        Self { outlier_share: LEAST_OUTLIER_SHARE, ..Self::default() }
    }

    pub fn weighting(&self) -> Weighting {
        Weighting::Observed { outlier_share: self.outlier_share }
    }

    /// Whether `coef`, where `sums` were taken, is downhill. If not, it is moved to the next to try.
    pub fn accepts(
        &mut self,
        coef: &mut [f64],
        sums: &Sums,
        penalty: &Penalty,
        loss: Loss,
    ) -> bool {
        if let Some(best) = &self.best {
            let mut step = coef.to_vec();
            add_scaled(&mut step, -1.0, &best.coef);
            let penalised = penalty.change(&best.coef, coef);
            let mut rise = 0.5 * (sums.totals.deviance - best.deviance) + penalised;
            // Near the optimum the gradients tell a fall that is lost in the rounding of the loss.
            let slope = dot(&best.gradient, &step) + penalised;
            let mean_slope = 0.5 * (slope + dot(&sums.totals.gradient, &step) + penalised);
            let is_rough = loss.link().is_unitless() && mean_slope < 0.0;
            let mut rounding = match is_rough {
                // A perfect fit's loss is nothing but rounding.
                true => {
                    LOSS_ROUNDING.1 * best.deviance.abs() + LOSS_ROUNDING.0 * sums.totals.weight
                }
                false => LOSS_ROUNDING.0 * best.deviance.abs(),
            };
            // Far outliers drown any change in Huber's loss, but not in its gradient.
            if loss.is_robust() && rise.abs() <= rounding {
                (rise, rounding) = (mean_slope, LOSS_ROUNDING.0 * sums.totals.clipped);
            }
            if !(sums.is_finite() && rise <= rounding + sums.totals.slack + best.slack) {
                coef.copy_from_slice(&best.coef);
                add_scaled(coef, share_to_retry(slope, rise), &step);
                self.outlier_share = (4.0 * self.outlier_share).min(1.0);
                self.is_retrying = true;
                return false;
            }
        }
        self.accept(coef, sums);
        true
    }

    pub fn accept(&mut self, coef: &[f64], sums: &Sums) {
        if !std::mem::take(&mut self.is_retrying) {
            self.outlier_share = (self.outlier_share / 4.0).max(LEAST_OUTLIER_SHARE);
        }
        let Totals { deviance, slack, .. } = sums.totals;
        self.best = Some(Best {
            coef: coef.to_vec(),
            gradient: sums.totals.gradient.clone(),
            deviance,
            slack,
        });
    }
}

/// How much of a failed step to try next: the least of the parabola with its slope and rise.
pub fn share_to_retry(slope: f64, rise: f64) -> f64 {
    let share = -0.5 * slope / (rise - slope);
    if share > 0.1 { share.min(0.5) } else { 0.1 }
}
