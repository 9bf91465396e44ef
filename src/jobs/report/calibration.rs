//! Predictions against targets, in bins.

use crate::encode::Response;
use crate::loss::Outcomes;
use crate::model::Scores;
use crate::stats::Binned;

#[derive(Default)]
pub struct Calibration {
    pub rows: u64,
    /// The `eta` that the keys are measured from, so that predictions far from 0 are still told
    /// apart.
    pub origin: f64,
    /// The weight, and the weighted predictions and targets, binned by `eta`. With an exposure, they are of the rate, and
    /// the weight is multiplied by the exposure.
    pub by_prediction: Binned,
    /// The weight, binned by residual. Under a log or logit link these are deviance residuals.
    pub by_residual: Binned,
}

impl Calibration {
    /// Adds a batch. With classes, the prediction is the probability of the likeliest, and the target whether that is right.
    pub fn add(&mut self, response: &Response, scores: Scores, outcomes: &Outcomes) {
        let (loss, likeliest, observed) =
            (response.loss, scores.likeliest(), scores.observed(outcomes));
        let all = scores.predictions(outcomes, false);
        self.rows += outcomes.target.len() as u64;
        if loss.has_classes() {
            for (row, (best, own)) in likeliest.into_iter().zip(observed).enumerate() {
                let (weight, mu) = (outcomes.weight_of(row), all[best][row]);
                self.by_prediction.add(
                    (mu / (1.0 - mu)).ln().min(1e3),
                    [weight, weight * mu, weight * f64::from(own == Some(best))],
                );
            }
            return;
        }
        let mu = &all[0];
        for (row, (&mu, &y)) in mu.iter().zip(&outcomes.target).enumerate() {
            let (weight, eta) = (outcomes.weight_of(row), loss.link().eta(mu).clamp(-1e150, 1e150));
            let residual = match loss.link().is_unitless() {
                true => {
                    loss.at(eta.clamp(-700.0, 700.0), y).deviance.max(0.0).sqrt().copysign(y - mu)
                }
                false => y - mu,
            };
            let offset = if response.exposure.is_some() { outcomes.offset_of(row) } else { 0.0 };
            self.by_prediction
                .add(eta - offset - self.origin, [weight * offset.exp(), weight * mu, weight * y]);
            self.by_residual.add(residual, [weight, 0.0, 0.0]);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.by_prediction.merge(&other.by_prediction);
        self.by_residual.merge(&other.by_residual);
    }

    pub fn bytes(&self) -> usize {
        self.by_prediction.bytes() + self.by_residual.bytes()
    }
}
