//! Results as text for people.

use indicatif::HumanCount;
use streamfit::{Evaluation, Summary, Trained};

/// To seven significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size if (1e-4..1e12).contains(&size) => {
            format!("{value:.*}", (6.0 - size.log10().floor()).max(0.0) as usize)
        }
        _ => format!("{value:.6e}"),
    }
}

/// Labels on the left and values beside them, leaving out those with no value.
fn facts<const N: usize>(facts: [(&str, Option<String>); N]) -> String {
    let known = facts.iter().filter_map(|(label, value)| Some((label, value.as_ref()?)));
    let width = known.clone().map(|(label, _)| label.len()).max().unwrap_or(0);
    known.map(|(label, value)| format!("{label:width$}  {value}\n")).collect()
}

/// Names come from the data, and must not be able to move the cursor or start a line.
fn printable(name: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    name.chars().map(escape).collect()
}

pub fn training(trained: &Trained) -> String {
    let report = &trained.report;
    let rows = format!(
        "{} used, {} held out, {} skipped",
        HumanCount(report.rows_used),
        HumanCount(report.rows_held_out),
        HumanCount(report.rows_skipped.values().sum()),
    );
    facts([
        ("model", trained.saved_at.as_ref().map(|path| path.display().to_string())),
        ("rows", Some(rows)),
        ("stopped", Some(report.stop_reason.to_string())),
        ("epochs", Some(report.epochs.to_string())),
        ("train loss", report.train_loss.map(number)),
        ("validation loss", report.validation_loss.map(number)),
        ("seconds", Some(format!("{:.2}", report.seconds))),
    ])
}

pub fn evaluation(evaluation: &Evaluation) -> String {
    facts([
        ("rows", Some(HumanCount(evaluation.rows).to_string())),
        ("loss", Some(number(evaluation.loss))),
        ("rmse", evaluation.rmse.map(number)),
        ("mae", evaluation.mae.map(number)),
        ("r2", evaluation.r2.map(number)),
    ])
}

pub fn summary(summary: &Summary) -> String {
    let mut text = facts([
        ("target", Some(printable(&summary.target))),
        ("family", Some(summary.family.clone())),
        ("rows", Some(HumanCount(summary.rows).to_string())),
        ("converged", Some(if summary.converged { "yes" } else { "no" }.to_owned())),
        ("train loss", Some(number(summary.train_loss))),
        ("validation loss", summary.validation_loss.map(number)),
    ]);
    let names: Vec<String> = summary.coefficients.iter().map(|it| printable(&it.name)).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).clamp(11, 60);
    text += &format!("\n{:width$}  {:>14}\n", "coefficient", "estimate");
    for (name, coefficient) in names.iter().zip(&summary.coefficients) {
        let note = if coefficient.aliased { "  aliased" } else { "" };
        text += &format!("{name:width$}  {:>14}{note}\n", number(coefficient.estimate));
    }
    text
}
