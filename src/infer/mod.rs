//! Standard errors and measures of fit. They are a stage of their own, which follows the optimum.

mod clusters;
mod covariance;
mod measures;
mod separated;
mod variances;

use covariance::Bread;
pub use covariance::{Covariance, MOST_COVARIED, MOST_COVARIED_IN_A_GROUP};
pub use measures::Measures;
pub use separated::FiniteEffects;
use serde::{Deserialize, Serialize};
use variances::{MOST_WORK, Meat};

use crate::design::CONSTANT;
use crate::linalg::Inverse;
use crate::loss::Loss;
use crate::solver::{
    AnyInformation, ClassInformation, Information, JointInformation, LEAST_OUTLIER_SHARE, Problem,
    Sandwich, Structure,
};
use crate::stats::{ClusterScores, GramKind, MOST_CLUSTERED, Request, Sums, Weighting};

/// A squared score that is under this share of its usual size is only what rounding and the tolerance have left.
const NEGLIGIBLE_SCORE: f64 = 1e-8;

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
    /// The sandwich estimate that also holds whatever the correlations within clusters. Naming the columns in
    /// [`cluster`](crate::TrainOptions::cluster) asks for it.
    Cluster,
}

impl StdErrors {
    /// Returns the weighting of the information matrix that these standard errors need.
    pub(crate) fn weighting(self, loss: Loss) -> Weighting {
        match self {
            _ if loss.score_variance().is_some() => Weighting::Expected,
            Self::Classical => Weighting::Expected,
            Self::Hc1 | Self::Cluster => Weighting::Observed { outlier_share: LEAST_OUTLIER_SHARE },
        }
    }

