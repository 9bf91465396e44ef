//! What a model keeps of its rows, so that more can be learnt on top of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Fitted;
use crate::design::{CONSTANT, Capacity, Coding, Floats, Keys};
use crate::encode::{Hasher, Terms};
use crate::linalg::{add_scaled, dot};
use crate::solver::MOST_NAMED_LEVELS;
use crate::stats::{Flat, Moment, Past, PastColumn, SeparatedLevel};

#[derive(Clone, Debug)]
pub struct Posterior {
    pub inputs: LearntInputs,
    pub coding: Coding,
    /// The centre of each numeric feature.
    pub centres: Vec<Option<f64>>,
    /// For each term after the numeric ones, its feature and its level, or `None` for missing values.
    pub names: Vec<(usize, Option<String>)>,
    pub past: Past,
}

/// What a model knows its inputs by. Each list ascends.
#[derive(Clone, Debug, PartialEq)]
pub struct LearntInputs {
    pub files: Vec<LearntFile>,
    /// The tables that some of the files were in.
    pub tables: Vec<LearntTable>,
    /// A hash of the name of each CSV file, and its size, by which to tell that it has been appended to.
    pub texts: Vec<(u64, u64)>,
    /// Whether any of the files was in no table.
    pub has_loose_files: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LearntFile {
    /// A hash of the file's contents, or for a file in a table of its path there.
    pub mark: u64,
    /// Hashes of the `--where` and the `--validate-where` that kept some of its rows from being learnt,
    /// or 0 for one that did not.
    pub cut_by: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LearntTable {
    /// A hash of the id that the log gives the table.
    pub id: u64,
    /// A hash of its folder's name, and of any partition folders above that.
    pub name: u64,
    /// The version from which its log is to be followed.
    pub version: i64,
    /// A hash of the learnt files that were live then, and of their deletes. While that stays the same,
    /// nothing has happened to them. It is 0 if the log must be followed in any case.
    pub digest: u64,
}

/// Two are the same if they are of the same files and at the same point.
impl PartialEq for Posterior {
    fn eq(&self, other: &Self) -> bool {
        self.inputs == other.inputs
            && self.past.coef == other.past.coef
            && self.past.gram == other.past.gram
    }
}

impl Fitted {
    /// Gives the empty `terms` of a run the levels and centres of this model's rows, and returns those
    /// rows' sums, times `discount`. A feature that `terms` hash and the model did not keeps its estimates.
    pub fn past(&self, terms: &mut Terms, discount: f64) -> Option<Past> {
        let Posterior { centres, names, past, .. } = &**self.posterior.as_ref()?;
        past.columns.keys().for_each(|&feature| terms.hash(feature));
        terms.centres.clone_from(centres);
        let (dense, mut outgrown) = (1 + centres.len(), BTreeMap::<_, Vec<_>>::new());
        let mut kept = Vec::from_iter(0..dense);
        for (term, (feature, level)) in (dense..).zip(names) {
            match terms.is_hashed(*feature) {
                true => outgrown.entry(*feature).or_default().push((term, level.as_deref())),
                false => {
                    terms.find_or_add(*feature, level.as_deref());
                    kept.push(term);
                }
            }
        }
        let mut past = past.clone();
        for (feature, levels) in outgrown {
            let column = shrink(&mut past, &levels, feature, terms);
            past.columns.insert(feature, column);
        }
        Some(discounted(past, &kept, discount))
    }
}

/// Returns the column for these terms and their levels. Their mean effect is moved to the intercept.
fn shrink(
    past: &mut Past,
    levels: &[(usize, Option<&str>)],
    feature: usize,
    terms: &Terms,
) -> PastColumn {
    let (feature, mut diagonal) = (&terms.features[feature], past.gram.diagonal(past.coef.len()));
    let mut gradient = past.gradient.clone();
    past.separated
        .iter()
        .for_each(|it| (gradient[it.term], diagonal[it.term]) = (it.slope, it.slope.abs()));
    let (hasher, mut keys) = (Hasher::new(&feature.name), Keys::default());
    let hashes = Vec::from_iter(levels.iter().map(|it| hasher.hash(it.1)));
    keys.enrol(
        &hashes,
        |at| Some(levels[at].1),
        Capacity { named: MOST_NAMED_LEVELS, ..Capacity::UNLIMITED },
    );
    keys.entries = past.moments.rows;
    let mut order =
        Vec::from_iter(keys.indices(&hashes, 0).into_iter().zip(levels.iter().map(|it| it.0)));
    order.sort_unstable();
    let of_levels = |all: &[f64]| Vec::from_iter(order.iter().map(|it| all[it.1]));
    let (mut coef, curvature) = (of_levels(&past.coef), of_levels(&diagonal));
    let whole = curvature.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    if terms.intercept && feature.is_partition() {
        let mean = dot(&coef, &curvature) / whole;
        add_scaled(&mut coef, -mean, &vec![1.0; levels.len()]);
        past.coef[CONSTANT] += mean;
    }
    let scale = coef.iter().fold(0.0, |most: f64, it| most.max(it.abs()));
    let scale = if scale.is_normal() { scale } else { 1.0 };
    let unit = whole * scale * scale;
    let floats =
        |all: &[f64], by: f64| Arc::new(Floats(all.iter().map(|it| (it * by) as f32).collect()));
    PastColumn {
        keys: keys.into(),
        scale,
        unit,
        prior_rows: None,
        weights: floats(&coef, scale.recip()),
        gradient: floats(&of_levels(&gradient), scale / unit),
        information: floats(&curvature, whole.recip()),
    }
}

/// Returns the sums of the terms `kept`, as if each row had counted `factor` times.
fn discounted(mut past: Past, kept: &[usize], factor: f64) -> Past {
    let mut number = vec![None; past.coef.len()];
    (0..).zip(kept).for_each(|(new, &old)| number[old] = Some(new));
    let select = |all: &[f64], by: f64| Vec::from_iter(kept.iter().map(|&term| by * all[term]));
    if factor != 1.0 || kept.len() < number.len() {
        past.gram = past.gram.select(factor, &number);
    }
    // A direction that has lost some of its terms is no longer flat.
    let is_whole = |it: &Flat| {
        it.direction.iter().zip(&number).all(|(&part, new)| part == 0.0 || new.is_some())
    };
    let whole = Vec::from_iter((0..past.flat.len()).filter(|&at| is_whole(&past.flat[at])));
    let flat = whole.iter().enumerate().map(|(end, &at)| {
        let Flat { term, direction, mut sums } = past.flat[at].clone();
        sums.with_terms = select(&sums.with_terms, factor);
        sums.with_directions =
            whole[..=end].iter().map(|&it| factor * sums.with_directions[it]).collect();
        Flat { term: number[term].unwrap_or(0) as usize, direction: select(&direction, 1.0), sums }
    });
    past.flat = flat.collect();
    let renumbered = |term: usize| Some(number[term]? as usize);
    let separated = past.separated.iter().filter_map(|it| {
        let means =
            it.means.iter().filter_map(|&(term, mean)| Some((renumbered(term)?, mean))).collect();
        Some(SeparatedLevel { term: renumbered(it.term)?, slope: factor * it.slope, means })
    });
    past.separated = separated.collect();
    (past.coef, past.gradient) = (select(&past.coef, 1.0), select(&past.gradient, factor));
    let moment = |&term: &usize| {
        let it @ Moment { weight, target, sum, squares, .. } = past.moments.terms[term];
        let [weight, target, sum, squares] = [weight, target, sum, squares].map(|it| factor * it);
        Moment { weight, target, sum, squares, ..it }
    };
    past.moments.terms = kept.iter().map(moment).collect();
    past.moments.rows = (factor * past.moments.rows as f64).ceil() as u64;
    let (null, fitness) = (&mut past.null.1, &mut past.fitness);
    let sums =
        [&mut past.deviance, &mut past.clipped, &mut past.moments.offset, &mut null.deviance];
    let others =
        [&mut null.slope, &mut null.curvature, &mut fitness.pearson, &mut fitness.curvature];
    sums.into_iter()
        .chain(others)
        .chain(&mut past.noise.dispersion)
        .chain(&mut past.noise.left_out)
        .for_each(|sum| *sum *= factor);
    past.columns.values_mut().for_each(|column| column.unit *= factor);
    past
}
