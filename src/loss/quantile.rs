//! The pinball loss, smoothed by a logistic kernel so that Newton's method applies (He, Pan, Tan and
//! Zhou, 2023), and the choice of that kernel's bandwidth.
//!
//! At the smoothed optimum the rows' slopes are a feasible point of the exact problem's dual. So the gap
//! Σ pinball − slope·residual bounds how far the pinball loss is above its least, and the bandwidth is
//! narrowed until the gap is a small share of the loss.

use std::f64::consts::{PI, TAU};

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::deviance::RowLoss;
use super::math::{exp, ln, ln_1p};
use super::normal::{self, LEAST_LOG_PROBABILITY};
use super::{Outcomes, ShapeSums, Tuning};

/// The gap may be this share of the loss.
const MOST_GAP: f64 = 8e-4;
/// The kernel shifts a quantile by about the square of the bandwidth. So as a share of the residuals' spread, that is
/// at most this over the fourth root of the rows, which for normal residuals is a shift of 0.1 standard errors.
const BANDWIDTH_OF_ONE_ROW: f64 = 0.28;
/// Shrunk levels converge slowly under a narrow kernel, so beside them these are the shares of the spread and the loss.
const SHRUNK_BANDWIDTH: f64 = 0.075;
const MOST_SHRUNK_GAP: f64 = 0.015;
/// The first bandwidth, as a share of the target's spread.
const FIRST_BANDWIDTH: f64 = 0.4;
/// A bandwidth is narrowed to this share of what is allowed, so that it seldom has to be again.
const MARGIN: f64 = 0.8;
/// A pass narrows it by no more than this, or too few rows would keep their curvature.
const MOST_NARROWING: f64 = 4.0;
/// An exact fit has no loss to compare the gap with, and ends at this share of the first bandwidth.
const LEAST_BANDWIDTH: f64 = 1e-10;
/// The geometric mean of the distance between two standard normal values.
const NORMAL_SPREAD: f64 = 0.7493;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pinball {
    pub quantile: f64,
    pub bandwidth: f64,
    least_bandwidth: f64,
    /// The bandwidth with which the information estimates the residuals' density.
    window: f64,
}

/// Returns e^−|x|.
#[inline(always)]
fn odds(x: f64) -> f64 {
    exp((-x.abs()).max(LEAST_LOG_PROBABILITY))
}

#[inline(always)]
pub fn exact(quantile: f64, eta: f64, y: f64) -> f64 {
    (y - eta) * if y >= eta { quantile } else { quantile - 1.0 }
}

impl Pinball {
    /// Returns the loss for a pass that is only to find the target's spread.
    pub fn new(quantile: f64) -> Self {
        Self { quantile, bandwidth: 1.0, least_bandwidth: 0.0, window: 1.0 }
    }

    /// Returns a row's loss, whose deviance is twice the smoothed pinball loss. It is given `outlier_share` of the
    /// further curvature with which a step would end at its own target, as in reweighted least squares.
    #[inline(always)]
    pub fn row(self, outlier_share: f64, eta: f64, y: f64) -> RowLoss {
        let Self { quantile, bandwidth, window, .. } = self;
        let distance = (eta - y).abs() / bandwidth;
        let (own, wide) = (odds(distance), odds((eta - y) / window));
        let far_side = own / (1.0 + own);
        let curvature = far_side * (1.0 - far_side);
        let side = if eta > y { 1.0 - quantile } else { quantile };
        let secant = curvature.max(side / distance.max(4.0));
        RowLoss {
            deviance: 2.0 * (exact(quantile, eta, y) + bandwidth * ln_1p(own)),
            slope: if eta > y { (1.0 - quantile) - far_side } else { far_side - quantile },
            curvature: (curvature + outlier_share * (secant - curvature)) / bandwidth,
            information: wide / ((1.0 + wide) * (1.0 + wide) * window),
        }
    }

