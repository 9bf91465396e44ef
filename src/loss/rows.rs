//! A loss's formulas over a batch of rows, vectorised.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};

use super::deviance::{
    Pair, RowLoss, binomial, cloglog, gamma, gaussian, huber, poisson, probit, residual, tweedie,
};
use super::math::ln;
use super::{Loss, negative_binomial};

/// The targets, weights and offsets of a batch of rows.
#[derive(Clone, Debug, Default)]
pub struct Outcomes {
    /// Each row's target, or NaN if it is missing. This is empty if the job needs no target.
    pub target: Vec<f64>,
    /// The labels of the classes, if each target is an index into these.
    pub labels: Option<Arc<Vec<String>>>,
    pub weight: Option<Vec<f64>>,
    /// Each row's offset, which is added to `eta`. It includes the logarithm of the exposure.
    pub offset: Option<Vec<f64>>,
    /// Each row's fold, if a penalty is being chosen.
    pub folds: Option<Vec<u8>>,
    /// For each way of clustering, the key of each row's cluster, which is never 0.
    pub clusters: Vec<Vec<u64>>,
}

impl Outcomes {
    pub fn weight_of(&self, row: usize) -> f64 {
        self.weight.as_ref().map_or(1.0, |weight| weight[row])
    }

    pub fn offset_of(&self, row: usize) -> f64 {
        self.offset.as_ref().map_or(0.0, |offset| offset[row])
    }

    pub fn total_weight(&self) -> f64 {
        self.weight.as_ref().map_or(self.target.len() as f64, |weight| weight.iter().sum())
    }

    pub fn add_offsets(&self, eta: &mut [f64]) {
        eta.iter_mut().zip(self.offset.iter().flatten()).for_each(|(eta, offset)| *eta += offset);
    }

    /// Joins batches that have no labels, and leaves out their folds and clusters.
    pub fn concat(parts: &[Self]) -> Self {
        let join = |of: fn(&Self) -> Option<&[f64]>| {
            parts.iter().map(of).collect::<Option<Vec<_>>>().map(|all| all.concat())
        };
        Self {
            target: join(|it| Some(&it.target)).unwrap_or_default(),
            labels: None,
            folds: None,
            clusters: Vec::new(),
            weight: join(|it| it.weight.as_deref()),
            offset: join(|it| it.offset.as_deref()),
        }
    }

    /// Multiplies each row's value by its weight.
    pub fn weigh(&self, values: &mut [f64]) {
        if let Some(weight) = &self.weight {
            values.iter_mut().zip(weight).for_each(|(value, weight)| *value *= weight);
        }
    }

    /// Adds the logarithm of `exposure` to the offset, or NaN where it is not above 0.
    pub fn expose(&mut self, mut exposure: Vec<f64>) {
        dispatch!(Level::new(), _ => {
            for x in &mut exposure {
                *x = if *x >= f64::MIN_POSITIVE { ln(*x) } else { f64::NAN };
            }
        });
        exposure
            .iter_mut()
            .zip(self.offset.iter().flatten())
            .for_each(|(sum, added)| *sum += added);
        self.offset = Some(exposure);
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let pick = |all: &Vec<f64>| rows.iter().map(|&row| all[row as usize]).collect();
        Self {
            target: pick(&self.target),
            labels: self.labels.clone(),
            clusters: self
                .clusters
                .iter()
                .map(|all| rows.iter().map(|&row| all[row as usize]).collect())
                .collect(),
            weight: self.weight.as_ref().map(pick),
            offset: self.offset.as_ref().map(pick),
            folds: self
                .folds
                .as_ref()
                .map(|all| rows.iter().map(|&row| all[row as usize]).collect()),
        }
    }

    pub fn bytes(&self) -> usize {
        let columns = self.weight.iter().chain(&self.offset).chain([&self.target]);
        let labels = self.labels.iter().flat_map(|it| it.iter()).map(|it| 48 + it.len());
        columns
            .map(|column| 8 * column.capacity())
            .chain(labels)
            .chain(self.clusters.iter().map(|it| 8 * it.capacity()))
            .chain(self.folds.iter().map(Vec::capacity))
            .sum()
    }
}

/// A [`RowLoss`] for each row.
#[derive(Default)]
pub struct RowLosses {
    pub deviance: Vec<f64>,
    pub slope: Vec<f64>,
    pub curvature: Vec<f64>,
    pub information: Vec<f64>,
}

