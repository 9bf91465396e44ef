//! What a solver asks of a set of rows, and the answer.

use serde::{Deserialize, Serialize};

use super::{Moment, Moments, TableRequest, TableSums, Thinning};
use crate::design::kernels::Kernels;
use crate::design::{Batch, Coded};
use crate::linalg::{Gram, PreciseGram, Shift};
use crate::loss::{Loss, Outcomes, RowLosses};
use crate::random::Random;

/// How much of the Gram matrix XᵀDX a solver wants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Curvature {
    None,
    Exact,
    #[serde(skip)]
    Thinned(Thinning),
    Precise,
}

/// What D holds for each row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Weighting {
    /// Its weight times its curvature, with this share for an outlier under Huber's loss.
    Observed { outlier_share: f64 },
    /// Its weight times its expected curvature.
    Expected,
    /// The square of its weight times its slope.
    Score,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub loss: Loss,
    /// Where the loss and its gradient are taken.
    pub coef: Vec<f64>,
    /// The weights of the hashed columns there. Without them, those columns are passed over.
    #[serde(skip)]
    pub table: Option<TableRequest>,
    pub curvature: Curvature,
    pub weighting: Weighting,
    /// Whether the Gram matrix is to be full, however large.
    pub is_full: bool,
    pub wants_moments: bool,
    /// Also scores the model that has this intercept and nothing else.
    pub null: Option<f64>,
    /// Also sums the [`Fitness`], at this dispersion.
    pub dispersion: Option<f64>,
}

impl Request {
    /// See [`Gram`].
    pub fn most_full(&self, dense: usize) -> usize {
        if self.is_full { usize::MAX } else { Gram::most_full(dense) }
    }

    pub fn new(loss: Loss, coef: Vec<f64>, curvature: Curvature) -> Self {
        Self {
            loss,
            coef,
            table: None,
            curvature,
            weighting: Weighting::Observed { outlier_share: 1.0 },
            is_full: false,
            wants_moments: false,
            null: None,
            dispersion: None,
        }
    }
}

/// The weighted deviance of a model with only an intercept, and its derivatives as in [`RowLosses`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NullSums {
    pub deviance: f64,
    pub slope: f64,
    pub curvature: f64,
}

/// What inference needs, besides the deviance.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Fitness {
    /// Pearson's χ².
    pub pearson: f64,
    /// The weighted sum of the curvatures.
    pub curvature: f64,
    /// See [`Loss::likelihood_constant`].
    pub likelihood: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sums {
    /// Of all the rows.
    pub weight: f64,
    /// Σ weight·deviance
    pub deviance: f64,
    /// Σ weight·slope², under Huber's loss alone. Unlike the loss, no outlier can sway it.
    pub clipped: f64,
    /// Σ weight·slope·x for each term: the gradient of half the loss.
    pub gradient: Vec<f64>,
    pub table: TableSums,
    pub gram: Option<Gram>,
    pub precise: Option<PreciseGram>,
    pub moments: Moments,
    pub null: NullSums,
    pub fitness: Fitness,
    /// How far `loss` may be off, if it was extrapolated from sums at other coefficients.
    #[serde(default)]
    pub slack: f64,
}

impl Sums {
    /// The matrices aside, with room for vectors that have doubled.
    pub const BYTES_PER_TERM: usize = 2 * (8 + size_of::<Moment>());

    pub fn is_finite(&self) -> bool {
        self.deviance.is_finite() && self.gradient.iter().all(|x| x.is_finite())
    }

    pub fn bytes(&self) -> usize {
        let terms = self.gradient.len();
        let gram = self.gram.as_ref().map_or(0, Gram::size);
        let precise = self.precise.as_ref().map_or(0, |_| 2 * Gram::bytes(terms, terms));
        Self::BYTES_PER_TERM * terms + gram + precise + self.table.bytes()
    }

    /// Makes room for `terms` terms.
    pub fn grow(&mut self, terms: usize) {
        self.gradient.resize(terms.max(self.gradient.len()), 0.0);
        self.gram.iter_mut().for_each(|gram| gram.grow(terms));
        self.precise.iter_mut().for_each(|gram| gram.grow(terms));
    }

