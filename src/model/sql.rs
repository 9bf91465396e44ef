//! A model as one SQL expression.

use super::score::{Fallback, Scorer};
use super::{Effect, Fitted, FittedFeature, LabelType, Member, Model, probability_name};
use crate::encode::{Kind, Naming, POOLED, Reads, Variable};
use crate::error::{Error, ErrorKind, Result};
use crate::formula::sql::{identifier, number, spells, string};
use crate::formula::{Bands, Expr};

use crate::spec::Missing;

/// A longer sum is split by brackets, as engines refuse an expression that is 1,000 deep.
const LONGEST_SUM: usize = 32;
/// The limits on a multinomial's select list.
const MOST_CLASSES: usize = 100;
const MOST_BYTES: usize = 64 << 20;
/// The most times that one variable's SQL may write out a column.
const MOST_REPEATS: u64 = 10_000;

impl Model {
    /// Returns one SQL expression over the input's columns that gives what [`Model::predict`] does.
    /// A model with text or list columns is refused, as is one whose shrunk levels have no names.
    /// For a multinomial it is a select list, with the names of `predict`'s columns.
    pub fn to_sql(&self) -> Result<String> {
        let fit = &self.0.without_idle(|_| true).as_ref().unwrap_or(&self.0).with_zones_written();
        if let Some(long) = fit
            .features
            .iter()
            .flat_map(|it| &it.variables)
            .find(|it| it.value.repeats() > MOST_REPEATS)
        {
            return Err(Error::new(
                ErrorKind::Model,
                "has too many calls of pmin() and pmax() inside each other for SQL",
            )
            .in_column(&long.name));
        }
        let mu = |fit: &Fitted| fit.eta_sql().map(|eta| fit.response.loss.link().mu_sql(&eta));
        let sql = match fit.groups() {
            Some((by, groups @ [_, ..])) => {
                let factor =
                    Factor::new(by, fit, groups.iter().map(|it| it.name.clone()).collect());
                let case = |it: &Member| {
                    Ok(format!(
                        "WHEN {} THEN {}\n",
                        factor.test(Some(&it.name)),
                        mu(&fit.of_member(it))?
                    ))
                };
                format!(
                    "(CASE\n{}ELSE {} END)",
                    groups.iter().map(case).collect::<Result<String>>()?,
                    mu(fit)?
                )
            }
            _ if fit.response.loss.has_classes() => fit.classes_sql()?,
            _ => mu(fit)?,
        };
        match sql.contains('\0') {
            true => Err(Error::new(
                ErrorKind::Model,
                "a name or a level holds a NUL character, which SQL cannot",
            )),
            false => Ok(sql),
        }
    }
}

/// Returns the sum of `parts`, in brackets.
fn sum(mut parts: Vec<String>) -> String {
    while parts.len() > 1 || !parts[0].starts_with("(\n") {
        parts =
            parts.chunks(LONGEST_SUM).map(|it| format!("(\n  {}\n)", it.join("\n  + "))).collect();
    }
    parts.swap_remove(0)
}

