//! Which rows a model was trained on, told without paths or times.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::encode::Holdout;
use crate::filter::Conditions;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The files' marks, ascending, as little-endian bytes in Base64.
    files: String,
    /// The filters, if they kept only part of some file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    pub holdout: Holdout,
}

impl Provenance {
    pub fn new(mut marks: Vec<u32>, conditions: Option<Conditions>, holdout: Holdout) -> Self {
        marks.sort_unstable();
        let bytes = Vec::from_iter(marks.into_iter().flat_map(u32::to_le_bytes));
        Self { files: STANDARD.encode(bytes), conditions, holdout }
    }

    /// Ascending.
    pub fn marks(&self) -> Vec<u32> {
        let bytes = STANDARD.decode(&self.files).unwrap_or_default();
        bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }
}
