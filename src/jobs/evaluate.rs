//! Measuring a model on rows that have a target.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;

use super::scoring::Scoring;
use crate::encode::{Holdout, Part, Reads, unweighted};
use crate::error::{Error, Result};
use crate::event::{Event, Observer, Stage};
use crate::exec::{Chunk, Needs, Product, plan};
use crate::jobs::warnings::Warnings;
use crate::source::{Catalog, Cursor, Host, Skipped};
use crate::spec::WarningRules;
use crate::stats::{Ranked, Ranking};

use crate::model::{Model, Scored};
use crate::spec::EvaluateOptions;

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
        let EvaluateOptions { inputs, input, resources, allow, deny } = options;
        let warnings = Warnings::new(WarningRules::new(allow, deny)?);
        let observer: Observer = &mut |event| observer(warnings.sort(event));
        let mut job =
            Scoring::new((&self.0, Reads::Everything), inputs, &[], input, resources, host)?;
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
        let typical = recipe.response.loss.link().eta(self.0.training.mean_target);
        let mut needs = Needs { result: Scored::BYTES, ..Needs::default() };
        if is_classification {
            needs.fixed += Ranking::BYTES;
            needs.result +=
                size_of::<Ranked>() as u64 * plan::chunk_rows(catalog.reading.batch_rows);
        }
        let needs = || needs;
        let workers = job.start((&catalog, &chunks), &needs, observer)?;

        let score = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut scored = Scored::default();
            let mut ranked =
                Vec::with_capacity(if is_classification { chunk.len() as usize } else { 0 });
            cursor.read(&catalog, chunk.rows.clone(), |piece| {
                let encoded =
                    recipe.select(&piece, Holdout::All, Part::Validation, &mut scored.counts)?;
                scored.add(scorer, &encoded, |scores| {
                    if let Some(eta) = scores.eta().filter(|_| is_classification) {
                        ranked.extend(Ranked::rows(eta, typical, &encoded.outcomes));
                    }
                });
                Ok(())
            })?;
            Ok((scored, ranked))
        };
        let (mut scored, mut ranking) = (Scored::default(), Ranking::default());
        workers.run(score, |_, (more, ranked)| {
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
            auc: ranking.auc(),
            accuracy: mean(errors.right, is_classification),
            coverage: mean(errors.covered, recipe.response.loss.quantile().is_some()),
        })
    }
}

impl Product for (Scored, Vec<Ranked>) {
    fn bytes(&self) -> usize {
        Scored::BYTES as usize + size_of::<Ranked>() * self.1.capacity()
    }
}
