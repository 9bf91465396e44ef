//! The answer to a query, for some or all of its rows.

use std::iter::repeat_n;

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Counts, KeptRows, Moments, Query, RowForm, Statistic, Sums, same_terms};
use crate::design::{Batch, Coded, Subset, pick};
use crate::loss::Outcomes;
use crate::random::Random;

/// A batch of rows whose levels have been given their terms.
pub struct BoundBatch<'a> {
    pub batch: Batch<'a>,
    /// The hashed columns, and under [`RowForm::ByColumn`] the other levels too.
    pub coded: Vec<Coded>,
    pub outcomes: &'a Outcomes,
    /// Every term in the batch is below this number.
    pub terms: usize,
    /// The batch's number among all the batches.
    pub ordinal: u64,
}

impl BoundBatch<'_> {
    /// Hands `take` a copy of the rows `picks`, if there are any. Each row must have one entry in each coded column.
    fn with_only(&self, picks: &[u32], take: impl FnOnce(BoundBatch)) {
        if !picks.is_empty() {
            let (subset, outcomes) = (Subset::new(&self.batch, picks), self.outcomes.select(picks));
            let coded = self.coded.iter().map(|it| Coded {
                codes: pick(&it.codes, picks).into_owned().into(),
                ..it.clone()
            });
            take(BoundBatch {
                batch: subset.batch(),
                coded: coded.collect(),
                outcomes: &outcomes,
                ..*self
            });
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// Every term in the sums is below this number.
    pub terms: usize,
    pub counts: Counts,
    pub moments: Moments,
    /// The sums for each request. This is empty until there has been a row.
    pub sums: Vec<Sums>,
    /// The rows that each request asked to keep. They are handed on before any checkpoint is taken,
    /// and never leave the machine.
    #[serde(skip)]
    pub kept: Vec<KeptRows>,
}

impl Answer {
    /// Adds a batch. For each request, `coefs` has its coefficients in the batch's numbering, and
    /// `streams` the random stream by which its Gram matrix is thinned.
    pub fn add(
        &mut self,
        mut rows: BoundBatch,
        query: &Query,
        coefs: &[Vec<f64>],
        streams: &mut [Random],
    ) {
        self.make_room_for(query.requests.len());
        self.terms = self.terms.max(rows.terms);
        if let Some((request, asked)) =
            query.requests.first().and_then(|it| Some((it, it.absorbed.as_ref()?)))
            && let Some((kept, dropped)) = asked.split(&rows.coded)
        {
            rows.with_only(&dropped, |rows| {
                self.sums[0].absorbed.add_dropped(&rows, (request, asked), &coefs[0])
            });
            return rows.with_only(&kept, |rows| self.add(rows, query, coefs, streams));
        }
        let mut column_sums = None;
        for (at, request) in query.requests.iter().enumerate() {
            if request.keep != Some(RowForm::ByColumn) {
                rows.batch.code(request.coding);
                if let Some(asked) = &request.folds {
                    self.sums[at].folds.add_rows(
                        &rows,
                        (request, asked),
                        &coefs[at],
                        &mut streams[at],
                    );
                    continue;
                }
                let evaluated = Evaluated::new(&rows, request, &coefs[at], &mut streams[at]);
                self.sums[at].add(&evaluated);
                column_sums = evaluated.column_sums.into_inner();
            }
        }
        if query.wants_moments {
            self.moments.add(&rows, column_sums);
        }
        let keepers = query.requests.iter().zip(&mut self.kept).filter(|it| it.0.keep.is_some());
        let keepers = Vec::from_iter(keepers);
        for (coded, (request, kept)) in repeat_n(rows.coded, keepers.len()).zip(keepers) {
            rows.batch.code(request.coding);
            if let Some(form) = &request.keep {
                kept.add(form, &mut rows.batch, coded, rows.outcomes);
            }
        }
    }

    /// Bounds the memory of an answer to which batches are added without end.
    pub fn compact(&mut self) {
        self.sums.iter_mut().flat_map(|sums| &mut sums.gram).for_each(|gram| gram.compact());
        self.sums
            .iter_mut()
            .flat_map(|it| &mut it.folds.folds)
            .flat_map(|it| &mut it.0.gram)
            .for_each(|gram| gram.compact());
        for sums in &mut self.sums {
            sums.table.compact();
            sums.absorbed.compact();
            sums.clusters.compact();
        }
    }

    pub fn make_room_for(&mut self, requests: usize) {
        self.sums.resize_with(requests.max(self.sums.len()), Sums::default);
        self.kept.resize_with(self.sums.len(), KeptRows::default);
    }

    /// Adds an answer whose terms are numbered as this one's are.
    pub fn merge_alike(&mut self, other: Self) {
        let terms = same_terms(other.terms);
        self.merge(other, &terms);
    }
}

impl Accumulator for Answer {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        self.make_room_for(other.sums.len());
        self.terms = renumber.iter().fold(self.terms, |most, it| most.max(it + 1));
        self.counts.merge(&other.counts);
        self.moments.merge(other.moments, renumber);
        self.sums.iter_mut().zip(other.sums).for_each(|(own, other)| own.merge(other, renumber));
        self.kept.iter_mut().zip(other.kept).for_each(|(own, other)| own.merge(other, renumber));
    }

    fn grow(&mut self, terms: usize) {
        self.terms = self.terms.max(terms);
        self.moments.grow(terms);
        self.sums.iter_mut().for_each(|sums| sums.grow(terms));
    }

    fn bytes(&self) -> usize {
        let each = self.sums.iter().map(Sums::bytes).chain(self.kept.iter().map(KeptRows::bytes));
        self.moments.bytes() + each.sum::<usize>()
    }
}
