//! What a training run gives back.

use std::path::PathBuf;

use crate::exec::Data;
use crate::fit::State;
use crate::model::Model;
use crate::outcome::{Report, StopReason};
use crate::stats::Counts;

/// The outcome of [`train`](crate::train).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The fitted model. Check `report.rejected` before relying on it.
    pub model: Model,
    /// How the run went.
    pub report: Report,
    /// Where the model was written, if the options named a path.
    pub saved_at: Option<PathBuf>,
}

/// Reports how far the run has got. A run that was stopped has no `model`.
pub fn report(data: &Data, state: &State, model: Option<&Model>, reason: StopReason) -> Report {
    let (counts, fit, terms) = (state.counts(), &state.fits[0], &state.facts.terms);
    let counts = Counts { totals: data.catalog.rows_of_totals(), ..counts };
    let training = model.map(|it| &it.0.training);
    Report {
        rows_read: counts.read(),
        rows_used: counts.used,
        rows_held_out: counts.held_out,
        rows_skipped: counts.skipped(),
        rows_pruned: data.catalog.pruned_rows,
        files_pruned: data.files_pruned,
        files_skipped: data.files_skipped.clone(),
        files_read: data.catalog.files_read(),
        tables: data.tables.iter().map(|it| it.version()).collect(),
        epochs: state.epochs(),
        steps: fit.steps(),
        converged: training.is_some_and(|it| it.converged),
        hashed: terms
            .hashed()
            .iter()
            .filter(|_| !terms.absorbs())
            .map(|&at| terms.features[at].name.clone())
            .collect(),
        train_loss: fit.train_loss,
        validation_loss: training.and_then(|it| it.validation_loss),
        ..Report::empty(data.catalog.files.len() + data.files_pruned, reason)
    }
}
