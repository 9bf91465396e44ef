//! The gate's checks of the data: columns that have changed in some files, and files that are there twice.

mod columns;
mod copies;
mod units;

use std::collections::{BTreeSet, HashSet};

use units::Unit;

use crate::error::Result;
use crate::exec::{Data, Profiles};
use crate::model::{Fitted, Vetting};
use crate::outcome::Finding;

/// A finding as a model remembers it: by its column, if it has one, and a hash of its file's contents.
type Key = (Option<String>, u64);

pub struct Vetter<'a> {
    data: &'a Data,
    profiles: &'a Profiles,
    /// The live model, or under `--update` the one that is learnt on top of.
    live: Option<&'a Fitted>,
    is_update: bool,
    units: Vec<Unit>,
    findings: Vec<Finding>,
    /// What the new model accepts, in case it is published.
    accepted: BTreeSet<Key>,
}

impl<'a> Vetter<'a> {
    pub fn new(
        data: &'a Data,
        profiles: &'a Profiles,
        live: Option<&'a Fitted>,
        is_update: bool,
    ) -> Self {
        let (units, findings, accepted) = (units::of(data, profiles), Vec::new(), BTreeSet::new());
        Self { data, profiles, live, is_update, units, findings, accepted }
    }

    /// Returns what is found and has not been accepted before, and gives the new model's `vetting` what later nights need.
    /// The live model uses the `lost` columns, which no file has. Unless the run `is_gated`, nothing counts as found.
    pub fn vet(
        mut self,
        is_gated: bool,
        lost: &[&String],
        vetting: &mut Vetting,
    ) -> Result<Vec<Finding>> {
        // What was accepted stays so while its file is there, even on a night when it does not stand out.
        let marks =
            HashSet::<u64>::from_iter((0..self.data.identities.len()).map(|file| self.mark(file)));
        self.accepted.extend(
            self.before().flat_map(|it| &it.accepted).filter(|it| marks.contains(&it.1)).cloned(),
        );
        for (column, name) in self.data.recipe.columns.iter().enumerate() {
            let kept = self.vet_column(column);
            vetting.profiles.extend(self.is_update.then(|| (name.clone(), kept)));
        }
        if !is_gated {
            return Ok(Vec::new());
        }
        self.find_copies()?;
        for &name in lost {
            let files = self.paths(&Vec::from_iter(0..self.data.identities.len()));
            let message = format!(
                "column {name:?}, which the live model uses, has been dropped or renamed in every file"
            );
            self.findings.push(Finding { column: Some(name.clone()), files, message });
        }
        (vetting.accepted, vetting.is_checked) = (self.accepted, true);
        Ok(self.findings)
    }

    fn before(&self) -> impl Iterator<Item = &'a Vetting> + use<'a> {
        self.live.map(|it| &it.vetting).into_iter()
    }

    fn was_accepted(&self, key: &Key) -> bool {
        self.before().any(|it| it.accepted.contains(key))
    }

    /// Returns whether the live model was trained on a file with these contents.
    fn is_known(&self, file: usize) -> bool {
        let mark = self.data.identities[file].fingerprint.mark();
        self.live.is_some_and(|it| it.training.rows_from.marks.binary_search(&mark).is_ok())
    }

    fn mark(&self, file: usize) -> u64 {
        self.data.identities[file].fingerprint.long_mark()
    }

    fn paths(&self, files: &[usize]) -> Vec<String> {
        files
            .iter()
            .map(|&at| self.data.catalog.files[at].found().path.display().to_string())
            .collect()
    }
}
