//! The training job.

mod appraisal;
mod checkpoint;
mod explain;
mod follow;
mod gate;
mod inputs;
mod job;
mod open;
mod outcome;
mod publish;
mod run;
mod start;
mod tally;
mod update;
mod verdict;
mod vet;

pub use open::open_plainly;
pub use outcome::Trained;
pub use publish::commit_model;
pub use run::{host, run, train, train_with};
pub use tally::Remote;

use crate::encode::training_wants;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Backend, Data};
use crate::filter::Filters;
use crate::fit::Engine;
use crate::model::Model;
use crate::source::{Access, Host};
use crate::spec::{InputSpec, Machine, PROGRAM_BYTES, TrainSpec};
use crate::store::{Place, bytes_to_load, read_model};

/// Returns what the run asks of its inputs, under these filters.
fn access(spec: &TrainSpec, filters: Filters, host: &Host) -> Access {
    Access {
        wants: training_wants(&spec.columns, &filters),
        spec: InputSpec { filters, ..spec.input.clone() },
        machine: Machine::new(&spec.resources),
        host: host.clone(),
        pins: Vec::new(),
    }
}

/// Loads a model that the run needs, unless that would break its memory limit.
fn load(place: &Place, spec: &TrainSpec) -> Result<Model> {
    let wanted = bytes_to_load(place)? + PROGRAM_BYTES;
    if wanted > Machine::new(&spec.resources).memory_limit.max(2 * PROGRAM_BYTES) {
        let problem = format!(
            "reading it needs a --memory-limit of at least {}MiB",
            wanted.div_ceil(1 << 20)
        );
        return Err(Error::new(ErrorKind::Limit, problem).in_file(&place.path));
    }
    read_model(place)
}

/// Returns the engine for the one fit that `spec` has.
pub fn engine<'a>(
    spec: &'a TrainSpec,
    data: &'a Data,
    backend: &'a dyn Backend,
    host: &'a Host,
) -> Engine<'a> {
    let (fits, validates) = (std::slice::from_ref(&spec.fit), spec.validates());
    Engine {
        data,
        backend,
        fits,
        rules: spec.rules,
        order: spec.order,
        validates,
        update: None,
        stop: &host.stop,
    }
}
