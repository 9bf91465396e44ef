//! How many rows were used, held out and skipped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::counted;
use crate::event::Observer;
use crate::warning::WarningCode;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub used: u64,
    pub held_out: u64,
    pub missing_target: u64,
    pub missing_feature: u64,
    pub zero_weight: u64,
    pub filtered: u64,
    /// Rows that absorbed effects fit perfectly. They are known only after the first pass.
    pub singleton: u64,
    /// Rows of CSV files that hold totals. They are in no chunk, and are counted at the end.
    #[serde(skip)]
    pub totals: u64,
    /// The place of the first column with text that an export could match only by composing it.
    pub unnormalised: Option<usize>,
}

impl Counts {
    pub fn read(&self) -> u64 {
        self.used + self.held_out + self.reasons().map(|(rows, ..)| rows).sum::<u64>()
    }

    pub fn merge(&mut self, other: &Counts) {
        self.used += other.used;
        self.held_out += other.held_out;
        self.missing_target += other.missing_target;
        self.missing_feature += other.missing_feature;
        self.zero_weight += other.zero_weight;
        self.filtered += other.filtered;
        self.singleton += other.singleton;
        self.note_unnormalised(other.unnormalised);
    }

    pub fn note_unnormalised(&mut self, column: Option<usize>) {
        self.unnormalised = self.unnormalised.into_iter().chain(column).min();
    }

    /// Returns the row count, report key and description of each reason that rows were skipped.
    pub fn reasons(&self) -> impl Iterator<Item = (u64, &'static str, &'static str)> {
        let reasons = [
            (self.missing_target, "missing_target", "no target"),
            (self.missing_feature, "missing_feature", "a missing feature"),
            (self.zero_weight, "zero_weight", "a weight of 0"),
            (self.singleton, "singleton", "a target that the absorbed effects fit perfectly"),
            (self.filtered, "filtered", "values that --where does not keep"),
            (self.totals, "totals", "totals"),
        ];
        reasons.into_iter().filter(|&(rows, ..)| rows > 0)
    }

    pub fn warn(&self, observer: Observer) {
        // The user asked for the filter, and totals are named as they are found.
        let codes = [
            WarningCode::MissingTarget,
            WarningCode::MissingFeature,
            WarningCode::ZeroWeight,
            WarningCode::Singleton,
        ];
        for (rows, key, reason) in self.reasons() {
            if let Some(code) = codes.into_iter().find(|it| it.name() == key) {
                let warning = code.says(format!("skipped {} with {reason}", counted(rows, "row")));
                observer(warning.affecting(rows, self.read() - self.filtered).into());
            }
        }
    }

    pub fn skipped(&self) -> BTreeMap<String, u64> {
        self.reasons().map(|(rows, key, _)| (key.to_owned(), rows)).collect()
    }
}
