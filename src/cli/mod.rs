//! Running one command, and choosing the exit status.

mod args;
mod config;
mod flags;
mod process;
mod progress;
mod tables;

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::error::Count;
use crate::jobs::history::publish_at;
use crate::store::{Store, export, read_model};
use crate::{
    ErrorKind, EvaluateOptions, Event, ExportFormat, ExportOptions, Finding, History,
    InspectOptions, PredictOptions, Rejection, Resources, TrainOptions, Trained, Warning,
};
use args::{Cli, Command};
use clap::{CommandFactory, Parser};
pub use flags::{evaluate_options, export_options, predict_options, train_options};
use progress::Reporter;
use serde::Serialize;
pub use tables::{diff as diff_text, summary as summary_text};

/// A message lists this many findings.
const MOST_FINDINGS: usize = 10;

#[derive(Clone, Copy)]
enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Rejected = 3,
    Locked = 4,
    Stopped = 75,
}

struct Failure {
    status: Status,
    message: String,
    /// The library's error, which knows the file, the row and the column.
    cause: Option<crate::Error>,
}

impl Failure {
    fn new(status: Status, message: String) -> Self {
        Self { status, message, cause: None }
    }

    fn json(&self) -> serde_json::Value {
        let kind = self.cause.as_ref().map_or(ErrorKind::Internal, crate::Error::kind);
        let mut fields = serde_json::json!({ "kind": format!("{kind:?}").to_lowercase(), "message": self.message });
        if let Some(cause) = &self.cause {
            let path = cause.path().map(|it| it.to_string_lossy().into());
            let places = [
                ("path", path),
                ("row", cause.row().map(Into::into)),
                ("line", cause.line().map(Into::into)),
                ("column", cause.column().map(Into::into)),
            ];
            places
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?)))
                .for_each(|(key, value)| fields[key] = value);
        }
        serde_json::json!({ "error": fields })
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Options => Status::Usage,
            ErrorKind::Locked => Status::Locked,
            _ => Status::Failed,
        };
        Self { status, message: error.to_string(), cause: Some(error) }
    }
}

/// Runs the command, and returns its exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let cli = Cli::parse_from(config::arguments(arguments).unwrap_or_else(|problem| {
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{problem}\n")).exit()
    }));
    process::set_up();
    let (mut reporter, json) = (Reporter::new(cli.quiet), cli.json);
    let outcome = catch_unwind(AssertUnwindSafe(|| run(cli, &mut reporter))).unwrap_or_else(|_| {
        let problem = "internal error; please report it, with the output under RUST_BACKTRACE=1";
        Err(Failure::new(Status::Failed, problem.to_owned()))
    });
    reporter.clear();
    let status = outcome.unwrap_or_else(|failure| {
        reporter.line(&format!("error: {}", failure.message));
        // The message has been given, even if standard output is what failed.
        let _ = show(
            json && matches!(failure.status, Status::Failed | Status::Locked),
            &reporter.with(failure.json()),
            "",
        );
        failure.status
    });
    status as u8
}

fn run(cli: Cli, reporter: &mut Reporter) -> Result<Status, Failure> {
    let Cli { command, json, quiet, s3_instance_credentials } = cli;
    let store = Store::new(s3_instance_credentials, &Resources::default());
    let load_for = |resources: &Resources, path: &Path| {
        read_model(&Store::new(s3_instance_credentials, resources).at(path))
    };
    let load = |path: &Path| load_for(&Resources::default(), path);
    match command {
        Command::Train(args) => {
            let mut options = TrainOptions::try_from(*args)
                .map_err(|it| Failure::new(Status::Usage, it.to_owned()))?;
            options.input.s3_instance_credentials = s3_instance_credentials;
            return train(&options, json, quiet, reporter);
        }
        Command::Predict(args) => {
            if json && args.output == Path::new("-") {
                return Err(two_outputs());
            }
            let (path, mut options) = (args.model.clone(), PredictOptions::from(args));
            options.input.s3_instance_credentials = s3_instance_credentials;
            let model = load_for(&options.resources, &path)?;
            let rows = model.predict(&options, |event| reporter.event(event))?;
            reporter.note(&format!("rows predicted: {}", Count(rows)));
            show(json, &reporter.with(serde_json::json!({ "rows": rows })), "")?;
        }
        Command::Evaluate(args) => {
            let (path, mut options) = (args.model.clone(), EvaluateOptions::from(args));
            options.input.s3_instance_credentials = s3_instance_credentials;
            let model = load_for(&options.resources, &path)?;
            let evaluation = model.evaluate(&options, |event| reporter.event(event))?;
            reporter.clear();
            show(json, &reporter.with(&evaluation), &tables::evaluation(&evaluation))?;
        }
        Command::Summary { model, levels, group } => {
            let model = load(&model)?;
            let summary = match (levels, group) {
                (Some(term), _) => model.levels(&term)?,
                (_, Some(value)) => model.group(&value)?,
                _ => model.summary(),
            };
            show(json, &reporter.with(&summary), &tables::summary(&summary))?;
        }
        Command::Inspect(args) => {
            let mut options = InspectOptions::from(args);
            options.input.s3_instance_credentials = s3_instance_credentials;
            let inspection = crate::inspect(&options, |event| reporter.event(event))?;
            show(json, &reporter.with(&inspection), &tables::inspection(&inspection))?;
        }
        Command::Diff { old, new } => {
            let diff = load(&old)?.diff(&load(&new)?);
            diff.warnings.iter().for_each(|it| reporter.event(Event::Warning(it.clone())));
            show(json, &diff, &tables::diff(&diff))?;
        }
        Command::History { folder } => {
            let history = History::at(store.at(folder))?;
            show(json, &reporter.with(&history), &tables::history(&history))?;
        }
        Command::Publish { file, model, history } => {
            publish_at(
                &store.at(&file),
                &store.at(&model),
                history.map(|it| store.at(it)),
                &mut |event| reporter.event(event),
            )?;
            reporter.note(&format!("published {} as {}", file.display(), model.display()));
            show(
                json,
                &reporter.with(serde_json::json!({ "model": model.to_string_lossy() })),
                "",
            )?;
        }
        Command::Export(args) => {
            let (model, output, options) =
                (load(&args.model)?, &args.output, ExportOptions::from(&args));
            if output == Path::new("-") {
                print_export(&model.exported(&options)?, options.format, json, reporter)?;
            } else {
                export(&model, &store.at(output), &options)?;
                show(
                    json,
                    &reporter.with(serde_json::json!({ "output": output.to_string_lossy() })),
                    "",
                )?;
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "streamfit", &mut script);
            print(&script)?;
        }
    }
    Ok(Status::Done)
}

