//! Parsing the functions of a formula, and their arguments.

use arrow::array::timezone::Tz;

use super::expr::{FUNCTIONS, TIME_PARTS, TRUTHS, named};
use super::parse::{Deep, Parsed, Parser};
use super::token::Token;
use super::{Bands, BasisKind, Expr, Fault, Mention, Reference};

const USUAL_KNOTS: usize = 10;
const MOST_KNOTS: usize = 200;
/// The SQL of a polynomial grows by half with each degree, since SQL cannot name a step of the recurrence.
const MOST_DEGREE: usize = 12;
/// The most items in a list such as `c(1, 2)` or `1:9`.
const MOST_ITEMS: usize = 10_000;

/// The functions that go around a whole variable, and never inside another call.
const OF_VARIABLES: [&str; 6] = ["C", "factor", "as.factor", "cut", "poly", "s"];

impl Parser {
    /// Parses one variable among the terms.
    pub fn mention(&mut self) -> Parsed<Mention> {
        let (at, name) = (self.at(), self.call().unwrap_or_default().to_owned());
        let plain = |value| Mention {
            value,
            as_levels: false,
            reference: None,
            min_rows: None,
            is_group: false,
            at,
        };
        if !OF_VARIABLES[..3].contains(&&*name) {
            return Ok(plain(if OF_VARIABLES.contains(&&*name) {
                self.whole_value()?
            } else {
                self.atom()?.0
            }));
        }
        self.enter_call();
        let mut mention = Mention { as_levels: true, ..plain(self.whole_value()?) };
        while self.skips(",") {
            if self.skips_keyword("ref") {
                mention.reference = Some(self.reference(&mention.value)?);
            } else if self.skips_keyword("min_rows") {
                mention.min_rows = Some(self.count("min_rows", 1, u32::MAX as usize)? as u64);
            } else {
                return self.fail("expected ref= or min_rows= and a value, such as ref='north'");
            }
        }
        self.close(&name).map(|()| mention)
    }

    /// Parses a value that is no part of another, and so may be bands or a basis.
    pub fn whole_value(&mut self) -> Parsed<Expr> {
        let Some(name) = self.call().filter(|it| OF_VARIABLES[3..].contains(it)).map(str::to_owned)
        else {
            return Ok(self.value(0)?.0);
        };
        self.enter_call();
        let inner = Box::new(self.value(0)?.0);
        let whole = match &*name {
            "cut" => Expr::Cut(inner, self.bands()?),
            "poly" => {
                self.expect(",", "expected the degree, as in poly(x, 3)")?;
                self.skips_keyword("degree");
                let degree = self.count("the degree", 1, MOST_DEGREE)?;
                if self.sees(",") {
                    return self.fail(
                        "poly() takes only a number and a degree; for raw powers write x + I(x^2)",
                    );
                }
                Expr::Basis(BasisKind::Polynomial, inner, degree)
            }
            _ => {
                let has_size = self.skips(",");
                if has_size && !self.skips_keyword("k") {
                    return self.fail(
                        "s() is a cubic spline of one number, and takes only k=, as in s(x, k=20)",
                    );
                }
                Expr::Basis(
                    BasisKind::Spline,
                    inner,
                    if has_size { self.count("k", 3, MOST_KNOTS)? } else { USUAL_KNOTS },
                )
            }
        };
        self.close(&name).map(|()| whole)
    }

    fn close(&mut self, name: &str) -> Parsed<()> {
        self.expect(")", &format!("expected ) to close {name}("))
    }

    fn count(&mut self, what: &str, least: usize, most: usize) -> Parsed<usize> {
        let at = self.at();
        match self.take() {
            Token::Number(it) if it.fract() == 0.0 && (least..=most).contains(&(it as usize)) => {
                Ok(it as usize)
            }
            _ => Err(Fault(at, format!("{what} must be a whole number from {least} to {most}"))),
        }
    }

