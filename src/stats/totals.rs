//! The deviance and its gradient, which every request gets.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic, terms_after};
use crate::design::kernels::Kernels;
use crate::linalg::dot;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// The total weight of the rows.
    pub weight: f64,
    /// The total deviance, Σ weight·deviance.
    pub deviance: f64,
    /// Σ weight·slope², summed only under a robust loss. Unlike the deviance, no outlier can sway
    /// it.
    pub clipped: f64,
    /// Σ weight·curvature, summed only under a log link or a robust loss. Under the first, it is the size of the parts that cancel in the deviance.
    pub curvature: f64,
    /// Σ weight·slope·x for each term, which is the gradient of half the deviance.
    pub gradient: Vec<f64>,
    /// How far `deviance` may be off, if it was extrapolated from sums at other coefficients.
    pub slack: f64,
    /// The total of the loss that users see, if that is not the deviance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported: Option<f64>,
    /// The total deviance under the request's earlier loss, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_deviance: Option<f64>,
}

impl Totals {
    /// The memory for each term, with room for a vector that has doubled.
    pub const BYTES_PER_TERM: usize = 2 * size_of::<f64>();

    pub fn is_finite(&self) -> bool {
        self.deviance.is_finite() && self.gradient.iter().all(|x| x.is_finite())
    }

    /// Returns the mean loss, if there was a row.
    pub fn loss(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.reported.unwrap_or(self.deviance) / self.weight)
    }
}

fn add_to(sum: &mut Option<f64>, added: Option<f64>) {
    *sum = added.map(|it| it + sum.unwrap_or(0.0)).or(*sum);
}

impl Statistic for Totals {
    fn add(&mut self, at: &Evaluated) {
        let (rows, loss) = (at.rows, at.request.loss);
        self.grow(rows.terms);
        self.weight += match &rows.outcomes.weight {
            Some(weights) => Kernels::best().sum(weights),
            None => rows.batch.rows as f64,
        };
        if at.request.classes.is_some() {
            return;
        }
        let squared_slopes = || dot(at.weighted_slopes(), &at.losses.slope);
        self.deviance += match loss.is_least_squares() {
            true => squared_slopes(),
            false => at.total(&at.losses.deviance),
        };
        if let Some(eta) = at.eta.as_ref().filter(|_| !loss.reports_deviance()) {
            add_to(&mut self.reported, Some(at.total(&loss.reported(eta.clone(), rows.outcomes))));
            let earlier =
                at.request.earlier_loss.map(|it| it.at_rows(eta.clone(), rows.outcomes, 0.0));
            add_to(&mut self.earlier_deviance, earlier.map(|it| at.total(&it.deviance)));
        }
        if loss.link().is_multiplicative() || loss.is_robust() {
            self.curvature += at.total(&at.losses.curvature);
        }
        if loss.is_robust() {
            self.clipped += squared_slopes();
        }
        let column_sums = rows.batch.add_gradient(at.weighted_slopes(), &mut self.gradient);
        at.column_sums.get_or_init(|| column_sums);
    }
}

impl Accumulator for Totals {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        self.grow(terms_after(renumber));
        self.weight += other.weight;
        self.deviance += other.deviance;
        self.clipped += other.clipped;
        self.curvature += other.curvature;
        self.slack += other.slack;
        add_to(&mut self.reported, other.reported);
        add_to(&mut self.earlier_deviance, other.earlier_deviance);
        other.gradient.iter().zip(renumber).for_each(|(added, &to)| self.gradient[to] += added);
    }

    fn grow(&mut self, terms: usize) {
        self.gradient.resize(terms.max(self.gradient.len()), 0.0);
    }

    fn bytes(&self) -> usize {
        Self::BYTES_PER_TERM * self.gradient.len()
    }
}
