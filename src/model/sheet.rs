//! A fit as a plain sum of parts, with every fall-back written in. Exports and single rows are scored from this.

use std::collections::HashSet;

use super::score::Fallback;
use super::{Effect, Fitted, FittedFeature};
use crate::encode::{Cell, Combination, Variable};
use crate::error::{Error, ErrorKind, Result};
use crate::formula::Expr;
use crate::spec::Missing;

/// The linear predictor, without its offset.
pub struct Sheet {
    pub intercept: f64,
    pub parts: Vec<Part>,
}

/// One term of the sum: a coefficient times some numbers, or times none.
pub struct Part {
    pub coefficient: Coefficient,
    pub numbers: Vec<Number>,
    /// What the part is where one of its numbers is missing. With `None`, any missing value or level makes the prediction null.
    pub null: Option<f64>,
}

pub enum Number {
    Value(Expr),
    Curve(Expr, Combination),
    /// The items of a list column, each times its slope, added up.
    Items(String, Vec<f64>),
}

pub enum Coefficient {
    Fixed(f64),
    /// It comes from the first of the lookups that has the row's cell. The first is the feature's own, and the others are its parents'.
    Levels {
        lookups: Vec<Lookup>,
        unseen: f64,
    },
    /// It is in the table of the feature at this place, by its level's hash.
    Hashed(usize),
}

pub struct Lookup {
    pub factors: Vec<Variable>,
    pub cells: Vec<(Cell, f64)>,
}

impl Lookup {
    fn new<'a>(of: &FittedFeature, levels: impl Iterator<Item = (&'a String, f64)>) -> Self {
        let feature = of.feature();
        Self {
            factors: feature.factors().cloned().collect(),
            cells: levels.map(|(key, it)| (feature.cell(key), it)).collect(),
        }
    }

    /// Returns the levels that the factor at this place has in the cells, in order and each once.
    pub fn levels(&self, factor: usize) -> Vec<&str> {
        let mut all = Vec::from_iter(self.cells.iter().filter_map(|it| it.0[factor].as_deref()));
        all.sort_unstable();
        all.dedup();
        all
    }
}

impl Fitted {
    /// Returns the model in which shrunk and absorbed levels are ordinary ones, or refuses if they have no names.
    pub fn with_named_levels(mut self) -> Result<Self> {
        for at in Vec::from_iter(self.shrunk()) {
            self.features[at] = self.with_levels(at).ok_or_else(|| self.nameless(at))?;
            // Such levels' rows were not counted, and an unseen one has no effect.
            if let Effect::Categorical { levels, .. } = &mut self.features[at].effect {
                levels.iter_mut().for_each(|it| it.effect.weight = 0.0);
            }
        }
        (self.hashed, self.absorbed) = (None, None);
        Ok(self)
    }

    /// Returns each column that a prediction needs, once.
    pub fn columns(&self) -> Vec<&String> {
        let (variables, mut seen) = (
            self.features.iter().flat_map(|it| &it.variables).chain(self.groups().map(|it| it.0)),
            HashSet::new(),
        );
        let named = variables
            .flat_map(|it| it.value.columns())
            .chain(&self.response.offset)
            .chain(&self.response.exposure);
        named.filter(|&it| seen.insert(it)).collect()
    }

    /// Returns whether a column's levels may have been 32-bit floats. A model of format version 1 does not say.
    pub fn may_be_single(&self, column: &str) -> bool {
        self.conventions.as_ref().is_none_or(|it| it.singles.contains(column))
    }

    pub(super) fn fallbacks(&self) -> Vec<Fallback> {
        Fallback::of_all(
            &Vec::from_iter(self.features.iter().map(FittedFeature::feature)),
            self.features.iter().map(|it| &it.effect),
        )
    }

    /// Returns the model's own sheet, which leaves out any groups or classes.
    pub fn sheet(&self) -> Result<Sheet> {
        let mut parts = Vec::new();
        for (at, (fitted, fallback)) in self.features.iter().zip(self.fallbacks()).enumerate() {
            let feature = fitted.feature();
            if feature.items_after() > 0 {
                continue;
            }
            let (coefficient, numbers) = match feature.item() {
                Some(item) => {
                    let slopes = self.features[(at + 1).saturating_sub(item.of)..=at]
                        .iter()
                        .flat_map(|it| it.effect.estimates());
                    (
                        Coefficient::Fixed(1.0),
                        vec![self.number(
                            &fitted.variables[0],
                            slopes.map(|it| it.estimate).collect(),
                        )?],
                    )
                }
                None => {
                    let unit = |it: &Variable| {
                        it.item
                            .iter()
                            .flat_map(|item| (0..item.of).map(|at| f64::from(at == item.index)))
                            .collect()
                    };
                    (
                        self.coefficient(at, &fallback),
                        feature
                            .numbers()
                            .map(|it| self.number(it, unit(it)))
                            .collect::<Result<_>>()?,
                    )
                }
            };
            let null = (self.missing != Missing::Drop)
                .then(|| fitted.missing.map_or(fallback.null, |it| it.estimate));
            parts.push(Part { coefficient, numbers, null });
        }
        Ok(Sheet { intercept: self.intercept.map_or(0.0, |it| it.estimate), parts })
    }

    /// `coef` is for the items of a list or the functions of a basis.
    fn number(
        &self,
        Variable { name, value, item, .. }: &Variable,
        coef: Vec<f64>,
    ) -> Result<Number> {
        Ok(match (item, value) {
            (None, _) => Number::Value(value.clone()),
            (Some(_), Expr::Column(column)) => Number::Items(column.clone(), coef),
            (Some(_), _) => {
                let basis = self.basis(&value.to_string()).ok_or_else(|| {
                    Error::new(ErrorKind::Model, "has no functions in the model").in_column(name)
                })?;
                Number::Curve(value.clone(), basis.combination(&coef))
            }
        })
    }

    fn coefficient(&self, at: usize, fallback: &Fallback) -> Coefficient {
        let fitted = &self.features[at];
        match &fitted.effect {
            Effect::Numeric { slope, .. } => Coefficient::Fixed(slope.estimate),
            Effect::Hashed { .. } => Coefficient::Hashed(at),
            Effect::Categorical { levels, .. } => {
                let mut own =
                    Lookup::new(fitted, levels.iter().map(|it| (&it.level, it.effect.estimate)));
                // A null that training never saw is an unseen level. In a product, nulls are among the cells already.
                own.cells.extend(
                    fitted
                        .missing
                        .filter(|_| fitted.variables.len() == 1)
                        .map(|it| (vec![None], it.estimate)),
                );
                let parents = self.nested.iter().filter(|it| it.child == at);
                let parents = parents.map(|it| {
                    Lookup::new(
                        &self.features[it.parent],
                        it.mean_effects.iter().map(|(level, &mean)| (level, mean)),
                    )
                });
                Coefficient::Levels {
                    lookups: [own].into_iter().chain(parents).collect(),
                    unseen: fallback.unseen,
                }
            }
        }
    }
}
