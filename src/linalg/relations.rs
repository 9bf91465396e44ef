//! Combinations of terms that are 0 in every row, and which terms they make aliased.

use std::collections::{BTreeMap, HashMap};

use super::components::Components;
use super::nesting::partition_of;
use super::{Gram, Watch};
use crate::design::{CONSTANT, Layout};

/// A part this many times the largest, or less, is too uncertain to make its term the aliased one.
const LEAST_PART: f64 = 1e-4;
/// A product or a diagonal entry that is less than this share of another is lost in its rounding.
const NEGLIGIBLE: f64 = 1e-15;

/// Terms with their parts in a combination that is 0 in every row.
pub type Relation = Vec<(usize, f64)>;

/// Relations in echelon form, in which each has its own last term. Those are the aliased terms.
pub struct Echelon {
    /// Each term's rank. The terms that are not free come last, so that they are used up first.
    ranks: Vec<usize>,
    free: Vec<usize>,
    by_last: HashMap<usize, BTreeMap<usize, f64>>,
}

impl Echelon {
    pub fn new(layout: &Layout) -> Self {
        let (free, terms) = (Vec::from_iter(layout.free()), layout.terms);
        let mut ranks = Vec::from_iter(terms..2 * terms);
        free.iter().enumerate().for_each(|(rank, &term)| ranks[term] = rank);
        Self { ranks, free, by_last: HashMap::new() }
    }

    /// Adds a relation, and returns the free term that it shows to be aliased, if it does.
    pub fn add(&mut self, relation: &[(usize, f64)]) -> Option<usize> {
        let least = LEAST_PART * relation.iter().fold(0.0, |most: f64, it| most.max(it.1.abs()));
        let mut left = BTreeMap::from_iter(relation.iter().map(|it| (self.ranks[it.0], it.1)));
        while let Some((last, part)) = left.pop_last() {
            if part.abs() <= least {
                continue;
            }
            let Some(known) = self.by_last.get(&last) else {
                left.values_mut().for_each(|it| *it /= part);
                left.retain(|_, it| *it != 0.0);
                self.by_last.insert(last, left);
                return self.free.get(last).copied();
            };
            known.iter().for_each(|(&rank, by)| *left.entry(rank).or_default() -= part * by);
        }
        None
    }
}

/// Returns the aliased levels that follow from which pairs of levels occur.
///
/// Each column's levels add up to the constant. If rows join the levels of two columns into several
/// connected components, then in each the levels of one add up to those of the other. Nested
/// columns have a component for each parent.
pub fn aliased_by_components(gram: &Gram, layout: &Layout, watch: &dyn Watch) -> Vec<usize> {
    let (columns, places) = (Vec::from_iter(layout.partitions()), partition_of(layout));
    let (count, weights) =
        (columns.len(), Vec::from_iter((0..layout.terms).map(|it| gram.get(it, it))));
    let has_rows = |term: &usize| weights[*term] > NEGLIGIBLE.powi(2) * weights[CONSTANT];
    // A level is one member for each column that it may be joined to.
    let mut components = Components::new(layout.terms * count);
    gram.for_each_pair(watch, |a, b, weight| {
        if let Some((of_a, of_b)) = places[a].zip(places[b])
            && has_rows(&a)
            && has_rows(&b)
            && weight > NEGLIGIBLE * weights[a].min(weights[b])
        {
            components.join(a * count + of_b, b * count + of_a);
        }
    });

    let (mut echelon, mut aliased) = (Echelon::new(layout), Vec::new());
    let levels = |at: usize| columns[at].iter().copied().filter(has_rows);
    for a in (0..count).take_while(|_| watch.goes_on()) {
        let whole = levels(a).map(|term| (term, 1.0)).chain([(CONSTANT, -1.0)]);
        aliased.extend(echelon.add(&Vec::from_iter(whole)));
        for b in 0..a {
            let mut relations = BTreeMap::<usize, Relation>::new();
            for (own, other, part) in [(a, b, 1.0), (b, a, -1.0)] {
                for term in levels(own) {
                    let component = components.find(term * count + other);
                    relations.entry(component).or_default().push((term, part));
                }
            }
            // The longest follows from the rest and the constant.
            let mut relations = Vec::from_iter(relations.into_values());
            relations.sort_by_key(Vec::len);
            relations.pop();
            aliased.extend(relations.iter().filter_map(|relation| echelon.add(relation)));
        }
    }
    aliased
}
