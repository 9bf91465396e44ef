//! A model as one SQL expression.

mod dialect;
mod times;
mod values;

use std::collections::HashSet;

pub use dialect::Dialect;
use dialect::{Spelling, number};

use super::{conventions, inverse_link, is_long, numbers_of, refuse};
use crate::encode::{Conventions, Kind, POOLED, Variable};
use crate::error::{Error, ErrorKind, Result};
use crate::formula::Expr;
use crate::model::sheet::{Coefficient, Lookup, Number, Part};
use crate::model::{Fitted, LabelType, probability_name};

/// A longer sum is split by brackets, as engines refuse an expression that is 1,000 deep.
const LONGEST_SUM: usize = 32;
/// The limits on a multinomial's select list.
const MOST_CLASSES: usize = 100;
const MOST_BYTES: usize = 64 << 20;
/// The most times that one variable's SQL may write out a column.
const MOST_REPEATS: u64 = 10_000;

#[derive(Clone, Copy)]
struct Writer<'a> {
    fit: &'a Fitted,
    conventions: &'a Conventions,
    spelling: Spelling,
    /// While the inverse link is written, this is the SQL of its one column.
    eta: Option<&'a str>,
}

pub fn write(fit: &Fitted, dialect: Option<Dialect>) -> Result<String> {
    if let Some(long) = fit
        .features
        .iter()
        .flat_map(|it| &it.variables)
        .find(|it| values::repeats(&it.value) > MOST_REPEATS)
    {
        return refuse(
            &long.name,
            "has too many calls of pmin() and pmax() inside each other for SQL",
        );
    }
    let mut folded = HashSet::new();
    if let Some(twin) = fit
        .columns()
        .into_iter()
        .find(|it| !folded.insert(it.to_lowercase()) && dialect != Some(Dialect::Postgres))
    {
        return refuse(
            twin,
            "differs from another only in letter case, which this engine ignores; rename it",
        );
    }
    let writer =
        Writer { fit, conventions: &conventions(fit), spelling: Spelling(dialect), eta: None };
    let sql = match fit.groups() {
        Some((by, groups @ [_, ..])) => {
            let mut names = Vec::from_iter(groups.iter().map(|it| it.name.as_str()));
            names.sort_unstable();
            let factor = writer.factor(by, names)?;
            let cases = groups.iter().map(|it| {
                Ok(format!(
                    "WHEN {} THEN {}\n",
                    factor.test(Some(&it.name)),
                    writer.mu(fit.of_member(it))?
                ))
            });
            writer.guarded(format!(
                "(CASE\n{}ELSE {} END)",
                cases.collect::<Result<String>>()?,
                writer.mu(fit.clone())?
            ))
        }
        _ if fit.response.loss.has_classes() => writer.classes()?,
        _ => writer.guarded(writer.mu(fit.clone())?),
    };
    match sql.contains('\0') {
        true => Err(Error::new(
            ErrorKind::Model,
            "a name or a level holds a NUL character, which SQL cannot",
        )),
        false => Ok(sql),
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

impl Writer<'_> {
    /// With no dialect, makes the SQL fail if a column is absent. SQLite would take its name for a string. A column is the
    /// same in either letter case, and a string is not.
    fn guarded(&self, sql: String) -> String {
        let is_absent = |name: &String| {
            let [lower, upper] = [name.to_ascii_lowercase(), name.to_ascii_uppercase()]
                .map(|it| self.spelling.identifier(&[it]));
            match lower == upper {
                _ if self.conventions.paths.contains_key(name) => None,
                false => Some(format!("{lower} <> {upper}")),
                // Such a name may well be one of its own levels.
                true if self.conventions.trims(name).is_some() && name.parse::<f64>().is_ok() => {
                    None
                }
                true => Some(format!(
                    "TYPEOF({lower}) = 'text' AND {} = {}",
                    self.spelling.text(&lower),
                    self.spelling.string(name)
                )),
            }
        };
        let cases = String::from_iter(
            self.fit
                .columns()
                .into_iter()
                .filter_map(is_absent)
                .map(|it| format!("WHEN {it} THEN 1 ")),
        );
        match self.spelling.0.is_some() || cases.is_empty() {
            true => sql,
            false => format!(
                "(\n/* If a column is absent, SQLite says \"integer overflow\" here. */\n\
                 CASE WHEN ABS(-9223372036854775807 - CASE {cases}ELSE 0 END) > 0 THEN\n{sql}\nEND)"
            ),
        }
    }

    fn mu(&self, fit: Fitted) -> Result<String> {
        Ok(Writer { eta: Some(&self.eta(fit)?), ..*self }.value(&inverse_link(self.fit)))
    }

    /// Returns the select list of a multinomial. Each probability is taken relative to its own class, so that none overflows.
    fn classes(&self) -> Result<String> {
        let (classes, spelling) = (self.fit.classes(), self.spelling);
        let etas = classes
            .iter()
            .map(|it| self.eta(self.fit.of_member(it)))
            .collect::<Result<Vec<_>>>()?;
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
            let label = if self.fit.label_type() == LabelType::Text {
                spelling.string(&class.name)
            } else {
                class.name.clone()
            };
            cases += &format!("WHEN {test} THEN {label}\n");
            let odds = etas.iter().enumerate().map(|(other, it)| {
                if other == at { "1e0".to_owned() } else { spelling.exp(&format!("{it} - {own}")) }
            });
            let chance = self.guarded(format!("1e0 / {}", sum(odds.collect())));
            columns.push(format!(
                "{chance} AS {}",
                spelling.identifier(&[probability_name(&class.name)])
            ));
        }
        let likeliest = self.guarded(format!("(CASE\n{cases}END)"));
        Ok(format!(
            "{likeliest} AS {},\n{}",
            spelling.identifier(&["prediction".to_owned()]),
            columns.join(",\n")
        ))
    }

    /// Returns the linear predictor of the model or of one member, with its offset, in brackets.
    fn eta(&self, fit: Fitted) -> Result<String> {
        let (sheet, response) = (fit.with_named_levels()?.sheet()?, &self.fit.response);
        let column = |name: &String| self.value(&Expr::Column(name.clone()));
        let offsets = response
            .offset
            .iter()
            .map(column)
            .chain(response.exposure.iter().map(|it| format!("LN({})", column(it))));
        let parts = sheet.parts.iter().map(|it| self.part(it)).collect::<Result<Vec<_>>>()?;
        Ok(sum([self.spelling.double(&number(sheet.intercept))]
            .into_iter()
            .chain(parts)
            .chain(offsets)
            .collect()))
    }

    fn part(&self, part: &Part) -> Result<String> {
        let coefficient = match &part.coefficient {
            Coefficient::Fixed(slope) => number(*slope),
            Coefficient::Levels { lookups, unseen } => {
                let mut cases = Vec::new();
                for (at, lookup) in lookups.iter().enumerate() {
                    cases.extend(self.cases(lookup, at == 0 && part.null.is_none())?);
                }
                if cases.is_empty() {
                    number(*unseen)
                } else {
                    format!("CASE\n    {}\n    ELSE {} END", cases.join("\n    "), number(*unseen))
                }
            }
            Coefficient::Hashed(_) => unreachable!("every level has been named"),
        };
        let numbers = Vec::from_iter(part.numbers.iter().map(|it| match it {
            Number::Value(value) => self.value(value),
            Number::Curve(value, curve) => values::curve(curve, &self.value(value)),
            Number::Items(..) => unreachable!("lists have been refused"),
        }));
        let product = [&[coefficient], &numbers[..]].concat().join(" * ");
        Ok(match part.null.filter(|_| !numbers.is_empty()) {
            Some(null) => format!("COALESCE({product}, {})", number(null)),
            None => product,
        })
    }

    /// Returns a `WHEN` clause for each cell. If the model `drops` rows with missing values, those for nulls come first.
    fn cases(&self, lookup: &Lookup, drops: bool) -> Result<Vec<String>> {
        let factors = lookup
            .factors
            .iter()
            .enumerate()
            .map(|(at, it)| self.factor(it, lookup.levels(at)))
            .collect::<Result<Vec<_>>>()?;
        let nulls =
            factors.iter().filter(|_| drops).map(|it| format!("WHEN {} THEN NULL", it.test(None)));
        let cells = lookup.cells.iter().map(|(cell, value)| {
            let tests = Vec::from_iter(
                factors.iter().zip(cell).map(|(it, level)| it.test(level.as_deref())),
            );
            format!("WHEN {} THEN {}", tests.join(" AND "), number(*value))
        });
        Ok(nulls.chain(cells).collect())
    }

    /// `levels` must be in order.
    fn factor<'f>(&'f self, variable: &'f Variable, levels: Vec<&'f str>) -> Result<Factor<'f>> {
        let sql = match &variable.value {
            Expr::Column(name)
                if self.conventions.zones.contains_key(name)
                    && !self.conventions.dates.contains(name) =>
            {
                return refuse(name, "has timestamps as levels, which have no one spelling in SQL");
            }
            value if variable.kind == Kind::TextLevels => self.text(value),
            Expr::Column(name) if levels.iter().any(|it| is_long(it)) => self.column(name),
            value => self.value(value),
        };
        Ok(Factor { writer: self, variable, sql, levels })
    }
}

