//! Scoring one row at a time, with no threads or files.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::sheet::{Coefficient, Number, Part, Sheet};
use super::{Effect, Fitted, Model};
use crate::design::{Absorbed, Table};
use crate::encode::{Conventions, Hasher, Name, Response, Row, Value, Variable, widened};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::formula::Expr;

/// Scores single rows as [`Model::predict`] does, but with no warnings. Threads may share it.
///
/// ```
/// # let options = streamfit::TrainOptions::with_formula(["fixtures/houses.parquet"], "price ~ area + district");
/// # let model = streamfit::train(&options, |_event| {})?.model;
/// let scorer = model.scorer()?;
/// assert_eq!(scorer.columns(), ["area", "district"]);
/// let price = scorer.predict(&[80.0.into(), "west".into()])?;
/// # assert!(price.is_some());
/// # Ok::<(), streamfit::Error>(())
/// ```
pub struct RowScorer {
    columns: Vec<String>,
    places: FxHashMap<String, usize>,
    conventions: Conventions,
    narrow: FxHashMap<String, FxHashMap<u64, String>>,
    response: Response,
    /// The model's own fit, or that of each class.
    fits: Vec<RowFit>,
    classes: Vec<String>,
    groups: Option<(Variable, FxHashMap<String, RowFit>)>,
}

struct RowFit {
    intercept: f64,
    parts: Vec<(Part, Index)>,
    table: Option<Table>,
    absorbed: Option<Absorbed>,
}

/// What makes a part's coefficient quick to find.
enum Index {
    None,
    /// There is a map for each lookup, from a cell's [`key`].
    Cells(Vec<FxHashMap<Vec<u8>, f64>>),
    Hashed {
        variables: Vec<Variable>,
        hasher: Hasher,
        scale: f64,
    },
}

/// Writes a cell's levels, each followed by a byte that no text has. A null has another.
fn key(bytes: &mut Vec<u8>, level: Option<&str>) {
    bytes.extend(level.unwrap_or_default().as_bytes());
    bytes.push(if level.is_some() { 0xfe } else { 0xff });
}

impl Model {
    /// Returns a scorer of single rows. Making it takes time in proportion to the model's size, so keep it.
    pub fn scorer(&self) -> Result<RowScorer> {
        RowScorer::new(&self.0, false)
    }

    /// Returns a scorer that leaves out the offset and the exposure.
    pub fn rate_scorer(&self) -> Result<RowScorer> {
        RowScorer::new(&self.0, true)
    }
}

impl RowScorer {
    fn new(fit: &Fitted, is_rate: bool) -> Result<Self> {
        let mut fit = fit.without_idle(|_| true).unwrap_or_else(|| fit.clone());
        if is_rate {
            fit.response = fit.response.without_offsets();
        }
        let (fit, response) = (&fit, fit.response.clone());
        let columns = Vec::from_iter(fit.columns().into_iter().cloned());
        let of_member = |it| RowFit::new(&fit.of_member(it));
        let groups = fit.groups().map(|(by, all)| {
            all.iter()
                .map(|it| Ok((it.name.clone(), of_member(it)?)))
                .collect::<Result<_>>()
                .map(|all| (by.clone(), all))
        });
        Ok(Self {
            places: columns.iter().cloned().zip(0..).collect(),
            columns,
            conventions: fit.conventions.clone().unwrap_or_default(),
            narrow: fit.narrow_levels(),
            response,
            fits: match fit.classes() {
                [] => vec![RowFit::new(fit)?],
                classes => classes.iter().map(of_member).collect::<Result<_>>()?,
            },
            classes: fit.classes().iter().map(|it| it.name.clone()).collect(),
            groups: groups.transpose()?,
        })
    }

    /// Returns the columns that a row must have, in order. Those that have no effect are left out.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Returns the labels of a multinomial's classes. Any other model has none.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Returns the expected target, or `None` if the model drops rows with missing values and this has one.
    pub fn predict(&self, row: &[Value]) -> Result<Option<f64>> {
        if !self.classes.is_empty() {
            return Err(Error::new(
                ErrorKind::Options,
                "a multinomial gives probabilities, and no one number",
            ));
        }
        let row = self.row(row)?;
        let group = match &self.groups {
            Some((by, all)) => row.name(&by.value)?.and_then(|it| all.get(&*it)),
            None => None,
        };
        let (eta, offset) = (group.unwrap_or(&self.fits[0]).eta(&row)?, self.offset(&row)?);
        eta.map(|it| finite(self.response.loss.link().mu(it + offset))).transpose()
    }

