//! Results as text for people.

use std::collections::HashMap;

use crate::error::counted;
use crate::{
    Coefficient, Diff, Drift, Evaluation, GroupEvaluation, History, Inspection, PathPoint,
    SmoothSummary, StdErrors, Summary, TermTest, Trained,
};
use indicatif::HumanCount;

/// With more groups than this, a summary shows how their coefficients are spread.
const MOST_LISTED_GROUPS: usize = 8;

/// Formats `value` to seven significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size if (1e-4..1e12).contains(&size) => {
            format!("{value:.*}", (6.0 - size.log10().floor()).max(0.0) as usize)
        }
        _ => format!("{value:.6e}"),
    }
}

/// Formats labels on the left with their values beside them, leaving out those with no value.
fn facts<const N: usize>(facts: [(&str, Option<String>); N]) -> String {
    let known = facts.iter().filter_map(|(label, value)| Some((label, value.as_ref()?)));
    let width = known.clone().map(|(label, _)| label.len()).max().unwrap_or(0);
    known.map(|(label, value)| format!("{label:width$}  {value}\n")).collect()
}

/// Escapes control characters. Names come from the data, and must not be able to move the cursor or
/// start a line.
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
        ("previous model's", report.previous_validation_loss.map(number)),
        ("seconds", Some(format!("{:.2}", report.seconds))),
    ])
}

pub fn evaluation(evaluation: &Evaluation) -> String {
    let line = |it: &GroupEvaluation| {
        let ratio = it
            .actual
            .zip(it.expected)
            .map(|(actual, expected)| actual / expected)
            .filter(|it| it.is_finite());
        let numbers = [it.actual, it.expected, ratio, Some(it.loss)]
            .map(|it| it.map(number).unwrap_or_default());
        [
            &[
                it.value.as_deref().map_or("null".to_owned(), printable),
                HumanCount(it.rows).to_string(),
            ],
            &numbers[..],
        ]
        .concat()
    };
    let groups = table(
        &["value", "rows", "actual", "expected", "ratio", "loss"],
        evaluation.groups.iter().map(line),
    );
    facts([
        ("rows", Some(HumanCount(evaluation.rows).to_string())),
        ("loss", Some(number(evaluation.loss))),
        ("rmse", evaluation.rmse.map(number)),
        ("mae", evaluation.mae.map(number)),
        ("r2 (of the variance)", evaluation.r2.map(number)),
        ("log loss", evaluation.log_loss.map(number)),
        ("auc", evaluation.auc.map(number)),
        ("accuracy", evaluation.accuracy.map(number)),
        ("coverage", evaluation.coverage.map(number)),
        ("gini", evaluation.gini.map(number)),
    ]) + if groups.is_empty() { "" } else { "\n" }
        + &groups
}

pub fn inspection(inspection: &Inspection) -> String {
    let rows = inspection.rows.map(|rows| HumanCount(rows).to_string());
    let about = facts([
        ("files", Some(HumanCount(inspection.files as u64).to_string())),
        ("rows", rows.or(Some("not known until the CSV is read".to_owned()))),
        ("size", Some(bytesize::ByteSize(inspection.bytes).to_string())),
    ]);
    let names = Vec::from_iter(inspection.columns.iter().map(|column| printable(&column.name)));
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(60);
    let columns = names.iter().zip(&inspection.columns).map(|(name, column)| {
        let data_type = printable(column.data_type.as_deref().unwrap_or("conflicting types"));
        let partition = if column.partition { ", a partition" } else { "" };
        let lacking = match column.files_lacking {
            0 => String::new(),
            files => format!(", absent from {} of the files", HumanCount(files as u64)),
        };
        format!("{name:width$}  {data_type}{partition}{lacking}\n")
    });
    let conflicts =
        inspection.conflicts.iter().map(|it| format!("\nconflict: {}\n", printable(&it.message)));
    format!("{about}\n{}", String::from_iter(columns.chain(conflicts)))
}

