//! Measuring a model on rows that have a target.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::encode::{Counts, Encoded, Holdout, Part};
use crate::error::{Error, Result};
use crate::event::{Event, Observer, Progress, Stage};
use crate::model::{Model, Scorer, Surprises};
use crate::options::EvaluateOptions;
use crate::pipeline::{Chunk, Machine, Needs, Pipeline, Product, plan};
use crate::source::{Catalog, Cursor, Reading, discover};
use crate::stats::Errors;

/// How well a model predicts.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The rows scored.
    pub rows: u64,
    /// The rows skipped, by reason: `missing_target` or `missing_feature`.
    pub rows_skipped: BTreeMap<String, u64>,
    /// The mean deviance, which for least squares is the mean squared error.
    pub loss: f64,
    /// The root mean squared error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The mean absolute error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// The share of the target's variance in these rows that is explained, if it has any.
    pub r2: Option<f64>,
}

impl Model {
    /// Scores the rows of the inputs against their targets.
    pub fn evaluate(
        &self,
        options: &EvaluateOptions,
        mut on_event: impl FnMut(Event),
    ) -> Result<Evaluation> {
        let observer: Observer = &mut on_event;
        let scorer = Scorer::new(&self.0);
        let recipe = &scorer.recipe;
        let machine = Machine::new(&options.resources);
        let batch_rows = plan::batch_rows(recipe.columns().len());
        let catalog = Catalog::open(
            discover(&options.inputs, observer)?,
            recipe.columns(),
            Reading { batch_rows, map_files: options.resources.map_files },
            machine.footer_room(),
            &mut |_, schema| recipe.check(schema),
        )?;
        let chunks = plan::cut(&catalog.files, plan::chunk_rows(batch_rows));
        let needs = Needs { result: Scored::BYTES, ..scorer.needs(batch_rows) };
        let pipeline = Pipeline::new(machine.budget(&catalog, chunks.len(), needs, observer)?)?;

        let score = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut scored = Scored::default();
            cursor.read(&catalog, chunk.rows.clone(), |piece| {
                let encoded =
                    recipe.select(&piece, Holdout::All, Part::Validation, &mut scored.counts)?;
                scored.add(&scorer, &encoded);
                Ok(())
            })?;
            Ok(scored)
        };
        let mut scored = Scored::default();
        pipeline.run(&chunks, Scored::BYTES, score, |_, more| {
            scored.merge(&more);
            observer(scored.progress(Stage::Scoring, catalog.rows()));
            Ok(ControlFlow::Continue(()))
        })?;
        scored.counts.warn(observer);
        scorer.warn(&scored.surprises, "row", observer);
        let loss = scored.loss()?.ok_or_else(|| Error::data("there are no rows to evaluate"))?;
        let errors = scored.errors;
        Ok(Evaluation {
            rows: errors.rows,
            rows_skipped: scored.counts.skipped(),
            loss,
            rmse: Some(loss.sqrt()),
            mae: Some(errors.absolute / errors.rows as f64),
            r2: (errors.target_spread > 0.0).then(|| 1.0 - errors.squared / errors.target_spread),
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Scored {
    errors: Errors,
    pub counts: Counts,
    pub surprises: Surprises,
}

impl Scored {
    pub const BYTES: u64 = 1024;

    pub fn progress(&self, stage: Stage, total_rows: u64) -> Event {
        let (rows, loss) = (self.counts.read(), self.errors.loss());
        Event::Progress(Progress { stage, rows, total_rows, loss })
    }

    pub fn add(&mut self, scorer: &Scorer, encoded: &Encoded) {
        self.errors.merge(&Errors::of(&scorer.mu(encoded, &mut self.surprises), &encoded.target));
    }

    pub fn merge(&mut self, other: &Scored) {
        self.errors.merge(&other.errors);
        self.counts.merge(&other.counts);
        self.surprises.merge(&other.surprises);
    }

    pub fn loss(&self) -> Result<Option<f64>> {
        match self.errors.loss() {
            Some(loss) if !loss.is_finite() => {
                Err(Error::data("the loss overflows: these rows are far outside the training data"))
            }
            loss => Ok(loss),
        }
    }
}

impl Product for Scored {
    fn bytes(&self) -> usize {
        Self::BYTES as usize
    }
}
