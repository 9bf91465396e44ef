//! The training job.

mod appraisal;
mod checkpoint;
mod explain;
mod gate;
mod inputs;
mod job;
mod open;
mod outcome;
mod publish;
mod start;
mod update;

pub use job::{run, train};
pub use open::open_plainly;
pub use outcome::Trained;
use publish::publish;

use crate::encode::training_wants;
use crate::exec::{Backend, Data};
use crate::filter::Filters;
use crate::fit::Engine;
use crate::source::{Access, Host};
use crate::spec::{InputSpec, Machine, TrainSpec};

/// Returns what the run asks of its inputs, under these filters.
fn access(spec: &TrainSpec, filters: Filters, host: &Host) -> Access {
    Access {
        wants: training_wants(&spec.columns, &filters),
        spec: InputSpec { filters, ..spec.input.clone() },
        machine: Machine::new(&spec.resources),
        host: host.clone(),
    }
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
