//! How far each row sways its own prediction through the shrunk weights.
//!
//! A row tells less about one of its levels when its other levels are uncertain too. Belief propagation
//! allows for that, as if no two rows had two levels in common. Its variance of a row's `eta`, with the row
//! left out, gives the levels' information and the rows' leave-one-out residuals without another fit.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::table::{TableRequest, Uncertainty};
use crate::design::Coded;

/// Sums over the rows that tell noise from the levels' effects.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Noise {
    /// The rows' squared scores over their expected values for a dispersion of 1, and the total of
    /// the weights with which those were summed.
    pub dispersion: [f64; 2],
    /// The rise in the weighted slopes when each row is left out, and the curvature there.
    pub left_out: [f64; 2],
}

impl Noise {
    pub fn merge(&mut self, other: &Self) {
        self.dispersion = [0, 1].map(|at| self.dispersion[at] + other.dispersion[at]);
        self.left_out = [0, 1].map(|at| self.left_out[at] + other.left_out[at]);
    }

    /// Adds the sums of earlier nights. Their rows' leverages have since fallen, as the rows have grown.
    pub fn add_earlier(&mut self, earlier: &Self) {
        let [rise, curvature] = earlier.left_out;
        let share = curvature / (curvature + self.left_out[1]).max(f64::MIN_POSITIVE);
        self.merge(&Self { left_out: [share * rise, curvature], ..*earlier });
    }

    /// Returns the variance of a weighted score for each unit of curvature. It is a sandwich estimate,
    /// and so grows with overdispersion and with uneven sampling weights.
    pub fn dispersion(&self) -> Option<f64> {
        Some(self.dispersion[0] / self.dispersion[1]).filter(|it| it.is_finite())
    }

    /// Returns the change in the intercept that makes up for heavy rows having pulled their own
    /// predictions towards them. It is 0 except for weighted classes.
    pub fn intercept_bias(&self) -> f64 {
        Some(-self.left_out[0] / self.left_out[1]).filter(|it| it.is_finite()).unwrap_or(0.0)
    }
}

pub struct Leverage {
    /// For each column, what each entry adds to its row's variance.
    parts: Vec<Vec<f64>>,
    /// The variance of each row's `eta` when that row is left out, for a dispersion of 1.
    variances: Vec<f64>,
    mean_weight: f64,
}

impl Leverage {
    /// `of_rows` has each row's weighted slope and curvature.
    pub fn new(
        at: &Evaluated,
        request: &TableRequest,
        uncertainty: &Uncertainty,
        of_rows: &[[f64; 2]],
    ) -> Self {
        let columns = || at.rows.coded.iter();
        let in_eta = |column: &Coded| request.scales[column.feature].powi(2) / request.unit;
        let own = |(column, slots): (&Coded, &Vec<u32>)| {
            let (levels, unit) = (uncertainty.posterior.gather(slots), in_eta(column));
            let mut parts = Vec::from_iter(
                column.codes.iter().map(|&it| unit * f64::from(levels[it as usize])),
            );
            parts.iter_mut().zip(column.values.iter().flatten()).for_each(|(it, x)| *it *= x * x);
            parts
        };
        let mut parts = Vec::from_iter(columns().zip(&at.table_indices).map(own));
        let with_row = totals(columns().zip(&parts), of_rows.len());
        for (column, parts) in columns().zip(&mut parts) {
            let most = in_eta(column) * uncertainty.prior[column.feature];
            for (entry, part) in parts.iter_mut().enumerate() {
                // This takes the row's own information out of the level's. The prior's always remains.
                let (row, x) = (column.row(entry), column.value(entry));
                let others = 1.0 + of_rows[row][1] * (with_row[row] - *part);
                let left = (others - of_rows[row][1] * *part).max(0.0);
                *part = (*part * others / left).min(most * x * x);
            }
        }
        Self {
            variances: totals(columns().zip(&parts), of_rows.len()),
            parts,
            mean_weight: uncertainty.mean_weight,
        }
    }

    /// Returns the information in each level of the column at `place`.
    pub fn information(&self, place: usize, column: &Coded, of_rows: &[[f64; 2]]) -> Vec<f64> {
        let mut levels = vec![0.0; column.places.len()];
        for (entry, (&code, part)) in column.codes.iter().zip(&self.parts[place]).enumerate() {
            let (row, x) = (column.row(entry), column.value(entry));
            let (curvature, others) = (of_rows[row][1], (self.variances[row] - part).max(0.0));
            levels[code as usize] += curvature * x * x / (1.0 + curvature * others);
        }
        levels
    }

    /// Returns each row's `eta` when that row is left out.
    pub fn left_out(&self, eta: &[f64], of_rows: &[[f64; 2]]) -> Vec<f64> {
        let rows = eta.iter().zip(of_rows).zip(&self.variances);
        rows.map(|((eta, [slope, _]), variance)| eta + slope * variance).collect()
    }

    pub fn noise(&self, at: &Evaluated, of_rows: &[[f64; 2]]) -> Noise {
        let (outcomes, loss, mut noise) = (at.rows.outcomes, at.request.loss, Noise::default());
        let is_coin = loss.is_classification() && outcomes.weight.is_none();
        for (row, (&[slope, curvature], variance)) in
            of_rows.iter().zip(&self.variances).enumerate()
        {
            // A row counts by its leverage h times 1 - h, which weighs small and large levels alike. That
            // is its leverage at the mean weight, or else heavy rows would count for too little.
            let usual = curvature * self.mean_weight / outcomes.weight_of(row);
            let share = variance / (1.0 + usual * variance).powi(2);
            let is_known = is_coin && loss.is_canonical() && outcomes.target[row].fract() == 0.0;
            let found =
                if is_known { curvature } else { slope * slope * (1.0 + curvature * variance) };
            noise.dispersion[0] += share * found;
            noise.dispersion[1] += share * curvature;
        }
        if let Some(eta) = at.eta.as_ref().filter(|_| loss.is_classification() && !is_coin) {
            let left_out = loss.at_rows(self.left_out(eta, of_rows), outcomes, 1.0);
            let rise = at.total(&left_out.slope) - at.total(&at.losses.slope);
            noise.left_out = [rise, at.total(&left_out.curvature)];
        }
        noise
    }
}

/// Returns the sum of each row's parts.
fn totals<'a>(columns: impl Iterator<Item = (&'a Coded, &'a Vec<f64>)>, rows: usize) -> Vec<f64> {
    let mut sums = vec![0.0; rows];
    for (column, parts) in columns {
        parts.iter().enumerate().for_each(|(entry, part)| sums[column.row(entry)] += part);
    }
    sums
}
