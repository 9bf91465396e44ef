//! The sums from which a loss's shape is chosen.

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};
use crate::loss::ShapeSums;

impl Statistic for Option<ShapeSums> {
    fn add(&mut self, at: &Evaluated) {
        let loss = at.request.loss;
        // Shrunk levels fit some of their own rows' noise, so each row is judged as if it had been left out.
        let eta = match &at.request.table {
            _ if !loss.is_tuned() => None,
            Some(_) => at.eta_left_out(),
            None => at.eta.clone(),
        };
        self.merge(eta.map(|eta| loss.shape_sums(eta, at.rows.outcomes)), &[]);
    }
}

impl Accumulator for Option<ShapeSums> {
    fn merge(&mut self, other: Self, _: &[usize]) {
        other.iter().for_each(|added| self.get_or_insert_default().merge(added));
    }
}
