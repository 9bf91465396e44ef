//! The options that can change a result, in the form in which a checkpoint's header holds them.
//! Stored checkpoints are compared with these names and spellings, so none may change.

use std::collections::BTreeMap;

use serde_json::json;

use super::{BatchSize, CsvOptions, InputOptions, TrainOptions};

/// Each option that has a value, default or not, as JSON under its flag.
pub type Settings = BTreeMap<String, String>;

/// The settings that decide how CSV is read.
pub const CSV_FLAGS: [&str; 7] = [
    "--delimiter",
    "--decimal",
    "--encoding",
    "--quoting",
    "--header-line",
    "--null",
    "--date-format",
];

/// Returns the settings of `options`. An option that a later release adds must be null here while
/// it is unused, so that it does not set earlier checkpoints at odds with their own commands.
pub fn settings(options: &TrainOptions, tolerance: f64, cache_tolerance: f64) -> Settings {
    // With no `..`, a new option can't be forgotten here.
    let TrainOptions {
        inputs: _,
        validate: _,
        validate_where: _,
        input,
        model: _,
        resources: _,
        checkpoints: _,
        max_loss_increase: _,
        max_loss: _,
        min_validation_rows: _,
        accept_data: _,
        allow: _,
        deny: _,
        report: _,
        history: _,
        history_keep: _,
        warm_start,
        update,
        discount,
        cache,
        target,
        formula,
        family,
        link: _,
        by,
        positive,
        weight,
        offset,
        exposure,
        l1,
        l2,
        auto_l1,
        auto_l2,
        folds,
        fold_by,
        std_errors,
        cluster,
        names_solver: _,
        features,
        exclude,
        categorical,
        intercept,
        missing,
        max_levels,
        hash_bits,
        // A checkpoint tells this from its features.
        limits_levels: _,
        text,
        solver,
        epochs,
        tolerance: _,
        batch_size,
        learning_rate,
        schedule,
        decay,
        standardize,
        stop_gradient,
        stop_loss_change,
        max_steps,
        seed,
        shuffle,
        holdout,
        patience,
    } = options;
    // A checkpoint holds its filters and its files apart from these.
    let InputOptions {
        filter: _,
        skip_bad_files: _,
        s3_instance_credentials: _,
        table_version,
        csv,
    } = input;
    let CsvOptions { delimiter, decimal, encoding, quoting, header_line, null: nulls, date_format } =
        csv;
    let batch_rows = batch_size.and_then(BatchSize::rows);
    let all = [
        ("--target", json!(target)),
        ("--formula", json!(formula)),
        ("--family", json!(family)),
        ("--link", json!(options.loss().unusual_link().map(|it| it.name()))),
        ("--by", json!(by)),
        ("--positive", json!(positive)),
        ("--weight", json!(weight)),
        ("--offset", json!(offset)),
        ("--exposure", json!(exposure)),
        ("--l1", if *auto_l1 { json!("auto") } else { json!(l1) }),
        ("--l2", if *auto_l2 { json!("auto") } else { json!(l2) }),
        ("--folds", json!(options.auto().map(|_| folds))),
        ("--fold-by", json!(fold_by)),
        ("--std-errors", json!(std_errors)),
        ("--cluster", json!(Some(cluster).filter(|it| !it.is_empty()))),
        ("--features", json!(features)),
        ("--exclude", json!(exclude)),
        ("--categorical", json!(categorical)),
        ("--no-intercept", json!(!intercept)),
        ("--missing", json!(missing)),
        ("--max-levels", json!(max_levels)),
        ("--hash-bits", json!(hash_bits)),
        ("--text", json!(text)),
        ("--solver", json!(solver)),
        ("--epochs", json!(epochs)),
        ("--tolerance", json!(tolerance)),
        ("--tolerance for --cache", json!(cache.as_ref().map(|_| cache_tolerance))),
        ("--batch-size", json!(batch_rows)),
        ("--learning-rate", json!(learning_rate)),
        ("--schedule", json!(schedule)),
        ("--decay", json!(decay)),
        ("--no-standardize", json!(!standardize)),
        ("--stop-gradient", json!(stop_gradient)),
        ("--stop-loss-change", json!(stop_loss_change)),
        ("--max-steps", json!(max_steps)),
        ("--seed", json!(seed)),
        ("--no-shuffle", json!(!shuffle)),
        ("--holdout", json!(holdout)),
        ("--patience", json!(patience)),
        ("--warm-start", json!(warm_start.is_some())),
        ("--update", json!(update.as_ref().map(|_| "no model"))),
        ("--discount", json!(update.as_ref().map(|_| discount))),
        ("--cache", json!(cache.is_some())),
        ("--table-version", json!(table_version)),
        ("--delimiter", json!(delimiter)),
        ("--decimal", json!(decimal)),
        ("--encoding", json!(encoding)),
        ("--quoting", json!(quoting)),
        ("--header-line", json!(header_line)),
        ("--null", json!(nulls)),
        ("--date-format", json!(date_format)),
    ];
    let set = all.into_iter().filter(|(_, value)| !value.is_null());
    set.map(|(flag, value)| (flag.to_owned(), value.to_string())).collect()
}
