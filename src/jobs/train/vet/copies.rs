//! Files that are there twice.

use std::collections::BTreeMap;

use super::Vetter;
use crate::error::{Result, counted, listed};
use crate::filter::FilterOutcome;
use crate::outcome::Finding;
use crate::source::twins;

/// Files with fewer rows can be the same by chance.
const LEAST_TWIN_ROWS: u64 = 10;

impl Vetter<'_> {
    pub(super) fn find_copies(&mut self) -> Result<()> {
        let (data, mut alike) = (self.data, BTreeMap::<u64, Vec<usize>>::new());
        for (at, file) in data.catalog.files.iter().enumerate() {
            if file.rows.end - file.rows.start >= LEAST_TWIN_ROWS && !file.found().is_frame() {
                alike.entry(self.mark(at)).or_default().push(at);
            }
        }
        // An update passes over the files that it has learnt, so one that it knows and is given again is a copy.
        if self.is_update && self.live.is_some_and(|it| it.training.rows_from.conditions.is_none())
        {
            let is_learnt_again = |&at: &usize| {
                let file = &data.catalog.files[at];
                self.is_known(at)
                    && file.found().member.is_none()
                    && file.partitions().all(|it| it.1 == FilterOutcome::KEPT)
            };
            for file in self
                .paths(&Vec::from_iter(alike.values().flatten().copied().filter(is_learnt_again)))
            {
                let message =
                    format!("{file:?} is the same as a file that has been learnt already");
                self.findings.push(Finding { column: None, files: vec![file], message });
            }
        }
        for (mark, files) in alike.into_iter().filter(|it| it.1.len() > 1) {
            // Accepting two copies does not accept a third.
            let key = |copies: usize| (None, mark.wrapping_add(copies as u64));
            let accepted =
                (files.len()..2 * files.len()).map(key).find(|key| self.was_accepted(key));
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
