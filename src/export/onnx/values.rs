//! Expressions and levels as ONNX. As in training, NaN is a null, and infinity is a result that is not finite.

use std::collections::BTreeMap;

use super::Writer;
use super::graph::{ABSENT, Tensor};
use super::proto::{Attribute, DOUBLE, STRING};
use crate::encode::{Kind, POOLED, Variable};
use crate::error::Result;
use crate::export::{is_long, numbers_of, refuse, spellings};
use crate::formula::{Comparison, Expr, Function, Operator};
use crate::times::Time;

const NO_TIMES: &str = "holds dates or times, which ONNX has no type for; train on their parts as columns, or export SQL";

impl Writer<'_> {
    fn input(&self, name: &str, elem_type: i32) -> Result<Tensor> {
        match name {
            _ if self.conventions.zones.contains_key(name) => refuse(name, NO_TIMES),
            _ if self.conventions.trims(name) == Some(true) => refuse(
                name,
                "had spaces around its text in training, which ONNX cannot drop; train on a file without them",
            ),
            _ if name.is_empty() || name == self.output => {
                refuse(name, "has a name that an ONNX input cannot; rename it")
            }
            _ => Ok(self.graph.input(name, elem_type)),
        }
    }

    /// Returns `result`, unless an operand is null or infinite: no step may hide either. Any other NaN becomes infinity.
    fn guarded(&self, result: &Tensor, operands: &[&Tensor]) -> Tensor {
        // In the inverse link, an exponential may overflow and still lead to a probability.
        if self.eta.is_some() {
            return result.clone();
        }
        let graph = self.graph;
        let size = operands
            .iter()
            .map(|it| graph.op("Abs", &[it]))
            .reduce(|a, b| graph.op("Add", &[&a, &b]))
            .unwrap_or_default();
        let infinity = graph.number(f64::INFINITY);
        graph.pick(
            &graph.op("Less", &[&size, &infinity]),
            &graph.pick(&graph.op("IsNaN", &[result]), &infinity, result),
            &size,
        )
    }

    fn is_zero(&self, x: &Tensor) -> Tensor {
        self.graph.op("Equal", &[x, &self.graph.number(0.0)])
    }

    /// For bands or a basis, this is the number inside.
    pub(super) fn value(&self, value: &Expr) -> Result<Tensor> {
        let graph = self.graph;
        Ok(match value {
            Expr::Column(name) => {
                return self.eta.cloned().map_or_else(|| self.input(name, DOUBLE), Ok);
            }
            Expr::Number(number) => graph.number(*number),
            Expr::Time { column, .. } => return refuse(column, NO_TIMES),
            Expr::Text(_) => unreachable!("text is only ever a level or compared"),
            Expr::Cut(inner, _) | Expr::Basis(_, inner, _) => self.value(inner)?,
            Expr::Negative(inner) => graph.op("Neg", &[&self.value(inner)?]),
            Expr::Not(inner) => self
                .value(inner)
                .map(|x| self.guarded(&graph.cast(&self.is_zero(&x), DOUBLE), &[&x]))?,
            Expr::Call(function, inner) => {
                self.value(inner).map(|x| self.guarded(&self.call(*function, &x), &[&x]))?
            }
            Expr::Binary(Operator::Compare(how), left, right)
                if self.conventions.gives_text(left) || self.conventions.gives_text(right) =>
            {
                self.compare_text(value, *how, left, right)?
            }
            Expr::Binary(operator, left, right) => {
                self.binary(*operator, &self.value(left)?, &self.value(right)?)
            }
            Expr::In(inner, items) => {
                let texts = Vec::from_iter(items.iter().filter_map(|it| {
                    if let Expr::Text(text) = it { Some((text.as_str(), 0)) } else { None }
                }));
                let numbers = items.iter().filter_map(|it| {
                    if let Expr::Number(number) = it { Some((*number, 0)) } else { None }
                });
                let code = match texts.is_empty() {
                    true => self.number_code(&self.value(inner)?, numbers.collect(), [ABSENT; 2]),
                    false => self.text_code(inner, &texts, [ABSENT; 2])?,
                };
                graph.gather([1.0, 0.0], &code)
            }
            Expr::Extreme { is_max, of } => {
                of[1..].iter().try_fold(self.value(&of[0])?, |a, it| {
                    self.value(it).map(|b| {
                        self.guarded(
                            &graph.pick(
                                &graph.op(if *is_max { "Greater" } else { "Less" }, &[&a, &b]),
                                &a,
                                &b,
                            ),
                            &[&a, &b],
                        )
                    })
                })?
            }
            Expr::IfElse(parts) => {
                let test = self.value(&parts[0])?;
                let chosen = graph.pick(
                    &self.is_zero(&test),
                    &self.value(&parts[2])?,
                    &self.value(&parts[1])?,
                );
                graph.pick(
                    &graph.op("Less", &[&graph.op("Abs", &[&test]), &graph.number(f64::INFINITY)]),
                    &chosen,
                    &test,
                )
            }
        })
    }

    fn call(&self, function: Function, x: &Tensor) -> Tensor {
        let graph = self.graph;
        let log_to =
            |base: f64| graph.op("Div", &[&graph.op("Log", &[x]), &graph.number(base.ln())]);
        // Older runtimes have no floor or ceiling of 64 bits.
        let rounded = |test: &str, op: &str| {
            let nearest = graph.op("Round", &[x]);
            graph.op(op, &[&nearest, &graph.cast(&graph.op(test, &[&nearest, x]), DOUBLE)])
        };
        match function {
            Function::Identity => x.clone(),
            Function::Log => graph.op("Log", &[x]),
            Function::Log2 => log_to(2.0),
            Function::Log10 => log_to(10.0),
            Function::Log1p => graph.op("Log", &[&graph.op("Add", &[x, &graph.number(1.0)])]),
            Function::Exp => graph.op("Exp", &[x]),
            Function::Sqrt => graph.op("Sqrt", &[x]),
            Function::Abs => graph.op("Abs", &[x]),
            Function::Floor => rounded("Greater", "Sub"),
            Function::Ceiling => rounded("Less", "Add"),
        }
    }

    fn binary(&self, operator: Operator, a: &Tensor, b: &Tensor) -> Tensor {
        let graph = self.graph;
        let (of, truth) = (|op| graph.op(op, &[a, b]), |test: Tensor| graph.cast(&test, DOUBLE));
        let result = match operator {
            Operator::Add => of("Add"),
            Operator::Subtract => of("Sub"),
            Operator::Multiply => of("Mul"),
            Operator::Divide => of("Div"),
            Operator::Power => of("Pow"),
            Operator::Compare(Comparison::Equal) => truth(of("Equal")),
            Operator::Compare(Comparison::Unequal) => truth(graph.op("Not", &[&of("Equal")])),
            Operator::Compare(Comparison::Less) => truth(of("Less")),
            Operator::Compare(Comparison::AtMost) => truth(of("LessOrEqual")),
            Operator::Compare(Comparison::Greater) => truth(of("Greater")),
            Operator::Compare(Comparison::AtLeast) => truth(of("GreaterOrEqual")),
            Operator::And | Operator::Or => {
                // One operand can decide the result even if the other is null.
                let settling = operator == Operator::Or;
                let settles = |x| {
                    if settling {
                        graph.op("Greater", &[&graph.op("Abs", &[x]), &graph.number(0.0)])
                    } else {
                        self.is_zero(x)
                    }
                };
                let unsettled = self.guarded(&graph.number((!settling).into()), &[a, b]);
                return graph.pick(
                    &graph.op("Or", &[&settles(a), &settles(b)]),
                    &graph.number(settling.into()),
                    &unsettled,
                );
            }
        };
        self.guarded(&result, &[a, b])
    }

    fn compare_text(
        &self,
        whole: &Expr,
        how: Comparison,
        left: &Expr,
        right: &Expr,
    ) -> Result<Tensor> {
        let ((Comparison::Equal | Comparison::Unequal, other, Expr::Text(text))
        | (Comparison::Equal | Comparison::Unequal, Expr::Text(text), other)) = (how, left, right)
        else {
            let time =
                whole.columns().into_iter().find(|it| self.conventions.zones.contains_key(*it));
            return time.map_or_else(
                || {
                    refuse(
                        &whole.name(),
                        "orders text or compares two columns of it, which ONNX cannot",
                    )
                },
                |it| refuse(it, NO_TIMES),
            );
        };
        // A model of format version 1 does not say which columns are times.
        if !self.conventions.gives_text(other) && Time::parse(text).is_some() {
            return refuse(&other.name(), NO_TIMES);
        }
        let is_equal = f64::from(how == Comparison::Equal);
        Ok(self.graph.gather(
            [is_equal, f64::NAN, 1.0 - is_equal],
            &self.text_code(other, &[(text, 0)], [1, 2])?,
        ))
    }

    /// Returns each row's code: that of its text among `known`, or else that for a `null` or for any `other`.
    fn text_code(
        &self,
        value: &Expr,
        known: &[(&str, i64)],
        [null, other]: [i64; 2],
    ) -> Result<Tensor> {
        let graph = self.graph;
        let mut keys = BTreeMap::from_iter(known.iter().flat_map(|&(text, code)| {
            spellings(text, self.fit).into_iter().map(move |it| (it, code))
        }));
        match value {
            Expr::Text(text) => {
                Ok(graph.integer(keys.get(&spellings(text, self.fit)[0]).copied().unwrap_or(other)))
            }
            Expr::IfElse(parts) => {
                let (test, of) = (self.value(&parts[0])?, |at: usize| {
                    self.text_code(&parts[at], known, [null, other])
                });
                Ok(graph.pick(
                    &graph.op("IsNaN", &[&test]),
                    &graph.integer(null),
                    &graph.pick(&self.is_zero(&test), &of(2)?, &of(1)?),
                ))
            }
            _ if keys.insert(String::new(), null).is_some() => refuse(
                &value.name(),
                "has the empty string as a level, which in ONNX stands for a missing value",
            ),
            _ => {
                let codes = keys.values().copied().collect();
                Ok(graph.encode(
                    &self.input(&value.name(), STRING)?,
                    Attribute::strings("keys_strings", keys.into_keys().collect()),
                    codes,
                    other,
                ))
            }
        }
    }

    /// Does the same for numbers. An encoder's keys would have only 32 bits.
    fn number_code(
        &self,
        x: &Tensor,
        mut known: Vec<(f64, i64)>,
        [null, other]: [i64; 2],
    ) -> Tensor {
        known.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (graph, (marks, codes)): (_, (Vec<f64>, Vec<i64>)) =
            (self.graph, known.into_iter().unzip());
        let rank = graph.rank(x, "GreaterOrEqual", &marks);
        let is_known =
            graph.op("Equal", &[x, &graph.gather([f64::NAN].into_iter().chain(marks), &rank)]);
        let code = graph.op("Gather", &[&graph.integers([vec![other], codes].concat()), &rank]);
        graph.pick(
            &is_known,
            &code,
            &graph.pick(&graph.op("IsNaN", &[x]), &graph.integer(null), &graph.integer(other)),
        )
    }

    /// Returns the place of each row's level among `levels`, which are in order. A null has the next place, and any other the one after.
    pub(super) fn level_code(&self, variable: &Variable, levels: &[&str]) -> Result<Tensor> {
        let (graph, value, null) = (self.graph, &variable.value, levels.len() as i64);
        let place = |level: &str| levels.binary_search(&level).map_or(null + 1, |at| at as i64);
        let pool = self.conventions.pools.get(&value.to_string());
        let names = pool.map_or_else(
            || levels.to_vec(),
            |it| it.kept.iter().map(String::as_str).filter(|&it| it != POOLED).collect(),
        );
        let others = [null, pool.map_or(null + 1, |_| place(POOLED))];
        if let Expr::Cut(_, bands) = value {
            let x = self.value(value)?;
            let codes = bands
                .labels()
                .iter()
                .map(|it| if names.contains(&it.as_str()) { place(it) } else { others[1] })
                .collect();
            let band = graph.rank(
                &x,
                if bands.is_right { "Greater" } else { "GreaterOrEqual" },
                &bands.breaks,
            );
            return Ok(graph.pick(
                &graph.op("IsNaN", &[&x]),
                &graph.integer(null),
                &graph.op("Gather", &[&graph.integers(codes), &band]),
            ));
        }
        if variable.kind == Kind::TextLevels {
            return self.text_code(
                value,
                &Vec::from_iter(names.into_iter().map(|it| (it, place(it)))),
                others,
            );
        }
        if value.as_column().is_some() && names.iter().any(|it| is_long(it)) {
            return refuse(
                &variable.name,
                "has levels that are too long for a 64-bit float; train on them as text",
            );
        }
        let known = names.iter().flat_map(|&name| {
            numbers_of((self.fit, value), name, |it| place(it) < null)
                .into_iter()
                .map(move |it| (it, place(name)))
        });
        Ok(self.number_code(&self.value(value)?, known.collect(), others))
    }
}
