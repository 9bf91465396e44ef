//! Comparing each file's profile of a column with those of the others.

use std::collections::BTreeSet;

use super::{Unit, Vetter};
use crate::error::listed;
use crate::jobs::report::short;
use crate::model::Standout;
use crate::outcome::Finding;
use crate::stats::{Accident, ColumnProfile, Observed, Vetted, odd_ones};

/// Under `--update` the files may be gone by the next night. So for each column the model keeps the profiles of this many
/// usual files, and of this many that stood out.
const USUAL_KEPT: usize = 14;
const ODD_KEPT: usize = 7;

impl Vetter<'_> {
    /// Notes a column's accidents, and returns the profiles that an updated model is to keep.
    pub(super) fn vet_column(&mut self, column: usize) -> Vec<(ColumnProfile, Standout)> {
        let name = &self.data.recipe.columns[column];
        let mut kept = self
            .before()
            .find_map(|it| it.profiles.get(name).filter(|_| self.is_update))
            .cloned()
            .unwrap_or_default();
        let passed =
            if self.before().any(|it| it.is_checked) { Vetted::Passed } else { Vetted::Unchecked };
        let (past, vetted) =
            (kept.len(), |is_accepted| if is_accepted { Vetted::Accepted } else { passed });
        let earlier = kept.iter().enumerate().map(|(day, &(profile, it))| Observed {
            profile,
            day,
            vetted: vetted(it == Standout::Accepted),
        });
        let observe = |unit: &Unit| {
            let mut profile = ColumnProfile::default();
            unit.files
                .iter()
                .for_each(|&file| profile.merge(&self.profiles[&(file, unit.validates)][column]));
            let was_accepted = || {
                unit.files
                    .iter()
                    .any(|&file| self.was_accepted(&(Some(name.clone()), self.mark(file))))
            };
            let is_known = !unit.validates && unit.files.iter().all(|&file| self.is_known(file));
            Observed {
                profile,
                day: past + unit.day,
                vetted: if is_known { vetted(was_accepted()) } else { Vetted::Unknown },
            }
        };
        let all = Vec::from_iter(earlier.chain(self.units.iter().map(observe)));
        let mut usual =
            BTreeSet::from_iter((0..self.units.len()).filter(|&at| !self.units[at].validates));
        for odd in odd_ones(&all) {
            let units = Vec::from_iter(odd.places.iter().filter_map(|at| at.checked_sub(past)));
            // One file stands for all those of a night that stood out alike.
            let learnt = units
                .iter()
                .filter(|at| usual.remove(at))
                .fold(None, |_, &at| Some(all[past + at].profile));
            kept.extend(learnt.map(|it| {
                (it, if odd.is_pattern { Standout::Pattern } else { Standout::Accepted })
            }));
            if !odd.is_pattern {
                let files = BTreeSet::from_iter(
                    units.iter().flat_map(|&at| &self.units[at].files).copied(),
                );
                self.note_accident(column, odd.accident, files);
            }
        }
        kept.extend(usual.into_iter().map(|at| (all[past + at].profile, Standout::No)));
        let mut room = [ODD_KEPT, USUAL_KEPT];
        let mut takes = |is_usual: bool| {
            room[usize::from(is_usual)]
                .checked_sub(1)
                .map(|left| room[usize::from(is_usual)] = left)
                .is_some()
        };
        kept.reverse();
        kept.retain(|it| takes(it.1 == Standout::No));
        kept.reverse();
        kept
    }

    fn note_accident(&mut self, column: usize, accident: Accident, files: BTreeSet<usize>) {
        let name = &self.data.recipe.columns[column];
        let keys = Vec::from_iter(
            files.into_iter().map(|file| (file, (Some(name.clone()), self.mark(file)))),
        );
        let files =
            Vec::from_iter(keys.iter().filter(|it| !self.was_accepted(&it.1)).map(|it| it.0));
        self.accepted.extend(keys.into_iter().map(|it| it.1));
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
}