    /// With only these terms, numbered in this order.
    pub fn select(&self, terms: &[usize]) -> Self {
        let moments = terms.iter().map(|&term| self.moments.terms[term]).collect();
        Self {
            gradient: terms.iter().map(|&term| self.gradient[term]).collect(),
            table: TableSums::default(),
            gram: self.gram.as_ref().map(|gram| gram.select(terms)),
            precise: self.precise.as_ref().map(|gram| gram.select(terms)),
            moments: Moments { terms: moments, ..self.moments },
            ..*self
        }
    }

    /// The moments aside.
    pub fn shift(&mut self, shift: &Shift) {
        shift.vector(&mut self.gradient, shift.from - shift.to);
        self.gram.iter_mut().for_each(|gram| gram.shift(shift));
        self.precise.iter_mut().for_each(|gram| gram.shift(shift));
    }

    /// For a batch whose factors are among `coded`.
    pub fn add_moments(
        &mut self,
        batch: &Batch,
        coded: &[Coded],
        outcomes: &Outcomes,
        terms: usize,
    ) {
        let unused = &mut vec![0.0; 1 + batch.dense.len()];
        self.moments.grow(terms);
        self.moments.add(batch, outcomes, &batch.add_dense_gradient(&outcomes.target, unused));
        let factors = coded.iter().filter(|column| !column.is_hashed && column.rows.is_none());
        self.moments.add_coded(factors, outcomes);
    }

    /// Adds a batch whose terms all lie below `terms`, and its hashed columns. The last argument is
    /// for [`Thinning::pick`].
    pub fn add(
        &mut self,
        (batch, hashed): (&Batch, &[Coded]),
        outcomes: &Outcomes,
        terms: usize,
        request: &Request,
        (random, ordinal): (&mut Random, u64),
    ) {
        self.grow(terms);
        self.weight += match &outcomes.weight {
            Some(weights) => Kernels::best().sum(weights),
            None => batch.rows as f64,
        };
        let mut eta = batch.eta(&request.coef);
        let table =
            request.table.as_ref().map(|table| (table, table.add_effects(hashed, &mut eta)));
        let (slopes, mut diagonal) = self.score(eta, outcomes, request);
        let weighted = outcomes.weight.as_ref().map(|weights| product(&slopes, weights));
        let residuals = weighted.as_deref().unwrap_or(&slopes);
        if request.loss.is_least_squares() {
            self.deviance += Kernels::best().dot(residuals, &slopes);
        } else if request.loss.is_robust() {
            self.clipped += Kernels::best().dot(residuals, &slopes);
        }
        let column_sums = batch.add_gradient(residuals, &mut self.gradient);
        if request.wants_moments {
            self.moments.grow(terms);
            self.moments.add(batch, outcomes, &column_sums);
        }
        if request.weighting == Weighting::Score {
            diagonal = Some(product(residuals, residuals));
        }
        let diagonal = diagonal.as_deref().or(outcomes.weight.as_deref());
        if let Some((table, indices)) = table {
            let of_row = |row: usize| [residuals[row], diagonal.map_or(1.0, |all| all[row])];
            let of_rows = Vec::from_iter((0..batch.rows).map(of_row));
            let wants_curvature = !matches!(request.curvature, Curvature::None);
            self.table.add((hashed, indices), &of_rows, table, wants_curvature);
        }
        match &request.curvature {
            Curvature::None => {}
            Curvature::Exact => {
                let every_row = Vec::from_iter(0..batch.rows as u32);
                self.gram(batch, request).add(batch, &every_row, 1.0, diagonal);
            }
            Curvature::Thinned(thinning) => {
                for (picks, times) in thinning.pick(batch, diagonal, random, ordinal) {
                    self.gram(batch, request).add(batch, &picks, times, diagonal);
                }
            }
            Curvature::Precise => {
                let precise = self.precise.get_or_insert_default();
                precise.grow(terms);
                precise.add(batch, &slopes, outcomes.weight.as_deref(), diagonal);
            }
        }
    }