    /// Parses a number or a text that is written out. The number may be `Inf`.
    fn literal(&mut self) -> Parsed<Expr> {
        let (at, sign) = (self.at(), if self.skips("-") { -1.0 } else { 1.0 });
        match self.take() {
            // Adding zero turns −0 into 0.
            Token::Number(number) => Ok(Expr::Number(sign * number + 0.0)),
            Token::Name(name) if name == "Inf" => Ok(Expr::Number(sign * f64::INFINITY)),
            Token::Name(name) if let Some(truth) = named(&TRUTHS, &name) => Ok(Expr::Number(truth)),
            Token::Text(text) if sign > 0.0 => Ok(Expr::Text(text)),
            _ => Err(Fault(at, "expected a number, or a text in quotes".to_owned())),
        }
    }

    fn reference(&mut self, value: &Expr) -> Parsed<Reference> {
        let level = match self.peek().clone() {
            Token::Name(name) if name == "largest" => {
                self.take();
                return Ok(Reference::Largest);
            }
            Token::Name(truth) if named(&TRUTHS, &truth).is_some() => {
                self.literal().map(|_| truth.to_lowercase())
            }
            _ => self.literal().map(|it| match it {
                Expr::Number(number) => number.to_string(),
                Expr::Text(text) => text,
                other => other.name(),
            }),
        };
        let level = level.map_err(|Fault(at, _)| {
            Fault(at, "expected a level or largest, as in ref='north'".to_owned())
        })?;
        // A comparison has the levels 1 and 0, whereas a boolean column has true and false.
        Ok(Reference::Chosen(match named(&TRUTHS, &level.to_uppercase()) {
            Some(truth) if !matches!(value, Expr::Column(_)) => truth.to_string(),
            _ => level,
        }))
    }

    /// Parses `c(…)` of numbers, texts and ranges such as `1:9`, or one of those alone. No column is
    /// infinite, so an infinite number is left out.
    pub fn list(&mut self) -> Parsed<Vec<Expr>> {
        let (at, is_call, mut items) = (self.at(), self.call() == Some("c"), Vec::new());
        if is_call {
            self.enter_call();
        } else if self.call().is_some() {
            return self.fail("expected a list that is written out, such as c(18, 25, 65)");
        }
        while items.is_empty() || (is_call && self.skips(",")) {
            match self.literal()? {
                Expr::Number(from) if self.skips(":") => match self.literal()? {
                    Expr::Number(to) if from <= to => {
                        let steps = 0..=((to - from) as usize).min(MOST_ITEMS);
                        items.extend(steps.map(|step| Expr::Number(from + step as f64)));
                    }
                    _ => {
                        return Err(Fault(
                            at,
                            "a range goes up from one number to another, as in 1:9".to_owned(),
                        ));
                    }
                },
                item => items.push(item),
            }
            if items.len() > MOST_ITEMS {
                return Err(Fault(at, format!("a list may have at most {MOST_ITEMS} items")));
            }
        }
        if is_call {
            self.close("c")?;
        }
        items.retain(|it| !matches!(it, Expr::Number(number) if number.is_infinite()));
        if items.is_empty() {
            Err(Fault(at, "this list has no finite number".to_owned()))
        } else {
            Ok(items)
        }
    }

    fn bands(&mut self) -> Parsed<Bands> {
        const ADVICE: &str = "cut() needs its breaks, as in cut(x, c(18, 25, 65))";
        self.expect(",", ADVICE)?;
        self.skips_keyword("breaks");
        let (at, is_call) = (self.at(), self.call().is_some());
        let items = self.list()?;
        let numbers =
            items.iter().map(|it| if let Expr::Number(number) = it { Some(*number) } else { None });
        // In R a lone number is a count of bands, whose breaks would follow from the rows.
        let breaks = numbers.collect::<Option<Vec<_>>>().filter(|it| is_call || it.len() > 1);
        let mut breaks = breaks.ok_or(Fault(at, ADVICE.to_owned()))?;
        breaks.sort_by(f64::total_cmp);
        if breaks.windows(2).any(|it| it[0] == it[1]) {
            return Err(Fault(at, "the breaks must all differ".to_owned()));
        }
        let mut is_right = true;
        if self.skips(",") {
            if !self.skips_keyword("right") {
                return self.fail("after its breaks cut() takes only right=FALSE; it always has a band at each end");
            }
            let at = self.at();
            is_right = match self.literal()? {
                Expr::Number(truth) => truth != 0.0,
                _ => return Err(Fault(at, "expected TRUE or FALSE".to_owned())),
            };
        }
        Ok(Bands { breaks, is_right })
    }

