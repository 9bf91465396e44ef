//! A model as a list of named coefficients.

use serde::Serialize;

use super::{AbsorbedSummary, TermTest};
use super::{
    Effect, Estimate, Fitted, FittedFeature, HashedSummary, Member, Model, ShrunkSummary,
    SmoothSummary,
};
use crate::error::{Error, ErrorKind, Result, listed};
use crate::infer::Measures;
use crate::loss::Loss;
use crate::solver::PathPoint;
use crate::spec::StdErrors;

/// A model's coefficients, and how it was trained. The fields from `std_errors` on are known for a
/// fit by [`Solver::Newton`](crate::Solver::Newton) that has no penalty and converged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The name of the family, such as `gaussian` or `poisson`.
    pub family: String,
    #[serde(skip)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) loss: Loss,
    /// The variance power, if the family is `tweedie`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<f64>,
    /// The residual past which the loss is linear, if the family is `huber`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta: Option<f64>,
    /// The share of the targets that is to lie under the prediction, if the family is `quantile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantile: Option<f64>,
    /// The θ in the variance μ + μ²/θ, given or estimated, if the family is `negative-binomial`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub theta: Option<f64>,
    /// The name of the link, such as `identity`, `log` or `probit`.
    pub link: String,
    /// The name of the target that the model predicts.
    pub target: String,
    /// The strength of the L1 penalty.
    pub l1: f64,
    /// The strength of the L2 penalty.
    pub l2: f64,
    /// The number of rows that the model was trained on.
    pub rows: u64,
    /// Whether the fit was found to be at the optimum.
    pub converged: bool,
    /// The mean loss in the last epoch, each row scored as it was read.
    pub train_loss: f64,
    /// The mean loss of the validation rows, if there were any.
    pub validation_loss: Option<f64>,
    /// The coefficients, in the order of the columns. A reference level has none.
    pub coefficients: Vec<Coefficient>,
    /// The splines, which have no entries in `coefficients`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub smooths: Vec<SmoothSummary>,
    /// The strengths that cross-validation tried, from strong to weak, if it chose `l1` or `l2`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<PathPoint>,
    /// The labels of the classes, in order, if the family is `multinomial`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// The column that has a fit for each value, if there is one. The other fields are of the fit to all the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The values of that column that have fits of their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupSummary>,
    /// The features that were hashed, if any were. They have no entries in `coefficients`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hashed: Option<HashedSummary>,
    /// Each of those features, with its prior. [`Model::levels`] lists its levels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shrunk: Vec<ShrunkSummary>,
    /// The absorbed terms, which take the place of the intercept. [`Model::levels`] lists one's levels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absorbed: Vec<AbsorbedSummary>,
    /// Under least squares, the share that the coefficients explain of what the absorbed terms leave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within_r2: Option<f64>,
    /// The Wald test of each term.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<TermTest>,
    /// The columns by which the standard errors are clustered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_by: Vec<String>,
    /// The number of clusters in each of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<u64>,
    /// How the standard errors were estimated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub std_errors: Option<StdErrors>,
    /// The residual degrees of freedom: the rows, less the coefficients that are not aliased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degrees_of_freedom: Option<u64>,
    /// The dispersion behind classical standard errors: 1 for `binomial` and `poisson`, and σ² for
    /// `gaussian`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispersion: Option<f64>,
    /// Pearson's χ² divided by the degrees of freedom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pearson_dispersion: Option<f64>,
    /// The log-likelihood at the optimum. `tweedie`, `huber`, `quasipoisson` and `quantile` have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_likelihood: Option<f64>,
    /// Akaike's information criterion: twice the number of coefficients that are not aliased, and of any
    /// estimated θ, less twice the log-likelihood.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aic: Option<f64>,
    /// The residual deviance, summed over the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviance: Option<f64>,
    /// The deviance of a model with only the intercept, if there is one, and the offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub null_deviance: Option<f64>,
    /// The share of the null deviance that the model explains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
}

/// How one group's fit went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupSummary {
    /// The group's value.
    pub value: String,
    /// The number of its training rows.
    pub rows: u64,
    /// Whether its fit was found to be at the optimum.
    pub converged: bool,
    /// The mean loss of those rows.
    pub train_loss: f64,
    /// Its own θ, if that was estimated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub theta: Option<f64>,
}

