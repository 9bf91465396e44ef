//! One more pass once training has ended, for the gate and the report.

use std::ops::ControlFlow::{Break, Continue};

use super::Trainer;
use super::gate::Gate;
use crate::encode::{Counts, Encoded, Part, Reads};
use crate::error::Result;
use crate::event::{Event, Observer, Progress, Stage};
use crate::family::Outcomes;
use crate::model::{Fit, Scorer, Surprises};
use crate::pipeline::{Chunk, Product, plan};
use crate::report::Calibration;
use crate::source::{Cursor, Piece};
use crate::stats::{Binned, Errors};

/// With no validation rows, the report is drawn from at most this many chunks of the training rows.
const SAMPLE_CHUNKS: usize = 16;

#[derive(Default)]
pub struct Appraisal {
    /// The existing model's, on the validation rows.
    pub existing: Errors,
    /// Those of them that it was trained on.
    pub rows_seen: u64,
    pub calibration: Calibration,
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
        fit: &Fit,
        gate: Option<&Gate>,
        must_stop: &dyn Fn() -> bool,
        observer: Observer,
    ) -> Result<Option<Appraisal>> {
        let (data, mut all) = (&self.data, Appraisal::default());
        let scorer = self.options.report.as_ref().map(|_| Scorer::new(fit, Reads::Everything));
        let (part, chunks) = match fit.training.validation_loss {
            _ if scorer.is_none() && gate.is_none() => return Ok(Some(all)),
            Some(_) => (Part::Validation, data.validation_chunks()),
            None => (Part::Training, self.sample()),
        };
        let family = self.options.family;
        let add = |appraisal: &mut Appraisal,
                   piece: &Piece,
                   (encoded, rows): (Encoded, Option<Vec<u32>>)| {
            if let Some(scorer) = &scorer {
                let mu = scorer.mu(&encoded, &mut Surprises::default());
                appraisal.calibration.add(family, &mu, &encoded.outcomes);
            }
            if let Some(gate) = gate.filter(|_| part == Part::Validation && encoded.rows > 0) {
                let rows = rows.unwrap_or_else(|| (0..piece.rows as u32).collect());
                let outcomes = Outcomes { offset: None, ..encoded.outcomes };
                appraisal.existing.merge(&Errors::of(
                    family,
                    gate.eta(piece, &rows, data)?,
                    &outcomes,
                ));
                appraisal.rows_seen += gate.rows_seen(piece, &rows, data);
            }
            Ok(())
        };
        let work = |chunk: &Chunk, cursor: &mut Cursor| {
            let mut appraisal = Appraisal::default();
            appraisal.calibration.origin = family.link(fit.training.mean_target);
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

    /// Evenly spread. With a cache they come from the last file alone, so as to read no others.
    fn sample(&self) -> Vec<Chunk> {
        let last = self.cache.as_ref().and_then(|cache| cache.files.last());
        let chunks = &self.data.training[last.map_or(0, |file| file.chunks.start)..];
        chunks.iter().step_by(chunks.len().div_ceil(SAMPLE_CHUNKS).max(1)).cloned().collect()
    }
}
