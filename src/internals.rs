//! For this project's command, benchmarks and Python package. It may change in any release.

use crate::error::Result;
use crate::event::Event;
use crate::model::Model;
use crate::spec::{InputOptions, PredictOptions, TrainOptions};

pub use crate::cli::{
    evaluate_options, main, predict_options, rejection, summary_text, train_options,
};
pub use crate::design::kernels::Kernels;
pub use crate::design::{Batch, Dense, Tile, Values};
pub use crate::jobs::cluster::{Ask, Asking, answer, merge, train as train_on_cluster};
pub use crate::source::Frame;

/// Makes `frame` the input that has its name.
pub fn add_frame(options: &mut InputOptions, frame: Frame) {
    options.frames.push(frame.into());
}

/// Whether a later run must be able to tell if its inputs are the same.
pub fn outlives_its_run(options: &TrainOptions) -> bool {
    options.cache.is_some() || options.checkpoint_path().is_some()
}

/// In place of writing them. NaN stands for null.
pub fn predictions(
    model: &Model,
    options: &PredictOptions,
    mut on_event: impl FnMut(Event),
) -> Result<Vec<f64>> {
    model.predictions(options, &mut on_event)
}

/// What its file would hold.
pub fn model_text(model: &Model) -> Result<String> {
    crate::store::model_text(&model.0)
}

/// The other way.
pub fn parse_model(text: &str) -> Result<Model> {
    crate::store::parse_model(text.as_bytes()).map(Model)
}
