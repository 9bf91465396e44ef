//! Which rows a model was trained on, recorded without paths or times.

use serde::{Deserialize, Serialize};

use crate::encode::Holdout;
use crate::filter::Conditions;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// A hash of the contents of each training file, in ascending order.
    pub marks: Vec<u32>,
    /// The filters, if they kept only part of some file.
    pub conditions: Option<Conditions>,
    pub holdout: Holdout,
}

impl Provenance {
    pub fn new(mut marks: Vec<u32>, conditions: Option<Conditions>, holdout: Holdout) -> Self {
        marks.sort_unstable();
        Self { marks, conditions, holdout }
    }

    /// Adds the files of an earlier model, on top of which this one was learnt.
    pub fn add(&mut self, earlier: &Self) {
        self.marks.extend(&earlier.marks);
        self.marks.sort_unstable();
    }
}
