//! Running one command through the library's public interface, and choosing the exit status.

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

use crate::{ErrorKind, Event, Model, Rejection, TrainOptions, Trained};
use args::{Cli, Command, ExportFormat};
use clap::{CommandFactory, Parser};
pub use flags::{evaluate_options, predict_options, train_options};
use indicatif::HumanCount;
use progress::Reporter;
use serde::Serialize;
pub use tables::summary as summary_text;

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
            &failure.json(),
            "",
        );
        failure.status
    });
    status as u8
}

fn run(cli: Cli, reporter: &mut Reporter) -> Result<Status, Failure> {
    let Cli { command, json, quiet } = cli;
    match command {
        Command::Train(args) => {
            let options = TrainOptions::try_from(*args)
                .map_err(|it| Failure::new(Status::Usage, it.to_owned()))?;
            return train(&options, json, quiet, reporter);
        }
        Command::Predict(args) => {
            if json && args.output == Path::new("-") {
                let problem = "--json and --output - would both write to standard output";
                return Err(Failure::new(Status::Usage, problem.to_owned()));
            }
            let model = Model::load(&args.model)?;
            let rows = model.predict(&args.into(), |event| reporter.event(event))?;
            reporter.note(&format!("rows predicted: {}", HumanCount(rows)));
            show(json, &serde_json::json!({ "rows": rows }), "")?;
        }
        Command::Evaluate(args) => {
            let model = Model::load(&args.model)?;
            let evaluation = model.evaluate(&args.into(), |event| reporter.event(event))?;
            reporter.clear();
            show(json, &evaluation, &tables::evaluation(&evaluation))?;
        }
        Command::Summary { model, levels } => {
            let model = Model::load(model)?;
            let summary = levels.map_or_else(|| Ok(model.summary()), |term| model.levels(&term))?;
            show(json, &summary, &tables::summary(&summary))?;
        }
        Command::Inspect(args) => {
            let inspection = crate::inspect(&args.into(), |event| reporter.event(event))?;
            show(json, &inspection, &tables::inspection(&inspection))?;
        }
        Command::Diff { old, new } => {
            let diff = Model::load(old)?.diff(&Model::load(new)?);
            diff.warnings.iter().for_each(|it| reporter.event(Event::Warning(it.clone())));
            show(json, &diff, &tables::diff(&diff))?;
        }
        Command::History { folder } => {
            let history = crate::history(folder)?;
            show(json, &history, &tables::history(&history))?;
        }
        Command::Publish { file, model, history } => {
            crate::publish(&file, &model, history.as_deref(), |event| reporter.event(event))?;
            reporter.note(&format!("published {} as {}", file.display(), model.display()));
            show(json, &serde_json::json!({ "model": model.to_string_lossy() }), "")?;
        }
        Command::Export { model, format: ExportFormat::Sql, output } => {
            let model = Model::load(model)?;
            if output == Path::new("-") {
                let sql = model.to_sql()?;
                show(json, &serde_json::json!({ "sql": sql }), &format!("{sql}\n"))?;
            } else {
                model.save_sql(&output)?;
                show(json, &serde_json::json!({ "output": output.to_string_lossy() }), "")?;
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
    Some(match report.rejected? {
        Rejection::NotConverged => format!(
            "the fit did not converge in {} epochs{outcome}; give --epochs to allow more, or to accept such a fit",
            report.epochs,
        ),
        Rejection::TooFewRows => format!(
            "there are too few validation rows to judge the model on ({} of {}){outcome}; give a lower --min-validation-rows to accept so few",
            HumanCount(report.rows_held_out),
            HumanCount(report.min_validation_rows),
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