/// One coefficient, in its column's own units.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Coefficient {
    /// The coefficient's name, such as `(intercept)`, `distance`, `carrier[AA]`, `delay[missing]`
    /// or `distance:carrier[AA]`.
    pub name: String,
    /// The class that it belongs to, if the family is `multinomial`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// In a model with groups, the group that it belongs to, which is `None` for the fit to all the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Option<String>>,
    /// The estimated value of the coefficient.
    pub estimate: f64,
    /// Whether the estimate is 0 because its column is constant, or collinear with earlier ones.
    pub aliased: bool,
    /// Whether the term's rows are predicted perfectly, so that the estimate stands in for an
    /// infinite one.
    pub separated: bool,
    /// The standard error of the estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub std_error: Option<f64>,
    /// The estimate divided by its standard error: z where the dispersion is 1, and otherwise t.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistic: Option<f64>,
    /// The two-sided p-value for the hypothesis that the coefficient is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p_value: Option<f64>,
    /// The ends of the 95% confidence interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<[f64; 2]>,
}

impl Coefficient {
    /// Returns the name, after that of any class or group.
    pub(crate) fn whole_name(&self) -> String {
        whole_name(self.class.as_ref().or(self.group.iter().flatten().next()), &self.name)
    }
}

pub(super) fn whole_name(member: Option<&String>, name: &str) -> String {
    member.map_or_else(|| name.to_owned(), |member| format!("{member}: {name}"))
}

impl Model {
    /// Returns the coefficients, and how the model was trained.
    pub fn summary(&self) -> Summary {
        self.0.summary()
    }

    /// Returns the summary of one group's fit, in a model that has one for each value of a column.
    pub fn group(&self, value: &str) -> Result<Summary> {
        let refuse = |problem: String| Error::new(ErrorKind::Options, problem);
        let (by, all) = self.0.groups().ok_or_else(|| {
            refuse("the model has no groups, as it was trained without --by".to_owned())
        })?;
        let member = all.iter().find(|it| it.name == value).ok_or_else(|| {
            refuse(format!(
                "no fit is for the value {value:?} of {:?}; there are fits for {}",
                by.name,
                listed(all.iter().map(|it| &it.name))
            ))
        })?;
        Ok(self.0.of_member(member).summary())
    }
}

impl Fitted {
    /// Returns each estimate with its name, and whether it is that of a reference level.
    pub(super) fn estimates(&self) -> impl Iterator<Item = (String, Estimate, bool)> {
        self.estimates_but(|_| false)
    }

    /// Does the same without the effects of the features that `is_hidden`, but for those of their missing values.
    pub(super) fn estimates_but(
        &self,
        is_hidden: impl Fn(&FittedFeature) -> bool,
    ) -> impl Iterator<Item = (String, Estimate, bool)> {
        let features = self.features.iter().flat_map(move |fitted| {
            let feature = fitted.feature();
            let mut all = match &fitted.effect {
                _ if is_hidden(fitted) => Vec::new(),
                Effect::Numeric { slope, .. } => vec![(fitted.shown_name(), *slope, false)],
                Effect::Hashed { .. } => Vec::new(),
                Effect::Categorical { levels, .. } => {
                    let has_null = |key: &str| feature.cell(key).contains(&None);
                    let has_nulls =
                        fitted.missing.is_some() || levels.iter().any(|it| has_null(&it.level));
                    let name = |key: &str| feature.level_name(key, has_nulls);
                    levels.iter().map(|it| (name(&it.level), it.effect, it.reference)).collect()
                }
            };
            all.extend(fitted.missing.map(|missing| (feature.missing_name(), missing, false)));
            all
        });
        self.intercept
            .filter(|_| self.absorbed.is_none())
            .map(|it| (super::INTERCEPT.to_owned(), it, false))
            .into_iter()
            .chain(features)
    }

    pub fn separated(&self) -> Vec<String> {
        let classes =
            self.reported_classes().iter().filter(|it| it.estimates().any(|it| it.separated));
        let of_classes = classes.flat_map(|it| {
            self.of_member(it).separated().into_iter().map(|name| whole_name(Some(&it.name), &name))
        });
        self.estimates().filter(|it| it.1.separated).map(|it| it.0).chain(of_classes).collect()
    }