impl Fitted {
    /// Returns the select list of a multinomial. Each probability is taken relative to its own class, so that none overflows.
    fn classes_sql(&self) -> Result<String> {
        let classes = self.classes();
        let etas =
            classes.iter().map(|it| self.of_member(it).eta_sql()).collect::<Result<Vec<_>>>()?;
        if classes.len() > MOST_CLASSES
            || 3 * classes.len() * etas.iter().map(String::len).sum::<usize>() > MOST_BYTES
        {
            let problem = format!(
                "the SQL of a multinomial grows as the square of its classes, and may have at most {MOST_CLASSES} of those and {} MiB",
                MOST_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::Model, problem));
        }
        let (mut cases, mut columns) = (String::new(), Vec::new());
        for (at, (class, own)) in classes.iter().zip(&etas).enumerate() {
            let tests = Vec::from_iter(etas[at + 1..].iter().map(|it| format!("{own} >= {it}")));
            let test =
                if tests.is_empty() { format!("{own} IS NOT NULL") } else { tests.join(" AND ") };
            let label = if self.label_type() == LabelType::Text {
                string(&class.name)
            } else {
                class.name.clone()
            };
            cases += &format!("WHEN {test} THEN {label}\n");
            let odds = etas.iter().enumerate().map(|(other, it)| {
                if other == at { "1e0".to_owned() } else { format!("EXP({it} - {own})") }
            });
            columns.push(format!(
                "1e0 / {} AS {}",
                sum(odds.collect()),
                identifier(&probability_name(&class.name))
            ));
        }
        Ok(format!("(CASE\n{cases}END) AS \"prediction\",\n{}", columns.join(",\n")))
    }

    /// Returns the linear predictor with its offset, in brackets.
    fn eta_sql(&self) -> Result<String> {
        let (fit, response) = (self, &self.response);
        let mut parts = vec![number(fit.intercept.map_or(0.0, |it| it.estimate))];
        for (at, fallback) in Scorer::new(fit, Reads::Nothing).fallbacks.iter().enumerate() {
            if fit.features[at].is_in_curve() {
                let (value, null) = (
                    &fit.features[at].variables[0].value,
                    fit.features[at].null_sql(fit, fallback),
                );
                parts.extend(fit.curve(at).map(|it| {
                    format!("COALESCE({}, {null})", it.basis.sql(&it.coef, &fit.sql(value)))
                }));
                continue;
            }
            let nestings = fit.nested.iter().filter(|it| it.child == at);
            let within_parents = nestings.flat_map(|it| {
                fit.features[it.parent]
                    .cases(fit, it.mean_effects.iter().map(|(level, &mean)| (level.as_str(), mean)))
            });
            let is_shrunk = matches!(fit.features[at].effect, Effect::Hashed { .. })
                && !fit.features[at].feature().is_set();
            let named = is_shrunk
                .then(|| fit.with_levels(at).ok_or_else(|| fit.nameless(at)))
                .transpose()?;
            let is_timed = |it: &Variable| {
                it.value.as_column().is_some_and(|name| {
                    fit.conventions.as_ref().is_some_and(|it| it.zones.contains_key(name))
                })
            };
            if named.as_ref().is_some_and(|it| {
                it.variables.iter().any(is_timed)
                    && it.levels().iter().any(|it| it.level.contains(':'))
            }) {
                return Err(Error::new(
                    ErrorKind::Model,
                    "has timestamps as levels, which have no one spelling in SQL",
                )
                .in_column(&fit.features[at].name));
            }
            parts.push(named.as_ref().unwrap_or(&fit.features[at]).sql(
                fit,
                fallback,
                within_parents.collect(),
            )?);
        }
        let column = |name: &String| fit.sql(&Expr::Column(name.clone()));
        parts.extend(response.offset.iter().map(column));
        parts.extend(response.exposure.iter().map(|name| format!("LN({})", column(name))));
        Ok(sum(parts))
    }

    /// Returns the model with each column's zone written into the expressions that use it.
    fn with_zones_written(&self) -> Self {
        let mut fit = self.clone();
        let zone_of = |name: &str| self.conventions.as_ref()?.zones.get(name)?.clone();
        fit.features
            .iter_mut()
            .flat_map(|it| &mut it.variables)
            .for_each(|it| it.value.pin_zones(&zone_of));
        fit
    }

    fn trims(&self, name: &str) -> Option<bool> {
        let &Naming::Text { trims, .. } = self.conventions.as_ref()?.levels.get(name)? else {
            return None;
        };
        Some(trims)
    }

    /// Returns the SQL of a numeric variable, which may be one function from a basis.
    fn number_sql(&self, Variable { value, item, .. }: &Variable) -> String {
        match item.and_then(|item| Some((item, self.basis(&value.to_string())?))) {
            Some((item, basis)) => basis.sql(
                &Vec::from_iter((0..item.of).map(|it| f64::from(it == item.index))),
                &self.sql(value),
            ),
            None => self.sql(value),
        }
    }

    fn sql(&self, value: &Expr) -> String {
        value.sql(&|name| self.trims(name))
    }
}

impl FittedFeature {
    /// Returns each of a categorical feature's variables, as it is compared with its levels.
    fn factors(&self, fit: &Fitted) -> Vec<Factor> {
        let feature = self.feature();
        let cells = Vec::from_iter(self.levels().iter().map(|it| feature.cell(&it.level)));
        let of = |(at, variable)| {
            Factor::new(
                variable,
                fit,
                cells.iter().filter_map(|cell: &Vec<_>| Option::clone(&cell[at])).collect(),
            )
        };
        feature.factors().enumerate().map(of).collect()
    }

