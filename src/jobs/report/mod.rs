//! `--report`: one HTML page on how a run went. It has no script, and fetches nothing.

mod calibration;
mod charts;
mod tables;

pub use calibration::Calibration;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::error::{Count, Error, ErrorKind, Result, counted};
use crate::filter::Conditions;
use crate::fit::LossPoint;
use crate::jobs::train::Trained;
use crate::model::{Diff, Model, Summary};
use crate::outcome::{Finding, Rejection, Report};
use crate::spec::TrainSpec;
use crate::store::{Place, Run, write_text};

/// What the page shows besides the run's outcome.
#[derive(Default)]
pub struct Notes {
    pub history: Vec<LossPoint>,
    pub calibration: Calibration,
    /// The changes from the model that was there before.
    pub diff: Option<Diff>,
    pub warnings: Vec<String>,
    /// The files that the run covers, if a history is kept.
    pub files: Vec<String>,
    /// The filters that it ran under, which may be those of its checkpoint's date.
    pub conditions: Option<Conditions>,
    /// The model of a run that made one and then failed.
    pub unpublished: Option<Model>,
    /// The runs in the history that had validation rows, oldest first.
    pub nights: Vec<Night>,
}

pub struct Night {
    loss: f64,
    is_published: bool,
}

impl Night {
    pub fn of(run: Run) -> Option<Self> {
        // A roll-back has no report, and its loss is an earlier night's.
        Some(Self { loss: run.report.and(run.validation_loss)?, is_published: run.published })
    }
}

type Outcome<'a> = std::result::Result<&'a Trained, &'a Error>;

pub fn write(place: &Place, spec: &TrainSpec, outcome: Outcome, notes: &Notes) -> Result<()> {
    let (class, verdict, reason) = verdict(spec, outcome, notes);
    let name = spec
        .outputs
        .model
        .as_ref()
        .and_then(|it| it.file_name())
        .map_or("the model".into(), |it| it.to_string_lossy());
    let report = outcome.map_or_else(Error::report, |it| Some(&it.report));
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    let summary = outcome.ok().map(|it| it.model.summary());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (verdict) ": " (name) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header class=(class) {
                    h1 { (verdict) ": " (name) }
                    p { (reason) }
                }
                @if let Ok(trained) = outcome { (figures(trained)) }
                @if let Some(report) = report.filter(|it| !it.findings.is_empty()) {
                    section.warnings {
                        h2 { "Findings in the data" @if spec.accept_data { ", which were accepted" } }
                        (tables::list(&Vec::from_iter(report.findings.iter().map(|it| it.message.clone()))))
                        @if !spec.accept_data { p { "To go on, " (Finding::ADVICE) "." } }
                    }
                }
                @if !notes.warnings.is_empty() {
                    section.warnings { h2 { "Warnings" } (tables::list(&notes.warnings)) }
                }
                (pictures(spec, report, notes))
                @if let Some(summary) = &summary { (choices(summary)) }
                @if let Some(diff) = &notes.diff { (tables::changes(diff)) }
                @if let Some(summary) = &summary { (tables::coefficients(summary)) }
                @if let Some(report) = report { (tables::accounts(report)) }
                footer { "streamfit " (env!("CARGO_PKG_VERSION")) ", " (now) }
            }
        }
    };
    write_text(place, page.into_string())
}

/// Writes the page that stands while the run goes on, and that a run which is killed leaves.
pub fn write_begun(place: &Place, spec: &TrainSpec) -> Result<()> {
    let begun =
        Error::new(ErrorKind::Stopped, "has not ended: it is still going, or it was killed");
    write(place, spec, Err(&begun), &Notes::default())
}

/// Returns the verdict's CSS class, its heading of a word or two, and the reason.
fn verdict(
    spec: &TrainSpec,
    outcome: Outcome,
    notes: &Notes,
) -> (&'static str, &'static str, String) {
    let Trained { report, saved_at, .. } = match outcome {
        Ok(trained) => trained,
        Err(error) if error.kind() == ErrorKind::Stopped => {
            return ("paused", "Not finished", format!("The run {error}."));
        }
        Err(error) => {
            return ("bad", "Failed", format!("{error}. Any previous model is untouched."));
        }
    };
    let comparison = match (
        report.validation_loss,
        report.previous_validation_loss,
        spec.max_loss_increase,
    ) {
        (Some(new), Some(old), Some(most)) if old > 0.0 => format!(
            "Its validation loss is {}% {} the previous model's, and the gate allows {}% above.",
            short(100.0 * (new / old - 1.0).abs(), 2),
            if new > old { "above" } else { "below" },
            short(100.0 * most, 4),
        ),
        _ if notes.diff.is_none() => "There was no previous model to compare it with.".to_owned(),
        _ => "No gate compared it with the previous model.".to_owned(),
    };
    let kept = saved_at.as_ref().map_or(String::new(), |it| {
        format!(" Any previous model is untouched, and this one is at {}.", it.display())
    });
    match report.rejected {
        Some(Rejection::NotConverged) => (
            "bad",
            "Not published",
            format!("The fit did not converge in {} epochs.{kept}", report.epochs),
        ),
        Some(Rejection::TooFewRows) => {
            let (rows, least) = (Count(report.rows_held_out), Count(report.min_validation_rows));
            (
                "bad",
                "Not published",
                format!(
                    "There are too few validation rows to judge it: {rows}, where {least} are needed.{kept}"
                ),
            )
        }
        Some(Rejection::DataChanged) => {
            ("bad", "Not published", format!("The data looks as if it has had an accident.{kept}"))
        }
        Some(Rejection::LossTooHigh) => {
            ("bad", "Not published", format!("Its validation loss is above --max-loss.{kept}"))
        }
        Some(Rejection::LossIncreased) => ("bad", "Not published", comparison + &kept),
        None => ("good", if saved_at.is_some() { "Published" } else { "Trained" }, comparison),
    }
}

