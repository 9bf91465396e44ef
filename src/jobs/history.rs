//! The history of a model's runs, and making one of their models the live one.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::train::Trained;
use crate::error::{Error, Result};
use crate::event::{Event, Observer};
use crate::spec::TrainSpec;
use crate::store::{
    HistoryDir, Lock, Run, check_replacing, keep_later_model, parse_model, read_bytes, write_text,
};

/// The outcome of [`history`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct History {
    /// The runs, oldest first.
    pub runs: Vec<Run>,
}

/// Lists the runs that [`TrainOptions::history`](crate::TrainOptions::history) has kept in `folder`.
pub fn history(folder: impl AsRef<Path>) -> Result<History> {
    HistoryDir(folder.as_ref()).runs().map(|runs| History { runs })
}

/// Makes the model in `file` the live one at `model`, byte for byte and under that path's lock. It is a roll-back,
/// or an override of the gate. With a `history`, it is recorded there.
pub fn publish(
    file: &Path,
    model: &Path,
    history: Option<&Path>,
    mut on_event: impl FnMut(Event),
) -> Result<()> {
    let bytes = read_bytes(file)?;
    let validation_loss =
        parse_model(&bytes).map_err(|it| it.in_file(file))?.training.validation_loss;
    let (_lock, history) = (Lock::take(model)?, history.map(HistoryDir));
    check_replacing(model, "json", &["{"])?;
    history.iter().try_for_each(HistoryDir::claim)?;
    if let Some(copy) = keep_later_model(model)? {
        on_event(Event::Warning(format!(
            "replacing a later release's model, which is kept as {}",
            copy.display()
        )));
    }
    write_text(model, &bytes)?;
    let options = [("publish".to_owned(), json!(file.to_string_lossy()))].into_iter().collect();
    let run = Run { published: true, validation_loss, options, ..Run::default() };
    if let Some(Err(error)) =
        history.map(|it| it.add(run, Some(|path: &Path| write_text(path, &bytes))))
    {
        on_event(unrecorded(&error));
    }
    Ok(())
}

/// Returns the warning for a run that could not be recorded. An error would imply that the model is not in place.
fn unrecorded(error: &Error) -> Event {
    Event::Warning(format!("the history is incomplete: {error}"))
}

/// Records a training run that covered these `files`, however it ended.
pub(super) fn record(
    spec: &TrainSpec,
    files: Vec<String>,
    outcome: &Result<Trained>,
    observer: Observer,
) {
    let Some((folder, most)) = &spec.outputs.history else { return };
    let (trained, filters) = (outcome.as_ref().ok(), &spec.input.filters.written);
    let report = outcome.as_ref().map_or_else(Error::report, |it| Some(&it.report));
    let settings = spec
        .settings
        .iter()
        .map(|(flag, value)| (flag.as_str(), serde_json::from_str(value).unwrap_or(json!(value))));
    let others = [
        ("--where", json!(filters.keep)),
        ("--validate-where", json!(filters.validate)),
        ("--validate", json!(Some(names(&spec.validate)).filter(|it| !it.is_empty()))),
        ("--max-loss-increase", json!(spec.max_loss_increase)),
        ("--max-loss", json!(spec.max_loss)),
        ("--min-validation-rows", json!(spec.min_validation_rows)),
    ];
    let options = settings.chain(others).filter(|it: &(_, Value)| !it.1.is_null());
    let run = Run {
        published: trained.is_some_and(|it| it.saved_at.is_some() && it.report.rejected.is_none()),
        validation_loss: report.and_then(|it| it.validation_loss),
        options: options.map(|(flag, value)| (flag.to_owned(), value)).collect(),
        inputs: if files.is_empty() { names(&spec.inputs) } else { files },
        report: report.map(|it| json!(it)),
        error: outcome.as_ref().err().map(Error::to_string),
        ..Run::default()
    };
    let (history, save) = (HistoryDir(folder), trained.map(|it| |path: &Path| it.model.save(path)));
    if let Err(error) = history.add(run, save).and_then(|()| history.prune(*most)) {
        observer(unrecorded(&error));
    }
}

fn names(paths: &[std::path::PathBuf]) -> Vec<String> {
    paths.iter().map(|it| it.display().to_string()).collect()
}
