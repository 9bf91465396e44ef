//! The gate's checks of the data: columns that have changed in some files, and files that are there twice.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::error::{Result, counted, listed};
use crate::exec::{Data, Profiles};
use crate::jobs::report::short;
use crate::model::{Fitted, Vetting};
use crate::outcome::Finding;
use crate::source::twins;
use crate::stats::{Accident, ColumnProfile, Observed, accidents};

/// A file with fewer rows is judged together with its neighbours in its folder.
const FEW_ROWS: u32 = 100;
/// Files with fewer rows can be the same by chance.
const LEAST_TWIN_ROWS: u64 = 10;
/// Under `--update` the model keeps this many profiles of each column, as their files may be gone by the next night.
const PROFILES_KEPT: usize = 21;

/// The rows that are judged as one: a file's training or validation rows, or those of a few small files.
struct Unit {
    files: Vec<usize>,
    validates: bool,
    rows: u32,
}

pub struct Vetter<'a> {
    data: &'a Data,
    profiles: &'a Profiles,
    /// The live model, or under `--update` the one that is learnt on top of.
    live: Option<&'a Fitted>,
    is_update: bool,
    units: Vec<Unit>,
    findings: Vec<Finding>,
    accepted: BTreeSet<(Option<String>, u64)>,
}

impl<'a> Vetter<'a> {
    pub fn new(
        data: &'a Data,
        profiles: &'a Profiles,
        live: Option<&'a Fitted>,
        is_update: bool,
    ) -> Self {
        let folder = |file: usize| data.catalog.files[file].found().path.parent();
        let mut units = Vec::<Unit>::new();
        for (&(file, validates), columns) in profiles {
            let rows = columns.iter().map(|it| it.rows).max().unwrap_or(0);
            match units.last_mut() {
                Some(last)
                    if last.rows.max(rows) < FEW_ROWS
                        && last.validates == validates
                        && folder(last.files[0]) == folder(file) =>
                {
                    last.files.push(file);
                    last.rows += rows;
                }
                _ => units.push(Unit { files: vec![file], validates, rows }),
            }
        }
        Self {
            data,
            profiles,
            live,
            is_update,
            units,
            findings: Vec::new(),
            accepted: BTreeSet::new(),
        }
    }

    /// Returns what is found and has not been accepted before, and fills in what the new model `accepts` if it is published.
    pub fn vet(mut self, accepts: &mut BTreeSet<(Option<String>, u64)>) -> Result<Vec<Finding>> {
        // What was accepted stays so while its file is there, even on a night when it does not stand out.
        let marks =
            HashSet::<u64>::from_iter((0..self.data.identities.len()).map(|file| self.mark(file)));
        self.accepted.extend(
            self.before().flat_map(|it| &it.accepted).filter(|it| marks.contains(&it.1)).cloned(),
        );
        let is_known = |&file: &usize| {
            let mark = self.data.identities[file].fingerprint.mark();
            self.live.is_some_and(|it| it.training.rows_from.marks.binary_search(&mark).is_ok())
        };
        let known = Vec::from_iter(
            self.units.iter().map(|it| !it.validates && it.files.iter().all(is_known)),
        );
        for (column, name) in self.data.recipe.columns.iter().enumerate() {
            let past = self.past(name);
            let mut all =
                Vec::from_iter(past.iter().map(|&profile| Observed { profile, is_known: true }));
            let tonight = self.units.iter().zip(&known);
            all.extend(tonight.map(|(unit, &is_known)| Observed {
                profile: self.profile(unit, column),
                is_known,
            }));
            for (accident, places) in accidents(&all) {
                let units = places.iter().filter_map(|at| at.checked_sub(past.len()));
                let files =
                    BTreeSet::from_iter(units.flat_map(|at| &self.units[at].files).copied());
                self.note_accident(column, accident, files);
            }
        }
        self.find_twins()?;
        *accepts = self.accepted;
        Ok(self.findings)
    }

