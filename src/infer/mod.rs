//! Standard errors and measures of fit. They are a stage of their own, which follows the optimum.

mod covariance;
mod measures;
mod separated;

use covariance::Meat;
pub use measures::Measures;
pub use separated::FiniteEffects;
use serde::{Deserialize, Serialize};

use crate::loss::Loss;
use crate::solver::{Information, JointInformation, LEAST_OUTLIER_SHARE, Problem};
use crate::stats::{Request, Sums, Weighting};

/// How [`Solver::Newton`](crate::Solver::Newton) estimates standard errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StdErrors {
    /// Model-based standard errors, from the family's own variance function.
    #[default]
    Classical,
    /// The robust sandwich estimate times n / (n − rank), which holds whatever the rows' variances.
    Hc1,
}

impl StdErrors {
    /// Returns the weighting of the information matrix that these standard errors need.
    pub(crate) fn weighting(self, loss: Loss) -> Weighting {
        match self {
            _ if loss.score_variance().is_some() => Weighting::Expected,
            Self::Classical => Weighting::Expected,
            Self::Hc1 => Weighting::Observed { outlier_share: LEAST_OUTLIER_SHARE },
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inferred {
    /// Each term's standard error, in its column's own units.
    pub std_errors: Vec<Option<f64>>,
    /// A fit with shrunk columns has none.
    pub measures: Option<Measures>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inference {
    /// The sandwich estimate needs one more pass, for the products of the rows' scores.
    NeedsScores(Box<Information>),
    Done(Inferred),
}

impl Inference {
    pub fn new(kind: StdErrors, information: Information, problem: &Problem) -> Self {
        match kind {
            StdErrors::Classical => Self::Done(infer(&information, None, problem)),
            StdErrors::Hc1 => Self::NeedsScores(information.into()),
        }
    }

    pub fn of_joint(information: &JointInformation, problem: &Problem) -> Self {
        let JointInformation { inverse, structure, layout, lost, dispersion } = information;
        let mut variances = covariance::variances(
            (inverse, structure, lost),
            None,
            &Problem { layout, ..*problem },
        );
        variances.truncate(problem.layout.terms);
        Self::Done(Inferred {
            std_errors: std_errors(variances, Some(*dispersion)),
            measures: None,
        })
    }

    /// Returns the request for a pass over every row, or `None` if the inference is done.
    pub fn request(&self) -> Option<Request> {
        let Self::NeedsScores(information) = self else { return None };
        Some(Request { weighting: Weighting::Score, ..information.at_optimum.clone() })
    }

    /// Takes the answer to [`Inference::request`].
    pub fn update(&mut self, sums: &Sums, problem: &Problem) {
        if let Self::NeedsScores(information) = self {
            let meat =
                sums.precise.as_ref().map(Meat::Precise).or(sums.gram.as_ref().map(Meat::Plain));
            *self = Self::Done(infer(information, meat, problem));
        }
    }

    pub fn result(&self) -> Option<&Inferred> {
        if let Self::Done(inferred) = self { Some(inferred) } else { None }
    }
}

fn infer(information: &Information, meat: Option<Meat>, problem: &Problem) -> Inferred {
    let (mut measures, rows) = (Measures::new(information, problem), problem.moments.rows as f64);
    let mut factor = measures.dispersion;
    if meat.is_some() {
        (measures.std_errors, factor) =
            (StdErrors::Hc1, Some(rows / problem.residual_freedom(measures.rank as usize)));
    }
    let Information { inverse, structure, lost, .. } = information;
    let variances = covariance::variances((inverse, structure, lost), meat, problem);
    Inferred { std_errors: std_errors(variances, factor), measures: Some(measures) }
}

fn std_errors(variances: Vec<Option<f64>>, factor: Option<f64>) -> Vec<Option<f64>> {
    let std_error =
        |variance: Option<f64>| Some((factor? * variance?).sqrt()).filter(|it| it.is_finite());
    variances.into_iter().map(std_error).collect()
}
