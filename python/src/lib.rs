//! `streamfit._native`. The Python package is the public face of all this.

mod data;
mod errors;
mod job;
mod row;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use data::{DATA, Data, VALIDATION};
use errors::{bad_options, raised};
use job::Job;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;
use streamfit::internals::{self, Frames};
use streamfit::{TrainOptions, Trained};

#[pyclass(frozen)]
struct Model(streamfit::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        py.detach(|| streamfit::Model::load(path)).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn parse(text: &str) -> PyResult<Self> {
        internals::parse_model(text).map(Self).map_err(raised)
    }

    fn text(&self) -> PyResult<String> {
        internals::model_text(&self.0).map_err(raised)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(raised)
    }

    /// Returns the summary as JSON, and as text. With `levels`, its coefficients are that shrunk term's.
    fn summary(&self, levels: Option<&str>) -> PyResult<(String, String)> {
        let summary = levels
            .map_or_else(|| Ok(self.0.summary()), |term| self.0.levels(term))
            .map_err(raised)?;
        Ok((serde_json::json!(summary).to_string(), internals::summary_text(&summary)))
    }

    /// Returns the labels of the classes as JSON.
    fn classes(&self) -> String {
        internals::classes(&self.0)
    }

    fn covariance(&self) -> PyResult<Vec<Vec<f64>>> {
        self.0.covariance().map_err(raised)
    }

    fn scorer(&self, py: Python, is_rate: bool) -> PyResult<row::Scorer> {
        let scorer = if is_rate { self.0.rate_scorer() } else { self.0.scorer() };
        Ok(row::Scorer::new(py, scorer.map_err(raised)?))
    }

    fn export(&self, py: Python, path: PathBuf, flags: Vec<String>) -> PyResult<()> {
        let options = internals::export_options(&flags).map_err(bad_options)?;
        py.detach(|| self.0.export(path, &options)).map_err(raised)
    }

    /// Returns the rating table as JSON.
    fn table(&self) -> PyResult<String> {
        Ok(serde_json::json!(self.0.table().map_err(raised)?).to_string())
    }

    /// Returns the diff as JSON, and as text.
    fn diff(&self, new: &Self) -> (String, String) {
        let diff = self.0.diff(&new.0);
        (serde_json::json!(diff).to_string(), internals::diff_text(&diff))
    }

    fn of_column(&self, column: &str) -> Option<Self> {
        internals::of_column(&self.0, column).map(Self)
    }

    /// Returns the predictions as doubles, in the machine's byte order.
    fn predict<'py>(
        &self,
        data: Data,
        flags: Vec<String>,
        is_linear: bool,
        tell: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let mut options = internals::predict_options(DATA, &flags).map_err(bad_options)?;
        let mut frames = Frames::new();
        options.inputs = data.inputs(DATA, false, &mut frames, &options.resources)?;
        let all = Job::new(&tell).run(|link| {
            internals::predictions(&self.0, &options, is_linear, frames, |it| {
                link.tell_or_unwind(it)
            })
        })?;
        PyByteArray::new_with(tell.py(), 8 * all.len(), |bytes| {
            bytes.as_chunks_mut().0.iter_mut().zip(all).for_each(|(to, it)| *to = it.to_ne_bytes());
            Ok(())
        })
    }

    /// Returns the evaluation as JSON.
    fn evaluate(&self, data: Data, flags: Vec<String>, tell: Bound<PyAny>) -> PyResult<String> {
        let mut options = internals::evaluate_options(DATA, &flags).map_err(bad_options)?;
        let mut frames = Frames::new();
        options.inputs = data.inputs(DATA, false, &mut frames, &options.resources)?;
        let evaluation = Job::new(&tell).run(|link| {
            internals::evaluate(&self.0, &options, frames, |it| link.tell_or_unwind(it))
        })?;
        Ok(serde_json::json!(evaluation).to_string())
    }
}

/// The model, the report as JSON, and why the model was rejected, if it was.
type Outcome = (Model, String, Option<String>);

fn outcome(trained: Trained) -> Outcome {
    let (report, rejection) =
        (serde_json::json!(trained.report).to_string(), internals::rejection(&trained));
    (Model(trained.model), report, rejection)
}

fn train_options(
    flags: &[String],
    model: Option<PathBuf>,
    validate: Option<Data>,
) -> PyResult<(TrainOptions, Frames)> {
    let mut frames = Frames::new();
    let mut options = internals::train_options(DATA, flags).map_err(bad_options)?;
    options.model = model;
    if let Some(data) = validate {
        let is_identified = internals::outlives_its_run(&options);
        options.validate =
            data.inputs(VALIDATION, is_identified, &mut frames, &options.resources)?;
    }
    Ok((options, frames))
}

#[pyfunction]
fn train(
    data: Data,
    flags: Vec<String>,
    model: Option<PathBuf>,
    validate: Option<Data>,
    tell: Bound<PyAny>,
) -> PyResult<Outcome> {
    let (mut options, mut frames) = train_options(&flags, model, validate)?;
    let is_identified = internals::outlives_its_run(&options);
    options.inputs = data.inputs(DATA, is_identified, &mut frames, &options.resources)?;
    let job = Job::new(&tell);
    options.checkpoints.stop = job.stop.clone();
    job.run(|link| internals::train(&options, frames, |it| link.tell(it))).map(outcome)
}

/// Trains on a cluster. `ask` takes a question and the columns, and returns the merged answer.
#[pyfunction]
fn train_on_cluster(
    sample: Bound<PyAny>,
    flags: Vec<String>,
    model: Option<PathBuf>,
    validate: Option<Data>,
    tell: Bound<PyAny>,
    ask: Bound<PyAny>,
) -> PyResult<Outcome> {
    let (mut options, frames) = train_options(&flags, model, validate)?;
    let sample = data::frame(&sample, DATA, |_| Ok(()))?;
    let job = Job { ask: Some(&ask), ..Job::new(&tell) };
    options.checkpoints.stop = job.stop.clone();

    let trained = job.run(|link| {
        let asker = link.clone();
        let ask = Arc::new(move |asking| asker.ask(asking));
        internals::train_on_cluster(options, frames, sample, ask, &mut |it| link.tell(it))
    });
    trained.map(outcome)
}

#[pyfunction]
fn answer(question: &[u8], name: &str, batches: Bound<PyAny>) -> PyResult<Vec<u8>> {
    let reader = data::reader(&batches)?;
    batches.py().detach(|| internals::answer(question, name, reader)).map_err(raised)
}

#[pyfunction]
fn merge(answers: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
    internals::merge(&Vec::from_iter(answers.iter().map(|it| &**it))).map_err(raised)
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| internals::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::row::Scorer;
    #[pymodule_export]
    use super::{Model, answer, main, merge, train, train_on_cluster};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
