//! Measuring a model on rows that have a target.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::encode::{Holdout, Part, Reads, rows_of_values, unweighted};
use crate::error::{Error, Result};
use crate::event::{Event, Observer, Stage};
use crate::exec::{Chunk, Needs, Product, plan};
use crate::jobs::scoring::Scoring;
use crate::jobs::warnings::Warnings;
use crate::source::{Catalog, Cursor, Host, Skipped};
use crate::spec::WarningRules;
use crate::stats::{Ranked, Ranking};

use crate::model::{Model, Scored};
use crate::spec::EvaluateOptions;

mod groups;

pub use groups::GroupEvaluation;
use groups::{GROUP_BYTES, GROUPS_SHARE, Groups};

/// How well a model predicts. Each measure is weighted if training was. `binomial` has `log_loss`,
/// `auc` and `accuracy`, `multinomial` has the first and the last of those, and the other families have `rmse`, `mae` and `r2`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of rows scored.
    pub rows: u64,
    /// The number of rows skipped, by reason: `missing_target`, `missing_feature`, `zero_weight`,
    /// `filtered` or `totals`.
    pub rows_skipped: BTreeMap<String, u64>,
    /// The mean deviance, which for least squares is the mean squared error. For `quantile` it is the mean pinball
    /// loss, and for `negative-binomial` twice the mean negative log-likelihood.
    pub loss: f64,
    /// The root mean squared error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The mean absolute error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// The share of the target's variance in these rows that is explained, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
    /// Minus the mean logarithm of the probability given to the outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_loss: Option<f64>,
    /// The area under the ROC curve, if the rows have both outcomes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auc: Option<f64>,
    /// The share of the outcomes that were given the greater probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// For `quantile`, the share of the targets that are at or under the prediction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
    /// Under a log link, the Gini index of the rows ranked by their predicted rates, if they have any target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gini: Option<f64>,
    /// The totals for each value of the column `by`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupEvaluation>,
}

impl Model {
    /// Scores the rows of the inputs against their targets.
    pub fn evaluate(
        &self,
        options: &EvaluateOptions,
        mut on_event: impl FnMut(Event),
    ) -> Result<Evaluation> {
        self.evaluate_with(options, Host::default(), &mut on_event)
    }

    pub(crate) fn evaluate_with(
        &self,
        options: &EvaluateOptions,
        host: Host,
        observer: Observer,
    ) -> Result<Evaluation> {
        let EvaluateOptions { inputs, input, by, resources, allow, deny } = options;
        let warnings = Warnings::new(WarningRules::new(allow, deny)?);
        let observer: Observer = &mut |event| observer(warnings.sort(event));
        let mut job = Scoring::new(
            (&self.0, Reads::Everything),
            inputs,
            by.as_slice(),
            input,
            resources,
            host,
        )?;
        Skipped::retrying(&job.access.spec.clone(), observer, |skipped, observer| {
            let (lake, recipe) = (job.find(&[], skipped, observer)?, &mut job.scorer.recipe);
            if let Some(weight) = recipe.response.weight.as_ref().filter(|it| !lake.has(it)) {
                observer(unweighted(weight, "the input"));
                *recipe = recipe.unweighted();
            }
            let evaluation = self.measure(&job, job.open_lake(&lake, observer)?, observer)?;
            warnings.check().map(|()| evaluation)
        })
    }

    fn measure(
        &self,
        job: &Scoring,
        (catalog, chunks): (Catalog, Vec<Chunk>),
        observer: Observer,
    ) -> Result<Evaluation> {
        let (scorer, recipe) = (&job.scorer, &job.scorer.recipe);

        let is_classification = recipe.response.loss.is_classification();
        let (link, by) = (recipe.response.loss.link(), job.keep.first());
        let (typical, is_ranked) =
            (link.eta(self.0.training.mean_target), is_classification || link.is_multiplicative());
        let room = by.map_or(0, |_| job.access.machine.memory_limit / GROUPS_SHARE);
        let mut needs = Needs { fixed: room, result: Scored::BYTES, ..Needs::default() };
        needs.result += by.map_or(0, |_| {
            GROUP_BYTES / 2 * plan::chunk_rows(catalog.reading.batch_rows).min(catalog.rows)
        });
        if is_ranked {
            needs.fixed += Ranking::BYTES;
            needs.result +=
                size_of::<Ranked>() as u64 * plan::chunk_rows(catalog.reading.batch_rows);
        }
        let needs = || needs;
        let workers = job.start((&catalog, &chunks), &needs, observer)?;

        let score = |chunk: &Chunk, cursor: &mut Cursor| {
            let (mut scored, mut groups) = (Scored::default(), Groups::default());
            let mut ranked = Vec::with_capacity(if is_ranked { chunk.len() as usize } else { 0 });
            cursor.read(&catalog, chunk.rows.clone(), |piece| {
                let (encoded, rows) = recipe.select_rows(
                    &piece,
                    Holdout::All,
                    Part::Validation,
                    &mut scored.counts,
                )?;
                let values = by
                    .map(|name| {
                        rows_of_values(&piece.columns[recipe.columns.len()], rows.as_deref())
                            .map_err(|it| piece.blame(it.in_column(name)))
                    })
                    .transpose()?;
                scored.add(scorer, &encoded, |scores| {
                    if let Some(eta) = scores.eta().filter(|_| is_ranked) {
                        ranked.extend(Ranked::rows(
                            eta,
                            typical,
                            &encoded.outcomes,
                            is_classification,
                        ));
                    }
                    values.into_iter().for_each(|it| {
                        groups.add(it, scores, &encoded.outcomes, |eta| link.mu(eta))
                    });
                });
                Ok(())
            })?;
            Ok((scored, ranked, groups))
        };
        let (mut scored, mut ranking, mut groups) =
            (Scored::default(), Ranking::default(), Groups::default());
        workers.run(score, |_, (more, ranked, of_groups)| {
            groups.merge(of_groups, room)?;
            scored.merge(&more);
            ranking.add(&ranked);
            observer(scored.progress(Stage::Scoring, catalog.rows));
            Ok(ControlFlow::Continue(()))
        })?;
        scored.counts.totals = catalog.rows_of_totals();
        scored.counts.warn(observer);
        scorer.warn(&scored.unseen, observer);
        let loss = scored.loss()?.ok_or_else(|| Error::data("there are no rows to evaluate"))?;
        let errors = scored.errors;
        let mean = |total: f64, applies: bool| applies.then_some(total / errors.weight);
        let is_classification = is_classification || recipe.response.loss.has_classes();
        Ok(Evaluation {
            rows: errors.rows,
            rows_skipped: scored.counts.skipped(),
            loss,
            rmse: mean(errors.squared, !is_classification).map(f64::sqrt),
            mae: mean(errors.absolute, !is_classification),
            r2: (!is_classification && errors.target_spread > 0.0)
                .then(|| 1.0 - errors.squared / errors.target_spread),
            log_loss: mean(errors.log_loss, is_classification),
            auc: ranking.auc().filter(|_| is_classification),
            gini: ranking.auc().filter(|_| !is_classification).map(|it| 2.0 * it - 1.0),
            groups: groups.finish(!recipe.response.loss.has_classes()),
            accuracy: mean(errors.right, is_classification),
            coverage: mean(errors.covered, recipe.response.loss.quantile().is_some()),
        })
    }
}

impl Product for (Scored, Vec<Ranked>, Groups) {
    fn bytes(&self) -> usize {
        Scored::BYTES as usize + size_of::<Ranked>() * self.1.capacity() + self.2.bytes as usize / 2
    }
}
