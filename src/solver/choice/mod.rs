//! Choosing the penalty from the sums of the same passes that fit the coefficients: the strength of the elastic
//! net by cross-validation, and each spline's smoothness by its marginal likelihood.

mod cross_validation;
mod fold_fit;
mod path;
mod smoothing;

pub use cross_validation::{CrossValidation, MOST_TRIAL_GRAM_BYTES};
pub use path::{Auto, Path, PathPoint};
pub use smoothing::{CurveFit, Smoothing};
