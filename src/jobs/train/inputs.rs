//! The files that a run covers.

use std::collections::{HashMap, HashSet};

use super::update::Earlier;
use crate::error::{Error, Result};
use crate::event::Observer;
use crate::source::{Access, Fingerprint, Folders, Found, Identity, Skipped, discover, in_order};
use crate::spec::TrainSpec;

pub struct Input {
    pub found: Found,
    pub identity: Identity,
}

/// The files that the inputs name, and the model that may have learnt some of them.
#[derive(Clone, Copy)]
pub struct Candidates<'a> {
    pub all: &'a [Found],
    pub earlier: Option<&'a Earlier<'a>>,
}

/// The files that one pair of filters leaves.
pub struct Selection {
    pub access: Access,
    pub folders: Folders,
    /// The training files, then the validation files.
    pub inputs: Vec<Input>,
    /// How many files were ruled out by their folders, and not opened.
    pub pruned: usize,
    /// How many were left out because they have been learnt already.
    pub passed_over: usize,
}

/// Finds the training files, then the validation files.
pub fn find(spec: &TrainSpec, access: &Access, observer: Observer) -> Result<Vec<Found>> {
    let (own, cache) = (&spec.outputs, spec.cache.as_ref().map(|it| it.folder.clone()));
    let outputs = [&own.model, &own.checkpoint, &own.unused_checkpoint, &cache, &own.report];
    let outputs = Vec::from_iter(
        outputs.into_iter().flatten().cloned().chain(spec.update.iter().map(|it| it.model.clone())),
    );
    let mut training = discover(&spec.inputs, &outputs, access, observer)?;
    let mut validation = match spec.validate.as_slice() {
        [] => Vec::new(),
        inputs => discover(inputs, &outputs, access, observer)?,
    };
    if !validation.is_empty() {
        let held_out: HashSet<_> = validation.iter().map(Found::identity).collect();
        training.retain(|file| !held_out.contains(&file.identity()));
    }
    if training.is_empty() {
        return Err(Error::data("every input is also in --validate, so none is left to train on"));
    }
    validation.iter_mut().for_each(|file| file.validates = true);
    Ok([training, validation].concat())
}

impl Selection {
    pub fn new(
        Candidates { all, earlier }: Candidates,
        access: Access,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Self> {
        let folders = Folders::of(all, &access);
        let mut files =
            Vec::from_iter(all.iter().filter(|it| !skipped.files.contains(&it.path)).cloned());
        let (pruned, mut inputs) = (folders.prune(&mut files, &access), Vec::new());
        in_order(&files, Found::is_remote, Fingerprint::of, |found, fingerprint| {
            if let Some(fingerprint) = skipped.tolerate(fingerprint, observer)? {
                let identity =
                    Identity { name: found.name.clone(), validates: found.validates, fingerprint };
                inputs.push(Input { found: found.clone(), identity });
            }
            Ok(())
        })?;
        let found = inputs.len();
        if let Some(earlier) = earlier {
            earlier.pass_over(&mut inputs, &access.spec.filters.written, observer)?;
        }
        Ok(Self { access, folders, passed_over: found - inputs.len(), inputs, pruned })
    }
}

/// Returns where each of `covered` is among `inputs`, or why one is not there.
pub fn locate(covered: &[Identity], inputs: &[Input]) -> std::result::Result<Vec<usize>, String> {
    let mut places: HashMap<&Identity, Vec<usize>> = HashMap::new();
    for (at, input) in inputs.iter().enumerate().rev() {
        places.entry(&input.identity).or_default().push(at);
    }
    let place = |wanted: &Identity| {
        places.get_mut(wanted).and_then(Vec::pop).ok_or_else(|| {
            let mut others = inputs.iter().filter(|input| input.identity.name == wanted.name);
            match others.find(|input| !covered.contains(&input.identity)) {
                Some(input) if input.identity.fingerprint == wanted.fingerprint => {
                    format!("{} moved into or out of --validate", input.found.path.display())
                }
                Some(input) => format!("{} has changed", input.found.path.display()),
                None => format!("{} is gone from the inputs", wanted.name),
            }
        })
    };
    covered.iter().map(place).collect()
}