    /// Parses a call inside a value.
    pub fn called(&mut self, name: &str) -> Parsed<Deep> {
        let (function, part) = (named(&FUNCTIONS, name), named(&TIME_PARTS, name));
        let has_several = ["pmin", "pmax", "ifelse"].contains(&name);
        if function.is_none() && part.is_none() && !has_several {
            return self.fail(&unknown_function(name));
        }
        self.enter_call();
        let (at, mut all, mut depth) = (self.at(), Vec::new(), 0);
        while all.is_empty() || (has_several && self.skips(",")) {
            if self.skips_keyword("na.rm") {
                return self.fail(&format!("{name}() takes no na.rm: a null gives a null"));
            }
            let Deep(value, own) = self.value(0)?;
            all.push(value);
            depth = depth.max(own);
        }
        let call = match (function, part, &all[0]) {
            (Some(function), ..) => Expr::Call(function, all.remove(0).into()),
            (_, Some(part), Expr::Column(column)) => {
                Expr::Time { part, column: column.clone(), zone: self.zone()? }
            }
            (_, Some(_), _) => {
                return Err(Fault(at, format!("{name}() takes a column of dates or timestamps")));
            }
            _ if name == "ifelse" => Expr::IfElse(
                all.try_into()
                    .map_err(|_| Fault(at, "ifelse() takes a test and two values".to_owned()))?,
            ),
            _ => Expr::Extreme { is_max: name == "pmax", of: all },
        };
        self.close(name).map(|()| Deep(call, depth + 1))
    }

    fn zone(&mut self) -> Parsed<Option<String>> {
        if !self.skips(",") {
            return Ok(None);
        }
        let has_keyword = self.skips_keyword("tz");
        let at = self.at();
        match self.take() {
            Token::Text(zone) if has_keyword && zone.parse::<Tz>().is_ok() => Ok(Some(zone)),
            Token::Text(zone) if has_keyword => {
                Err(Fault(at, format!("there is no time zone {zone:?}")))
            }
            _ => Err(Fault(at, "expected tz= and a value, such as tz='Europe/Paris'".to_owned())),
        }
    }
}

fn unknown_function(name: &str) -> String {
    let advice = match name {
        _ if OF_VARIABLES.contains(&name) => {
            return format!("{name}() goes around a whole variable, on the right");
        }
        "offset" => "give --offset or --exposure",
        "bs" | "ns" | "cr" | "rcs" | "lo" | "pspline" => {
            "write s(x) for a spline, or s(x, k=20) for one that can bend more"
        }
        "te" | "ti" | "t2" => {
            "write s(a) + s(b), with a:b or poly(a, 2):poly(b, 2) for how they interact"
        }
        "min" => "write pmin()",
        "max" => "write pmax()",
        "round" => "write floor(x + 0.5)",
        "relevel" => "write C(x, ref='north')",
        "if_else" | "case_when" => "write ifelse()",
        "scale" => "write the column alone, which a penalty standardises",
        _ => {
            let simple = FUNCTIONS.iter().map(|it| it.0).chain(TIME_PARTS.iter().map(|it| it.0));
            &format!(
                "there are C, factor, cut, poly, s, pmin, pmax, ifelse, {}",
                Vec::from_iter(simple).join(", ")
            )
        }
    };
    format!("there is no function {name:?}; {advice}")
}