fn print_export(
    bytes: &[u8],
    format: ExportFormat,
    json: bool,
    reporter: &Reporter,
) -> Result<(), Failure> {
    match format {
        _ if !json => print(bytes),
        ExportFormat::Sql => {
            let sql = String::from_utf8_lossy(bytes);
            show(json, &reporter.with(serde_json::json!({ "sql": sql.trim_end() })), "")
        }
        _ => Err(two_outputs()),
    }
}

fn two_outputs() -> Failure {
    Failure::new(
        Status::Usage,
        "--json and --output - would both write to standard output".to_owned(),
    )
}

fn train(
    options: &TrainOptions,
    json: bool,
    quiet: bool,
    reporter: &mut Reporter,
) -> Result<Status, Failure> {
    if options.checkpoints.enabled {
        process::stop_on_signals(&options.checkpoints.stop).map_err(|error| {
            Failure::new(Status::Failed, format!("cannot handle signals: {error}"))
        })?;
    }
    let outcome = crate::train(options, |event| reporter.event(event));
    reporter.clear();
    let (report, text) = match &outcome {
        Ok(trained) if !quiet => (Some(&trained.report), tables::training(trained)),
        Ok(trained) => (Some(&trained.report), String::new()),
        Err(error) => (error.report(), String::new()),
    };
    // The model or the checkpoint is in place by now, and a status of 1 would imply that it is not.
    if let Some(Err(Failure { message: problem, .. })) =
        report.map(|report| show(json, report, &text))
    {
        reporter.line(&format!("warning: {problem}"));
    }
    match outcome {
        Err(error) if error.kind() == ErrorKind::Stopped => {
            reporter.note(&error.to_string());
            Ok(Status::Stopped)
        }
        Err(error) => Err(error.into()),
        Ok(trained) => rejection(&trained)
            .map_or(Ok(Status::Done), |it| Err(Failure::new(Status::Rejected, it))),
    }
}

/// Returns why the model was not published, if it was not.
pub fn rejection(Trained { report, saved_at, .. }: &Trained) -> Option<String> {
    let outcome = saved_at.as_ref().map_or(String::new(), |path| {
        format!(", so it is at {} and any previous model is untouched", path.display())
    });
    let findings =
        report.findings.iter().take(MOST_FINDINGS).map(|it| format!("\n  {}", it.message));
    let findings = String::from_iter(findings)
        + if report.findings.len() > MOST_FINDINGS {
            "\n  and more, which --json lists"
        } else {
            ""
        };
    Some(match report.rejected? {
        Rejection::NotConverged => format!(
            "the fit did not converge in {} epochs{outcome}; give --epochs to allow more, or to accept such a fit",
            report.epochs,
        ),
        Rejection::TooFewRows => format!(
            "there are too few validation rows to judge the model on ({}, where {} are needed){outcome}; give a lower --min-validation-rows, by default a tenth of the live model's, to accept so few{findings}",
            Count(report.rows_held_out),
            Count(report.min_validation_rows),
        ),
        Rejection::DataChanged => format!(
            "the new model's data looks as if it has had an accident{outcome}; {}{findings}",
            Finding::ADVICE
        ),
        Rejection::LossTooHigh => format!(
            "the new model's validation loss of {} is above --max-loss{outcome}; raise that to accept it",
            tables::number(report.validation_loss?),
        ),
        Rejection::LossIncreased => format!(
            "the new model's validation loss of {} is too far above the existing one's {} for --max-loss-increase{outcome}; to accept it all the same, use streamfit publish",
            tables::number(report.validation_loss?),
            tables::number(report.previous_validation_loss?),
        ),
    })
}

/// A result, as JSON with the warnings beside its own fields.
#[derive(Serialize)]
struct Warned<'a, T> {
    #[serde(flatten)]
    result: T,
    warnings: &'a [Warning],
}

impl Reporter {
    fn with<T>(&self, result: T) -> Warned<'_, T> {
        Warned { result, warnings: &self.warnings }
    }
}

fn show(json: bool, result: &impl Serialize, text: &str) -> Result<(), Failure> {
    if !json {
        return print(text.as_bytes());
    }
    let json =
        serde_json::to_string(result).map_err(|it| Failure::new(Status::Failed, it.to_string()))?;
    print(format!("{json}\n").as_bytes())
}

fn print(bytes: &[u8]) -> Result<(), Failure> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(Status::Failed, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
