//! Expressions as SQL. Each gives a double, or null where training would see a missing value.

use super::Writer;
use super::dialect::{Dialect, number};
use crate::encode::{Combination, Degree, SplinePiece};
use crate::export::spellings;
use crate::formula::{Comparison, Expr, Function, Operator};

/// Returns about how many times an expression's SQL writes out a column. Nested calls can multiply that.
pub fn repeats(value: &Expr) -> u64 {
    let times = if let Expr::Extreme { of, .. } = value { 2 * of.len() as u64 } else { 1 };
    value.operands().into_iter().map(repeats).fold(1, u64::saturating_add).saturating_mul(times)
}

impl Writer<'_> {
    pub(super) fn column(&self, name: &String) -> String {
        self.spelling.identifier(
            self.conventions.paths.get(name).map_or(std::slice::from_ref(name), |it| it),
        )
    }

    /// Returns the SQL of a value that gives text.
    pub(super) fn text(&self, value: &Expr) -> String {
        let spelling = self.spelling;
        match value {
            Expr::Column(name) if self.conventions.trims(name) == Some(true) => {
                spelling.trimmed(&spelling.text(&self.column(name)))
            }
            Expr::Column(name) => spelling.text(&self.column(name)),
            _ => self.value(value),
        }
    }

    /// Returns text in Unicode's composed form, if the model takes it so and the engine can.
    fn composed(&self, sql: &str) -> Option<String> {
        self.spelling.composed(sql).filter(|_| self.fit.conventions.is_some())
    }

    /// Returns the condition that `sql` is one of these texts.
    pub(super) fn is_among<'t>(
        &self,
        sql: &str,
        texts: impl IntoIterator<Item = &'t str>,
    ) -> String {
        let texts = Vec::from_iter(texts);
        // Only a few signs, such as that for kelvins, compose to ASCII, so training must have met one.
        let is_needed =
            self.conventions.unnormalised.is_some() || !texts.iter().all(|it| it.is_ascii());
        let composed = self.composed(sql).filter(|_| is_needed);
        let sql = composed.as_deref().unwrap_or(sql);
        match &Vec::from_iter(
            texts
                .into_iter()
                .flat_map(|it| spellings(it, self.fit))
                .map(|it| self.spelling.string(&it)),
        )[..]
        {
            [only] => format!("{sql} = {only}"),
            all => format!("{sql} IN ({})", all.join(", ")),
        }
    }

    fn numbers(&self, name: &String) -> String {
        let (spelling, column) = (self.spelling, self.column(name));
        let value = match spelling.0 {
            _ if self.conventions.booleans.contains(name) => return spelling.truth(&column),
            // A model of format version 1 does not say which columns are booleans, and PostgreSQL has no one cast for both.
            Some(Dialect::Postgres) if self.fit.conventions.is_none() => {
                let text = spelling.text(&column);
                let cases = format!(
                    "WHEN 'boolean' THEN CAST({text} = 'true' AS INTEGER) WHEN 'real' THEN CAST({text} AS REAL)"
                );
                format!(
                    "CASE CAST(PG_TYPEOF({column}) AS TEXT) {cases} ELSE {} END",
                    spelling.double(&text)
                )
            }
            _ => spelling.double(&column),
        };
        // x - x = 0 turns NaN and infinity into null. A range test would not do, as DuckDB would answer it from statistics.
        format!("CASE WHEN {value} - {value} = 0 THEN {value} END")
    }

    /// For bands or a basis, this is the SQL of the number inside.
    pub(super) fn value(&self, value: &Expr) -> String {
        let spelling = self.spelling;
        match value {
            Expr::In(inner, items) => {
                let texts = Vec::from_iter(items.iter().filter_map(|it| {
                    if let Expr::Text(text) = it { Some(text.as_str()) } else { None }
                }));
                let test = match texts.is_empty() {
                    true => format!(
                        "{} IN ({})",
                        self.value(inner),
                        Vec::from_iter(items.iter().map(|it| self.value(it))).join(", ")
                    ),
                    false => self.is_among(&self.text(inner), texts),
                };
                spelling.double(&format!("CASE WHEN {test} THEN 1 ELSE 0 END"))
            }
            Expr::Extreme { is_max, of } => {
                extreme(*is_max, &Vec::from_iter(of.iter().map(|it| self.value(it))))
            }
            Expr::IfElse(parts) => {
                let branch = |it: &Expr| {
                    if self.conventions.gives_text(value) { self.text(it) } else { self.value(it) }
                };
                format!(
                    "CASE CAST({} <> 0 AS INTEGER) WHEN 1 THEN {} WHEN 0 THEN {} END",
                    self.value(&parts[0]),
                    branch(&parts[1]),
                    branch(&parts[2])
                )
            }
            Expr::Cut(inner, _) | Expr::Basis(_, inner, _) => self.value(inner),
            Expr::Column(name) => self.eta.map_or_else(|| self.numbers(name), str::to_owned),
            Expr::Number(value) => number(*value),
            Expr::Text(text) => spelling.string(text),
            Expr::Negative(inner) => format!("(0e0 - {})", self.value(inner)),
            Expr::Not(inner) => spelling.truth(&format!("{} = 0", self.value(inner))),
            Expr::Call(function, inner) => self.call(*function, &self.value(inner)),
            Expr::Binary(operator, left, right) => {
                let both = || (self.value(left), self.value(right));
                let (sign, (a, b)) = match operator {
                    Operator::Compare(how) => return self.compare(*how, left, right),
                    Operator::Or | Operator::And => {
                        let ((a, b), word) =
                            (both(), if *operator == Operator::Or { "OR" } else { "AND" });
                        return spelling.truth(&format!("{a} <> 0 {word} {b} <> 0"));
                    }
                    Operator::Power => {
                        return format!("POWER({}, {})", self.value(left), self.value(right));
                    }
                    Operator::Add => ("+", both()),
                    Operator::Subtract => ("-", both()),
                    Operator::Multiply => ("*", both()),
                    Operator::Divide => ("/", both()),
                };
                format!("({a} {sign} {b})")
            }
            Expr::Time { part, column, zone } => {
                spelling.double(&self.time_part(*part, column, zone.as_deref()))
            }
        }
    }

    fn call(&self, function: Function, x: &str) -> String {
        match function {
            Function::Identity => x.to_owned(),
            Function::Log => format!("LN({x})"),
            Function::Log2 => format!("(LN({x}) / {})", number(std::f64::consts::LN_2)),
            Function::Log10 => format!("(LN({x}) / {})", number(std::f64::consts::LN_10)),
            Function::Log1p => format!("LN(1e0 + {x})"),
            Function::Exp => self.spelling.exp(x),
            Function::Sqrt => format!("SQRT({x})"),
            Function::Abs => format!("ABS({x})"),
            // Spark gives these as integers.
            Function::Floor => self.spelling.double(&format!("FLOOR({x})")),
            Function::Ceiling => self.spelling.double(&format!("CEIL({x})")),
        }
    }

    fn compare(&self, how: Comparison, left: &Expr, right: &Expr) -> String {
        let (spelling, sides) = (self.spelling, [left, right]);
        let sign = match how {
            Comparison::Equal => "=",
            Comparison::Unequal => "<>",
            Comparison::Less => "<",
            Comparison::AtMost => "<=",
            Comparison::Greater => ">",
            Comparison::AtLeast => ">=",
        };
        let [a, b] = match (self.comparable_times(sides), sides) {
            (Some(times), _) => times,
            (_, [other, Expr::Text(text)] | [Expr::Text(text), other])
                if matches!(how, Comparison::Equal | Comparison::Unequal) =>
            {
                let not = if how == Comparison::Equal { "" } else { "NOT " };
                return spelling.truth(&format!(
                    "({not}{})",
                    self.is_among(&self.text(other), [text.as_str()])
                ));
            }
            _ if sides.iter().any(|it| self.conventions.gives_text(it)) => sides
                .map(|it| self.text(it))
                .map(|it| spelling.in_byte_order(self.composed(&it).unwrap_or(it))),
            // A model of format version 1 does not say what two such columns hold. An engine may take NaN for a number.
            (_, [Expr::Column(a), Expr::Column(b)]) if self.fit.conventions.is_none() => {
                let [a, b] = [a, b].map(|it| self.column(it));
                let [has_a, has_b] = [&a, &b]
                    .map(|it| format!("{} NOT IN ('nan', '-nan', 'NaN')", spelling.text(it)));
                return format!(
                    "CASE WHEN {has_a} AND {has_b} THEN {} END",
                    spelling.truth(&format!("({a} {sign} {b})"))
                );
            }
            _ => sides.map(|it| self.value(it)),
        };
        spelling.truth(&format!("({a} {sign} {b})"))
    }
}

