//! The Gram matrix XᵀDX as a statistic, in `f64` or in double-double arithmetic.

use super::evaluated::Evaluated;
use super::{Accumulator, GramKind, Statistic};
use crate::design::{Batch, Levels};
use crate::linalg::{Gram, PreciseGram};

/// Returns the batch with its hashed columns as more factors.
fn with_slots<'a>(at: &'a Evaluated) -> Batch<'a> {
    let (Batch { rows, dense, factors, flags }, first) = (&at.rows.batch, at.rows.terms as u32);
    let own = factors.iter().map(|it| Levels {
        terms: (*it.terms).into(),
        values: it.values.as_deref().map(Into::into),
    });
    let hashed = at.rows.coded.iter().zip(&at.table_indices).map(|(column, slots)| Levels {
        terms: column.codes.iter().map(|&code| first + slots[code as usize]).collect(),
        values: column.values.as_deref().map(Into::into),
    });
    Batch {
        rows: *rows,
        dense: dense.clone(),
        factors: own.chain(hashed).collect(),
        flags: flags.clone(),
    }
}

impl Statistic for Option<Gram> {
    fn add(&mut self, at: &Evaluated) {
        let joint = (at.request.slots_in_gram() > 0).then(|| with_slots(at));
        let (batch, dense) =
            (joint.as_ref().unwrap_or(&at.rows.batch), 1 + at.rows.batch.dense.len());
        let mut add = |picks: &[u32], times: f64| {
            let gram = self.get_or_insert_with(|| Gram::new(dense, at.request.most_full(dense)));
            gram.grow(at.rows.terms + at.request.slots_in_gram());
            gram.add(batch, picks, times, at.diagonal());
        };
        match at.request.gram {
            GramKind::Exact => add(&Vec::from_iter(0..batch.rows as u32), 1.0),
            GramKind::Thinned(_) => at.picks.iter().for_each(|(picks, times)| add(picks, *times)),
            GramKind::None | GramKind::Precise => {}
        }
    }
}

impl Accumulator for Option<Gram> {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        if let Some(added) = other {
            // Slots are in the matrix only once every term is known, and keep their numbers.
            let renumber =
                Vec::from_iter(renumber.iter().copied().chain(renumber.len()..added.terms()));
            self.get_or_insert_with(|| added.empty_like()).merge(&added, &renumber);
        }
    }

    fn grow(&mut self, terms: usize) {
        self.iter_mut().for_each(|gram| gram.grow(terms));
    }

    fn bytes(&self) -> usize {
        self.as_ref().map_or(0, Gram::size)
    }
}

impl Statistic for Option<PreciseGram> {
    fn add(&mut self, at: &Evaluated) {
        if at.request.is_precise() {
            let (gram, weights) =
                (self.get_or_insert_default(), at.rows.outcomes.weight.as_deref());
            gram.grow(at.rows.terms);
            gram.add(&at.rows.batch, &at.losses.slope, weights, at.diagonal());
        }
    }
}

impl Accumulator for Option<PreciseGram> {
    fn merge(&mut self, other: Self, renumber: &[usize]) {
        if let Some(added) = other {
            self.get_or_insert_default().merge(&added, renumber);
        }
    }

    fn grow(&mut self, terms: usize) {
        self.iter_mut().for_each(|gram| gram.grow(terms));
    }

    fn bytes(&self) -> usize {
        self.as_ref().map_or(0, |gram| 2 * Gram::bytes(1, gram.gradient.len(), usize::MAX))
    }
}
