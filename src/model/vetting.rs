//! What a model remembers of its night, so that the next can tell what is new. None of it affects a prediction.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::stats::ColumnProfile;

/// For each code of warning, the columns or coefficients that it was about, each with its share of the rows.
pub type KnownWarnings = BTreeMap<String, BTreeMap<String, f64>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vetting {
    pub warnings: KnownWarnings,
    /// Whether the gate checked the data.
    pub is_checked: bool,
    /// The findings that this model was made in spite of, each as its column and a hash of its file's contents.
    pub accepted: BTreeSet<(Option<String>, u64)>,
    /// Under `--update`, the profiles of each column in the last few files that were learnt, oldest first.
    pub profiles: BTreeMap<String, Vec<(ColumnProfile, Standout)>>,
}

/// Whether a file stood out from the others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standout {
    No,
    Pattern,
    Accepted,
}