    /// Returns the probability of each of a multinomial's [classes](Self::classes), or `None` likewise.
    pub fn probabilities(&self, row: &[Value]) -> Result<Option<Vec<f64>>> {
        if self.classes.is_empty() {
            return Err(Error::new(
                ErrorKind::Options,
                "only a multinomial has a probability for each class",
            ));
        }
        let row = self.row(row)?;
        let Some(mut all) =
            self.fits.iter().map(|it| it.eta(&row)).collect::<Result<Option<Vec<_>>>>()?
        else {
            return Ok(None);
        };
        let most = all.iter().copied().fold(f64::MIN, f64::max);
        all.iter_mut().for_each(|it| *it = (*it - most).exp());
        let total = finite(all.iter().sum())?;
        all.iter_mut().for_each(|it| *it /= total);
        Ok(Some(all))
    }

    fn row<'a>(&'a self, values: &'a [Value]) -> Result<Row<'a>> {
        match values.len() == self.columns.len() {
            true => Ok(Row {
                places: &self.places,
                values,
                conventions: &self.conventions,
                narrow: &self.narrow,
            }),
            false => Err(Error::data(format!(
                "the row has {}, but the scorer has {}",
                counted(values.len() as u64, "value"),
                counted(self.columns.len() as u64, "column")
            ))),
        }
    }

    fn offset(&self, row: &Row) -> Result<f64> {
        let of = |name: &Option<String>, apply: fn(f64) -> f64, rule: &str| {
            let Some(name) = name else { return Ok(0.0) };
            let own = row.number(&Expr::Column(name.clone()))?;
            Some(apply(own))
                .filter(|it| it.is_finite())
                .ok_or_else(|| Error::data(format!("is {own}; {rule}")).in_column(name))
        };
        Ok(of(&self.response.offset, |it| it, "an offset must be a number")?
            + of(&self.response.exposure, f64::ln, "an exposure must be above 0")?)
    }
}

fn finite(prediction: f64) -> Result<f64> {
    Some(prediction)
        .filter(|it| it.is_finite())
        .ok_or_else(|| Error::data("the prediction overflows"))
}

impl Fitted {
    /// Returns each column's levels that may have been 32-bit floats, by the bits of what they widen to.
    fn narrow_levels(&self) -> FxHashMap<String, FxHashMap<u64, String>> {
        let (mut all, mut exact) =
            (FxHashMap::<String, FxHashMap<u64, String>>::default(), Vec::new());
        let mut add = |column: &String, level: &str| match widened(level)
            .filter(|_| self.may_be_single(column))
        {
            Some(wide) => drop(
                all.entry(column.clone()).or_default().insert(wide.to_bits(), level.to_owned()),
            ),
            None => exact.extend(
                level
                    .parse::<f64>()
                    .ok()
                    .filter(|it| it.fract() != 0.0)
                    .map(|it| (column.clone(), it.to_bits())),
            ),
        };
        self.each_level(crate::encode::Kind::NumberLevels, true, &mut add);
        for (by, groups) in
            self.groups().into_iter().filter_map(|it| Some((it.0.value.as_column()?, it.1)))
        {
            groups.iter().for_each(|it| add(by, &it.name));
        }
        exact.iter().for_each(|(column, bits)| drop(all.get_mut(column).map(|it| it.remove(bits))));
        all
    }
}