    pub(crate) fn sandwich(self) -> Option<Sandwich> {
        match self {
            Self::Classical => None,
            Self::Hc1 => Some(Sandwich::Rows),
            Self::Cluster => Some(Sandwich::Clusters),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inferred {
    /// Each term's standard error, in its column's own units. With classes, the terms of each come in turn.
    pub std_errors: Vec<Option<f64>>,
    /// The covariance, if it is small enough to keep, after the places in `std_errors` that it is of.
    pub covariance: Option<(Vec<usize>, Covariance)>,
    /// A fit with shrunk columns has none.
    pub measures: Option<Measures>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inference {
    /// The sandwich estimate needs one more pass, for the scores.
    NeedsScores(Box<Information>, StdErrors),
    NeedsClassScores(Box<ClassInformation>),
    Done(Inferred),
}

/// The middle of a sandwich estimate.
#[derive(Clone, Copy)]
enum Scores<'a> {
    None,
    OfRows(Meat<'a>),
    OfClusters(&'a ClusterScores),
}

impl Inference {
    pub fn new(kind: StdErrors, information: AnyInformation, problem: &Problem) -> Self {
        match information {
            AnyInformation::Plain(it) => Self::of_terms(kind, it, problem),
            AnyInformation::Classes(it) => Self::of_classes(kind, it, problem),
            AnyInformation::Joint(it) => Self::of_joint(&it, problem),
        }
    }

    fn of_terms(kind: StdErrors, information: Box<Information>, problem: &Problem) -> Self {
        let scores = match (kind, &information.absorption) {
            (StdErrors::Classical, _) => Scores::None,
            (_, None) => return Self::NeedsScores(information, kind),
            (_, Some(own)) => own
                .meat
                .as_ref()
                .map_or(Scores::OfClusters(&own.clusters), |it| Scores::OfRows(Meat::Plain(it))),
        };
        Self::Done(infer(&information, scores, problem))
    }

    fn of_classes(kind: StdErrors, information: Box<ClassInformation>, problem: &Problem) -> Self {
        match kind {
            StdErrors::Cluster => Self::NeedsClassScores(information),
            StdErrors::Classical | StdErrors::Hc1 => {
                Self::Done(infer_classes(&information, None, problem))
            }
        }
    }

    fn of_joint(information: &JointInformation, problem: &Problem) -> Self {
        let JointInformation { inverse, structure, layout, lost, dispersion } = information;
        let known = variances::known((inverse, structure, lost), false, layout);
        let mut inferred = of_rows(
            (inverse, structure, known),
            None,
            Some(*dispersion),
            &Problem { layout, ..*problem },
        );
        inferred.std_errors.truncate(problem.layout.terms);
        Self::Done(inferred)
    }

    /// Returns the request for a pass over every row, or `None` if the inference is done.
    pub fn request(&self) -> Option<Request> {
        let for_clusters = |at: &Request| Request {
            wants_clusters: true,
            gram: GramKind::None,
            directions: Vec::new(),
            ..at.clone()
        };
        match self {
            Self::NeedsScores(information, StdErrors::Cluster) => {
                Some(for_clusters(&information.at_optimum))
            }
            Self::NeedsScores(information, _) => {
                Some(Request { weighting: Weighting::Score, ..information.at_optimum.clone() })
            }
            Self::NeedsClassScores(information) => Some(for_clusters(&information.at_optimum)),
            Self::Done(_) => None,
        }
    }

    /// Takes the answer to [`Inference::request`].
    pub fn update(&mut self, sums: &Sums, problem: &Problem) {
        let meat = sums.precise.as_ref().map(Meat::Precise).or(sums.gram.as_ref().map(Meat::Plain));
        *self = Self::Done(match self {
            Self::NeedsScores(information, _) => infer(
                information,
                meat.map_or(Scores::OfClusters(&sums.clusters), Scores::OfRows),
                problem,
            ),
            Self::NeedsClassScores(information) => {
                infer_classes(information, Some(&sums.clusters), problem)
            }
            Self::Done(_) => return,
        });
    }

    pub fn result(&self) -> Option<&Inferred> {
        if let Self::Done(inferred) = self { Some(inferred) } else { None }
    }
}

fn infer(information: &Information, scores: Scores, problem: &Problem) -> Inferred {
    let (mut measures, rows) = (Measures::new(information, problem), problem.moments.rows as f64);
    let (Information { inverse, structure, lost, absorption, .. }, layout) =
        (information, problem.layout);
    let mut known =
        variances::known((inverse, structure, lost), !matches!(scores, Scores::None), layout);
    let freedom = problem.residual_freedom(measures.rank as usize);
    let inferred = match scores {
        Scores::None => {
            // With absorbed effects, fixest corrects a dispersion of 1 for their number too.
            let is_corrected = absorption.is_some() && problem.objective.loss.has_unit_dispersion();
            let factor =
                if is_corrected { Some((rows - 1.0) / freedom) } else { measures.dispersion };
            of_rows((inverse, structure, known), None, factor, problem)
        }
        Scores::OfRows(meat) => {
            measures.std_errors = StdErrors::Hc1;
            of_rows((inverse, structure, known), Some(meat), Some(rows / freedom), problem)
        }
        Scores::OfClusters(scores) => {
            // The levels of an effect that is nested in the clusters cost no degrees of freedom.
            let nested =
                absorption.iter().flat_map(|it| &it.levels).filter(|it| it.1).map(|it| it.0 - 1);
            let correction = (rows - 1.0) / (freedom + nested.sum::<usize>() as f64).max(0.0);
            if layout.terms > MOST_CLUSTERED || inverse.exact().is_none() {
                known.retain(|term| (1..=layout.numeric.len()).contains(term));
            }
            known.retain(|_| freedom > 0.0);
            let bread = bread((inverse, structure, &known), problem);
            of_clusters((&bread, known, layout.terms), (scores, correction), &mut measures, problem)
        }
    };
    Inferred { measures: Some(measures), ..inferred }
}

fn infer_classes(
    information: &ClassInformation,
    scores: Option<&ClusterScores>,
    problem: &Problem,
) -> Inferred {
    let &ClassInformation { ref inverse, entries, totals, .. } = information;
    let (known, combinations): (Vec<_>, Vec<_>) = information.reported.iter().cloned().unzip();
    let (mut measures, rows) = (Measures::of_classes(totals), problem.moments.rows as f64);
    let bread = Bread::new(inverse, entries, combinations.clone(), vec![0.0; known.len()]);
    let inferred = match scores {
        Some(scores) => of_clusters(
            (&bread, known, entries),
            (scores, (rows - 1.0) / problem.residual_freedom(totals.rank as usize).max(0.0)),
            &mut measures,
            problem,
        ),
        None => {
            let mut std_errors = vec![None; entries];
            known
                .iter()
                .zip(inverse.core().variances(&combinations))
                .for_each(|(&at, it)| std_errors[at] = Some(it.sqrt()).filter(|it| it.is_normal()));
            let covariance = (known.len() <= MOST_COVARIED)
                .then(|| (known, bread.covariance(None, 1.0, problem.watch)));
            Inferred { std_errors, covariance, measures: None }
        }
    };
    Inferred { measures: Some(measures), ..inferred }
}

/// Returns the bread of the `known` terms. If the intercept is among them, the numeric ones are taken about their centres.
fn bread<'a>(
    (inverse, structure, known): (&'a Inverse, &Structure, &[usize]),
    problem: &Problem,
) -> Bread<'a> {
    let (layout, mut parts) = (problem.layout, structure.reported_combinations(problem.layout));
    let centre = |&term: &usize| {
        term.checked_sub(1)
            .and_then(|it| layout.numeric.get(it))
            .filter(|_| known[0] == CONSTANT)
            .map_or(0.0, |it| it.centre)
    };
    Bread::new(
        inverse,
        layout.terms,
        known.iter().map(|&it| std::mem::take(&mut parts[it])).collect(),
        known.iter().map(centre).collect(),
    )
}

/// Returns the inference for independent rows, whose variances are `factor` times those of the inverse or its sandwich.
fn of_rows(
    (inverse, structure, known): (&Inverse, &Structure, Vec<usize>),
    meat: Option<Meat>,
    factor: Option<f64>,
    problem: &Problem,
) -> Inferred {
    let std_error =
        |variance: Option<f64>| Some((factor? * variance?).sqrt()).filter(|it| it.is_finite());
    let std_errors = variances::variances((inverse, structure, &known), meat, problem)
        .into_iter()
        .map(std_error)
        .collect();
    let is_kept = known.len() <= MOST_COVARIED
        && inverse.exact().is_some_and(|it| it.sparse_entries() * known.len() <= MOST_WORK);
    let covariance = factor.filter(|_| is_kept).map(|factor| {
        bread((inverse, structure, &known), problem).covariance(
            meat.map(Meat::rounded).as_ref(),
            factor,
            problem.watch,
        )
    });
    Inferred { std_errors, covariance: covariance.map(|it| (known, it)), measures: None }
}

/// Returns the inference for the `known` ones among so many coefficients, and gives `measures` the numbers of clusters.
fn of_clusters(
    (bread, known, count): (&Bread, Vec<usize>, usize),
    (scores, correction): (&ClusterScores, f64),
    measures: &mut Measures,
    problem: &Problem,
) -> Inferred {
    let (covariance, counts, squares) =
        clusters::covariance(bread, scores, correction, problem.watch);
    (measures.std_errors, measures.clusters) = (StdErrors::Cluster, counts);
    let (mut std_errors, plain) = (vec![None; count], covariance.about_zero());
    // At the optimum a term's scores add up to 0. If its rows are all in one cluster, that cluster's score is 0 too, and
    // the sandwich leaves out the very noise that decides the coefficient.
    let least = NEGLIGIBLE_SCORE * measures.deviance / problem.moments.rows as f64;
    for ((place, &at), size) in
        known.iter().enumerate().zip(bread.sizes_of_scores(&squares, problem.watch))
    {
        let is_told = size >= least;
        std_errors[at] =
            Some(plain.get(place, place).sqrt()).filter(|it| is_told && it.is_finite());
    }
    Inferred {
        std_errors,
        covariance: (known.len() <= MOST_COVARIED).then_some((known, covariance)),
        measures: None,
    }
}
