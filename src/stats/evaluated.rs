//! A batch of rows at one request's coefficients. The request's statistics all share this work.

use std::cell::OnceCell;

use super::absorbed::{Linearised, Within};
use super::leverage::Leverage;
use super::{BoundBatch, GramKind, ProbeSums, Request, Weighting};
use crate::design::kernels::{ColumnSums, Kernels};
use crate::loss::RowLosses;
use crate::random::Random;

pub struct Evaluated<'a> {
    pub rows: &'a BoundBatch<'a>,
    pub request: &'a Request,
    /// Each row's loss. For least squares this has only the slopes, from which the rest follows.
    pub losses: RowLosses,
    pub probed: ProbeSums,
    weighted_slopes: Option<Vec<f64>>,
    diagonal: Option<Vec<f64>>,
    /// For each hashed column, where each of its levels is among the table's weights.
    pub table_indices: Vec<Vec<u32>>,
    /// What the absorbed effects leave of the rows, if there are any.
    pub within: Option<Within>,
    /// Each row's `eta` without the offset, if some statistic needs it.
    pub eta: Option<Vec<f64>>,
    /// For a thinned Gram matrix, sets of rows, each with how many rows one of them stands for.
    pub picks: Vec<(Vec<u32>, f64)>,
    /// The dense columns' sums, which the gradient's kernel gives for free and the moments reuse.
    pub column_sums: OnceCell<Vec<ColumnSums>>,
}

impl<'a> Evaluated<'a> {
    pub fn new(
        rows: &'a BoundBatch,
        request: &'a Request,
        coef: &[f64],
        random: &mut Random,
    ) -> Self {
        let (mut eta, outcomes) = (rows.batch.eta(coef), rows.outcomes);
        let table = request.table.as_ref();
        let mut table_indices =
            table.map_or(Vec::new(), |it| it.add_effects(&rows.coded, &mut eta));
        if let Some(absorbed) = &request.absorbed {
            table_indices = absorbed.places(&rows.coded);
            absorbed.add_effects(&rows.coded, &table_indices, &mut eta);
        }
        let linearised = request.absorbed.as_ref().map(|it| it.linearised);
        let start = (linearised == Some(Linearised::Halfway)).then(|| eta.clone());
        let outlier_share = match request.weighting {
            Weighting::Observed { outlier_share } => outlier_share,
            Weighting::Expected | Weighting::Score => 0.0,
        };
        let is_kept = !request.loss.reports_deviance()
            || (outcomes.weight.is_some() && table.is_some_and(|it| it.uncertainty.is_some()));
        let kept_eta = is_kept.then(|| eta.clone());
        let probe = request.probe.as_ref().map(|probe| (probe, eta.clone()));
        let mut losses = match request.loss.is_least_squares() {
            true => RowLosses::of_residuals(eta, outcomes),
            false => request.loss.at_rows(eta, outcomes, outlier_share),
        };
        let probed = probe.map_or_else(ProbeSums::default, |(probe, eta)| {
            probe.apply((&rows.batch, outcomes), request.loss, &eta, &mut losses)
        });
        start
            .into_iter()
            .for_each(|eta| request.loss.linearise_halfway(eta, outcomes, &mut losses));
        let weighted_slopes = outcomes.weight.as_ref().map(|by| product(&losses.slope, by));
        let mut this = Self {
            rows,
            request,
            losses,
            probed,
            weighted_slopes,
            diagonal: None,
            table_indices,
            within: None,
            eta: kept_eta,
            picks: Vec::new(),
            column_sums: OnceCell::new(),
        };
        this.diagonal = match (request.weighting, this.unweighted_diagonal(), &outcomes.weight) {
            (Weighting::Score, ..) if let Some(variance) = request.loss.score_variance() => Some(
                (0..rows.batch.rows)
                    .map(|row| variance * outcomes.weight_of(row).powi(2))
                    .collect(),
            ),
            (Weighting::Score, ..) => Some(product(this.weighted_slopes(), this.weighted_slopes())),
            (_, Some(curvatures), Some(weights)) => Some(product(curvatures, weights)),
            _ => None,
        };
        if let Some(absorbed) =
            request.absorbed.as_ref().filter(|it| it.linearised != Linearised::Nowhere)
        {
            this.within = Some(absorbed.within(
                &rows.batch,
                (&rows.coded, &this.table_indices),
                this.diagonal(),
            ));
        }
        if let GramKind::Thinned(thinning) = &request.gram {
            this.picks =
                thinning.pick(&rows.batch, this.diagonal(), random, rows.ordinal).collect();
        }
        this
    }

    /// Returns each row's weighted slope and curvature.
    pub fn of_rows(&self) -> Vec<[f64; 2]> {
        let (slopes, diagonal) = (self.weighted_slopes(), self.diagonal());
        (0..self.rows.batch.rows)
            .map(|row| [slopes[row], diagonal.map_or(1.0, |all| all[row])])
            .collect()
    }

    /// Returns each row's `eta` as if the table had not learnt from it, if the table's information is wanted.
    pub fn eta_left_out(&self) -> Option<Vec<f64>> {
        let (table, of_rows) = (self.request.table.as_ref()?, self.of_rows());
        let leverage = Leverage::new(self, table, table.uncertainty.as_ref()?, &of_rows);
        Some(leverage.left_out(self.eta.as_ref()?, &of_rows))
    }

    pub fn weighted_slopes(&self) -> &[f64] {
        self.weighted_slopes.as_deref().unwrap_or(&self.losses.slope)
    }

    /// Returns the diagonal of D, unless it is all ones.
    pub fn diagonal(&self) -> Option<&[f64]> {
        let weights = self.rows.outcomes.weight.as_deref();
        self.diagonal.as_deref().or(self.unweighted_diagonal()).or(weights)
    }

    fn unweighted_diagonal(&self) -> Option<&[f64]> {
        match self.request.weighting {
            _ if self.request.loss.is_least_squares() => None,
            Weighting::Expected => Some(&self.losses.information),
            Weighting::Observed { .. } | Weighting::Score => Some(&self.losses.curvature),
        }
    }

    /// Returns the weighted sum of one value for each row.
    pub fn total(&self, values: &[f64]) -> f64 {
        match &self.rows.outcomes.weight {
            Some(weights) => Kernels::best().dot(values, weights),
            None => Kernels::best().sum(values),
        }
    }
}

fn product(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}