/// Returns what `streamfit diff` prints.
pub fn diff(diff: &Diff) -> String {
    let mut lines =
        vec![["coefficient", "old", "new", "change", "in std errors"].map(str::to_owned).to_vec()];
    lines.extend(diff.coefficients.iter().map(|it| {
        let moved = it.change_in_std_errors.map_or(String::new(), |it| format!("{it:+.2}"));
        vec![printable(&it.whole_name()), number(it.old), number(it.new), number(it.change), moved]
    }));
    lines.extend(diff.curves.iter().map(|it| {
        let moved = it.change_in_std_errors.map_or(String::new(), |it| format!("{it:+.2}"));
        vec![
            printable(&format!("{} at {}", it.name, number(it.x))),
            number(it.old),
            number(it.new),
            number(it.change),
            moved,
        ]
    }));
    let names = |all: &[String]| Some(printable(&all.join(", "))).filter(|it| !it.is_empty());
    let drifts = |all: &[Drift]| {
        names(&Vec::from_iter(
            all.iter().map(|it| format!("{} ({} to {})", it.name, number(it.old), number(it.new))),
        ))
    };
    let others = facts([
        ("features added", names(&diff.features_added)),
        ("features removed", names(&diff.features_removed)),
        ("levels added", names(&diff.levels_added)),
        ("levels removed", names(&diff.levels_removed)),
        ("means shifted", drifts(&diff.means_shifted)),
        ("missing rates shifted", drifts(&diff.missing_rates_shifted)),
    ]);
    let gap = if others.is_empty() { "" } else { "\n" };
    format!("{}\n{gap}{others}", aligned(&lines).join("\n"))
}

pub fn history(history: &History) -> String {
    let mut lines =
        vec![["time", "outcome", "validation loss", "model"].map(str::to_owned).to_vec()];
    lines.extend(history.runs.iter().map(|run| {
        let said = |key: &str| run.report.as_ref()?[key].as_str();
        let outcome = if run.published {
            Some("published")
        } else {
            said("rejected").or(said("stop_reason"))
        };
        vec![
            printable(&run.time),
            printable(outcome.unwrap_or("failed")),
            run.validation_loss.map_or(String::new(), number),
            run.model.as_ref().map_or(String::new(), |it| printable(&it.to_string_lossy())),
        ]
    }));
    aligned(&lines).join("\n") + "\n"
}

/// Aligns a table: each line's first cell to the left, and its other cells to the right.
fn aligned(lines: &[Vec<String>]) -> Vec<String> {
    let widest = |at: usize| lines.iter().map(|cells| cells[at].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..lines[0].len()).map(widest));
    let line = |cells: &Vec<String>| {
        let others =
            cells.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:1$}{2}", cells[0], widths[0].min(60), String::from_iter(others).trim_end())
    };
    lines.iter().map(line).collect()
}

