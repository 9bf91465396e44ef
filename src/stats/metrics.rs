//! How far predictions are from their targets.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Errors {
    pub rows: u64,
    /// Σ (mu − y)²
    pub squared: f64,
    /// Σ |mu − y|
    pub absolute: f64,
    target_mean: f64,
    /// Σ (y − mean)²
    pub target_spread: f64,
}

impl Errors {
    pub fn of(mu: &[f64], target: &[f64]) -> Self {
        let Some(&first) = target.first() else { return Self::default() };
        // Measured from the first value, a constant target has a spread of exactly zero.
        let target_mean = first + target.iter().map(|y| y - first).sum::<f64>() / mu.len() as f64;
        let mut errors = Self { rows: mu.len() as u64, target_mean, ..Self::default() };
        for (mu, y) in mu.iter().zip(target) {
            errors.squared += (mu - y).powi(2);
            errors.absolute += (mu - y).abs();
            errors.target_spread += (y - target_mean).powi(2);
        }
        errors
    }

    pub fn merge(&mut self, other: &Errors) {
        if other.rows == 0 {
            return;
        }
        let share = other.rows as f64 / (self.rows + other.rows) as f64;
        let gap = other.target_mean - self.target_mean;
        self.target_spread += other.target_spread + self.rows as f64 * share * gap * gap;
        self.target_mean += gap * share;
        self.squared += other.squared;
        self.absolute += other.absolute;
        self.rows += other.rows;
    }

    /// The mean squared error, if there was a row.
    pub fn loss(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.squared / self.rows as f64)
    }
}
