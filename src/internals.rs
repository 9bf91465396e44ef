//! Items for this project's command, benchmarks and Python package. They may change in any release.

use std::sync::Arc;

#[cfg(feature = "cli")]
pub use crate::cli::{
    diff_text, evaluate_options, export_options, main, predict_options, rejection, summary_text,
    train_options,
};
pub use crate::design::kernels::Kernels;
pub use crate::design::{Batch, Dense, Tile, Values};
use crate::error::Result;
use crate::event::Event;
pub use crate::jobs::cluster::{Ask, Asking, answer, merge, train as train_on_cluster};
use crate::jobs::evaluate::Evaluation;
pub use crate::jobs::train::train_with as train;
use crate::model::Model;
use crate::source::Host;
pub use crate::source::{Frame, compare_decoders};
use crate::spec::{EvaluateOptions, PredictOptions, TrainOptions};

/// Tables in memory. Each is the input that has its name.
pub type Frames = Vec<Arc<Frame>>;

/// Returns whether a later run must be able to tell if its inputs are the same.
pub fn outlives_its_run(options: &TrainOptions) -> bool {
    options.cache.is_some() || options.checkpoint_in_use().is_some()
}

/// Works like [`Model::evaluate`], for inputs that may be `frames`.
pub fn evaluate(
    model: &Model,
    options: &EvaluateOptions,
    frames: Frames,
    mut on_event: impl FnMut(Event),
) -> Result<Evaluation> {
    model.evaluate_with(options, Host { frames, ..Host::default() }, &mut on_event)
}

/// Returns the predictions in place of writing them, or if `is_linear` their links. NaN stands for null.
pub fn predictions(
    model: &Model,
    options: &PredictOptions,
    is_linear: bool,
    frames: Frames,
    mut on_event: impl FnMut(Event),
) -> Result<Vec<f64>> {
    model.predictions(options, is_linear, Host { frames, ..Host::default() }, &mut on_event)
}

/// Returns the labels of a multinomial's classes as JSON, in the type that `predict` gives them.
pub fn classes(model: &Model) -> String {
    let is_text = model.0.label_type() == crate::model::LabelType::Text;
    let label = |name: &String| {
        serde_json::from_str(name).ok().filter(|_| !is_text).unwrap_or_else(|| name.as_str().into())
    };
    serde_json::Value::from_iter(
        model.0.classes().iter().map::<serde_json::Value, _>(|it| label(&it.name)),
    )
    .to_string()
}

/// Returns the text that the model's file would hold.
pub fn model_text(model: &Model) -> Result<String> {
    crate::store::model_text(&model.0)
}

/// Reads a model from the text of its file.
pub fn parse_model(text: &str) -> Result<Model> {
    crate::store::parse_model(text.as_bytes()).map(Model)
}

/// Returns the model with only the features that use `column`, if any do. It is fit for nothing but scoring.
pub fn of_column(model: &Model, column: &str) -> Option<Model> {
    let uses = |&at: &usize| {
        model.0.features[at]
            .variables
            .iter()
            .flat_map(|it| it.value.columns())
            .any(|it| it == column)
    };
    let kept = Vec::from_iter((0..model.0.features.len()).filter(uses));
    (!kept.is_empty()).then(|| Model(model.0.with_only(&kept)))
}
