//! Choosing the shape of a fit's loss, in the same passes as its coefficients.

use serde::{Deserialize, Serialize};

use crate::loss::{Loss, Tuning};
use crate::solver::{Problem, Span};
use crate::stats::Sums;

/// The sample's shape is good enough within this many of its own standard errors.
const SAMPLE_TOLERANCE: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tuner {
    /// The loss at the last point that the solver accepted, if the shape has changed since. The line search
    /// compares points under that.
    pub earlier: Option<Loss>,
    /// Whether the shape was near its best when all the rows last told of it.
    is_settled: bool,
}

/// What one step's sums say of the shape.
pub struct Advice {
    /// The loss as it is, but for what only its information depends on.
    pub informed: Loss,
    /// A loss with a better shape, to be taken if the solver accepts the point.
    pub better: Option<Loss>,
    /// The tolerance for this step, which is 0 while the shape has further to go.
    pub tolerance: f64,
}

impl Tuner {
    pub fn advise(&mut self, sums: &Sums, span: Span, problem: &Problem) -> Advice {
        let (loss, moments) = (problem.objective.loss, problem.moments);
        let mut advice = Advice { informed: loss, better: None, tolerance: problem.tolerance };
        // The mini-batches of an epoch add to one model of the loss, so they keep one shape. A survey is not at the fit.
        let can_tell = span != Span::Growing && !(span == Span::Survey && loss.is_shaped());
        if let Some(shape) = sums.shape.as_ref().filter(|_| can_tell) {
            let tuning = Tuning {
                rows: moments.rows as f64,
                mean_weight: moments.mean_weight(),
                mean_target: moments.mean_target(),
                tolerance: if span == Span::Sample {
                    problem.tolerance.max(SAMPLE_TOLERANCE)
                } else {
                    problem.tolerance
                },
                has_shrunk: !problem.layout.shrunk.is_empty(),
            };
            advice.informed = loss.informed(shape, &tuning);
            advice.better = advice.informed.retuned(shape, &tuning);
            self.is_settled = advice.better.is_none();
        }
        if loss.is_tuned() && !self.is_settled {
            advice.tolerance = 0.0;
        }
        advice
    }
}
