//! Finding the categorical columns that nearly determine others, as a zip code does a city.

use serde::{Deserialize, Serialize};

use super::{Gram, Watch};
use crate::design::Layout;

/// A column is nested in another if knowing its level removes this share of the errors in guessing
/// the other's. That share is Goodman and Kruskal's λ.
const LEAST_AGREEMENT: f64 = 0.9;

/// For each level of one column, the level of the other column that has most of its weight.
pub type Nesting = Vec<Nested>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nested {
    pub child: usize,
    pub parent: usize,
}

/// Returns each term's place among the layout's partitions, if it is in one.
pub fn partition_of(layout: &Layout) -> Vec<Option<usize>> {
    let mut places = vec![None; layout.terms];
    for (at, terms) in layout.partitions().enumerate() {
        terms.iter().for_each(|&term| places[term] = Some(at));
    }
    places
}

/// Returns a nesting for each column and each other column that it is nested in.
pub fn nestings(gram: &Gram, layout: &Layout, watch: &dyn Watch) -> Vec<Nesting> {
    let (columns, places) = (Vec::from_iter(layout.partitions()), partition_of(layout));
    if columns.len() < 2 {
        return Vec::new();
    }
    // For each level and each other column, Boyer and Moore's vote finds the only level there that
    // could have most of its weight. A second look sums that level's weight.
    let mut votes = vec![(0, 0.0); layout.terms * columns.len()];
    let each_way = |count: fn(&mut (usize, f64), usize, f64), votes: &mut [(usize, f64)]| {
        gram.for_each_pair(watch, |a, b, weight| {
            if let Some((of_a, of_b)) = places[a].zip(places[b]) {
                count(&mut votes[a * columns.len() + of_b], b, weight);
                count(&mut votes[b * columns.len() + of_a], a, weight);
            }
        })
    };
    each_way(
        |(leader, lead), level, weight| match *leader == level {
            true => *lead += weight,
            false if weight > *lead => (*leader, *lead) = (level, weight - *lead),
            false => *lead -= weight,
        },
        &mut votes,
    );
    votes.iter_mut().for_each(|vote| vote.1 = 0.0);
    each_way(
        |(leader, sum), level, by| *sum += if *leader == level { by } else { 0.0 },
        &mut votes,
    );

    let weight = |term: &usize| gram.get(*term, *term);
    let nesting = |children: &[usize], parents: usize| {
        let named = || children.iter().filter(|term| !layout.nulls.contains(term));
        let vote = |child: &usize| votes[child * columns.len() + parents];
        let total: f64 = named().map(weight).sum();
        let all: f64 = columns[parents].iter().map(weight).sum();
        let blind = total * columns[parents].iter().map(weight).fold(0.0, f64::max) / all;
        let informed: f64 = named().map(|child| vote(child).1).sum();
        let has_parent = |child: &&usize| vote(child).1 > 0.5 * weight(child);
        let nested = named().filter(has_parent).map(|it| Nested { child: *it, parent: vote(it).0 });
        (blind < total && informed - blind >= LEAST_AGREEMENT * (total - blind))
            .then(|| nested.collect())
    };
    let ways = (0..columns.len()).flat_map(|a| (0..columns.len()).map(move |b| (a, b)));
    ways.filter(|(a, b)| a != b).filter_map(|(a, b)| nesting(columns[a], b)).collect()
}