    pub fn summary(&self) -> Summary {
        let mut summary = Summary { terms: self.term_tests(), ..self.own_summary() };
        let coefficients = |member| self.of_member(member).own_summary().coefficients.into_iter();
        if let Some((by, groups)) = self.groups() {
            summary.by = Some(by.name.clone());
            summary.coefficients.iter_mut().for_each(|it| it.group = Some(None));
            for member @ &Member { rows, converged, train_loss, estimated_theta: theta, .. } in
                groups
            {
                summary.groups.push(GroupSummary {
                    value: member.name.clone(),
                    rows,
                    converged,
                    train_loss,
                    theta,
                });
                summary.coefficients.extend(
                    coefficients(member)
                        .map(|it| Coefficient { group: Some(Some(member.name.clone())), ..it }),
                );
            }
        } else if self.members.is_some() {
            summary.classes = self.classes().iter().map(|it| it.name.clone()).collect();
            let of_class = |member: &'_ Member| {
                let all = self.of_member(member).own_summary().coefficients.into_iter();
                Vec::from_iter(all.map(|it| Coefficient { class: Some(member.name.clone()), ..it }))
            };
            summary.coefficients = self.reported_classes().iter().flat_map(of_class).collect();
            let smooths = |member: &'_ Member| {
                Vec::from_iter(
                    self.of_member(member)
                        .smooths()
                        .into_iter()
                        .map(|it| SmoothSummary { class: Some(member.name.clone()), ..it }),
                )
            };
            summary.smooths = self.reported_classes().iter().flat_map(smooths).collect();
        }
        summary
    }

    /// Returns the summary without any groups or classes.
    pub fn own_summary(&self) -> Summary {
        let (loss, training, measures) =
            (self.response.loss, &self.training, self.measures.as_ref());
        let rank = |it: &Measures| it.rank as f64 - self.freedom_lost();

        let parameter = |name| loss.family().parameter().filter(|it| it.0 == name).map(|it| it.1);
        let errors = self.null_distribution();
        let critical = errors.critical(0.95);
        let coefficient = |(name, Estimate { estimate, std_error, aliased, separated, .. }, _)| {
            let statistic = std_error.map(|it| estimate / it).filter(|it| it.is_finite());
            Coefficient {
                name,
                class: None,
                group: None,
                estimate,
                aliased,
                separated,
                std_error,
                statistic,
                p_value: statistic.map(|it| errors.p_value(it)),
                interval: std_error.map(|it| [-it, it].map(|it| estimate + critical * it)),
            }
        };
        let has_errors =
            self.hashed.is_some() && self.estimates().any(|it| it.1.std_error.is_some());
        Summary {
            family: loss.family().name().to_owned(),
            loss,
            power: parameter("power"),
            delta: parameter("delta"),
            quantile: loss.quantile(),
            theta: loss.theta(),
            link: loss.link().name().to_owned(),
            target: self.response.target.name(),
            l1: training.l1,
            l2: training.l2,
            rows: training.rows,
            converged: training.converged,
            train_loss: training.train_loss,
            validation_loss: training.validation_loss,
            smooths: self.smooths(),
            path: self.path.clone(),
            coefficients: self
                .estimates_but(|it| it.variables[0].value.is_spline())
                .filter(|&(.., reference)| !reference)
                .map(coefficient)
                .collect(),
            classes: Vec::new(),
            by: None,
            groups: Vec::new(),
            hashed: self.hashed_summary(),
            shrunk: self.shrunk_summary(),
            std_errors: measures
                .map(|it| it.std_errors)
                .or(has_errors.then_some(StdErrors::Classical)),
            degrees_of_freedom: self.residual_freedom(),
            absorbed: self.absorbed_summary(),
            within_r2: self.absorbed.as_ref().and_then(|it| it.within_r2),
            terms: Vec::new(),
            cluster_by: self.cluster_by.clone(),
            clusters: measures.map_or(Vec::new(), |it| it.clusters.clone()),
            dispersion: measures.and_then(|it| it.dispersion),
            pearson_dispersion: measures.and_then(|it| it.pearson_dispersion),
            log_likelihood: measures.and_then(|it| it.log_likelihood),
            aic: measures.and_then(|it| {
                Some(
                    2.0 * (rank(it) + f64::from(loss.estimated_theta().is_some())
                        - it.log_likelihood?),
                )
            }),
            deviance: measures.map(|it| it.deviance).filter(|_| loss.quantile().is_none()),
            null_deviance: measures.and_then(|it| it.null_deviance),
            r2: measures
                .and_then(|it| Some(1.0 - it.deviance / it.null_deviance?))
                .filter(|it| it.is_finite()),
        }
    }

    pub fn feature_names(&self) -> impl Iterator<Item = &str> {
        self.features.iter().map(|feature| feature.name.as_str())
    }
}
