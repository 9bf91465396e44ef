//! One more pass once training has ended, for the gate and the report.

use std::ops::ControlFlow::{Break, Continue};

use super::gate::Gate;
use crate::encode::Part;
use crate::error::{Error, Result};
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Chunk, Data, Product, Threads, plan};
use crate::jobs::report::Calibration;
use crate::loss::Outcomes;
use crate::model::{Fitted, Scorer, UnseenCounts};
use crate::source::Cursor;
use crate::stats::{Binned, Counts, Errors};
use crate::warning::WarningCode;

/// With no validation rows, the report is drawn from at most this many chunks of the training rows.
const SAMPLE_CHUNKS: usize = 16;
/// A loss past this comes from a prediction that was cut off at the largest number.
const MOST_LOSS: f64 = 1e250;
/// Among this many rows, it is not by chance that one has most of the loss.
const MANY_ROWS: u64 = 100;

#[derive(Default)]
pub struct Appraisal {
    /// The existing model's errors on the validation rows.
    pub existing: Errors,
    /// How many of the validation rows the existing model was trained on.
    pub rows_seen: u64,
    /// The existing model's greatest loss in one row, and an error with no message that locates the
    /// row.
    worst: Option<(f64, Error)>,
    worst_deviance: f64,
    pub calibration: Calibration,
}

impl Appraisal {
    fn note_row(&mut self, row: Option<(f64, Error)>) {
        if row.as_ref().map(|it| it.0) > self.worst.as_ref().map(|it| it.0) {
            self.worst = row;
        }
    }

    /// Returns about what the existing model's loss would be without its worst row, once that has been checked.
    pub fn loss_without_worst_row(&self) -> Option<f64> {
        self.existing
            .loss()
            .map(|loss| loss * (1.0 - self.worst_deviance / self.existing.deviance))
            .filter(|it| !it.is_nan())
    }

    /// Fails if one row has taken both models' losses past what can be compared, and warns if one
    /// row decides the gate.
    pub fn check_worst_row(&mut self, new_loss: f64, observer: Observer) -> Result<()> {
        let Some((loss, row)) = self.worst.take() else { return Ok(()) };
        self.worst_deviance = loss;
        if loss.min(new_loss) > MOST_LOSS {
            return Err(row.with_postscript(
                "the loss of both models overflows here, so the gate can't compare them",
            ));
        }
        if self.existing.rows >= MANY_ROWS && loss > 0.5 * self.existing.deviance {
            let problem =
                "this row has most of the existing model's validation loss, and so sways the gate";
            observer(WarningCode::DominantRow.says(row.with_postscript(problem)).into());
        }
        Ok(())
    }
}

impl Product for Appraisal {
    fn bytes(&self) -> usize {
        self.calibration.bytes()
    }
}

/// What the pass is to find out about a model that has been trained.
pub struct Appraiser<'a> {
    pub data: &'a Data,
    pub model: &'a Fitted,
    pub gate: Option<&'a Gate<'a>>,
    /// The new model's scorer, if a report is to be drawn.
    pub scorer: Option<Scorer>,
    /// With no validation rows, the report is drawn from some of these training chunks.
    pub training: &'a [Chunk],
}

impl Appraiser<'_> {
    /// Makes the pass. Returns `None` if `must_stop` ends it early.
    pub fn run(
        &self,
        threads: &Threads,
        must_stop: &dyn Fn() -> bool,
        observer: Observer,
    ) -> Result<Option<Appraisal>> {
        let (mut all, validation_loss) =
            (Appraisal::default(), self.model.training.validation_loss);
        let (part, chunks) = match validation_loss {
            _ if self.scorer.is_none() && self.gate.is_none() => return Ok(Some(all)),
            Some(_) => (Part::Validation, self.data.validation_chunks()),
            None => {
                let stride = self.training.len().div_ceil(SAMPLE_CHUNKS).max(1);
                (Part::Training, self.training.iter().step_by(stride).cloned().collect())
            }
        };
        let (total_rows, mut rows) = (plan::total_rows(&chunks), 0);
        let work = |chunk: &Chunk, cursor: &mut Cursor| self.appraise(chunk, part, cursor);
        threads.run(&chunks, Binned::BYTES, work, |chunk, more| {
            all.existing.merge(&more.existing);
            all.rows_seen += more.rows_seen;
            all.note_row(more.worst);
            all.calibration.merge(&more.calibration);
            rows += chunk.len();
            observer(Event::Progress(Progress {
                stage: Stage::Scoring,
                rows,
                total_rows,
                loss: None,
            }));
            Ok(if must_stop() { Break(()) } else { Continue(()) })
        })?;

        Ok((rows == total_rows).then_some(all))
    }

    fn appraise(&self, chunk: &Chunk, part: Part, cursor: &mut Cursor) -> Result<Appraisal> {
        let (data, loss, mut appraisal) =
            (self.data, self.model.response.loss, Appraisal::default());
        appraisal.calibration.origin = loss.link().eta(self.model.training.mean_target);
        cursor.read(&data.catalog, chunk.rows.clone(), |piece| {
            let (encoded, rows) =
                data.recipe.select_rows(&piece, data.holdout, part, &mut Counts::default())?;
            if let Some(scorer) = &self.scorer {
                let scores = scorer.scores(&encoded, &mut UnseenCounts::default());
                appraisal.calibration.add(&self.model.response, scores, &encoded.outcomes);
            }
            let Some(gate) = self.gate.filter(|_| part == Part::Validation && encoded.rows > 0)
            else {
                return Ok(());
            };
            let rows = rows.unwrap_or_else(|| (0..piece.rows as u32).collect());
            let outcomes = Outcomes { offset: None, ..encoded.outcomes };
            let scores = gate.scores(&piece, &rows, data)?;
            let mut deviances = scores.losses(&outcomes);
            outcomes.weigh(&mut deviances);
            let worst = deviances.into_iter().zip(&rows).max_by(|a, b| a.0.total_cmp(&b.0));
            let place = |row: u32| piece.blame(Error::data("").at_row(row.into()));
            appraisal.note_row(worst.map(|(deviance, &row)| (deviance, place(row))));
            appraisal.existing.merge(&scores.errors(&outcomes));
            appraisal.rows_seen += gate.rows_seen(&piece, &rows, data);
            Ok(())
        })?;
        Ok(appraisal)
    }
}