/// Returns a summary as the command prints it.
pub fn summary(summary: &Summary) -> String {
    let is_least_squares = summary.loss.is_least_squares();
    let penalty = |strength: f64| (strength > 0.0).then(|| strength.to_string());
    let about = facts([
        ("target", Some(printable(&summary.target))),
        ("family", Some(summary.family.clone())),
        ("power", summary.power.map(|it| it.to_string())),
        ("delta", summary.delta.map(|it| it.to_string())),
        ("quantile", summary.quantile.map(|it| it.to_string())),
        ("theta", summary.theta.map(number)),
        ("link", summary.loss.unusual_link().map(|_| summary.link.clone())),
        (
            "classes",
            (!summary.classes.is_empty())
                .then(|| HumanCount(summary.classes.len() as u64).to_string()),
        ),
        (
            "reference class",
            summary
                .classes
                .first()
                .filter(|_| summary.l1 == 0.0 && summary.l2 == 0.0)
                .map(|it| printable(it)),
        ),
        (
            "by",
            summary.by.as_ref().map(|it| {
                format!(
                    "{}, with {} fitted",
                    printable(it),
                    counted(summary.groups.len() as u64, "group")
                )
            }),
        ),
        ("l1", penalty(summary.l1)),
        ("l2", penalty(summary.l2)),
        ("rows", Some(HumanCount(summary.rows).to_string())),
        ("converged", Some(if summary.converged { "yes" } else { "no" }.to_owned())),
        ("train loss", Some(number(summary.train_loss))),
        ("validation loss", summary.validation_loss.map(number)),
    ]);
    let measures = match summary.std_errors {
        _ if let Some(hashed) = &summary.hashed => {
            shrunk(summary)
                + "\n"
                + &facts([
                    ("weights in the table", Some(HumanCount(hashed.slots_used).to_string())),
                    ("nonzero weights", Some(HumanCount(hashed.nonzero_weights).to_string())),
                ])
        }
        None => {
            "For standard errors, train to convergence with --solver newton, and no --l1 or --l2.\n"
                .to_owned()
        }
        Some(kind) => facts([
            (
                "standard errors",
                Some(match kind {
                    StdErrors::Classical => "classical".to_owned(),
                    StdErrors::Hc1 => "hc1".to_owned(),
                    StdErrors::Cluster => {
                        let ways = summary.cluster_by.iter().zip(&summary.clusters).map(
                            |(name, &count)| {
                                format!("{} ({})", printable(name), counted(count, "cluster"))
                            },
                        );
                        format!("clustered by {}", Vec::from_iter(ways).join(" and "))
                    }
                }),
            ),
            ("degrees of freedom", summary.degrees_of_freedom.map(|it| HumanCount(it).to_string())),
            ("sigma", summary.dispersion.filter(|_| is_least_squares).map(f64::sqrt).map(number)),
            ("dispersion", summary.dispersion.filter(|_| !is_least_squares).map(number)),
            (
                "Pearson dispersion",
                summary.pearson_dispersion.filter(|_| !is_least_squares).map(number),
            ),
            ("log-likelihood", summary.log_likelihood.map(number)),
            ("AIC", summary.aic.map(number)),
            ("deviance", summary.deviance.map(number)),
            ("null deviance", summary.null_deviance.map(number)),
            ("r2 (of the deviance)", summary.r2.map(number)),
            ("r2 (within the effects)", summary.within_r2.map(number)),
        ]),
    };
    let tables =
        [coefficients(summary), terms(summary), absorbed(summary), smooths(summary), path(summary)]
            .into_iter()
            .filter(|it| !it.is_empty());
    format!(
        "{about}\n{}\n{measures}{}",
        Vec::from_iter(tables).join("\n"),
        spread_over_groups(summary)
    )
}

/// Formats a table, or nothing if it has no lines below its `header`.
fn table(header: &[&str], lines: impl Iterator<Item = Vec<String>>) -> String {
    match &Vec::from_iter(
        [header.iter().map(|&it| it.to_owned()).collect()].into_iter().chain(lines),
    )[..]
    {
        [_] => String::new(),
        all => aligned(all).join("\n") + "\n",
    }
}

/// Formats the tests of the terms, if any says more than that of its one coefficient.
fn terms(summary: &Summary) -> String {
    let statistic = if summary.loss.has_unit_dispersion() { "chi-squared" } else { "F" };
    let line = |it: &TermTest| {
        vec![
            printable(&it.name),
            it.degrees_of_freedom.to_string(),
            number(it.statistic),
            p_value(it.p_value),
        ]
    };
    let is_shown = summary.terms.iter().any(|it| it.degrees_of_freedom > 1);
    table(&["term", "df", statistic, "p"], summary.terms.iter().filter(|_| is_shown).map(line))
}

fn absorbed(summary: &Summary) -> String {
    table(
        &["absorbed term", "levels"],
        summary
            .absorbed
            .iter()
            .map(|it| vec![printable(&it.name), HumanCount(it.levels).to_string()]),
    )
}

fn smooths(summary: &Summary) -> String {
    let name = |it: &SmoothSummary| {
        it.class.iter().chain([&it.name]).map(|it| printable(it)).collect::<Vec<_>>().join(": ")
    };
    table(
        &["spline", "edf"],
        summary.smooths.iter().map(|it| vec![name(it), format!("{:.2}", it.edf)]),
    )
}