fn figures(Trained { model, report, .. }: &Trained) -> Markup {
    let loss = |loss: Option<f64>| loss.map(|it| short(it, 6));
    let figures = [
        ("validation loss", loss(report.validation_loss)),
        ("previous model's", loss(report.previous_validation_loss)),
        ("training loss", loss(report.train_loss)),
        ("rows used", Some(Count(report.rows_used).to_string())),
        (
            "files read",
            Some(format!(
                "{} of {}",
                Count(report.files_read as u64),
                Count((report.files - report.files_pruned) as u64)
            )),
        ),
        ("seconds", Some(short(report.seconds, 3))),
    ];
    html! {
        dl { @for (name, value) in figures { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } }
        p.note { "This is " (model.0.response.describe()) ". Training ended after " (counted(report.epochs, "epoch")) ": " (report.stop_reason) "." }
    }
}

fn pictures(
    spec: &TrainSpec,
    report: Option<&Report>,
    Notes { history, calibration, nights, .. }: &Notes,
) -> Markup {
    let is_validated = report.is_some_and(|it| it.validation_loss.is_some());
    let rows =
        counted(calibration.rows, if is_validated { "validation row" } else { "training row" });
    let residual = if spec.fit.objective.loss.link().is_unitless() {
        "deviance residual"
    } else {
        "target − prediction"
    };
    let key = html! { span.first { "training" } @if is_validated { " and " span.second { "validation" } } " rows" };
    let (is_of_rates, loss) = (spec.columns.exposure.is_some(), spec.fit.objective.loss);
    let pictures = [
        (
            "Loss by night",
            charts::nights(nights),
            html! { "Validation loss of " span.first { "published" } " and " span.second { "rejected" } " models. A triangle is off the chart." },
        ),
        ("Loss", charts::loss_curve(history), html! { "Mean loss of the " (key) }),
        (
            "Predicted against actual",
            // The mean of the targets says nothing of a quantile.
            charts::deciles(calibration, is_of_rates).filter(|_| loss.quantile().is_none()),
            html! { (rows) @if is_of_rates { ", by predicted rate, in tenths of the exposure" } @else if loss.has_classes() { ": how often the likeliest class is right, by decile of its probability" } @else { ", by decile of the prediction" } },
        ),
        (
            "Residuals",
            charts::residuals(calibration, residual),
            html! { "The same rows, but for 0.1% at each end" },
        ),
    ];
    html! {
        section.pictures {
            @for (title, chart, caption) in pictures {
                @if let Some(chart) = chart { figure { h2 { (title) } (chart) figcaption { (caption) } } }
            }
        }
    }
}

/// Draws what the run chose for itself: the penalty, and the curves.
fn choices(summary: &Summary) -> Markup {
    const MOST_CURVES: usize = 60;
    html! {
        @if !summary.path.is_empty() || !summary.smooths.is_empty() {
            section.pictures {
                @if let Some(chart) = charts::path(summary) {
                    figure {
                        h2 { "Penalty path" }
                        (chart)
                        figcaption { "Cross-validated loss with its standard error, and the " span.second { "chosen" } " strength" }
                    }
                }
                @for smooth in summary.smooths.iter().take(MOST_CURVES) {
                    figure {
                        h2 { @if let Some(class) = &smooth.class { (class) ": " } (smooth.name) }
                        @if let Some(chart) = charts::curve(&smooth.curve) { (chart) }
                        figcaption {
                            "Effect on the linear predictor" @if smooth.class.is_none() { ", with its 95% band" }
                            "; " (short(smooth.edf, 3)) " degrees of freedom"
                        }
                    }
                }
            }
        }
    }
}

/// Formats `value` to this many significant digits, less any zeros at the end of a fraction.
pub fn short(value: f64, digits: usize) -> String {
    let decimals = digits.clamp(1, 15) - 1;
    let rounded: f64 = format!("{value:.decimals$e}").parse().unwrap_or(value);
    let text = if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    };
    text.replacen('-', "−", usize::from(rounded < 0.0))
}