/// A categorical variable, as it is compared with its levels.
struct Factor<'a> {
    writer: &'a Writer<'a>,
    variable: &'a Variable,
    sql: String,
    levels: Vec<&'a str>,
}

impl Factor<'_> {
    fn test(&self, level: Option<&str>) -> String {
        let (sql, value) = (&self.sql, &self.variable.value);
        let Some(level) = level else { return format!("{sql} IS NULL") };
        if let Some(pool) = (level == POOLED)
            .then(|| self.writer.conventions.pools.get(&value.to_string()))
            .flatten()
        {
            let others = pool
                .kept
                .iter()
                .filter(|it| *it != POOLED)
                .map(|it| Some(it.as_str()))
                .chain([None]);
            return format!(
                "CASE {}ELSE 1 END = 1",
                String::from_iter(others.map(|it| format!("WHEN {} THEN 0 ", self.test(it))))
            );
        }
        if let Expr::Cut(_, bands) = value {
            let place = bands.labels().iter().position(|it| it == level).unwrap_or(0);
            let signs = if bands.is_right { [">", "<="] } else { [">=", "<"] };
            let ends = [place.checked_sub(1), Some(place)].into_iter().zip(signs);
            return Vec::from_iter(ends.filter_map(|(at, sign)| {
                Some(format!("{sql} {sign} {}", number(*bands.breaks.get(at?)?)))
            }))
            .join(" AND ");
        }
        match numbers_of((self.writer.fit, value), level, |it| {
            self.levels.binary_search(&it).is_ok()
        })[..]
        {
            _ if self.variable.kind == Kind::TextLevels => self.writer.is_among(sql, [level]),

            [own, widened] => format!("{sql} IN ({}, {})", number(own), number(widened)),
            _ if level.parse::<i128>().is_ok() => format!("{sql} = {level}"),
            ref own => format!("{sql} = {}", number(own[0])),
        }
    }
}
