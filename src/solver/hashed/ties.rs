//! How the shrunk columns go together with the other features, judged from the sample.
//!
//! A named term is *tied* to a column as a store's area is to the store. It and the levels' weights can move
//! against each other with little change in the fit, so a small step does not show that it is near its optimum.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::design::{Coded, Examples, Layout, ShrunkColumn};
use crate::loss::Outcomes;
use crate::solver::Crew;

/// A column is judged by about this many pairs of rows.
const MOST_PAIRS: usize = 8192;
/// A level's term is tied only if both rows of this many pairs have it, which chance seldom brings about.
const LEAST_PAIRS: f64 = 4.0;

/// A batch, and a row of it.
type Row = (usize, usize);

/// Sums of one term over pairs of rows.
#[derive(Clone, Copy, Default)]
struct Paired {
    sum: f64,
    squares: f64,
    products: f64,
    /// In how many pairs neither row has 0.
    both: f64,
}

impl Paired {
    fn add(&mut self, a: f64, b: f64) {
        self.sum += a + b;
        self.squares += a * a + b * b;
        self.products += a * b;
        self.both += f64::from(a != 0.0 && b != 0.0);
    }

    /// Returns whether the intraclass correlation is at least a half, or the term has not varied at all.
    fn is_tied(&self, pairs: usize) -> bool {
        let of_mean = self.sum * self.sum / (2 * pairs) as f64;
        self.squares - 2.0 * self.products <= 0.5 * (self.squares - of_mean).max(0.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ties {
    /// Whether each shrunk column has a named term tied to it.
    pub of_terms: Vec<bool>,
    /// Whether there are several shrunk columns, and the level of one tells those of all the others.
    pub is_nested: bool,
}

impl Ties {
    pub fn find(sample: &[(Examples, Outcomes)], layout: &Layout, crew: &dyn Crew) -> Self {
        let key = |feature: usize, (batch, row): Row| {
            let column = sample[batch].0.coded.iter().find(|it| it.feature == feature)?;
            Some(column.places[column.codes[entry(column, row)?] as usize])
        };
        let is_finest = |own: &ShrunkColumn| {
            let pairs = pairs(columns(sample, own.feature));
            let agree = |&&[a, b]: &&[Row; 2]| {
                layout.shrunk.iter().all(|it| key(it.feature, a) == key(it.feature, b))
            };
            2 * pairs.iter().filter(agree).count() > pairs.len()
        };
        let may_nest = layout.shrunk.len() > 1 && layout.shrunk.iter().all(|it| it.is_asked);
        Self {
            of_terms: of_terms(sample, layout, crew),
            is_nested: may_nest && layout.shrunk.iter().any(is_finest),
        }
    }
}

/// Returns a feature's column in each batch.
fn columns(
    sample: &[(Examples, Outcomes)],
    feature: usize,
) -> impl Iterator<Item = (usize, &Coded)> {
    let batches = sample.iter().enumerate();
    batches
        .filter_map(move |(at, it)| Some((at, it.0.coded.iter().find(|it| it.feature == feature)?)))
}

/// Returns a row's entry in a column that is not a set.
fn entry(column: &Coded, row: usize) -> Option<usize> {
    column.rows.as_ref().map_or(Ok(row), |it| it.binary_search(&(row as u32))).ok()
}

fn of_terms(sample: &[(Examples, Outcomes)], layout: &Layout, crew: &dyn Crew) -> Vec<bool> {
    let named = Vec::from_iter(sample.iter().map(|it| NamedColumns::new(&it.0)));
    let numeric = Vec::from_iter(sample.iter().map(|it| it.0.numeric()));
    let is_tied = |pairs: Vec<[Row; 2]>| {
        let mut terms = vec![Paired::default(); layout.terms];
        for &[a, b] in &pairs {
            for (at, own) in terms[1..=layout.numeric.len()].iter_mut().enumerate() {
                let [a, b] = [a, b].map(|(batch, row)| {
                    let column = &numeric[batch].dense[at];
                    column.get(row) - column.centre
                });
                own.add(a, b);
            }
            let [of_a, of_b] = [a, b].map(|(batch, row)| named[batch].levels(row));
            let mut of_b = Vec::from_iter(of_b);
            for (term, x) in of_a {
                let same = of_b.iter().position(|it| it.0 == term);
                terms[term].add(x, same.map_or(0.0, |at| of_b.remove(at).1));
            }
            of_b.into_iter().for_each(|(term, x)| terms[term].add(0.0, x));
        }
        let is_known =
            |term: usize| term <= layout.numeric.len() || terms[term].both >= LEAST_PAIRS;
        pairs.len() as f64 >= LEAST_PAIRS
            && (1..layout.terms).any(|term| is_known(term) && terms[term].is_tied(pairs.len()))
    };
    crew.map(layout.shrunk.iter().collect(), |shrunk| {
        let columns = || columns(sample, shrunk.feature);
        // Slopes are tied to the number that they multiply, and to its interactions.
        !shrunk.is_set && (columns().any(|it| it.1.values.is_some()) || is_tied(pairs(columns())))
    })
}

/// Returns pairs of rows that have the same level.
fn pairs<'a>(columns: impl Iterator<Item = (usize, &'a Coded)>) -> Vec<[Row; 2]> {
    let (mut single, mut pairs) = (FxHashMap::default(), Vec::new());
    for (batch, column) in columns {
        for (entry, &code) in column.codes.iter().enumerate() {
            let (key, row) = (column.places[code as usize], (batch, column.row(entry)));
            match single.remove(&key) {
                Some(other) => pairs.push([other, row]),
                None => drop(single.insert(key, row)),
            }
        }
    }
    let stride = pairs.len().div_ceil(MOST_PAIRS).max(1);
    pairs.into_iter().step_by(stride).collect()
}

/// A batch's columns that are neither numeric nor shrunk. Each has a mark for the rows that have an entry,
/// which spares most searches of an indicator's rows.
struct NamedColumns<'a>(Vec<(&'a Coded, Vec<bool>)>);

impl<'a> NamedColumns<'a> {
    fn new(examples: &'a Examples) -> Self {
        let marked = |column: &'a Coded| {
            let mut has_entry = vec![column.rows.is_none(); examples.rows];
            column.rows.iter().flatten().for_each(|&row| has_entry[row as usize] = true);
            (column, has_entry)
        };
        Self(examples.coded.iter().filter(|it| !it.is_hashed).map(marked).collect())
    }

    /// Returns a row's terms, with their values.
    fn levels(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        self.0.iter().filter(move |it| it.1[row]).filter_map(move |(column, _)| {
            let entry = entry(column, row)?;
            Some((column.places[column.codes[entry] as usize] as usize, column.value(entry)))
        })
    }
}
