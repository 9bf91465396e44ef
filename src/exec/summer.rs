//! Answering a query for one run of batches, on a worker thread or on a cluster's executor.

use crate::design::Coding;
use crate::encode::{Binder, Encoded, Terms};
use crate::error::Result;
use crate::random::{Purpose, Random};
use crate::stats::{Answer, BoundBatch, Query, RowForm};

pub struct Summer<'a> {
    pub binder: Binder<'a>,
    /// The answer so far, with its terms numbered as the binder has them.
    pub answer: Answer,
    query: &'a Query,
    /// Each request's coefficients, as of the binder's `revision`.
    coefs: Vec<Vec<f64>>,
    revision: usize,
    /// A random stream for each request, so that its answer does not depend on the other requests.
    streams: Vec<Random>,
    ordinal: u64,
}

impl<'a> Summer<'a> {
    /// Starts an answer for batches from the row `first_row`, which is in the batch numbered
    /// `ordinal`.
    pub fn new(
        terms: &'a Terms,
        query: &'a Query,
        seed: u64,
        first_row: u64,
        ordinal: u64,
    ) -> Self {
        let (mut binder, requests) = (Binder::new(terms), || query.requests.iter());
        binder.codes_all = requests().any(|it| it.keep == Some(RowForm::ByColumn));
        binder.gives_names = binder.codes_all
            || requests().any(|it| {
                !it.enrols.is_empty() || it.absorbed.as_ref().is_some_and(|it| it.lists_levels())
            });
        binder.needs_centres = requests().any(|it| it.coding == Coding::Full);
        Self {
            coefs: requests().map(|request| binder.coef(request)).collect(),
            revision: binder.revision(),
            streams: requests()
                .map(|_| Random::new(seed, Purpose::Thinning, 0, first_row))
                .collect(),
            answer: Answer::default(),
            binder,
            query,
            ordinal,
        }
    }

    /// Binds a batch, and adds it to the answer if `admits` accepts the terms that result.
    pub fn add(
        &mut self,
        encoded: &Encoded,
        admits: impl FnOnce(&Binder) -> Result<bool>,
    ) -> Result<()> {
        let (batch, coded) = self.binder.bind(encoded);
        if !admits(&self.binder)? {
            return Ok(());
        }
        let revision = self.binder.revision();
        if std::mem::replace(&mut self.revision, revision) != revision {
            let pairs = self.coefs.iter_mut().zip(&self.query.requests);
            for (coef, request) in pairs.filter(|(_, request)| request.warm_start.is_some()) {
                *coef = self.binder.coef(request);
            }
        }
        let (terms, ordinal) = (self.binder.count(), self.ordinal);
        let rows = BoundBatch { batch, coded, outcomes: &encoded.outcomes, terms, ordinal };
        self.answer.add(rows, self.query, &self.coefs, &mut self.streams);
        self.ordinal += 1;
        Ok(())
    }
}
