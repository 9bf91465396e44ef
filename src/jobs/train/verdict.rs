//! Deciding whether a model that has been trained may be published.

use super::appraisal::Appraisal;
use super::gate::{self, Gate};
use crate::error::{Count, Result, counted, listed};
use crate::event::{Event, Observer};
use crate::exec::Data;
use crate::filter::FilterOutcome;
use crate::jobs::report::short;
use crate::model::Scored;
use crate::outcome::{Finding, Rejection, Report, StopReason};
use crate::spec::TrainSpec;
use crate::warning::WarningCode;

/// Validation rows have had an accident if they multiply both models' losses by this. The worst storms in a year of flights
/// multiply them by less than half as much.
const RUINOUS: f64 = 10.0;

/// Fills in why the model is rejected, if it is, in a `report` that has its findings. Fails if the losses overflow for
/// no reason that those give.
pub fn judge(
    (spec, data): (&TrainSpec, &Data),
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
    if let Some(finding) =
        gate.filter(|_| report.rejected.is_none()).and_then(|it| ruin(it, data, appraisal, loss?))
    {
        report.findings.push(finding);
        report.rejected = (!spec.accept_data).then_some(Rejection::DataChanged);
    }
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

/// Returns a finding if the validation rows ruin both models, as when two columns have been swapped. No one column shows
/// that, and neither does comparing the models. It is not so if one row alone is to blame.
fn ruin(gate: &Gate, data: &Data, appraisal: &Appraisal, new_loss: f64) -> Option<Finding> {
    let (usual, loss) = (gate.usual_loss(), appraisal.loss_without_worst_row()?);
    (loss.min(new_loss) > RUINOUS * usual).then(|| {
        let has = |part| {
            data.catalog.files.iter().filter(move |it| it.partitions().any(|it| it.1.has(part)))
        };
        let files = has(FilterOutcome::VALIDATES)
            .next()
            .map_or(has(FilterOutcome::KEPT), |_| has(FilterOutcome::VALIDATES));
        let files = Vec::from_iter(files.map(|it| it.found().path.display().to_string()));
        let message = format!(
            "the live model's loss is {} times its usual one, and the new model's is as bad, in {}",
            short(loss / usual, 2),
            listed(&files)
        );
        Finding { column: None, files, message }
    })
}
