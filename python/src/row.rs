//! Scoring one row, which comes as a mapping.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString};
use streamfit::{RowScorer, Value};

use crate::errors::raised;

/// A list may hold lists this deep, which is one more than a model can use.
const MOST_DEPTH: usize = 2;

#[pyclass(frozen)]
pub struct Scorer {
    scorer: RowScorer,
    keys: Vec<Py<PyString>>,
}

/// Returns a function of `streamfit._row`, which deals with all that is not a plain value.
fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE
        .get_or_try_init(py, || py.import("streamfit._row").map(Bound::unbind))?
        .bind(py)
        .getattr(name)
}

fn value(given: &Bound<PyAny>, column: &Py<PyString>, depth: usize) -> PyResult<Value<'static>> {
    Ok(if let Ok(number) = given.cast::<PyFloat>() {
        Value::Float(number.value())
    } else if let Ok(truth) = given.cast::<PyBool>() {
        Value::Boolean(truth.is_true())
    } else if given.is_instance_of::<PyInt>() {
        given
            .extract::<i64>()
            .map(i128::from)
            .or_else(|_| given.extract())
            .map_or(Value::Float(f64::INFINITY), Value::Integer)
    } else if let Ok(text) = given.cast::<PyString>() {
        Value::Text(text.to_str()?.to_owned().into())
    } else if given.is_none() {
        Value::Null
    } else if let Ok(items) = given.cast::<PyList>() {
        Value::List(
            items
                .iter()
                .filter(|_| depth < MOST_DEPTH)
                .map(|it| value(&it, column, depth + 1))
                .collect::<PyResult<_>>()?,
        )
    } else {
        let (kind, plain): (String, Bound<PyAny>) =
            helper(given.py(), "plain")?.call1((given, column))?.extract()?;
        match &*kind {
            "date" => Value::Date(plain.extract()?),
            "wall" => Value::WallTime(plain.extract()?),
            "instant" => Value::Instant(plain.extract()?),
            _ => value(&plain, column, depth)?,
        }
    })
}

impl Scorer {
    pub fn new(py: Python, scorer: RowScorer) -> Self {
        Self {
            keys: scorer.columns().iter().map(|it| PyString::intern(py, it).unbind()).collect(),
            scorer,
        }
    }

    fn values(&self, row: &Bound<PyAny>) -> PyResult<Vec<Value<'static>>> {
        let mut all = Vec::with_capacity(self.keys.len());
        for key in &self.keys {
            let given = match row.get_item(key) {
                Err(error) if error.is_instance_of::<PyKeyError>(row.py()) => {
                    helper(row.py(), "field")?.call1((row, key))
                }
                found => found,
            };
            all.push(value(&given?, key, 0)?);
        }
        Ok(all)
    }
}

#[pymethods]
impl Scorer {
    fn predict(&self, row: &Bound<PyAny>) -> PyResult<f64> {
        Ok(self.scorer.predict(&self.values(row)?).map_err(raised)?.unwrap_or(f64::NAN))
    }

    fn probabilities(&self, row: &Bound<PyAny>) -> PyResult<Option<Vec<f64>>> {
        self.scorer.probabilities(&self.values(row)?).map_err(raised)
    }
}
