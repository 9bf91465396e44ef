//! Holding a fit against what `fixtures/generate_glms.py` worked out.

use serde_json::Value;

use crate::support::*;

pub struct Reference(pub Value);

pub fn references(group: &str) -> Vec<Reference> {
    let text = std::fs::read(fixture("expected_glms.json")).unwrap();
    match serde_json::from_slice::<Value>(&text).unwrap()[group].take() {
        Value::Array(all) => all.into_iter().map(Reference).collect(),
        one => vec![Reference(one)],
    }
}

pub fn policies() -> Scratch {
    Scratch::with_file(fixture("policies.parquet"))
}

fn names_where(coefficients: &[Value], holds: impl Fn(&Value) -> bool) -> Value {
    coefficients.iter().filter(|it| holds(it)).map(|it| it["name"].clone()).collect()
}

impl Reference {
    pub fn file(&self) -> &str {
        self.0["file"].as_str().unwrap()
    }

    pub fn train(&self, scratch: &Scratch, flags: &str) -> Value {
        let line = format!("{} {} {flags}", self.file(), self.0["flags"].as_str().unwrap());
        let report = scratch.train(&line).exits(0).json();
        // Shown if the test fails.
        println!("{line}: {} epochs", report["epochs"]);
        assert_eq!(report["converged"], true);
        report
    }

    /// Ends with the model that has classical standard errors.
    pub fn assert_newton_matches(&self, scratch: &Scratch) {
        for (kind, field) in [("hc1", "hc1"), ("classical", "std_errors")] {
            let report = self.train(scratch, &format!("--solver newton --std-errors {kind}"));
            assert_close(number(&report["train_loss"]), number(&self.0["loss"]), 1e-9);
            let mut coefficients = scratch.coefficients();
            assert_eq!(
                names_where(&coefficients, |it| it["separated"] == true),
                self.0["separated"]
            );
            coefficients.retain(|it| it["aliased"] == false && it["separated"] == false);
            assert_eq!(coefficients.len(), self.0["estimates"].as_object().unwrap().len());
            for coefficient in coefficients {
                let name = coefficient["name"].as_str().unwrap();
                assert!(self.0[field][name].is_number(), "{name} is not expected");
                let error = number(&coefficient["estimate"]) - number(&self.0["estimates"][name]);
                let distance = error.abs() / number(&self.0["std_errors"][name]);
                assert!(distance < 1e-5, "{name} is {distance} standard errors off");
                assert_close(number(&coefficient["std_error"]), number(&self.0[field][name]), 1e-5);
            }
        }
    }

    pub fn assert_reaches_loss(&self, scratch: &Scratch, flags: &str, relative: f64) {
        self.train(scratch, flags);
        // The least loss is a limit. A separated level expects under half an event, which adds under 1 to
        // the deviance.
        let separated = scratch.coefficients().iter().filter(|it| it["separated"] == true).count();
        let (least, rows) = (number(&self.0["loss"]), number(&scratch.summary()["rows"]));
        assert_close(
            scratch.loss(self.file()),
            least,
            relative + separated as f64 / (rows * least),
        );
    }

    pub fn assert_reaches_objective(&self, scratch: &Scratch, flags: &str) {
        self.train(scratch, flags);
        let (l1, l2) = (number(&self.0["l1"]), number(&self.0["l2"]));
        let coefficients = &scratch.coefficients()[1..];
        let penalty = coefficients.iter().map(|it| {
            let scale = self.0["scales"][it["name"].as_str().unwrap()].as_f64().unwrap_or(1.0);
            let beta = number(&it["estimate"]) * scale;
            l1 * beta.abs() + l2 / 2.0 * beta * beta
        });
        let objective = scratch.loss(self.file()) / 2.0 + penalty.sum::<f64>();
        assert_close(objective, number(&self.0["objective"]), 1e-6);
        // With no L2 penalty, the zeros need not be unique.
        if l1 > 0.0 && l2 > 0.0 {
            assert_eq!(names_where(coefficients, |it| it["estimate"] == 0.0), self.0["zeros"]);
        }
    }
}
