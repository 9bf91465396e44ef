//! One more pass once training has ended, for the gate and the report.

use std::ops::ControlFlow::{Break, Continue};

use super::Trainer;
use super::gate::Gate;
use crate::encode::{Counts, Encoded, Part, Reads};
use crate::error::{Error, Result};
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Chunk, Product, plan};
use crate::jobs::report::Calibration;
use crate::loss::Outcomes;
use crate::model::{Fitted, Scorer, UnseenCounts};
use crate::source::{Cursor, Piece};
use crate::stats::{Binned, Errors};

/// With no validation rows, the report is drawn from at most this many chunks of the training rows.
const SAMPLE_CHUNKS: usize = 16;
/// A loss past this comes from a prediction that was cut off at the largest number.
const MOST_LOSS: f64 = 1e250;
/// Among this many rows, it is not by chance that one has most of the loss.
const MANY_ROWS: u64 = 100;

#[derive(Default)]
pub struct Appraisal {
    /// The existing model's, on the validation rows.
    pub existing: Errors,
    /// Those of them that it was trained on.
    pub rows_seen: u64,
    /// Its greatest loss in one row, and an error with no words that places the row.
    worst: Option<(f64, Error)>,
    pub calibration: Calibration,
}

impl Appraisal {
    fn note_row(&mut self, row: Option<(f64, Error)>) {
        if row.as_ref().map(|it| it.0) > self.worst.as_ref().map(|it| it.0) {
            self.worst = row;
        }
    }

    /// Fails if one row has taken both losses past what can be compared, and warns if it decides.
    fn check_worst_row(&mut self, new_loss: f64, observer: Observer) -> Result<()> {
        let Some((loss, row)) = self.worst.take() else { return Ok(()) };
        if loss.min(new_loss) > MOST_LOSS {
            return Err(row.with_postscript(
                "the loss of both models overflows here, so the gate can't compare them",
            ));
        }
        if self.existing.rows >= MANY_ROWS && loss > 0.5 * self.existing.deviance {
            let problem =
                "this row has most of the existing model's validation loss, and so sways the gate";
            observer(Event::Warning(row.with_postscript(problem).to_string()));
        }
        Ok(())
    }
}

impl Product for Appraisal {
    fn bytes(&self) -> usize {
        self.calibration.bytes()
    }
}

impl Trainer<'_> {
    /// Gives nothing if it `must_stop`.
    pub(super) fn appraise(
        &self,
        fit: &Fitted,
        gate: Option<&Gate>,
        must_stop: &dyn Fn() -> bool,
        observer: Observer,
    ) -> Result<Option<Appraisal>> {
        let (data, mut all) = (&self.data, Appraisal::default());
        let scorer =
            self.options.outputs.report.as_ref().map(|_| Scorer::new(fit, Reads::Everything));
        let (part, chunks) = match fit.training.validation_loss {
            _ if scorer.is_none() && gate.is_none() => return Ok(Some(all)),
            Some(_) => (Part::Validation, data.validation_chunks()),
            None => (Part::Training, self.sample()),
        };
        let loss = self.options.fit.objective.loss;
        let add =
            |appraisal: &mut Appraisal,
             piece: &Piece,
             (encoded, rows): (Encoded, Option<Vec<u32>>)| {
                if let Some(scorer) = &scorer {
                    let mu = scorer.mu(&encoded, &mut UnseenCounts::default());
                    appraisal.calibration.add(loss, &mu, &encoded.outcomes);
                }
                if let Some(gate) = gate.filter(|_| part == Part::Validation && encoded.rows > 0) {
                    let rows = rows.unwrap_or_else(|| (0..piece.rows as u32).collect());
                    let outcomes = Outcomes { offset: None, ..encoded.outcomes };
                    let eta = gate.eta(piece, &rows, data)?;
                    let mut losses = loss.at_rows(eta.clone(), &outcomes, 0.0).deviance;
                    outcomes.weigh(&mut losses);
                    let worst = losses.into_iter().zip(&rows).max_by(|a, b| a.0.total_cmp(&b.0));
                    appraisal.note_row(worst.map(|(loss, &row)| {
                        (loss, piece.blame(Error::data("").at_row(row.into())))
                    }));
                    appraisal.existing.merge(&Errors::of(loss, eta, &outcomes));
                    appraisal.rows_seen += gate.rows_seen(piece, &rows, data);
                }
                Ok(())
            };
        let work = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut appraisal = Appraisal::default();
            appraisal.calibration.origin = loss.link().eta(fit.training.mean_target);
            cursor.read(&data.catalog, chunk.rows.clone(), |piece| {
                let selected =
                    data.recipe.select_rows(&piece, data.holdout, part, &mut Counts::default())?;
                add(&mut appraisal, &piece, selected)
            })?;
            Ok(appraisal)
        };
        let (total_rows, mut rows) = (plan::total_rows(&chunks), 0);
        self.pipeline.run(&chunks, Binned::BYTES, work, |chunk, more| {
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
        all.check_worst_row(fit.training.validation_loss.unwrap_or(0.0), observer)?;
        Ok((rows == total_rows).then_some(all))
    }

    /// Evenly spread. With a cache they come from the last file alone, so as to read no others.
    fn sample(&self) -> Vec<Chunk> {
        let last = self.cache.as_ref().and_then(|cache| cache.files.last());
        let chunks = &self.data.training[last.map_or(0, |file| file.chunks.start)..];
        chunks.iter().step_by(chunks.len().div_ceil(SAMPLE_CHUNKS).max(1)).cloned().collect()
    }
}