/// Engines differ in what `LEAST` makes of a null, and SQLite lacks it, so the values are compared in turn.
fn extreme(is_max: bool, values: &[String]) -> String {
    let sign = if is_max { ">=" } else { "<=" };
    let case = |(at, own): (usize, &String)| {
        let others = values.iter().enumerate().filter(|it| it.0 != at || values.len() == 1);
        format!(
            "WHEN {} THEN {own} ",
            Vec::from_iter(others.map(|it| format!("{own} {sign} {}", it.1))).join(" AND ")
        )
    };
    format!("CASE {}END", String::from_iter(values.iter().enumerate().map(case)))
}

/// Returns the SQL of a curve at `x`. It is null where `x` is.
pub fn curve(curve: &Combination, x: &str) -> String {
    match curve {
        Combination::Spline { knots, pieces } => {
            let case = |(at, SplinePiece { start, length, cubic }): (usize, &SplinePiece)| {
                let test = knots
                    .get(at)
                    .map_or("ELSE".to_owned(), |&end| format!("WHEN {x} < {} THEN", number(end)));
                let (share, used) = (
                    format!("(({x} - {}) / {})", number(*start), number(*length)),
                    cubic.iter().rposition(|&it| it != 0.0).unwrap_or(0).max(1),
                );
                format!(
                    "\n    {test} {}",
                    cubic[..used].iter().rev().fold(number(cubic[used]), |rest, &it| format!(
                        "({} + {share} * {rest})",
                        number(it)
                    ))
                )
            };
            format!("CASE{} END", String::from_iter(pieces.iter().enumerate().map(case)))
        }
        Combination::Polynomial(degrees) => {
            let (mut earlier, mut now, mut terms) = ("0".to_owned(), "1".to_owned(), Vec::new());
            for &Degree { centre, norm, coef } in degrees {
                let next = format!(
                    "((({x} - {}) * {now} - {earlier}) / {})",
                    number(centre),
                    number(norm)
                );
                terms.push(format!("{} * {next}", number(coef)));
                (earlier, now) = (format!("{} * {now}", number(norm)), next);
            }
            format!("({})", terms.join("\n    + "))
        }
    }
}