    /// Returns a `WHEN` clause for each of these levels, which gives its value.
    fn cases<'a>(&self, fit: &Fitted, values: impl Iterator<Item = (&'a str, f64)>) -> Vec<String> {
        let (feature, factors) = (self.feature(), self.factors(fit));
        let case = |(level, value)| {
            let tests = factors
                .iter()
                .zip(feature.cell(level))
                .map(|(it, level)| it.test(level.as_deref()));
            format!("WHEN {} THEN {}", Vec::from_iter(tests).join(" AND "), number(value))
        };
        values.map(case).collect()
    }

    /// Returns the SQL for the feature's effect where a value is missing.
    fn null_sql(&self, fit: &Fitted, fallback: &Fallback) -> String {
        if fit.missing == Missing::Drop {
            "NULL".to_owned()
        } else {
            number(self.missing.map_or(fallback.null, |it| it.estimate))
        }
    }

    /// Returns the SQL for the feature's part of `eta`. If the model drops rows with missing
    /// values, that part is null wherever a value is missing. `within_parents` are the cases for a level
    /// that training never saw.
    fn sql(
        &self,
        fit: &Fitted,
        fallback: &Fallback,
        within_parents: Vec<String>,
    ) -> Result<String> {
        let drops = fit.missing == Missing::Drop;
        let feature = self.feature();
        let refuse = |problem: &str| {
            Err(Error::new(ErrorKind::Model, problem).in_column(&feature.whole_name()))
        };
        let null = self.null_sql(fit, fallback);
        let numbers = Vec::from_iter(feature.numbers().map(|it| fit.number_sql(it)));
        let coefficient = match &self.effect {
            Effect::Hashed { .. } => {
                return refuse(
                    "is hashed as a set of words or tags, which SQL cannot express; train without it",
                );
            }
            _ if feature.item().is_some() => {
                return refuse(
                    "is a list, which has no one spelling in SQL; train on a column for each item",
                );
            }
            Effect::Numeric { slope, .. } => number(slope.estimate),
            Effect::Categorical { levels, .. } => {
                let mut cases = Vec::new();
                // A null that training never saw falls back on its parent, as an unseen level does.
                if drops
                    || (!feature.is_product()
                        && (self.missing.is_some() || within_parents.is_empty()))
                {
                    cases.extend(
                        self.factors(fit)
                            .iter()
                            .map(|it| format!("WHEN {} THEN {null}", it.test(None))),
                    );
                }
                cases.extend(
                    self.cases(
                        fit,
                        levels.iter().map(|it| (it.level.as_str(), it.effect.estimate)),
                    ),
                );
                cases.extend(within_parents);
                match cases.is_empty() {
                    true => number(fallback.unseen),
                    false => format!(
                        "CASE\n    {}\n    ELSE {} END",
                        cases.join("\n    "),
                        number(fallback.unseen)
                    ),
                }
            }
        };
        Ok(match numbers.is_empty() {
            true => coefficient,
            false => format!("COALESCE({coefficient} * {}, {null})", numbers.join(" * ")),
        })
    }
}

/// A categorical variable, as it is compared with its levels.
struct Factor {
    sql: String,
    is_text: bool,
    /// Whether text is the same level when its accents are decomposed.
    composes: bool,
    levels: Vec<String>,
    /// The bands that the levels are, if `sql` is a number to be cut.
    bands: Option<Bands>,
    /// The levels that are not pooled, if the others are.
    kept: Option<Vec<String>>,
}

impl Factor {
    fn new(variable: &Variable, fit: &Fitted, levels: Vec<String>) -> Self {
        let is_text = variable.kind == Kind::TextLevels;
        let is_long = |level: &String| level.parse::<i128>().is_ok_and(|it| it.abs() > 1 << 53);
        let sql = match &variable.value {
            value if is_text => value.text_sql(&|name| fit.trims(name)),
            // Integers past 2⁵³ are compared uncast, since as doubles neighbours would be one
            // level.
            Expr::Column(name) if levels.iter().any(is_long) => identifier(name),
            value => fit.sql(value),
        };
        let bands =
            if let Expr::Cut(_, bands) = &variable.value { Some(bands.clone()) } else { None };
        let pool =
            fit.conventions.as_ref().and_then(|it| it.pools.get(&variable.value.to_string()));
        let kept = pool.map(|it| it.kept.iter().filter(|it| *it != POOLED).cloned().collect());
        Self { sql, is_text, composes: fit.conventions.is_some(), levels, bands, kept }
    }

    fn test(&self, level: Option<&str>) -> String {
        let sql = &self.sql;
        let Some(level) = level else { return format!("{sql} IS NULL") };
        if let Some(kept) = self.kept.as_ref().filter(|_| level == POOLED) {
            let cases = kept
                .iter()
                .map(|it| Some(it.as_str()))
                .chain([None])
                .map(|it| format!("WHEN {} THEN 0 ", self.test(it)));
            return format!("CASE {}ELSE 1 END = 1", String::from_iter(cases));
        }
        if let Some(bands) = &self.bands {
            let place = bands.labels().iter().position(|it| it == level).unwrap_or(0);
            let signs = if bands.is_right { [">", "<="] } else { [">=", "<"] };
            let ends = [place.checked_sub(1), Some(place)].into_iter().zip(signs);
            let tests = ends.filter_map(|(at, sign)| {
                Some(format!("{sql} {sign} {}", number(*bands.breaks.get(at?)?)))
            });
            return Vec::from_iter(tests).join(" AND ");
        }
        match level.parse::<f64>() {
            _ if self.is_text && self.composes => spells(sql, level),
            _ if self.is_text => format!("{sql} = {}", string(level)),
            _ if level.parse::<i128>().is_ok() => format!("{sql} = {level}"),
            Ok(value) => {
                // The level 0.1 of a column of `f32` is another number once it is widened.
                let widened = f64::from(value as f32);
                let may_be_narrow = (value as f32).to_string() == level
                    && widened != value
                    && !self.levels.contains(&widened.to_string());
                match may_be_narrow {
                    true => format!("{sql} IN ({}, {})", number(value), number(widened)),
                    false => format!("{sql} = {}", number(value)),
                }
            }
            Err(_) => format!("{sql} = {}", u8::from(level == "true")),
        }
    }
}
