//! The report's tables and lists.

use maud::{Markup, html};

use super::short;
use crate::error::Count;
use crate::model::{Coefficient, Diff, Drift, Summary};
use crate::outcome::Report;

/// The most lines in a list. The next two limits are for the tables of changes and of coefficients.
const MOST_ITEMS: usize = 50;
const MOST_CHANGES: usize = 10;
const MOST_COEFFICIENTS: usize = 500;
/// A change of at least this many standard errors is highlighted.
const NOTABLE: f64 = 2.0;

fn more(all: usize, shown: usize, command: &str) -> Markup {
    html! { @if all > shown { p.note { "There are " (Count((all - shown) as u64)) " more" (command) "." } } }
}

pub fn list(items: &[String]) -> Markup {
    html! {
        ul { @for item in items.iter().take(MOST_ITEMS) { li { (item) } } }
        (more(items.len(), MOST_ITEMS, ""))
    }
}

pub fn changes(diff: &Diff) -> Markup {
    let drifts = |all: &[Drift], show: fn(f64) -> String| {
        Vec::from_iter(
            all.iter().map(|it| format!("{}: from {} to {}", it.name, show(it.old), show(it.new))),
        )
    };
    let curves = diff.curves.iter().map(|it| {
        let in_errors = it
            .change_in_std_errors
            .map_or(String::new(), |it| format!(", by {} standard errors", short(it.abs(), 2)));
        format!(
            "{} at {}: from {} to {}{in_errors}",
            it.name,
            short(it.x, 4),
            short(it.old, 3),
            short(it.new, 3)
        )
    });
    let lists = [
        ("Where each curve moved furthest", &Vec::from_iter(curves)),
        ("Not comparable", &Vec::from_iter(diff.warnings.iter().map(|it| it.message.clone()))),
        ("Features added", &diff.features_added),
        ("Features removed", &diff.features_removed),
        ("Levels added", &diff.levels_added),
        ("Levels removed", &diff.levels_removed),
        ("Means that shifted", &drifts(&diff.means_shifted, |it| short(it, 5))),
        (
            "Missing rates that shifted",
            &drifts(&diff.missing_rates_shifted, |it| short(100.0 * it, 3) + "%"),
        ),
    ];
    html! {
        section {
            h2 { "Since the previous model" }
            div.columns {
                div.wide {
                    table {
                        tr { th { "Moved furthest" } th { "before" } th { "now" } th { "change" } th { "in standard errors" } }
                        @for it in diff.coefficients.iter().take(MOST_CHANGES) {
                            tr.notable[it.change_in_std_errors.is_some_and(|it| it.abs() >= NOTABLE)] {
                                td { (it.whole_name()) } @for value in [it.old, it.new, it.change] { td { (short(value, 4)) } }
                                td { (it.change_in_std_errors.map_or(String::new(), |it| short(it, 2))) }
                            }
                        }
                    }
                }
                div {
                    @for (title, items) in lists.iter().filter(|it| !it.1.is_empty()) { h3 { (title) } (list(items)) }
                    @if lists.iter().all(|it| it.1.is_empty()) {
                        p.note { "The features and levels are the same, and no mean or missing rate of the training rows has shifted." }
                    }
                }
            }
        }
    }
}

/// Draws a coefficient's interval against 0, on its own scale, as coefficients differ in units.
fn interval(coefficient: &Coefficient) -> Markup {
    let Some([low, high]) = coefficient.interval else { return html! {} };
    let at = |value: f64| {
        format!("{:.1}", 60.0 + 55.0 * value / low.abs().max(high.abs()).max(f64::MIN_POSITIVE))
    };
    html! {
        svg.interval.vague[low <= 0.0 && 0.0 <= high] viewBox="0 0 120 14" {
            line.zero x1="60" x2="60" y1="0" y2="14" {}
            line x1=(at(low)) x2=(at(high)) y1="7" y2="7" {}
            circle cx=(at(coefficient.estimate)) cy="7" r="2.5" {}
        }
    }
}

pub fn coefficients(summary: &Summary) -> Markup {
    let has_errors = summary.std_errors.is_some();
    html! {
        section {
            h2 { "Coefficients" }
            @if let Some(by) = &summary.by { p.note { "The fit to all the rows comes first, and then those of " (Count(summary.groups.len() as u64)) " values of " (by) "." } }
            div.wide {
                table {
                    tr {
                        th { "Name" } th { "estimate" }
                        @if has_errors { th { "standard error" } th { "95% interval" } th { "against zero" } }
                    }
                    @for it in summary.coefficients.iter().take(MOST_COEFFICIENTS) {
                        tr {
                            td { (it.whole_name()) @if it.aliased { em { " aliased" } } @if it.separated { em { " separated" } } }
                            td { (short(it.estimate, 5)) }
                            @if has_errors {
                                td { (it.std_error.map_or(String::new(), |it| short(it, 3))) }
                                td { @if let Some([low, high]) = it.interval { (short(low, 4)) " to " (short(high, 4)) } }
                                td { (interval(it)) }
                            }
                        }
                    }
                }
            }
            (more(summary.coefficients.len(), MOST_COEFFICIENTS, ", which streamfit summary lists"))
            @if let Some(hashed) = &summary.hashed { p.note { "Hashed, and so not listed: " (hashed.features.join(", ")) "." } }
            @if !has_errors { p.note { "Intervals need a converged fit by --solver newton, with no --l1 or --l2." } }
        }
    }
}

pub fn accounts(report: &Report) -> Markup {
    let skipped = report
        .rows_skipped
        .iter()
        .map(|(why, &rows)| (format!("skipped: {}", why.replace('_', " ")), rows));
    let named = |(name, count): (&str, u64)| (name.to_owned(), count);
    let rows = [("used for training", report.rows_used), ("held out", report.rows_held_out)]
        .map(named)
        .into_iter()
        .chain(skipped);
    let rows = rows.chain(
        [("in all", report.rows_read), ("ruled out by the filters unread", report.rows_pruned)]
            .map(named),
    );
    let files = [
        ("found", report.files + report.files_skipped.len()),
        ("ruled out unopened", report.files_pruned),
        ("skipped as unreadable", report.files_skipped.len()),
        ("read by this run", report.files_read),
    ];
    html! {
        section {
            h2 { "Rows and files" }
            div.columns {
                table { tr { th { "Rows" } th {} } @for (name, count) in rows { tr { td { (name) } td { (Count(count)) } } } }
                table { tr { th { "Files" } th {} } @for (name, count) in files { tr { td { (name) } td { (Count(count as u64)) } } } }
            }
        }
    }
}
