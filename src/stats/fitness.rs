//! What the dispersion and the log-likelihood need, besides the deviance.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};

/// The sums for the dispersion and the log-likelihood. For least squares `pearson` and `curvature`
/// are left at 0, since they equal the deviance and the weight.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Fitness {
    /// Pearson's χ².
    pub pearson: f64,
    /// The weighted sum of the curvatures.
    pub curvature: f64,
    /// The sum of [`Loss::likelihood_constant`](crate::loss::Loss::likelihood_constant) over
    /// batches.
    pub likelihood: f64,
}

impl Statistic for Fitness {
    fn add(&mut self, at: &Evaluated) {
        let loss = at.request.loss;
        if !at.request.wants_fitness {
            return;
        }
        self.likelihood += loss.likelihood_constant(at.rows.outcomes);
        if !loss.is_least_squares() {
            let pairs = at.losses.slope.iter().zip(&at.losses.information);
            let mut squares = Vec::from_iter(
                pairs.map(|(&slope, by)| if slope == 0.0 { 0.0 } else { slope * slope / by }),
            );
            if at.request.is_at_means {
                // The rows of separated levels are not where the fit has them.
                let mut marks = vec![0.0; at.rows.terms];
                at.request.separated.iter().for_each(|&term| marks[term] = 1.0);
                let marked = squares.iter_mut().zip(at.rows.batch.eta(&marks));
                marked.filter(|it| it.1 > 0.0).for_each(|it| *it.0 = 0.0);
            }
            self.pearson += at.total(&squares);
            self.curvature += at.total(&at.losses.curvature);
        }
    }
}

impl Accumulator for Fitness {
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.pearson += other.pearson;
        self.curvature += other.curvature;
        self.likelihood += other.likelihood;
    }
}
