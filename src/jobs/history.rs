//! The history of a model's runs, and making one of their models the live one.

use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::report::Notes;
use super::train::{Trained, commit_model};
use crate::error::{Error, Result};
use crate::event::{Event, Observer};

use crate::spec::{Resources, TrainSpec};
use crate::store::{
    HistoryDir, Lock, Place, Replacement, Run, Store, check_replacing, keep_later_model,
    parse_model, read_bytes, read_model, stage_model, write_text,
};
use crate::warning::WarningCode;

/// The outcome of [`history`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct History {
    /// The runs, oldest first.
    pub runs: Vec<Run>,
}

/// Lists the runs that [`TrainOptions::history`](crate::TrainOptions::history) has kept in `folder`.
pub fn history(folder: impl AsRef<Path>) -> Result<History> {
    History::at(Place::new(folder))
}

impl History {
    pub(crate) fn at(folder: Place) -> Result<Self> {
        HistoryDir(folder).runs().map(|runs| Self { runs })
    }
}

/// Makes the model in `file` the live one at `model`, byte for byte and under that path's lock. It is a roll-back,
/// or an override of the gate. With a `history`, it is recorded there.
pub fn publish(
    file: &Path,
    model: &Path,
    history: Option<&Path>,
    mut on_event: impl FnMut(Event),
) -> Result<()> {
    let store = Store::new(false, &Resources::default());
    publish_at(&store.at(file), &store.at(model), history.map(|it| store.at(it)), &mut on_event)
}

pub(crate) fn publish_at(
    file: &Place,
    model: &Place,
    history: Option<Place>,
    on_event: Observer,
) -> Result<()> {
    let bytes = read_bytes(file)?;
    let (response, validation_loss) = parse_model(&bytes)
        .map(|it| (it.response, it.training.validation_loss))
        .map_err(|it| it.in_file(&file.path))?;
    let (lock, history) = (Lock::take(model)?, history.map(HistoryDir));
    check_replacing(model, "json", &["{"])?;
    history.iter().try_for_each(HistoryDir::claim)?;
    keep_later_model(model)?.into_iter().for_each(|it| on_event(it.into()));
    if let Some(live) = read_model(model)
        .ok()
        .map(|it| it.0.response)
        .filter(|it| !it.predicts_same_quantity(&response))
    {
        on_event(
            WarningCode::ModelsDiffer
                .says(format!("replacing {} with {}", live.describe(), response.describe()))
                .into(),
        );
    }
    let mut copy = Replacement::new(model)?;
    copy.write_all(&bytes).map_err(|error| Error::io(&model.path, "write it", error))?;
    commit_model(copy, Some(&lock), on_event)?;
    // The run that made the model may be pruned before this record is.
    let is_source =
        |run: &Run| run.model.as_ref().is_some_and(|it| it.file_name() == file.path.file_name());
    let source = history.iter().flat_map(|it| it.skim(|run| Some(run).filter(is_source))).next();
    let Run { mut options, inputs, .. } = source.unwrap_or_default();
    options.insert("publish".to_owned(), json!(file.path.to_string_lossy()));
    let run = Run { published: true, validation_loss, options, inputs, ..Run::default() };
    if let Some(Err(error)) =
        history.map(|it| it.add(run, Some(|place: &Place| write_text(place, &bytes))))
    {
        on_event(unrecorded(&error));
    }
    Ok(())
}

/// Returns the warning for a run that could not be recorded. An error would imply that the model is not in place.
fn unrecorded(error: &Error) -> Event {
    WarningCode::NotWritten.says(format!("the history is incomplete: {error}")).into()
}

/// Records a training run however it ended, with any model that it made but could not publish.
pub(super) fn record(
    (spec, store): (&TrainSpec, &Store),
    notes: &Notes,
    outcome: &Result<Trained>,
    observer: Observer,
) {
    let Some((folder, most)) = &spec.outputs.history else { return };
    let (trained, filters) =
        (outcome.as_ref().ok(), notes.conditions.as_ref().unwrap_or(&spec.input.filters.written));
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
        ("--accept-data", json!(spec.accept_data.then_some(true))),
        ("--deny", json!(Some(&spec.warnings.deny).filter(|it| !it.is_empty()))),
    ];
    let options = settings.chain(others).filter(|it: &(_, Value)| !it.1.is_null());
    let run = Run {
        published: trained.is_some_and(|it| it.saved_at.is_some() && it.report.rejected.is_none()),
        validation_loss: report.and_then(|it| it.validation_loss),
        options: options.map(|(flag, value)| (flag.to_owned(), value)).collect(),
        inputs: if notes.files.is_empty() { names(&spec.inputs) } else { notes.files.clone() },
        report: report.map(|it| json!(it)),
        error: outcome.as_ref().err().map(Error::to_string),
        ..Run::default()
    };
    let model = trained.map(|it| &it.model).or(notes.unpublished.as_ref());
    let (history, save) = (
        HistoryDir(store.at(folder)),
        model.map(|it| |place: &Place| stage_model(&it.0, place)?.commit()),
    );
    if let Err(error) = history.add(run, save).and_then(|()| history.prune(*most)) {
        observer(unrecorded(&error));
    }
}

fn names(paths: &[std::path::PathBuf]) -> Vec<String> {
    paths.iter().map(|it| it.display().to_string()).collect()
}
