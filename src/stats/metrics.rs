//! How far predictions are from their targets.

use serde::{Deserialize, Serialize};

use crate::loss::{Loss, Outcomes};

/// The weighted sums over rows from which the error metrics are computed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Errors {
    pub rows: u64,
    pub weight: f64,
    /// The total of the loss that users see.
    pub deviance: f64,
    /// Σ (mu − y)², for any family but the binomial.
    pub squared: f64,
    /// Σ |mu − y|, for any family but the binomial.
    pub absolute: f64,
    target_mean: f64,
    /// Σ (y − mean)², for any family but the binomial.
    pub target_spread: f64,
    /// The total log loss, −Σ ln(probability given to the outcome), for the binomial family.
    pub log_loss: f64,
    /// The weight of the outcomes that were classified correctly, for the binomial family.
    pub right: f64,
    /// The weight of the rows whose target is at or under the prediction, for any family but the binomial.
    pub covered: f64,
}

impl Errors {
    /// Returns the sums for a batch of rows. `eta` does not include the offset.
    pub fn of(loss: Loss, eta: Vec<f64>, outcomes: &Outcomes) -> Self {
        let Some(&first) = outcomes.target.first() else { return Self::default() };
        let rows =
            || outcomes.target.iter().enumerate().map(|(at, &y)| (y, outcomes.weight_of(at)));
        let weight: f64 = rows().map(|(_, weight)| weight).sum();
        // Measured from the first value, a constant target has a spread of exactly zero.
        let target_mean = first + rows().map(|(y, by)| by * (y - first)).sum::<f64>() / weight;
        let mut errors = Self { rows: eta.len() as u64, weight, target_mean, ..Self::default() };
        let even_odds = loss.link().eta(0.5);
        for (at, (y, weight)) in rows().enumerate() {
            let eta = eta[at] + outcomes.offset_of(at);
            if loss.is_classification() {
                errors.right += weight * if eta > even_odds { y } else { 1.0 - y };
                if 0.0 < y && y < 1.0 {
                    errors.log_loss -= weight * (y * y.ln() + (1.0 - y) * (1.0 - y).ln());
                }
            } else {
                let error = loss.link().mu(eta) - y;
                errors.squared += weight * error * error;
                errors.absolute += weight * error.abs();
                errors.covered += if error >= 0.0 { weight } else { 0.0 };
                errors.target_spread += weight * (y - target_mean).powi(2);
            }
        }
        errors.deviance = errors.squared;
        if !loss.is_least_squares() {
            let deviances = loss.reported(eta, outcomes);
            errors.deviance = rows().zip(deviances).map(|((_, weight), it)| weight * it).sum();
            errors.log_loss += 0.5 * errors.deviance;
        }
        errors
    }

    /// Returns the sums for a batch of rows that have labels.
    pub fn of_classes(outcomes: &Outcomes, log_loss: f64, right: f64) -> Self {
        let (rows, weight) = (outcomes.target.len() as u64, outcomes.total_weight());
        Self { rows, weight, deviance: 2.0 * log_loss, log_loss, right, ..Self::default() }
    }

    pub fn merge(&mut self, other: &Errors) {
        if other.rows == 0 {
            return;
        }
        let share = other.weight / (self.weight + other.weight);
        let gap = other.target_mean - self.target_mean;
        self.target_spread += other.target_spread + self.weight * share * gap * gap;
        self.target_mean += gap * share;
        self.deviance += other.deviance;
        self.squared += other.squared;
        self.absolute += other.absolute;
        self.log_loss += other.log_loss;
        self.right += other.right;
        self.covered += other.covered;
        self.weight += other.weight;
        self.rows += other.rows;
    }

    /// Returns the mean deviance, if there was a row.
    pub fn loss(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.deviance / self.weight)
    }
}