    /// Returns the gap and the loss, and the sum and the count of the logarithms of the distances between pairs of
    /// residuals. Those give a spread that outliers hardly sway. Pairs with one target are left out, since their
    /// residuals can be as close as the bandwidth makes them.
    pub fn sums(self, eta: &[f64], rows: &Outcomes) -> ShapeSums {
        let (y, half) = (&rows.target[..eta.len()], eta.len() / 2);
        let (mut parts, mut pairs) = (vec![[0.0; 2]; eta.len()], vec![[0.0; 2]; half]);
        dispatch!(Level::new(), _ => {
            for ((part, &eta), &y) in parts.iter_mut().zip(eta).zip(y) {
                let own = odds((eta - y) / self.bandwidth);
                *part = [(eta - y).abs() * own / (1.0 + own), exact(self.quantile, eta, y)];
            }
            let others = eta[half..].iter().zip(&y[half..]);
            for ((pair, (a, of_a)), (b, of_b)) in pairs.iter_mut().zip(eta.iter().zip(y)).zip(others) {
                let apart = (of_a - a) - (of_b - b);
                *pair = if of_a != of_b && apart != 0.0 { [ln(apart), 1.0] } else { [0.0; 2] };
            }
        });
        let mut sums = ShapeSums::default();
        for (row, [gap, loss]) in parts.into_iter().enumerate() {
            sums.add([gap * rows.weight_of(row), loss * rows.weight_of(row), 0.0, 0.0]);
        }
        pairs.into_iter().for_each(|[log, count]| sums.add([0.0, 0.0, log, count]));
        sums
    }

    /// Returns the loss to start with, given the sums of a first pass.
    pub fn first(self, sums: &ShapeSums, tuning: &Tuning) -> Self {
        let mean_loss = sums.0[1] / (tuning.mean_weight * tuning.rows);
        let spread = spread(sums).or(Some(mean_loss).filter(|it| it.is_normal())).unwrap_or(1.0);
        let bandwidth = FIRST_BANDWIDTH * spread;
        Self { bandwidth, least_bandwidth: LEAST_BANDWIDTH * bandwidth, window: bandwidth, ..self }
    }

    /// Returns the loss with a narrower bandwidth, unless this one will do.
    pub fn narrowed(self, sums: &ShapeSums, tuning: &Tuning) -> Option<Self> {
        let ShapeSums([gap, loss, ..]) = *sums;
        let (share, most_gap) = match tuning.has_shrunk {
            true => (SHRUNK_BANDWIDTH, MOST_SHRUNK_GAP),
            false => (BANDWIDTH_OF_ONE_ROW / tuning.rows.powf(0.25), MOST_GAP),
        };
        // Where the residuals have a density, the gap goes as the square of the bandwidth.
        let for_gap = self.bandwidth * (most_gap * loss / gap).sqrt();
        let allowed = spread(sums).map_or(f64::MAX, |it| share * it).min(for_gap);
        let least = self.least_bandwidth.max(self.bandwidth / MOST_NARROWING);
        (self.bandwidth > allowed.max(least))
            .then(|| Self { bandwidth: least.max(MARGIN * allowed), ..self })
    }

    /// Returns the same loss, whose information has Hall and Sheather's bandwidth (1988) for these sums.
    pub fn with_window(self, sums: &ShapeSums, tuning: &Tuning) -> Self {
        let (level, x) = (self.quantile, normal::quantile(self.quantile));
        let squared_density = (-x * x).exp() / TAU;
        let cube = normal::quantile(0.975).powi(2) * 1.5 * squared_density
            / ((2.0 * x * x + 1.0) * tuning.rows);
        let reach = cube.cbrt().min(0.5 * level.min(1.0 - level));
        // The logistic kernel is given the variance of a uniform one that spans those quantiles.
        let width =
            (normal::quantile(level + reach) - normal::quantile(level - reach)) / (2.0 * PI);
        Self { window: spread(sums).map_or(0.0, |it| it * width).max(self.bandwidth), ..self }
    }
}

/// Returns the residuals' spread, which for normal ones is their standard deviation.
fn spread(&ShapeSums([.., logs, pairs]): &ShapeSums) -> Option<f64> {
    Some((logs / pairs).exp() / NORMAL_SPREAD).filter(|it| it.is_normal())
}