    /// Returns the profiles that an updated model is to keep.
    pub fn profiles_to_keep(&self) -> BTreeMap<String, Vec<ColumnProfile>> {
        let of_column = |(column, name): (usize, &String)| {
            let learnt =
                self.units.iter().filter(|it| !it.validates).map(|it| self.profile(it, column));
            let mut all = Vec::from_iter(self.past(name).iter().copied().chain(learnt));
            (name.clone(), all.split_off(all.len().saturating_sub(PROFILES_KEPT)))
        };
        self.data.recipe.columns.iter().enumerate().map(of_column).collect()
    }

    fn before(&self) -> impl Iterator<Item = &'a Vetting> + use<'a> {
        self.live.map(|it| &it.vetting).into_iter()
    }

    fn past(&self, column: &str) -> &'a [ColumnProfile] {
        self.before()
            .find_map(|it| it.profiles.get(column).filter(|_| self.is_update))
            .map_or(&[], Vec::as_slice)
    }

    fn profile(&self, unit: &Unit, column: usize) -> ColumnProfile {
        let mut all = ColumnProfile::default();
        unit.files
            .iter()
            .for_each(|&file| all.merge(&self.profiles[&(file, unit.validates)][column]));
        all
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

    /// Has the new model accept a finding, and returns whether the live one has not.
    fn is_new(&mut self, key: (Option<String>, u64)) -> bool {
        let is_new = !self.before().any(|it| it.accepted.contains(&key));
        self.accepted.insert(key);
        is_new
    }

    fn note_accident(&mut self, column: usize, accident: Accident, files: BTreeSet<usize>) {
        let name = &self.data.recipe.columns[column];
        let files = Vec::from_iter(
            files.into_iter().filter(|&file| self.is_new((Some(name.clone()), self.mark(file)))),
        );
        if files.is_empty() {
            return;
        }
        let percent = |share: f64| short(100.0 * share, 2);
        let what = match accident {
            _ if files.iter().all(|&at| self.data.catalog.files[at].lacks(column)) => {
                "has been dropped or renamed".to_owned()
            }
            Accident::Missing(found, usual) => {
                format!(
                    "has a value in {}% of the rows, against a usual {}%,",
                    percent(found),
                    percent(usual)
                )
            }
            Accident::Constant => "usually varies, but has one value throughout".to_owned(),
            Accident::Rescaled(by) if by > 1.0 => {
                format!(
                    "is about {} times as large as usual, as if its units had changed,",
                    short(by, 2)
                )
            }
            Accident::Rescaled(by) => {
                format!(
                    "is about {} times as small as usual, as if its units had changed,",
                    short(by.recip(), 2)
                )
            }
        };
        let files = self.paths(&files);
        let message = format!("column {name:?} {what} in {}", listed(&files));
        self.findings.push(Finding { column: Some(name.clone()), files, message });
    }

    fn find_twins(&mut self) -> Result<()> {
        let (data, mut alike) = (self.data, BTreeMap::<u64, Vec<usize>>::new());
        for (at, file) in data.catalog.files.iter().enumerate() {
            if file.rows.end - file.rows.start >= LEAST_TWIN_ROWS && !file.found().is_frame() {
                alike.entry(self.mark(at)).or_default().push(at);
            }
        }
        for (mark, files) in alike.into_iter().filter(|it| it.1.len() > 1) {
            // Accepting two copies does not accept a third.
            let key = |copies: usize| (None, mark.wrapping_add(copies as u64));
            let accepted = (files.len()..2 * files.len())
                .map(key)
                .find(|key| self.before().any(|it| it.accepted.contains(key)));
            if let Some(key) = accepted {
                self.accepted.insert(key);
                continue;
            }
            let found = Vec::from_iter(files.iter().map(|&at| data.catalog.files[at].found()));
            for group in twins(&found, data.identities[files[0]].fingerprint.stamp.bytes)? {
                self.accepted.insert(key(files.len()));
                let files = self.paths(&Vec::from_iter(group.iter().map(|&at| files[at])));
                let message = format!(
                    "the same file is there {}: {}",
                    counted(files.len() as u64, "time"),
                    listed(&files)
                );
                self.findings.push(Finding { column: None, files, message });
            }
        }
        Ok(())
    }
}
