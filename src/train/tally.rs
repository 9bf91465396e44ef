//! A worker's job: answering the solver's request for one chunk.

use super::data::Data;
use crate::design::Rows;
use crate::encode::{Binder, Counts, Findings, Limits, Part, Terms};
use crate::error::Result;
use crate::family::Outcomes;
use crate::pipeline::{Chunk, Product};
use crate::random::{Purpose, Random};
use crate::source::Cursor;
use crate::stats::{Request, Sums};

/// All that the workers share during a step.
pub struct Task<'a> {
    pub data: &'a Data,
    pub request: &'a Request,
    /// A copy, so that the merge can add to the original.
    pub terms: Terms,
    pub limits: Limits,
    /// The most terms that there is memory to sum. Past that, a chunk only finds its terms.
    pub room: usize,
    pub seed: u64,
    /// If the solver wants the rows themselves, what their numeric columns are measured from.
    pub origins: Option<Vec<f64>>,
}

pub struct Tally {
    /// Numbered as in `findings`.
    pub sums: Sums,
    pub findings: Findings,
    pub counts: Counts,
    /// Each batch's rows, if the solver wants them.
    pub rows: Vec<(Rows, Outcomes)>,
}

impl Task<'_> {
    pub fn tally(&self, chunk: &Chunk, cursor: &mut Cursor) -> Result<Tally> {
        let mut binder = Binder::new(&self.terms);
        let mut random = Random::new(self.seed, Purpose::Thinning, 0, chunk.rows.start);
        let (mut sums, mut kept) = (Sums::default(), Vec::new());
        let counts = self.data.read(chunk, Part::Training, cursor, |encoded| {
            let mut batch = binder.bind(encoded);
            binder.check(self.limits)?;
            if binder.count() > self.room {
                return Ok(());
            }
            sums.add(&batch, &encoded.outcomes, binder.count(), self.request, &mut random);
            if let Some(origins) = &self.origins {
                batch
                    .dense
                    .iter_mut()
                    .zip(origins)
                    .for_each(|(column, &from)| column.centre = from);
                let mut rows = Rows::default();
                rows.fill(&batch, &Vec::from_iter(0..batch.rows as u32));
                kept.push((rows, encoded.outcomes.clone()));
            }
            Ok(())
        })?;
        Ok(Tally { sums, findings: binder.findings, counts, rows: kept })
    }
}

impl Product for Tally {
    fn bytes(&self) -> usize {
        let rows = self.rows.iter().map(|(rows, outcomes)| rows.bytes() + outcomes.bytes());
        self.sums.bytes() + self.findings.bytes() + rows.sum::<usize>()
    }
}
