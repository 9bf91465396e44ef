//! Paths, and objects with the Arrow stream interface, as inputs.

use std::path::PathBuf;

use arrow::array::RecordBatchReader;
use arrow::ffi_stream::RecordBatchStreamReader;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use streamfit::Resources;
use streamfit::internals::{Frame, Frames};

use crate::errors::{bad_stream, raised};

/// The name that messages give to rows that are in no file.
pub const DATA: &str = "<data>";
pub const VALIDATION: &str = "<validate>";

#[derive(FromPyObject)]
pub enum Data<'py> {
    Paths(Vec<PathBuf>),
    /// An Arrow stream, and whether its batches are in memory already, so that holding them costs
    /// nothing.
    Stream(Bound<'py, PyAny>, bool),
}

impl Data<'_> {
    /// Returns the inputs' names. A stream is read into a frame, which is added to `frames`.
    pub fn inputs(
        self,
        name: &str,
        is_identified: bool,
        frames: &mut Frames,
        resources: &Resources,
    ) -> PyResult<Vec<PathBuf>> {
        let (stream, is_resident) = match self {
            Self::Paths(paths) => return Ok(paths),
            Self::Stream(stream, is_resident) => (stream, is_resident),
        };
        let prepare = |frame: &mut Frame| {
            if is_identified {
                frame.identify();
            }
            if is_resident { Ok(()) } else { frame.spill(resources) }
        };
        frames.push(frame(&stream, name, prepare)?.into());
        Ok(vec![name.into()])
    }
}

pub fn reader(stream: &Bound<PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = stream.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`, which a consumer may move out.
    unsafe { RecordBatchStreamReader::from_raw(pointer.as_ptr().cast()) }
        .map_err(|it| bad_stream(DATA, it))
}

/// Reads a stream into a frame. It is read on the calling thread, as some producers need.
pub fn frame(
    stream: &Bound<PyAny>,
    name: &str,
    prepare: impl FnOnce(&mut Frame) -> streamfit::Result<()>,
) -> PyResult<Frame> {
    let (py, mut batches) = (stream.py(), reader(stream)?);
    let mut frame = Frame::new(name, batches.schema());
    prepare(&mut frame).map_err(raised)?;
    while let Some(pushed) = py.detach(|| Some(batches.next()?.map(|batch| frame.push(batch)))) {
        py.check_signals()?;
        match pushed {
            // A producer written in Python hands on any exception as text.
            Err(error) if error.to_string().contains("KeyboardInterrupt") => {
                return Err(pyo3::exceptions::PyKeyboardInterrupt::new_err(()));
            }
            pushed => pushed.map_err(|error| bad_stream(name, error))?.map_err(raised)?,
        }
    }
    Ok(frame)
}