    fn gram(&mut self, batch: &Batch, request: &Request) -> &mut Gram {
        let dense = 1 + batch.dense.len();
        let gram = self.gram.get_or_insert_with(|| Gram::new(dense, request.most_full(dense)));
        gram.grow(self.gradient.len());
        gram
    }

    /// Adds the sums that need no features. Gives the rows' slopes, and their weighted curvatures
    /// unless those are just their weights.
    fn score(
        &mut self,
        mut eta: Vec<f64>,
        outcomes: &Outcomes,
        request: &Request,
    ) -> (Vec<f64>, Option<Vec<f64>>) {
        let (loss, kernels) = (request.loss, Kernels::best());
        let total = |values: &[f64]| match &outcomes.weight {
            Some(weights) => kernels.dot(values, weights),
            None => kernels.sum(values),
        };
        if let Some(intercept) = request.null {
            let null = loss.at_rows(vec![intercept; eta.len()], outcomes, 1.0);
            self.null.deviance += total(&null.deviance);
            self.null.slope += total(&null.slope);
            self.null.curvature += total(&null.curvature);
        }
        if let Some(dispersion) = request.dispersion {
            self.fitness.likelihood += loss.likelihood_constant(outcomes, dispersion);
        }
        if loss.is_least_squares() {
            let rows = eta.iter_mut().zip(&outcomes.target);
            match &outcomes.offset {
                Some(offsets) => rows.zip(offsets).for_each(|((eta, y), by)| *eta -= y - by),
                None => rows.for_each(|(eta, y)| *eta -= y),
            }
            return (eta, None);
        }

        let outlier_share = match request.weighting {
            Weighting::Observed { outlier_share } => outlier_share,
            Weighting::Expected | Weighting::Score => 0.0,
        };
        let RowLosses { mut deviance, slope, curvature, information } =
            loss.at_rows(eta, outcomes, outlier_share);
        self.deviance += total(&deviance);
        if request.dispersion.is_some() {
            for (term, (slope, information)) in
                deviance.iter_mut().zip(slope.iter().zip(&information))
            {
                *term = slope * slope / information;
            }
            self.fitness.pearson += total(&deviance);
            self.fitness.curvature += total(&curvature);
        }
        let mut diagonal =
            if request.weighting == Weighting::Expected { information } else { curvature };
        outcomes.weigh(&mut diagonal);
        (slope, Some(diagonal))
    }

    /// Adds `other`, whose term i is this one's term `renumber[i]`. Its moments are left out.
    pub fn merge(&mut self, other: &Sums, renumber: &[usize]) {
        self.merge_gradient(other, renumber);
        self.table.merge(&other.table);
        self.merge_matrices(other, renumber);
        self.slack += other.slack;
        self.null.deviance += other.null.deviance;
        self.null.slope += other.null.slope;
        self.null.curvature += other.null.curvature;
        self.fitness.pearson += other.fitness.pearson;
        self.fitness.curvature += other.fitness.curvature;
        self.fitness.likelihood += other.fitness.likelihood;
    }

    /// The same, for the Gram matrices alone.
    pub fn merge_matrices(&mut self, other: &Sums, renumber: &[usize]) {
        if let Some(added) = &other.gram {
            self.gram.get_or_insert_with(|| added.empty_like()).merge(added, renumber);
        }
        if let Some(added) = &other.precise {
            self.precise.get_or_insert_default().merge(added, renumber);
        }
    }

    /// The same, for the weight, the loss and the gradient alone.
    pub fn merge_gradient(&mut self, other: &Sums, renumber: &[usize]) {
        self.grow(renumber.iter().max().map_or(0, |last| last + 1));
        self.weight += other.weight;
        self.deviance += other.deviance;
        self.clipped += other.clipped;
        for (added, &to) in other.gradient.iter().zip(renumber) {
            self.gradient[to] += added;
        }
    }
}

fn product(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}
