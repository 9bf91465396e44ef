//! Parsing command-line flags into options for the Python package, which has the same options.

use crate::{
    EvaluateOptions, ExportOptions, InputOptions, PredictOptions, Resources, TrainOptions,
};
use clap::{CommandFactory, FromArgMatches};

use super::args::{Cli, Command};

/// Parses the flags of `command`. A list comes as one flag per item, so that names may hold commas.
fn parse(command: &str, required: &[&str], input: &str, flags: &[String]) -> Result<Cli, String> {
    let cli =
        Cli::command().mut_subcommand(command, |it| it.mut_args(|arg| arg.value_delimiter(None)));
    let words = ["streamfit", command].into_iter().chain(required.iter().copied());
    let matches = cli
        .try_get_matches_from(words.chain(flags.iter().map(String::as_str)).chain(["--", input]));
    let parsed = matches.and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let text = error.to_string();
        let lines = text
            .lines()
            .map(str::trim)
            .take_while(|it| !it.starts_with("Usage:") && !it.starts_with("For more"));
        let lines = lines.filter(|it| !it.is_empty() && !it.contains("as a value, use"));
        Vec::from_iter(lines).join(" ").trim_start_matches("error: ").to_owned()
    })
}

/// Gives a job the one global flag that it reads. It turns off memory mapping too, as a library can't handle the SIGBUS
/// that is raised if a mapped file shrinks.
fn for_a_library(
    input: &mut InputOptions,
    resources: &mut Resources,
    s3_instance_credentials: bool,
) {
    (input.s3_instance_credentials, resources.map_files) = (s3_instance_credentials, false);
}

/// Parses the flags of `train` into options with one input and no model path.
pub fn train_options(input: &str, flags: &[String]) -> Result<TrainOptions, String> {
    let Cli { command: Command::Train(args), s3_instance_credentials, .. } =
        parse("train", &["--model=-"], input, flags)?
    else {
        unreachable!("it is named")
    };
    let mut options = TrainOptions::try_from(*args)?;
    options.model = None;
    for_a_library(&mut options.input, &mut options.resources, s3_instance_credentials);
    Ok(options)
}

/// Parses the flags of `predict` into options with one input.
pub fn predict_options(input: &str, flags: &[String]) -> Result<PredictOptions, String> {
    let Cli { command: Command::Predict(args), s3_instance_credentials, .. } =
        parse("predict", &["--model=-", "--output=-"], input, flags)?
    else {
        unreachable!("it is named")
    };
    let mut options = PredictOptions::from(args);
    for_a_library(&mut options.input, &mut options.resources, s3_instance_credentials);
    Ok(options)
}

/// Parses the flags of `evaluate` into options with one input.
pub fn evaluate_options(input: &str, flags: &[String]) -> Result<EvaluateOptions, String> {
    let Cli { command: Command::Evaluate(args), s3_instance_credentials, .. } =
        parse("evaluate", &["--model=-"], input, flags)?
    else {
        unreachable!("it is named")
    };
    let mut options = EvaluateOptions::from(args);
    for_a_library(&mut options.input, &mut options.resources, s3_instance_credentials);
    Ok(options)
}

/// Parses the flags of `export`.
pub fn export_options(flags: &[String]) -> Result<ExportOptions, String> {
    let Command::Export(args) = parse("export", &["--output=-"], "-", flags)?.command else {
        unreachable!("it is named")
    };
    Ok((&args).into())
}
