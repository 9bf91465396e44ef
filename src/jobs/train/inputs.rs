//! The files that a run covers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::follow::{Followed, learnt_by, mark_of};
use super::update::{self, Earlier, START_AGAIN};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Observer;
use crate::source::{
    Access, Discovery, Fingerprint, Folders, Found, Identity, Skipped, Snapshot, in_order,
    note_stray_output,
};
use crate::spec::TrainSpec;

pub struct Input {
    pub found: Found,
    pub identity: Identity,
}

/// The files that the inputs name, and the tables that some of them are in.
pub struct Named {
    pub files: Vec<Found>,
    pub tables: Vec<Arc<Snapshot>>,
}

/// Those files, and the model that may have learnt some of them.
#[derive(Clone, Copy)]
pub struct Candidates<'a> {
    pub named: &'a Named,
    pub earlier: Option<&'a Earlier<'a>>,
}

/// The files that one pair of filters leaves.
pub struct Selection {
    pub access: Access,
    pub folders: Folders,
    /// The training files, then the validation files.
    pub inputs: Vec<Input>,
    /// How many files were ruled out by their folders or by a log, and not opened.
    pub pruned: usize,
    /// How many were left out because they have been learnt already, in whole or in part.
    pub passed_over: usize,
    pub tables: Vec<Arc<Snapshot>>,
    /// What has happened to those tables since the earlier model learnt from them.
    pub followed: Vec<Followed>,
}

/// Finds the training files, then the validation files.
pub fn find(spec: &TrainSpec, access: &Access, observer: Observer) -> Result<Named> {
    let (own, cache) = (&spec.outputs, spec.cache.as_ref().map(|it| it.folder.clone()));
    let history = own.history.as_ref().map(|it| it.0.clone());
    let outputs =
        [&history, &own.model, &own.checkpoint, &own.unused_checkpoint, &cache, &own.report];
    let outputs = Vec::from_iter(
        outputs.into_iter().flatten().cloned().chain(spec.update.iter().map(|it| it.model.clone())),
    );
    let mut discovery = Discovery::new(access);
    let mut training = discovery.find(&spec.inputs, &outputs, observer)?;
    let mut validation = match spec.validate.as_slice() {
        [] => Vec::new(),
        inputs => discovery.find(inputs, &outputs, observer)?,
    };
    if !validation.is_empty() {
        let held_out: HashSet<_> = validation.iter().map(Found::identity).collect();
        training.retain(|file| !held_out.contains(&file.identity()));
    }
    if training.is_empty() {
        return Err(Error::data("every input is also in --validate, so none is left to train on"));
    }
    validation.iter_mut().for_each(|file| file.validates = true);
    Ok(Named { files: [training, validation].concat(), tables: discovery.tables() })
}

impl Selection {
    pub fn new(
        Candidates { named, earlier }: Candidates,
        access: Access,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<Self> {
        let (posterior, mut files) = (earlier.map(Earlier::posterior), named.files.clone());
        let (mut learnt, mut followed, mut mixed) = (learnt_by(posterior), Vec::new(), 0);
        for table in named.tables.iter().filter(|it| it.has_history()) {
            let advised = |error: Error| {
                if error.kind() == ErrorKind::Stopped {
                    error
                } else {
                    error.with_postscript(START_AGAIN)
                }
            };
            let mut own = Followed::new(table.clone(), posterior, &learnt).map_err(advised)?;
            mixed += own.offer(&mut learnt, &mut files).map_err(advised)?;
            followed.push(own);
        }
        let mut folders = Folders::of(&files, &access);
        files.retain(|it| !skipped.files.contains(&it.path));
        let (pruned, mut inputs, mut passed) =
            (folders.prune(&mut files, &access), Vec::new(), Vec::new());
        let mut is_new = |file: &Found, mark: Option<u64>| {
            let Some((earlier, mark)) = earlier.zip(mark) else { return Ok(true) };
            let is_learnt =
                earlier.has_learnt((file, mark), &learnt, &access.spec.filters.written)?;
            passed.extend(is_learnt.then(|| file.path.clone()));
            Ok::<_, Error>(!is_learnt)
        };
        // A table's log tells which files are new, without their being opened.
        let mut unknown = Vec::new();
        for file in files {
            unknown.extend(is_new(&file, mark_of(&file))?.then_some(file));
        }
        if earlier.is_some() {
            // Scores that were written since must not pass for the night's new rows.
            let strays = Vec::from_iter(
                unknown.extract_if(.., |it| it.holds_stray_output(&access)).map(|it| it.path),
            );
            note_stray_output(&strays, observer);
        }
        in_order(&unknown, Found::is_remote, Fingerprint::of, |found, fingerprint| {
            if let Some(fingerprint) = skipped.tolerate(fingerprint, observer)? {
                let identity =
                    Identity { name: found.name.clone(), validates: found.validates, fingerprint };
                if is_new(
                    found,
                    found.member.is_none().then(|| update::mark(found, &identity.fingerprint)),
                )? {
                    earlier
                        .iter()
                        .try_for_each(|it| it.refuse_appended(found, &identity, &learnt))?;
                    inputs.push(Input { found: found.clone(), identity });
                }
            }
            Ok(())
        })?;
        earlier.iter().for_each(|it| it.note_passed_over(&passed, observer));
        let tables = named.tables.clone();
        Ok(Self {
            access,
            folders,
            passed_over: passed.len() + mixed,
            inputs,
            pruned,
            tables,
            followed,
        })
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
