//! Warnings, and the codes by which a scheduler or a caller tells them apart.

use std::fmt;
use std::ops::Deref;

use serde::{Serialize, Serializer};

/// Something that may make a result differ from what was meant. It reads as its message.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// What kind of warning it is.
    pub code: WarningCode,
    /// The warning in words.
    pub message: String,
    /// The columns or coefficients that it is about. They are never paths, as a model may hold them.
    #[serde(skip)]
    pub(crate) subjects: Vec<String>,
    /// The share of the rows or files that it is about, where that is known.
    #[serde(skip)]
    pub(crate) share: f64,
}

/// Whether a model remembers a warning, so that the next night need not repeat it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Memory {
    /// It tells of an event, or of rows that are lost.
    Never,
    /// It follows from the contents of the files, as the model does.
    Always,
    /// It depends on what else lies about. Only under the gate may a model's bytes do so too.
    UnderGate,
}

macro_rules! codes {
    ($($(#[$doc:meta])* $code:ident $name:literal $memory:ident,)+) => {
        /// The kind of a [`Warning`]. Its [name](WarningCode::name) never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum WarningCode {
            $($(#[$doc])* $code,)+
        }

        impl WarningCode {
            pub(crate) const ALL: &[Self] = &[$(Self::$code),+];

            /// Returns the code as the JSON and the options spell it, such as `missing_target`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$code => $name,)+ }
            }

            pub(crate) fn memory(self) -> Memory {
                match self { $(Self::$code => Memory::$memory,)+ }
            }
        }
    };
}

codes! {
    /// Rows with no target were skipped.
    MissingTarget "missing_target" Always,
    /// Rows with a missing feature were skipped.
    MissingFeature "missing_feature" Always,
    /// Rows with a weight of 0 were skipped.
    ZeroWeight "zero_weight" Always,
    /// Rows that absorbed effects fit perfectly were skipped.
    Singleton "singleton" Always,
    /// There are too few clusters for their standard errors to be trusted.
    FewClusters "few_clusters" Always,
    /// Many rows lie outside a spline's knots, which an earlier run placed.
    OutgrownKnots "outgrown_knots" Always,
    /// Some files lack a column.
    AbsentColumn "absent_column" Always,
    /// A column has no values and no type.
    EmptyColumn "empty_column" Always,
    /// A column that the existing model lacks was left out.
    NewColumn "new_column" Always,
    /// Coefficients are constant or collinear, and were set to 0.
    Aliased "aliased" Always,
    /// Coefficients would be infinite, and finite ones stand in for them.
    Separated "separated" Always,
    /// The counts vary no more than Poisson's, so a finite θ stands in for an infinite one.
    NotOverdispersed "not_overdispersed" Always,
    /// Some groups could not be fitted, and get the fit to all the rows.
    PooledGroups "pooled_groups" Always,
    /// Rows that were scored are in groups that have no fit of their own.
    UnseenGroups "unseen_groups" Always,
    /// Rows that were scored have classes that training did not.
    UnseenClasses "unseen_classes" Always,
    /// Levels differ only in letter case or spaces.
    SimilarLevels "similar_levels" Always,
    /// No level of a shrunk column has two rows.
    LoneLevels "lone_levels" Always,
    /// The hash table is full.
    HashTableFull "hash_table_full" Always,
    /// Rows that were scored have levels that training did not.
    UnseenLevels "unseen_levels" Always,
    /// Rows that were scored have nulls where training had none.
    UnseenNulls "unseen_nulls" Always,
    /// Nothing was held out for validation.
    NoValidationRows "no_validation_rows" Always,
    /// Lines above a CSV file's header were passed over.
    TitleLines "title_lines" Always,
    /// Rows of a CSV file that have no value were passed over.
    EmptyRows "empty_rows" Always,
    /// The last row of a CSV file holds totals, and was passed over.
    TotalsRow "totals_row" Always,
    /// Words such as NA were read as missing.
    NullWords "null_words" Always,
    /// A column of numbers with a unit was read as levels.
    NumberWithUnit "number_with_unit" Always,
    /// The last row of a CSV file looks like a total, and was read as data.
    DoubtfulTotal "doubtful_total" Never,
    /// Quotes in a CSV file seem to have swallowed rows.
    StrayQuotes "stray_quotes" Never,
    /// Files of other formats were ignored.
    IgnoredFiles "ignored_files" UnderGate,
    /// An unreadable file was left out.
    SkippedFile "skipped_file" Never,
    /// It is not certain which version of a table is the committed one.
    DoubtfulVersion "doubtful_version" UnderGate,
    /// The existing model was trained on some of the validation rows.
    SeenValidationRows "seen_validation_rows" UnderGate,
    /// One row has most of the existing model's validation loss.
    DominantRow "dominant_row" Never,
    /// No file has a column that the existing model uses.
    LostColumn "lost_column" Never,
    /// The new model has other features than the one that it replaces.
    FeaturesChanged "features_changed" Never,
    /// The model that was replaced is from a later release.
    LaterModel "later_model" Never,
    /// Two models are of different targets or links.
    ModelsDiffer "models_differ" Never,
    /// A checkpoint was of no use.
    CheckpointDiscarded "checkpoint_discarded" Never,
    /// The newest checkpoint is damaged, and the one before was used.
    CheckpointDamaged "checkpoint_damaged" Never,
    /// The run finished a checkpoint's own files, version or date, and not today's.
    CheckpointBehind "checkpoint_behind" Never,
    /// A checkpoint is left in place.
    CheckpointLeft "checkpoint_left" Never,
    /// Entries of the cache were damaged, and were made again.
    CacheDamaged "cache_damaged" Never,
    /// What was spilled lies in memory.
    SpillInMemory "spill_in_memory" Never,
    /// Text in CSV output was kept from being run as a formula.
    EscapedText "escaped_text" Never,
    /// The history or the report could not be written, or a folder could not be synced.
    NotWritten "not_written" Never,
}

impl WarningCode {
    /// Returns a warning of this kind.
    pub(crate) fn says(self, message: impl fmt::Display) -> Warning {
        Warning {
            code: self,
            message: message.to_string(),
            subjects: vec![String::new()],
            share: 0.0,
        }
    }
}

impl Serialize for WarningCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Warning {
    pub(crate) fn about(self, subjects: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { subjects: subjects.into_iter().map(|it| it.to_string()).collect(), ..self }
    }

    pub(crate) fn affecting(self, some: u64, all: u64) -> Self {
        Self { share: some as f64 / all.max(1) as f64, ..self }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Deref for Warning {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_code() {
        let manual = include_str!("../docs/warnings.md");
        for code in WarningCode::ALL {
            assert!(manual.contains(&format!("`{}`", code.name())), "{code:?}");
        }
    }
}
