//! The library's errors as the exceptions of `streamfit._errors`.

use pyo3::prelude::*;
use streamfit::{Error, ErrorKind};

fn exception(class: &str, message: String, error: Option<&Error>) -> PyErr {
    Python::attach(|py| {
        let made = || {
            let exception = py.import("streamfit._errors")?.getattr(class)?.call1((message,))?;
            if let Some(error) = error {
                exception.setattr("path", error.path().map(|path| path.as_os_str()))?;
                exception.setattr("row", error.row())?;
                exception.setattr("line", error.line())?;
                exception.setattr("column", error.column())?;
            }
            PyResult::Ok(PyErr::from_value(exception))
        };
        made().unwrap_or_else(|other| other)
    })
}

pub fn raised(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Options => "OptionsError",
        ErrorKind::Io => "FileError",
        ErrorKind::Data => "DataError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::Diverged => "DivergedError",
        ErrorKind::Model => "ModelError",
        ErrorKind::Locked => "LockedError",
        ErrorKind::Stopped => "StoppedError",
        _ => "Error",
    };
    exception(class, error.to_string(), Some(&error))
}

pub fn bad_options(problem: String) -> PyErr {
    exception("OptionsError", problem, None)
}

pub fn bad_stream(name: &str, problem: impl ToString) -> PyErr {
    exception("DataError", format!("{name}: cannot read it: {}", problem.to_string()), None)
}
