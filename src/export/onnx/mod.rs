//! A model as an ONNX graph, in 64-bit arithmetic. Groups share one graph, in which each row picks its group's numbers.

mod graph;
mod proto;
mod values;

use graph::{ABSENT, Graph, ML_DOMAIN, Tensor};
use prost::Message;
use proto::{Attribute, DOUBLE, ModelProto, OperatorSetId, StringStringEntry, ValueInfo};

use super::{conventions, inverse_link, refuse};
use crate::encode::{Combination, Conventions, SplinePiece};
use crate::error::{Error, ErrorKind, Result};
use crate::formula::Expr;
use crate::model::Fitted;
use crate::model::sheet::{Coefficient, Lookup, Number, Part, Sheet};

/// The versions of the file format, of the usual operators and of those for machine learning.
const IR_VERSION: i64 = 8;
const OPSETS: [(&str, i64); 2] = [("", 17), (ML_DOMAIN, 2)];

#[derive(Clone, Copy)]
struct Writer<'a> {
    fit: &'a Fitted,
    conventions: &'a Conventions,
    graph: &'a Graph,
    output: &'a str,
    /// Each row's place among the sheets that are being written.
    member: &'a Tensor,
    /// While the inverse link is written, this is its one column.
    eta: Option<&'a Tensor>,
}

pub fn write(fit: &Fitted) -> Result<Vec<u8>> {
    let graph = Graph::new(&fit.columns());
    let classes = Vec::from_iter(fit.classes().iter().map(|it| &it.name));
    let output = if classes.is_empty() { "prediction" } else { "probability" };
    let writer = Writer {
        fit,
        conventions: &conventions(fit),
        graph: &graph,
        output,
        member: &graph.integer(0),
        eta: None,
    };
    let result = if classes.is_empty() { writer.prediction()? } else { writer.probabilities()? };
    let labels = StringStringEntry {
        key: "classes".to_owned(),
        value: serde_json::json!(classes).to_string(),
    };
    let model = ModelProto {
        ir_version: IR_VERSION,
        producer_name: "streamfit".to_owned(),
        graph: Some(graph.finish(
            result,
            ValueInfo::new(output, DOUBLE, Some(classes.len() as i64).filter(|&it| it > 0)),
        )),
        opset_import: OPSETS
            .map(|(domain, version)| OperatorSetId { domain: domain.to_owned(), version })
            .into(),
        metadata_props: Vec::from_iter((!classes.is_empty()).then_some(labels)),
    };
    Ok(model.encode_to_vec())
}

fn sheet(fit: Fitted) -> Result<Sheet> {
    fit.with_named_levels()?.sheet()
}

