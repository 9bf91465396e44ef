//! Cross-validation by real refits, one after another, for a model whose whole Hessian is not kept: one with
//! classes, groups, shrunk columns or thousands of numeric columns. A quantile's corner is too sharp for a quadratic to
//! reach from one fold's fit to another's, so it is refitted too.

use serde::{Deserialize, Serialize};

use super::{Engine, State};
use crate::event::{Event, Observer};
use crate::linalg::Gram;
use crate::model::Fitted;
use crate::solver::{Auto, Path, PathPoint};
use crate::spec::FitSpec;

/// The share of a loss that a refit's tolerance may leave in it.
const RESOLUTION: f64 = 1e-5;
/// The first ridge is worth this many typical rows.
const FIRST_RIDGE_ROWS: f64 = 10.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Refits {
    auto: Auto,
    /// There is none until a first fit has shown the scale of the loss.
    pub path: Option<Path>,
    place: i32,
    /// The fold that the fit under way lacks. The last fit lacks none.
    pub fold: Option<usize>,
    /// The held-out loss and weight of each fold so far at this place, and the total of their fits' nonzero coefficients.
    held_out: Vec<(f64, f64)>,
    nonzero: u64,
    is_approximate: bool,
    /// The passes that the earlier fits took.
    pub passes: u64,
}

impl Refits {
    /// Takes the model of a fit that has ended, and its loss on the fold that it lacked. Returns the point that this completes.
    fn record(&mut self, model: &Fitted, held_out: (f64, f64)) -> Option<PathPoint> {
        let Some(path) = &mut self.path else {
            let (training, loss) = (&model.training, model.response.loss);
            let per_row = loss.typical_curvature(training.mean_target, training.train_loss)
                / training.rows as f64;
            // A lasso does best near the standard error of a slope's mean gradient.
            let middle = match self.auto.l1 {
                true => (per_row * training.train_loss / loss.reported_per_deviance()).sqrt() / 3.0,
                false => FIRST_RIDGE_ROWS * per_row,
            };
            self.path = Some(Path::new(
                self.auto,
                [middle * 10f64.sqrt(), middle / 10f64.sqrt()],
                2,
                RESOLUTION,
            ));
            return None;
        };
        if held_out.1 > 0.0 {
            self.held_out.push(held_out);
            self.nonzero += model.nonzero();
            self.is_approximate |= !model.training.converged;
        }
        self.fold = self.fold.map(|it| (it + 1) % self.auto.folds);
        if self.fold != Some(0) {
            return None;
        }
        let (folds, nonzero) =
            (std::mem::take(&mut self.held_out), std::mem::take(&mut self.nonzero));
        let nonzero = nonzero.div_ceil(folds.len().max(1) as u64);
        let point = PathPoint::new(
            path.penalty(self.place),
            &folds,
            nonzero,
            std::mem::take(&mut self.is_approximate),
        );
        path.points.insert(self.place, point);
        (self.place, self.fold) = path.next(true).map_or((path.best(), None), |it| (it, self.fold));
        Some(point)
    }
}

impl Engine<'_> {
    /// Returns the start of the refits, if the penalty is to be chosen and the folds' sums can't do that.
    pub(super) fn first_refits(&self, has_hashed: bool) -> Option<Refits> {
        let (spec, recipe) = (self.fits[0], &self.data.recipe);
        let dense = 1 + recipe.numeric_features();
        let is_needed = has_hashed
            || spec.objective.loss.has_classes()
            || spec.objective.loss.quantile().is_some()
            || recipe.by.is_some()
            || dense > Gram::most_full(dense);
        let auto = spec.auto.filter(|_| is_needed)?;
        Some(Refits {
            auto,
            path: None,
            place: 0,
            fold: Some(0),
            held_out: Vec::new(),
            nonzero: 0,
            is_approximate: false,
            passes: 0,
        })
    }

    /// Returns `spec` as the refit that is under way has it.
    pub(super) fn under(&self, refits: Option<&Refits>, mut spec: FitSpec) -> FitSpec {
        if let Some(Refits { auto, path, place, .. }) = refits {
            let pilot =
                || auto.provisional(FIRST_RIDGE_ROWS / self.backend.abilities().rows as f64);
            (spec.objective.penalty, spec.auto) =
                (path.as_ref().map_or_else(pilot, |it| it.penalty(*place)), None);
        }
        spec
    }

    /// Starts the next refit, once the last has stopped. Returns false if that was the fit to all the rows.
    pub(super) fn next_refit(&self, state: &mut State, observer: Observer) -> bool {
        let Some((model, mut refits)) = state.fits[0]
            .best
            .as_ref()
            .and_then(|it| Some((it, state.refits.take_if(|it| it.fold.is_some())?)))
        else {
            return false;
        };
        refits.passes += 1 + state.fits[0].epochs.max(state.groups.passes);
        if let Some(PathPoint { l1, l2, loss, .. }) = refits.record(model, state.facts.held_out) {
            observer(Event::Note(format!(
                "with --l1 {l1} and --l2 {l2}, the cross-validated loss is {loss:.7}"
            )));
        }
        *state = self.state_with(state.facts.terms.hashed().clone(), Some(refits));
        true
    }
}
