//! `--config`: options from a TOML file, turned into the flags that the command line lacks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory};
use toml::{Table, Value};

use super::args::Cli;

/// Returns the command line, with the options from its `--config` file added if it names one.
pub fn arguments(mut arguments: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let matches =
        Cli::command().ignore_errors(true).try_get_matches_from(&arguments).unwrap_or_default();
    let mut strict = Cli::command();
    strict.build();
    let Some((given, train)) =
        matches.subcommand_matches("train").zip(strict.find_subcommand("train"))
    else {
        return Ok(arguments);
    };
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(arguments) };
    let (flags, inputs) =
        read(path, train, given).map_err(|problem| format!("{}: {problem}", path.display()))?;
    let after_train =
        arguments.iter().position(|it| it == "train").map_or(arguments.len(), |at| at + 1);
    arguments.splice(after_train..after_train, flags.into_iter().map(Into::into));
    if !inputs.is_empty() {
        let separator = (!arguments.contains(&"--".into())).then(|| "--".to_owned());
        arguments.extend(separator.into_iter().chain(inputs).map(Into::into));
    }
    Ok(arguments)
}

/// Reads the config file, and returns the flags and the inputs that it adds to the command line.
fn read(
    path: &Path,
    train: &Command,
    given: &ArgMatches,
) -> Result<(Vec<String>, Vec<String>), String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read it: {error}"))?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| error.to_string())?;
    let is_given =
        |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let clash = |a: &Arg, b: &Arg| train.get_arg_conflicts_with(a).contains(&b);

    let (mut flags, mut inputs) = (Vec::new(), Vec::new());
    for (key, value) in &table {
        let arg = find(train, key)?;
        let mut winners = train.get_arguments().filter(|other| is_given(other));
        if winners.any(|other| other == arg || clash(arg, other) || clash(other, arg)) {
            continue;
        }
        match (arg.get_long(), value) {
            (None, _) => inputs = texts(key, value)?,
            (Some(flag), _) if arg.get_action().takes_values() => {
                let added = Vec::from_iter(
                    texts(key, value)?.iter().map(|text| format!("--{flag}={text}")),
                );
                check(train, &added).map_err(|problem| format!("{key}: {problem}"))?;
                flags.extend(added);
            }
            (Some(flag), Value::Boolean(on)) => flags.extend(on.then(|| format!("--{flag}"))),
            (Some(_), _) => return Err(format!("{key} must be true or false")),
        }
    }
    Ok((flags, inputs))
}

/// Parses one option's flags by themselves, so that a bad value can be blamed on the config file.
fn check(train: &Command, flags: &[String]) -> Result<(), String> {
    let parsed = train.clone().no_binary_name(true).try_get_matches_from(flags);
    match parsed.err().filter(|error| error.kind() != ErrorKind::MissingRequiredArgument) {
        Some(error) => Err(error.to_string().trim_start_matches("error: ").trim_end().to_owned()),
        None => Ok(()),
    }
}

fn find<'a>(train: &'a Command, key: &str) -> Result<&'a Arg, String> {
    let wanted = key.replace('_', "-");
    let name = |arg: &'a Arg| arg.get_long().unwrap_or(arg.get_id().as_str());
    let likeness = |arg: &&'a Arg| strsim::normalized_damerau_levenshtein(name(arg), &wanted);
    let settable = train.get_arguments().filter(|arg| !matches!(name(arg), "config" | "help"));
    match settable.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(arg) if name(arg) == wanted => Ok(arg),
        Some(arg) if likeness(&arg) >= 0.5 => {
            Err(format!("there is no option {key:?}; did you mean {:?}?", name(arg)))
        }
        _ => Err(format!("there is no option {key:?}")),
    }
}

/// Returns a TOML value, or each item of a list, as it would be typed on the command line.
fn texts(key: &str, value: &Value) -> Result<Vec<String>, String> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        _ => Err(format!("{key} must be a string, a number or a list of those")),
    };
    match value {
        Value::Array(values) if values.is_empty() && key == "features" => {
            Err("features is empty".to_owned())
        }
        Value::Array(values) => values.iter().map(text).collect(),
        value => Ok(vec![text(value)?]),
    }
}