impl Loss {
    /// Replaces the slopes and curvatures at `eta`, which lacks the offset, by those of each row's quadratic about the
    /// mean that is halfway to its target. Iteratively reweighted least squares starts in that way.
    pub fn linearise_halfway(self, mut eta: Vec<f64>, rows: &Outcomes, losses: &mut RowLosses) {
        rows.add_offsets(&mut eta);
        for (row, (eta, &y)) in eta.into_iter().zip(&rows.target).enumerate() {
            let halfway = self.link.eta(0.5 * (y + self.link.mu(eta)));
            let RowLoss { slope, information, .. } = self.at(halfway, y);
            (losses.slope[row], losses.curvature[row]) =
                (slope + information * (eta - halfway), information);
        }
    }

    /// Returns each row's loss, given `eta` without the offset. Under a robust loss an outlier is
    /// given `outlier_share` of the curvature with which a step could not overshoot.
    pub fn at_rows(self, mut eta: Vec<f64>, rows: &Outcomes, outlier_share: f64) -> RowLosses {
        rows.add_offsets(&mut eta);
        let zeros = || vec![0.0; eta.len()];
        let mut points =
            RowLosses { deviance: zeros(), curvature: zeros(), information: zeros(), slope: eta };
        let y = rows.target.as_slice();
        dispatch!(Level::new(), _ => points.fill(self.pair(), y, outlier_share));
        points
    }
}

impl RowLosses {
    /// Returns only the slopes of least squares, which are the residuals, given `eta` without the
    /// offset. Its other values are constant or follow from those, and are left empty.
    pub fn of_residuals(mut eta: Vec<f64>, rows: &Outcomes) -> Self {
        let pairs = eta.iter_mut().zip(&rows.target);
        match &rows.offset {
            Some(offsets) => pairs.zip(offsets).for_each(|((eta, y), by)| *eta -= y - by),
            None => pairs.for_each(|(eta, y)| *eta -= y),
        }
        Self { slope: eta, ..Self::default() }
    }

    /// Computes each row's loss. On entry `slope` must hold each row's `eta`.
    #[inline(always)]
    fn fill(&mut self, pair: Pair, y: &[f64], outlier_share: f64) {
        // Each pair gets its own loop, as a loop with the choice inside would not be vectorised.
        macro_rules! each_row {
            (|$eta:ident, $y:ident| $point:expr) => {{
                let (deviance, slope) = (&mut self.deviance[..y.len()], &mut self.slope[..y.len()]);
                let curvature = &mut self.curvature[..y.len()];
                let information = &mut self.information[..y.len()];
                for row in 0..y.len() {
                    let ($eta, $y) = (slope[row], y[row]);
                    let point: RowLoss = $point;
                    (deviance[row], slope[row]) = (point.deviance, point.slope);
                    (curvature[row], information[row]) = (point.curvature, point.information);
                }
            }};
        }
        match pair {
            Pair::LeastSquares => each_row!(|eta, y| gaussian(eta, y)),
            Pair::Logistic if y.iter().fold(true, |all, y| all & (y * (1.0 - y) == 0.0)) => {
                each_row!(|eta, y| binomial::<false>(eta, y));
            }
            Pair::Logistic => each_row!(|eta, y| binomial::<true>(eta, y)),
            Pair::LogPoisson => each_row!(|eta, y| poisson(eta, y)),
            Pair::LogGamma => each_row!(|eta, y| gamma(eta, y)),
            Pair::LogTweedie { power } => each_row!(|eta, y| tweedie(power, eta, y)),
            Pair::Huber { delta } => each_row!(|eta, y| huber(delta, outlier_share, eta, y)),
            Pair::Probit => each_row!(|eta, y| probit(eta, y)),
            Pair::Cloglog => each_row!(|eta, y| cloglog(eta, y)),
            Pair::LogNegativeBinomial { theta } => {
                each_row!(|eta, y| negative_binomial::row(theta, eta, y))
            }
            Pair::Quantile(pinball) => each_row!(|eta, y| pinball.row(outlier_share, eta, y)),
            Pair::Residual(link) => each_row!(|eta, y| residual(link, eta, y)),
            Pair::Softmax => each_row!(|_eta, _y| gaussian(0.0, 0.0)),
        }
    }
}
