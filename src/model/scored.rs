//! A model's errors on some rows, with the counts of those rows.

use serde::{Deserialize, Serialize};

use super::{Scorer, Scores, UnseenCounts};
use crate::encode::Encoded;
use crate::error::{Error, Result};
use crate::event::{Event, Progress, Stage};
use crate::stats::{Counts, Errors};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scored {
    pub errors: Errors,
    pub counts: Counts,
    pub unseen: UnseenCounts,
}

impl Scored {
    pub const BYTES: u64 = 1024;

    pub fn progress(&self, stage: Stage, total_rows: u64) -> Event {
        let (rows, loss) = (self.counts.read(), self.errors.loss());
        Event::Progress(Progress { stage, rows, total_rows, loss })
    }

    /// Scores a batch and adds its errors. `also` is shown the scores.
    pub fn add(&mut self, scorer: &Scorer, encoded: &Encoded, also: impl FnOnce(&Scores)) {
        let scores = scorer.scores(encoded, &mut self.unseen);
        also(&scores);
        self.errors.merge(&scores.errors(&encoded.outcomes));
    }

    pub fn merge(&mut self, other: &Scored) {
        self.errors.merge(&other.errors);
        self.counts.merge(&other.counts);
        self.unseen.merge(&other.unseen);
    }

    pub fn overflow() -> Error {
        Error::data("the loss overflows: these rows are far outside the training data")
    }

    pub fn loss(&self) -> Result<Option<f64>> {
        match self.errors.loss() {
            Some(loss) if !loss.is_finite() => Err(Self::overflow()),
            loss => Ok(loss),
        }
    }
}
