//! Stubs for a build without the `delta` feature, which refuses every Delta table.

use super::snapshot::{Location, Pin, Snapshot};
use crate::error::{Error, ErrorKind, Result};

fn absent() -> Error {
    Error::new(ErrorKind::Options, "this is a Delta table, and this build lacks the delta feature")
}

pub fn read(_: &Location, _: Option<Pin>) -> Result<Snapshot> {
    Err(absent())
}

pub fn compacting_commits(_: &Location, _: i64, _: i64) -> Result<Vec<(i64, i64)>> {
    Err(absent())
}
