//! A backtracking line search: a step that raises the objective is at least halved and tried again.
//!
//! Each trial costs a pass over the rows, so any fall is accepted.

use serde::{Deserialize, Serialize};

use super::penalty::{ElasticNet, Penalty};
use super::point::Point;

use crate::loss::Loss;
use crate::stats::{Totals, Weighting};

/// The usual relative rounding error of a deviance.
pub const USUAL_ROUNDING: f64 = 1e-13;
/// The deviance of large counts is a small difference of large numbers, and may be out by this share of
/// their curvature.
const COUNT_ROUNDING: f64 = 1e-12;
/// A robust loss's outliers keep at least this share of curvature, so that a level with only
/// outliers has some.
pub const LEAST_OUTLIER_SHARE: f64 = 1e-6;
const CAUTIOUS_OUTLIER_SHARE: f64 = 0.25;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineSearch {
    /// The last point that was accepted.
    pub best: Option<Point>,
    /// Whether the last point was rejected.
    pub is_retrying: bool,
    /// The outliers' share of curvature in [`Weighting::Observed`]. It falls while steps succeed,
    /// which turns Huber's safe but slow reweighting into Newton's method.
    outlier_share: f64,
}

/// The line search's verdict on a point.
pub struct Verdict {
    /// How far the objective rose from the best point. It is −∞ for the first point.
    pub rise: f64,
    /// The share of the step to try instead, if the point was rejected.
    pub retry: Option<f64>,
}

impl Default for LineSearch {
    fn default() -> Self {
        Self { best: None, is_retrying: false, outlier_share: 1.0 }
    }
}

impl LineSearch {
    /// Returns the search for a descent that begins near the optimum.
    pub fn near() -> Self {
        Self { outlier_share: LEAST_OUTLIER_SHARE, ..Self::default() }
    }

    /// Returns the weighting for steps that no line search will check. A level may have only outliers among so few rows.
    pub fn cautious_weighting(&self) -> Weighting {
        Weighting::Observed { outlier_share: self.outlier_share.max(CAUTIOUS_OUTLIER_SHARE) }
    }

    pub fn weighting(&self) -> Weighting {
        Weighting::Observed { outlier_share: self.outlier_share }
    }

    /// Returns whether the last point that was tried has been accepted.
    pub fn has_accepted(&self) -> bool {
        self.best.is_some() && !self.is_retrying
    }

    /// Keeps `tried` as the best point if it is downhill.
    pub fn judge(&mut self, tried: Point, penalty: &Penalty, loss: Loss) -> Verdict {
        let verdict = match &self.best {
            Some(best) => compare(best, &tried, self.is_retrying, penalty, loss),
            None => Verdict { rise: f64::NEG_INFINITY, retry: None },
        };
        if verdict.retry.is_some() {
            (self.outlier_share, self.is_retrying) = ((4.0 * self.outlier_share).min(1.0), true);
        } else {
            self.accept(tried);
        }
        verdict
    }

    /// Judges the terms `coef`, where `totals` were taken, and returns whether they are downhill.
    /// If not, they are moved to the next point to try. `choose` may replace the share of the step
    /// at which that lies.
    pub fn accepts(
        &mut self,
        coef: &mut [f64],
        totals: &Totals,
        (penalty, loss): (&Penalty, Loss),
        choose: impl FnOnce(f64) -> f64,
    ) -> bool {
        let retry = self.judge(Point::of_terms(coef, totals, penalty), penalty, loss).retry;
        let Some((share, best)) = retry.map(choose).zip(self.best.as_ref()) else { return true };
        coef.iter_mut()
            .zip(&best.coef.terms)
            .for_each(|(coef, best)| *coef = best + share * (*coef - best));
        false
    }

    /// Forgets the best point, which says nothing under another penalty, so that the next is accepted.
    pub fn forget(&mut self) {
        (self.best, self.is_retrying) = (None, false);
    }

    pub fn accept(&mut self, point: Point) {
        if !std::mem::take(&mut self.is_retrying) {
            self.outlier_share = (self.outlier_share / 4.0).max(LEAST_OUTLIER_SHARE);
        }
        self.best = Some(point);
    }
}

fn compare(best: &Point, tried: &Point, is_retry: bool, penalty: &Penalty, loss: Loss) -> Verdict {
    let mut rise = 0.5 * (tried.earlier_deviance - best.deviance)
        + tried.penalty_above(|at| best.coef.get(at), penalty);
    let (mut rounding, is_finite) = (USUAL_ROUNDING * best.deviance.abs(), tried.is_finite());
    if is_finite && rise < -rounding {
        return Verdict { rise, retry: None };
    }
    // Near the optimum the gradients show a fall that is lost in the rounding of the deviance.
    let step = tried.coef.minus(&best.coef);
    let l1_change = |(at, net): (usize, ElasticNet)| {
        net.l1 * (tried.coef.get(at).abs() - best.coef.get(at).abs())
    };
    let of_l1: f64 = penalty.entries().map(l1_change).sum();
    let slope = best.gradient.dot(&step) + of_l1;
    let last_slope = tried.gradient.dot(&step) + of_l1;
    let mean_slope = 0.5 * (slope + last_slope);
    if loss.link().is_unitless() && mean_slope < 0.0 {
        // The weight is there for a perfect fit, whose deviance is nothing but rounding.
        rounding += COUNT_ROUNDING * best.curvature + USUAL_ROUNDING * tried.weight;
    }
    // Far outliers drown any change in a robust loss, but not in its gradient.
    if loss.is_robust() && rise.abs() <= rounding {
        (rise, rounding) = (mean_slope, USUAL_ROUNDING * tried.clipped);
    }
    // A convex objective rises by no more than its last slope. If estimated sums say that a shortened step does, their
    // errors differ, and no shorter step would mend that.
    let slack = tried.slack + best.slack;
    if is_retry && slack > 0.0 {
        rise = rise.min(last_slope);
    }
    if is_finite && rise <= rounding + slack {
        return Verdict { rise, retry: None };
    }
    // The next point is the minimum of the parabola that has this slope and this rise.
    let share = -0.5 * slope / (rise - slope);
    let share = if share > 0.1 { share.min(0.5) } else { 0.1 };
    Verdict { rise, retry: Some(share) }
}
