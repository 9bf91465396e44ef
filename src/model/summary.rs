//! A model as a list of named coefficients.

use serde::Serialize;

use super::{Effect, Estimate, Family, Fit, Model};

/// A model's coefficients, and how it was trained.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// `gaussian`, for least squares.
    pub family: String,
    /// The column that it predicts.
    pub target: String,
    /// The rows that it was trained on.
    pub rows: u64,
    /// Whether it was found to be at the optimum.
    pub converged: bool,
    /// The mean loss in the last epoch, each row scored as it was read.
    pub train_loss: f64,
    /// The mean loss of the validation rows, if there were any.
    pub validation_loss: Option<f64>,
    /// In the order of the columns. A reference level has none.
    pub coefficients: Vec<Coefficient>,
}

/// One coefficient, in its column's own units.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Coefficient {
    /// Such as `(intercept)`, `distance`, `carrier[AA]` or `delay[missing]`.
    pub name: String,
    /// Its value.
    pub estimate: f64,
    /// Whether it is 0 because its column is constant, or collinear with earlier ones.
    pub aliased: bool,
}

impl Model {
    /// The coefficients, and how the model was trained.
    pub fn summary(&self) -> Summary {
        self.0.summary()
    }
}

impl Fit {
    pub fn summary(&self) -> Summary {
        let mut coefficients = Vec::new();
        let mut add = |name: String, &Estimate { estimate, aliased, .. }: &Estimate| {
            coefficients.push(Coefficient { name, estimate, aliased });
        };
        if let Some(estimate) = self.intercept {
            add("(intercept)".to_owned(), &Estimate { estimate, rows: 0, aliased: false });
        }
        for feature in &self.features {
            let name = &feature.name;
            match &feature.effect {
                Effect::Numeric { slope, .. } => add(name.clone(), slope),
                Effect::Categorical { reference, levels, .. } => {
                    for level in levels.iter().filter(|it| reference.as_ref() != Some(&it.level)) {
                        let clashes = level.level == "missing" && feature.missing.is_some();
                        let shown = if clashes { "'missing'" } else { &level.level };
                        add(format!("{name}[{shown}]"), &level.effect);
                    }
                }
            }
            if let Some(missing) = &feature.missing {
                add(format!("{name}[missing]"), missing);
            }
        }
        Summary {
            family: match self.family {
                Family::Gaussian => "gaussian".to_owned(),
            },
            target: self.target.clone(),
            rows: self.training.rows,
            converged: self.training.converged,
            train_loss: self.training.train_loss,
            validation_loss: self.training.validation_loss,
            coefficients,
        }
    }

    pub fn feature_names(&self) -> impl Iterator<Item = &str> {
        self.features.iter().map(|feature| feature.name.as_str())
    }
}
