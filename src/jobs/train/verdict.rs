//! Deciding whether a model that has been trained may be published.

use super::appraisal::Appraisal;
use super::gate::{self, Gate};
use crate::error::{Count, Result, counted};
use crate::event::{Event, Observer};
use crate::model::Scored;
use crate::outcome::{Rejection, Report, StopReason};
use crate::spec::TrainSpec;
use crate::warning::WarningCode;

/// Fills in why the model is rejected, if it is, in a `report` that has its findings. Fails if the losses overflow for
/// no reason that those give.
pub fn judge(
    spec: &TrainSpec,
    gate: Option<&Gate>,
    appraisal: &mut Appraisal,
    report: &mut Report,
    observer: Observer,
) -> Result<()> {
    let (loss, previous) = (report.validation_loss, appraisal.existing.loss());
    let has_changed = !report.findings.is_empty() && !spec.accept_data;
    if !has_changed {
        if loss == Some(f64::MAX) {
            return Err(Scored::overflow());
        }
        appraisal.check_worst_row(loss.unwrap_or(0.0), observer)?;
        report
            .findings
            .iter()
            .for_each(|it| observer(Event::Note(format!("accepting that {}", it.message))));
    }
    report.previous_validation_loss = previous.filter(|loss| loss.is_finite());
    report.min_validation_rows = gate::min_validation_rows(spec, gate);
    let is_above = |most: Option<f64>| loss.zip(most).is_some_and(|(loss, most)| loss > most);
    let reasons = [
        (report.stop_reason == StopReason::NotConverged && !has_changed, Rejection::NotConverged),
        (report.rows_held_out < report.min_validation_rows, Rejection::TooFewRows),
        (has_changed, Rejection::DataChanged),
        (is_above(spec.max_loss), Rejection::LossTooHigh),
        (
            is_above(previous.zip(spec.max_loss_increase).map(|(loss, by)| loss * (1.0 + by))),
            Rejection::LossIncreased,
        ),
    ];
    report.rejected = reasons.into_iter().find(|it| it.0).map(|it| it.1);
    if let Some(gate) = gate.filter(|_| appraisal.rows_seen > 0) {
        let warning = WarningCode::SeenValidationRows.says(format!(
            "the existing model {} was trained on {} of the {}, so the gate favours it",
            gate.path.display(),
            Count(appraisal.rows_seen),
            counted(appraisal.existing.rows, "validation row"),
        ));
        observer(warning.affecting(appraisal.rows_seen, appraisal.existing.rows).into());
    }
    Ok(())
}
