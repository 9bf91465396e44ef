//! The part of a loss that the fit chooses as it goes: the negative binomial's θ, and a quantile's
//! bandwidth. Each pass sums what is needed to choose it better.

use serde::{Deserialize, Serialize};

use super::deviance::Pair;
use super::quantile::{self, Pinball};
use super::{Family, Link, Loss, Outcomes, negative_binomial, normal};

/// The θ with which a fit starts.
const FIRST_THETA: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Theta(f64),
    Smoothed(Pinball),
    /// See [`Loss::counting_events`].
    Residual,
}

/// The sums from which a shape is chosen. Each family has its own meaning for them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ShapeSums(pub(super) [f64; 4]);

impl ShapeSums {
    pub(super) fn add(&mut self, more: [f64; 4]) {
        self.0.iter_mut().zip(more).for_each(|(sum, added)| *sum += added);
    }

    pub fn merge(&mut self, other: &Self) {
        self.add(other.0);
    }
}

/// What is known of the rows that were summed, and of the fit.
pub struct Tuning {
    pub rows: f64,
    pub mean_weight: f64,
    pub mean_target: f64,
    pub tolerance: f64,
    /// Whether the fit has shrunk levels, and so is not meant to reach the least training loss.
    pub has_shrunk: bool,
}

impl Loss {
    /// Returns whether the fit chooses a shape.
    pub fn is_tuned(self) -> bool {
        matches!(self.family, Family::NegativeBinomial { theta: None } | Family::Quantile { .. })
    }

    pub fn is_shaped(self) -> bool {
        self.shape.is_some()
    }

    /// Returns the negative binomial's θ.
    pub fn theta(self) -> Option<f64> {
        match (self.family, self.shape) {
            (_, Some(Shape::Theta(theta))) => Some(theta),
            (Family::NegativeBinomial { theta }, _) => theta.or(Some(FIRST_THETA)),
            _ => None,
        }
    }

    /// Returns θ if it was estimated, which is all that a model keeps of a shape.
    pub fn estimated_theta(self) -> Option<f64> {
        self.theta().filter(|_| self.is_tuned())
    }

    pub fn with_estimated_theta(self, theta: Option<f64>) -> Self {
        Self { shape: theta.filter(|_| self.estimated_theta().is_some()).map(Shape::Theta), ..self }
    }

    /// Returns whether θ stands in for an infinite one, among counts with this mean.
    pub fn lacks_overdispersion(self, mean_target: f64) -> bool {
        // The mean of the last pass may have been summed in another order.
        self.estimated_theta()
            .is_some_and(|it| it > 0.5 * negative_binomial::most_theta(mean_target))
    }

    pub fn quantile(self) -> Option<f64> {
        if let Family::Quantile { quantile } = self.family { Some(quantile) } else { None }
    }

    /// Returns the sums for these rows. `eta` lacks the offset.
    pub fn shape_sums(self, mut eta: Vec<f64>, rows: &Outcomes) -> ShapeSums {
        rows.add_offsets(&mut eta);
        match self.pair() {
            Pair::LogNegativeBinomial { theta } => negative_binomial::sums(theta, &eta, rows),
            Pair::Quantile(pinball) => pinball.sums(&eta, rows),
            _ => ShapeSums::default(),
        }
    }

    /// Returns the loss with a better shape, unless this one will do. The first sums are those of no fit.
    pub fn retuned(self, sums: &ShapeSums, tuning: &Tuning) -> Option<Self> {
        let shape = match (self.pair(), self.shape) {
            _ if !self.is_tuned() || !sums.0.iter().all(|it| it.is_finite()) => return None,
            (Pair::LogNegativeBinomial { theta }, None) => Shape::Theta(theta),
            (Pair::LogNegativeBinomial { theta }, _) => {
                Shape::Theta(negative_binomial::next_theta(theta, sums, tuning)?)
            }
            (Pair::Quantile(pinball), None) => Shape::Smoothed(pinball.first(sums, tuning)),
            (Pair::Quantile(pinball), _) => Shape::Smoothed(pinball.narrowed(sums, tuning)?),
            _ => return None,
        };
        Some(Self { shape: Some(shape), ..self })
    }

    /// Returns the same loss, with whatever its information alone depends on chosen from `sums`.
    pub fn informed(self, sums: &ShapeSums, tuning: &Tuning) -> Self {
        let Some(Shape::Smoothed(pinball)) = self.shape else { return self };
        Self { shape: Some(Shape::Smoothed(pinball.with_window(sums, tuning))), ..self }
    }

    /// Returns about the factor by which the rows' curvatures differ under `other`, another shape of this loss.
    pub fn drift_to(self, other: Self, mean_target: f64) -> f64 {
        let [own, other] = [self, other].map(|it| match it.pair() {
            Pair::Quantile(pinball) => pinball.bandwidth,
            _ => it.at(it.link.eta(mean_target), mean_target).information,
        });
        (own / other).max(other / own).max(1.0)
    }

    /// Returns a loss whose slopes, in rows at an end of the range, count the events that the fit expects there.
    pub fn counting_events(self) -> Self {
        match self.link {
            Link::Probit | Link::Cloglog => Self { shape: Some(Shape::Residual), ..self },
            _ => self,
        }
    }

    /// Returns whether the loss that users see is the deviance that the solvers minimise.
    pub fn reports_deviance(self) -> bool {
        !matches!(self.pair(), Pair::LogNegativeBinomial { .. } | Pair::Quantile(_))
    }

    /// Returns about how much the loss that users see rises for each unit of deviance.
    pub fn reported_per_deviance(self) -> f64 {
        if self.quantile().is_some() { 0.5 } else { 1.0 }
    }

    /// Returns roughly the curvature of a typical row, given the mean target and the mean loss as users see it.
    pub fn typical_curvature(self, mean_target: f64, mean_loss: f64) -> f64 {
        match self.quantile() {
            // For normal residuals the mean pinball loss is σ times the normal density at the quantile, and the curvature is that density over σ.
            Some(level) => {
                (-normal::quantile(level).powi(2)).exp() / (std::f64::consts::TAU * mean_loss)
            }
            None if self.has_classes() => 0.25,
            None => self.at(self.link.eta(mean_target), mean_target).information,
        }
    }

    /// Returns each row's loss as users see it, given `eta` without the offset.
    pub fn reported(self, mut eta: Vec<f64>, rows: &Outcomes) -> Vec<f64> {
        if let Some(level) = self.quantile() {
            rows.add_offsets(&mut eta);
            return eta
                .into_iter()
                .zip(&rows.target)
                .map(|(eta, &y)| quantile::exact(level, eta, y))
                .collect();
        }
        let mut all = self.at_rows(eta, rows, 0.0).deviance;
        if let Some(theta) = self.theta() {
            all.iter_mut()
                .zip(negative_binomial::peaks(theta, &rows.target))
                .for_each(|(it, peak)| *it -= 2.0 * peak[0]);
        }
        all
    }
}
