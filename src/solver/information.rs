//! What a solver knows at the optimum, and hands to the stage that finds standard errors.

use serde::{Deserialize, Serialize};

use super::identification::Identification;
use super::structure::Structure;
use super::{ClassTotals, Problem};
use crate::design::Layout;
use crate::linalg::{Effort, Gram, Inverse, System};
use crate::stats::{ClusterScores, Fitness, Request};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Information {
    /// The inverse of the information matrix.
    pub inverse: Inverse,
    pub structure: Structure,
    /// The terms that only rows with no curvature left could tell apart, in ascending order.
    pub lost: Vec<usize>,
    pub deviance: f64,
    pub null_deviance: Option<f64>,
    pub weight: f64,
    pub fitness: Fitness,
    pub absorption: Option<Absorption>,
    /// A request for sums at the optimum, in the precision that the columns need.
    pub at_optimum: Request,
}

/// What the middle of a sandwich estimate is summed over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sandwich {
    Rows,
    Clusters,
}

/// What the standard errors of a fit with absorbed effects need besides. Its last pass has summed any scores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absorption {
    /// For each effect, its number of levels, and whether those are nested in clusters.
    pub levels: Vec<(usize, bool)>,
    pub meat: Option<Gram>,
    pub clusters: ClusterScores,
}

/// The information of a multinomial's entries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClassInformation {
    pub inverse: Inverse,
    pub entries: usize,
    /// Each coefficient that has a standard error, as a combination of the entries. It comes after its number, which
    /// counts through the terms of each class in turn.
    pub reported: Vec<(usize, Vec<(usize, f64)>)>,
    pub totals: ClassTotals,
    pub at_optimum: Request,
}

/// The information of the terms and the shrunk levels together, with the levels' priors in it. The terms'
/// part of its inverse allows for the levels' effects being uncertain, as a mixed model does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JointInformation {
    pub inverse: Inverse,
    pub structure: Structure,
    /// The terms, and after them the levels.
    pub layout: Layout,
    /// The levels, and any terms that have no standard errors, in ascending order.
    pub lost: Vec<usize>,
    pub dispersion: f64,
}

impl JointInformation {
    /// `ridges` has each shrunk column's number of levels, and their prior's precision.
    pub(super) fn new(
        gram: Gram,
        ridges: &[(usize, f64)],
        dispersion: f64,
        identification: &Identification,
        problem: &Problem,
    ) -> Self {
        let own = identification.layout(problem);
        let layout = with_levels(own, ridges.iter().map(|it| it.0));
        let (mut ridge, mut lost) = (problem.penalty().ridge(), identification.undetermined());
        ridges.iter().for_each(|&(count, precision)| ridge.resize(ridge.len() + count, precision));
        lost.extend(own.terms..layout.terms);
        let effort = Effort { finds_aliased: true, most_entries: Effort::MOST_FOR_INFERENCE };
        let inverse =
            Inverse::new(&System::new(gram, layout.terms), &layout, &ridge, effort, problem.watch);
        Self { inverse, structure: identification.structure.clone(), layout, lost, dispersion }
    }
}

/// Returns the layout with a term for each level, given the number in each shrunk column.
pub(super) fn with_levels(layout: &Layout, counts: impl Iterator<Item = usize>) -> Layout {
    let mut layout = layout.clone();
    for count in counts {
        let levels = layout.terms..layout.terms + count;
        layout.terms = levels.end;
        layout.order.extend(levels.clone());
        layout.factors.push(levels.clone().collect());
        // They need not add up to the constant, and the prior keeps them from being aliased.
        layout.slopes.extend(levels);
    }
    layout
}

/// The information of any kind of fit.
pub enum AnyInformation {
    Plain(Box<Information>),
    /// That of a multinomial.
    Classes(Box<ClassInformation>),
    /// That of a fit with shrunk columns.
    Joint(Box<JointInformation>),
}