impl Writer<'_> {
    fn prediction(&self) -> Result<Tensor> {
        let (graph, mut sheets, mut member) =
            (self.graph, vec![sheet(self.fit.clone())?], self.member.clone());
        if let Some((by, groups)) = self.fit.groups() {
            let mut groups = Vec::from_iter(groups);
            groups.sort_by_key(|it| &it.name);
            let code =
                self.level_code(by, &Vec::from_iter(groups.iter().map(|it| it.name.as_str())))?;
            member = graph.op(
                "Gather",
                &[&graph.integers((1..=groups.len() as i64).chain([0, 0]).collect()), &code],
            );
            sheets.extend(
                groups
                    .into_iter()
                    .map(|it| sheet(self.fit.of_member(it)))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        let eta = Writer { member: &member, ..*self }.eta(&sheets)?;

        Writer { eta: Some(&eta), ..*self }.value(&inverse_link(self.fit))
    }

    fn probabilities(&self) -> Result<Tensor> {
        let (graph, along_classes) = (self.graph, || vec![Attribute::int("axis", 1)]);
        let column = |class| {
            Ok(graph.op(
                "Unsqueeze",
                &[&self.eta(&[sheet(self.fit.of_member(class))?])?, &graph.integer(1)],
            ))
        };
        let columns = self.fit.classes().iter().map(column).collect::<Result<Vec<_>>>()?;
        Ok(graph.node(
            "",
            "Softmax",
            &[&graph.node("", "Concat", &Vec::from_iter(&columns), along_classes())],
            along_classes(),
        ))
    }

    /// Returns each row's linear predictor, with its offset. It is NaN where it is not finite. The sheets have the same parts.
    fn eta(&self, sheets: &[Sheet]) -> Result<Tensor> {
        let (graph, response) = (self.graph, &self.fit.response);
        let column = |name: &String| self.value(&Expr::Column(name.clone()));
        let parts = (0..sheets[0].parts.len())
            .map(|at| self.part(&Vec::from_iter(sheets.iter().map(|it| &it.parts[at]))));
        let offsets = response
            .offset
            .iter()
            .map(column)
            .chain(response.exposure.iter().map(|it| Ok(graph.op("Log", &[&column(it)?]))));
        let mut eta = self.of_members(sheets.iter().map(|it| it.intercept));
        for part in parts.chain(offsets) {
            eta = graph.op("Add", &[&eta, &part?]);
        }
        let input = graph.first_input().ok_or_else(|| {
            Error::new(ErrorKind::Model, "the model has no column, and an ONNX graph needs one")
        })?;
        Ok(graph.op(
            "Expand",
            &[
                &graph.op("Add", &[&eta, &graph.op("Sub", &[&eta, &eta])]),
                &graph.op("Shape", &[&input]),
            ],
        ))
    }

    /// Returns each row's own among these values, of which each sheet has one.
    fn of_members(&self, values: impl IntoIterator<Item = f64>) -> Tensor {
        self.graph.gather(values, self.member)
    }

    fn part(&self, parts: &[&Part]) -> Result<Tensor> {
        let (graph, first) = (self.graph, parts[0]);
        let mut coefficient = self.of_members(parts.iter().map(|it| match it.coefficient {
            Coefficient::Fixed(value) | Coefficient::Levels { unseen: value, .. } => value,
            Coefficient::Hashed(_) => unreachable!("every level has been named"),
        }));
        let lookups = Vec::from_iter(parts.iter().map(|it| {
            if let Coefficient::Levels { lookups, .. } = &it.coefficient {
                &lookups[..]
            } else {
                &[]
            }
        }));
        // Only the first sheet can have parents.
        for at in (0..lookups[0].len()).rev() {
            let own = Vec::from_iter(lookups.iter().map_while(|it| it.get(at)));
            coefficient = self.looked_up(&own, &coefficient, at == 0 && first.null.is_none())?;
        }
        let numbers = (0..first.numbers.len())
            .map(|at| self.number(&Vec::from_iter(parts.iter().map(|it| &it.numbers[at]))))
            .collect::<Result<Vec<_>>>()?;
        let Some(is_null) =
            numbers.iter().map(|it| it.1.clone()).reduce(|a, b| graph.op("Or", &[&a, &b]))
        else {
            return Ok(coefficient);
        };
        let product =
            numbers.iter().fold(coefficient, |product, it| graph.op("Mul", &[&product, &it.0]));
        Ok(graph.pick(
            &is_null,
            &self.of_members(parts.iter().map(|it| it.null.unwrap_or(f64::NAN))),
            &product,
        ))
    }

    /// Returns the value of each row's cell in its member's lookup, or else `otherwise`. If the model `drops` nulls, those give NaN.
    fn looked_up(&self, lookups: &[&Lookup], otherwise: &Tensor, drops: bool) -> Result<Tensor> {
        let (graph, cells) = (self.graph, || {
            lookups
                .iter()
                .zip(0..)
                .flat_map(|(it, member)| it.cells.iter().map(move |cell| (member, cell)))
        });
        let (mut key, mut keys, mut nulls) =
            (self.member.clone(), Vec::from_iter(cells().map(|it| it.0)), Vec::new());
        let mut bound = 1 + self.fit.groups().map_or(0, |it| it.1.len() as i64);
        for (at, factor) in lookups[0].factors.iter().enumerate() {
            let mut levels = Vec::from_iter(lookups.iter().flat_map(|it| it.levels(at)));
            levels.sort_unstable();
            levels.dedup();
            let (code, radix) = (self.level_code(factor, &levels)?, levels.len() + 2);
            let Some(wider) = bound.checked_mul(radix as i64) else {
                return refuse(&factor.name, "is crossed with too many levels for ONNX");
            };
            bound = wider;
            for (key, (_, (cell, _))) in keys.iter_mut().zip(cells()) {
                *key = *key * radix as i64
                    + cell[at]
                        .as_deref()
                        .and_then(|it| levels.binary_search(&it).ok())
                        .unwrap_or(levels.len()) as i64;
            }
            nulls.extend(drops.then(|| graph.is(&code, levels.len() as i64)));
            key = graph.joined(&key, radix, &code);
        }
        let mut found = otherwise.clone();
        if !keys.is_empty() {
            let places = (0..keys.len() as i64).collect();
            let place = graph.encode(&key, Attribute::ints("keys_int64s", keys), places, ABSENT);
            found = graph.pick(
                &graph.is(&place, ABSENT),
                otherwise,
                &graph.gather(cells().map(|it| it.1.1), &place),
            );
        }
        Ok(nulls
            .iter()
            .fold(found, |found, is_null| graph.pick(is_null, &graph.number(f64::NAN), &found)))
    }

    /// Returns one of a part's numbers, given each member's, and whether it is null.
    fn number(&self, numbers: &[&Number]) -> Result<(Tensor, Tensor)> {
        let (Number::Value(value) | Number::Curve(value, _)) = numbers[0] else {
            unreachable!("lists have been refused")
        };
        let (x, curves) = (
            self.value(value)?,
            Vec::from_iter(numbers.iter().filter_map(|it| {
                if let Number::Curve(_, curve) = it { Some(curve) } else { None }
            })),
        );
        Ok((
            if curves.is_empty() { x.clone() } else { self.curve(&curves, &x) },
            self.graph.op("IsNaN", &[&x]),
        ))
    }

    /// The members' curves share their basis.
    fn curve(&self, curves: &[&Combination], x: &Tensor) -> Tensor {
        let graph = self.graph;
        let of = |op: &str, a: &Tensor, b: &Tensor| graph.op(op, &[a, b]);
        match curves[0] {
            Combination::Spline { knots, pieces } => {
                let all = Vec::from_iter(curves.iter().flat_map(|it| {
                    if let Combination::Spline { pieces, .. } = it { &pieces[..] } else { &[] }
                }));
                let place = graph.joined(
                    self.member,
                    pieces.len(),
                    &graph.rank(x, "GreaterOrEqual", knots),
                );
                let own = |field: &dyn Fn(&SplinePiece) -> f64| {
                    graph.gather(all.iter().map(|it| field(it)), &place)
                };
                let share = of("Div", &of("Sub", x, &own(&|it| it.start)), &own(&|it| it.length));
                (0..3).rev().fold(own(&|it| it.cubic[3]), |rest, power| {
                    of("Add", &own(&|it| it.cubic[power]), &of("Mul", &share, &rest))
                })
            }
            Combination::Polynomial(degrees) => {
                let [mut earlier, mut now, mut sum] = [0.0, 1.0, 0.0].map(|it| graph.number(it));
                for (at, degree) in degrees.iter().enumerate() {
                    let coef = curves.iter().filter_map(|it| {
                        if let Combination::Polynomial(own) = it {
                            Some(own[at].coef)
                        } else {
                            None
                        }
                    });
                    let norm = graph.number(degree.norm);
                    let next = of(
                        "Div",
                        &of(
                            "Sub",
                            &of("Mul", &of("Sub", x, &graph.number(degree.centre)), &now),
                            &earlier,
                        ),
                        &norm,
                    );
                    sum = of("Add", &sum, &of("Mul", &self.of_members(coef), &next));
                    (earlier, now) = (of("Mul", &norm, &now), next);
                }
                sum
            }
        }
    }
}