fn path(summary: &Summary) -> String {
    let line = |it: &PathPoint| {
        let note = if (it.l1, it.l2) == (summary.l1, summary.l2) {
            "chosen"
        } else if it.approximate {
            "approximate"
        } else {
            ""
        };
        let [l1, l2] =
            [it.l1, it.l2].map(|it| if it == 0.0 { "0".to_owned() } else { format!("{it:.2e}") });
        vec![
            l1,
            l2,
            number(it.loss),
            number(it.std_error),
            HumanCount(it.nonzero).to_string(),
            note.to_owned(),
        ]
    };
    table(
        &["l1", "l2", "cross-validated loss", "std error", "nonzero", ""],
        summary.path.iter().map(line),
    )
}

/// Returns whether a summary has too many groups for their coefficients to be listed.
fn has_many_groups(summary: &Summary) -> bool {
    summary.groups.len() > MOST_LISTED_GROUPS
}

/// Formats the quartiles of each coefficient over the groups, if they are many.
fn spread_over_groups(summary: &Summary) -> String {
    if !has_many_groups(summary) {
        return String::new();
    }
    let (mut estimates, mut pooled) = (HashMap::<&str, Vec<f64>>::new(), Vec::new());
    for it in summary.coefficients.iter().filter(|it| !it.aliased) {
        match it.group {
            Some(Some(_)) => estimates.entry(&it.name).or_default().push(it.estimate),
            _ => pooled.push(it.name.as_str()),
        }
    }
    let mut lines = vec![
        ["over the groups", "groups", "least", "25%", "median", "75%", "greatest"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for (name, mut all) in pooled.into_iter().filter_map(|it| estimates.remove_entry(it)) {
        all.sort_by(f64::total_cmp);
        let quartiles = (0..=4).map(|at| number(all[((all.len() - 1) * at + 2) / 4]));
        lines.push(
            [printable(name), HumanCount(all.len() as u64).to_string()]
                .into_iter()
                .chain(quartiles)
                .collect(),
        );
    }
    format!(
        "\n{}\n\nFor one group's fit, give --group VALUE; --json lists them all.\n",
        aligned(&lines).join("\n")
    )
}

fn shrunk(summary: &Summary) -> String {
    let lines = summary.shrunk.iter().map(|it| {
        let levels = it.levels.map(|levels| HumanCount(levels).to_string());
        vec![
            printable(&it.name),
            levels.unwrap_or_default(),
            it.prior_sd.map(number).unwrap_or_default(),
        ]
    });
    table(&["shrunk term", "levels", "prior sd"], lines)
}

fn coefficients(summary: &Summary) -> String {
    let statistic = if summary.loss.has_unit_dispersion() { "z" } else { "t" };
    let heads = ["estimate", "std error", statistic, "p", "2.5%", "97.5%"].map(str::to_owned);
    let shown = if summary.std_errors.is_some() { 6 } else { 1 };
    let line = |name: &str, cells: [String; 6]| [&[printable(name)], &cells[..shown]].concat();
    let mut lines = vec![line("coefficient", heads)];
    let listed = summary
        .coefficients
        .iter()
        .filter(|it| !(has_many_groups(summary) && it.group != Some(None)));
    lines.extend(listed.clone().map(|it| line(&it.whole_name(), cells(it))));
    let notes = listed.map(|it| match (it.aliased, it.separated) {
        (true, _) => "  aliased\n",
        (_, true) => "  separated\n",
        _ => "\n",
    });
    aligned(&lines)
        .into_iter()
        .zip(["\n"].into_iter().chain(notes))
        .map(|(line, note)| line + note)
        .collect()
}

fn p_value(p: f64) -> String {
    match p {
        ..1e-300 => "<1e-300".to_owned(),
        ..1e-4 => format!("{p:.1e}"),
        _ => format!("{p:.4}"),
    }
}

fn cells(coefficient: &Coefficient) -> [String; 6] {
    let cells = [
        Some(number(coefficient.estimate)),
        coefficient.std_error.map(number),
        coefficient
            .statistic
            .map(|it| if it.abs() < 1e6 { format!("{it:.2}") } else { format!("{it:.1e}") }),
        coefficient.p_value.map(p_value),
        coefficient.interval.map(|[low, _]| number(low)),
        coefficient.interval.map(|[_, high]| number(high)),
    ];
    cells.map(Option::unwrap_or_default)
}