impl RowFit {
    fn new(fit: &Fitted) -> Result<Self> {
        let Sheet { intercept, parts } = fit.sheet()?;
        let indexed = |mut part: Part| {
            let index = match &mut part.coefficient {
                Coefficient::Fixed(_) => Index::None,
                Coefficient::Levels { lookups, .. } => {
                    let keyed = |(cell, value): (Vec<Option<String>>, f64)| {
                        let mut bytes = Vec::new();
                        cell.iter().for_each(|it| key(&mut bytes, it.as_deref()));
                        (bytes, value)
                    };
                    Index::Cells(
                        lookups
                            .iter_mut()
                            .map(|it| {
                                std::mem::take(&mut it.cells).into_iter().map(keyed).collect()
                            })
                            .collect(),
                    )
                }
                &mut Coefficient::Hashed(at) => {
                    let feature = &fit.features[at];
                    let scale =
                        if let Effect::Hashed { scale } = feature.effect { scale } else { 1.0 };
                    Index::Hashed {
                        variables: feature.feature().factors().cloned().collect(),
                        hasher: Hasher::new(&feature.name),
                        scale,
                    }
                }
            };
            (part, index)
        };
        Ok(Self {
            intercept,
            parts: parts.into_iter().map(indexed).collect(),
            table: fit.hashed.as_ref().map(|it| it.table.clone()),
            absorbed: fit.absorbed.clone(),
        })
    }

    /// Every part is worked out even once one is null, since a bad value is an error all the same.
    fn eta<'a>(&'a self, row: &Row<'a>) -> Result<Option<f64>> {
        let (mut eta, mut bytes) = (Some(self.intercept), Vec::with_capacity(64));
        for (part, index) in &self.parts {
            let own = self.part((part, index), row, &mut bytes)?;
            eta = eta.zip(own).map(|it| it.0 + it.1);
        }
        Ok(eta)
    }

    fn part<'a>(
        &self,
        (part, index): (&'a Part, &'a Index),
        row: &Row<'a>,
        bytes: &mut Vec<u8>,
    ) -> Result<Option<f64>> {
        let mut product = 1.0;
        for number in &part.numbers {
            product *= match number {
                Number::Value(value) => row.number(value)?,
                Number::Curve(value, curve) => curve.at(row.number(value)?),
                Number::Items(column, slopes) => row.dot(column, slopes)?,
            };
        }
        let is_dropped = |level: &Name| level.is_none() && part.null.is_none();
        let coefficient = match (&part.coefficient, index) {
            (Coefficient::Levels { lookups, unseen }, Index::Cells(maps)) => {
                let mut found = None;
                for (lookup, map) in lookups.iter().zip(maps) {
                    bytes.clear();
                    for factor in &lookup.factors {
                        match row.level(factor)? {
                            level if is_dropped(&level) => return Ok(None),
                            level => key(bytes, level.as_deref()),
                        }
                    }
                    found = map.get(&*bytes);
                    if found.is_some() {
                        break;
                    }
                }
                *found.unwrap_or(unseen)
            }
            (&Coefficient::Hashed(at), Index::Hashed { variables, hasher, scale }) => {
                let (levels, has_null): (Vec<Name>, _) = match &variables[..] {
                    _ if product.is_nan() => (vec![None], true),
                    [set] if set.kind.is_set() => row.set(set)?.map_or((vec![None], true), |it| {
                        (it.into_iter().map(Some).collect(), false)
                    }),
                    _ => {
                        let cell =
                            variables.iter().map(|it| row.level(it)).collect::<Result<Vec<_>>>()?;
                        let (has_null, is_product) =
                            (cell.contains(&None), cell.len() + part.numbers.len() > 1);
                        (
                            if is_product {
                                vec![serde_json::to_string(&cell).ok().map(Cow::Owned)]
                            } else {
                                cell
                            },
                            has_null,
                        )
                    }
                };
                let effect = self.effect(
                    at,
                    *scale,
                    &Vec::from_iter(levels.iter().map(|it| hasher.hash(it.as_deref()))),
                );
                return Ok((part.null.is_some() || !has_null).then_some(if product.is_nan() {
                    effect
                } else {
                    effect * product
                }));
            }
            (&Coefficient::Fixed(slope), _) => slope,
            _ => unreachable!("each index is made for its coefficient"),
        };
        Ok(if product.is_nan() { part.null } else { Some(coefficient * product) })
    }

    /// Returns the total effect of the levels that have these hashes, in the feature at `at`.
    fn effect(&self, at: usize, scale: f64, hashes: &[u64]) -> f64 {
        match (&self.table, &self.absorbed) {
            (Some(table), _) => {
                table.weights_of(at, hashes).flatten().map(|it| scale * f64::from(it)).sum()
            }
            (None, Some(all)) => all
                .slots
                .find(at, hashes)
                .into_iter()
                .filter_map(|it| all.effects.get(it as usize))
                .sum(),
            (None, None) => 0.0,
        }
    }
}
