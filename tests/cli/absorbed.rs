//! Absorbed effects, against the same effects as ordinary terms and against sums done by hand.

use arrow::array::RecordBatch;
use serde_json::json;

use crate::support::*;

/// Workers of five rows each, who move to a firm within `reach`. `exact` has no noise.
pub fn panel(rows: usize, firms: usize, reach: usize) -> RecordBatch {
    let mut dice = Dice::new(7);
    let (of_workers, of_firms) = (dice.normals(rows), dice.normals(firms + reach));
    let (own, noise) = (dice.normals(rows), dice.normals(rows));
    let firm = each(rows, |row| row / 5 % firms + dice.below(reach));
    let effect = each(rows, |row| of_workers[row / 5] + of_firms[firm[row]]);
    let x = each(rows, |row| own[row] + effect[row]);
    let exact = each(rows, |row| 0.5 * x[row] + effect[row]);
    table([
        ("worker", strings(each(rows, |row| format!("w{}", row / 5)))),
        ("firm", floats(&each(rows, |row| firm[row] as f64))),
        ("shift", strings(each(rows, |_| ["day", "late", "night"][dice.below(3)]))),
        ("born", floats(&each(rows, |row| 1950.1 + (row / 5 % 37) as f64))),
        ("w", floats(&each(rows, |_| 0.5 + dice.uniform()))),
        ("y", floats(&each(rows, |row| exact[row] + noise[row]))),
        ("count", floats(&each(rows, |row| dice.poisson(5.0 * (0.2 * exact[row]).exp())))),
        ("exact", floats(&exact)),
        ("x", floats(&x)),
    ])
}

#[test]
fn absorbing_gives_the_slopes_and_predictions_of_the_same_terms_written_out() {
    let scratch = Scratch::with(&panel(1500, 12, 12));
    for (target, flags) in [
        ("y", "--weight w --offset w"),
        ("count", "--family poisson --exposure w"),
        ("count", "--family tweedie --power 1.3"),
        ("exp(y/3)", "--family gamma --weight w"),
    ] {
        let [(written, fitted), (absorbed, predicted)] =
            ["+worker+C(firm)", "|worker+firm"].map(|effects| {
                let line = format!(
                    "data.parquet --formula {target}~x*shift{effects} {flags} --solver newton"
                );
                scratch.train(&line).exits(0);
                (scratch.coefficients(), scratch.predictions("data.parquet"))
            });
        assert_eq!(absorbed.len(), 5);
        for it in absorbed {
            let other = written.iter().find(|other| other["name"] == it["name"]).unwrap();
            let gap = number(&it["estimate"]) - number(&other["estimate"]);
            assert!(gap.abs() < 1e-3 * number(&it["std_error"]), "{flags} {it} {other}");
            // Under poisson, fixest's classical errors are corrected for the number of effects.
            if !flags.contains("poisson") {
                assert_close(number(&it["std_error"]), number(&other["std_error"]), 1e-4);
            }
        }
        assert!(
            fitted.iter().zip(predicted).all(|(a, b)| (a - b).abs() < 1e-4 * a.abs().max(1.0)),
            "{flags}"
        );
    }
}

#[test]
fn a_long_chain_of_firms_is_solved_exactly() {
    let data = panel(100_000, 5000, 3);
    let scratch = Scratch::with(&data);
    let report = scratch.train("data.parquet --formula exact~x|worker+firm").exits(0).json();
    assert!(number(&report["epochs"]) <= 3.0 && number(&report["train_loss"]) < 1e-12, "{report}");
    assert_close(scratch.estimates()[0], 0.5, 1e-9);
}

#[test]
fn a_slope_that_the_effects_absorb_is_named() {
    let scratch = Scratch::with(&panel(5000, 40, 40));
    for flags in [
        "y~born+x+I(firm/7+born)|worker+firm",
        "count~born+x+I(firm/7+born)|worker+firm --family poisson",
    ] {
        scratch.train(&format!("data.parquet --formula {flags}")).exits(0).says("born");
        assert_eq!(scratch.aliased(), ["born", "I(firm/7 + born)"]);
    }
}

#[test]
fn singletons_and_levels_with_no_event_are_dropped_and_counted() {
    let scratch = Scratch::new();
    // Dropping d makes a singleton of firm 3, and that makes one of c.
    let rows = "w,f,x,y\na,1,1,2\na,2,2,3\na,1,4,9\nb,1,1,1\nb,2,3,7\nb,2,0,2\nc,2,5,1\nc,3,1,4\nd,3,2,2\n";
    scratch.put("data.csv", format!("{rows}e,1,1,0\ne,2,2,0\n"));
    for (family, singletons, levels) in [("gaussian", 3, 3), ("poisson", 5, 2)] {
        let flags = format!("data.csv --formula y~x|w+f --family {family}");
        let report = scratch.train(&flags).exits(0).json();
        assert_eq!(report["rows_used"], 11 - singletons);
        assert_eq!(report["rows_skipped"]["singleton"], singletons, "{report}");
        assert_eq!(
            scratch.summary()["absorbed"],
            json!([{"name": "w", "levels": levels}, {"name": "f", "levels": 2}])
        );
        assert!(scratch.predictions("data.csv").iter().all(|it| it.is_finite()));
        let slope = scratch.estimates();
        scratch.train(&format!("{flags} --where «w NOT IN ('c', 'd')»")).exits(0);
        assert_close(scratch.estimates()[0], slope[0], 1e-6);
    }
    scratch.train("data.csv --formula y~x|w^f^x --where w='a'").exits(1);
}

#[test]
fn the_levels_are_listed_on_request() {
    let scratch = Scratch::new();
    scratch.put("data.csv", "k,x,y\na,0,1\na,1,3\nb,0,11\nb,2,15\nb,3,17\n");
    scratch.put("new.csv", "k,x\nb,1\nz,0\n");
    scratch.train("data.csv --formula y~x|k").exits(0);
    assert_eq!(scratch.names(), ["x"]);
    let listed = scratch.run("summary model.json --levels k --json").exits(0).json();
    for (it, (name, effect)) in
        listed["coefficients"].as_array().unwrap().iter().zip([("k[a]", 1.0), ("k[b]", 11.0)])
    {
        assert_eq!(it["name"], name);
        assert_close(number(&it["estimate"]), effect, 1e-9);
    }
    // An unseen level has the mean effect of the training rows.
    assert_all_close(&scratch.predictions("new.csv"), &[13.0, 7.0]);
}

#[test]
fn what_cannot_go_with_absorbed_effects_is_refused_by_name() {
    let scratch = Scratch::with(&panel(200, 4, 4));
    for (flags, cause) in [
        ("y~x|firm --l1 0.1", "--l1"),
        ("y~s(x)|firm", "s()"),
        ("I(y>0)~x|firm --family binomial", "--family binomial"),
        ("y~x+(1|worker)|firm", "shrunk"),
        ("y~x|firm --cache c", "--cache"),
    ] {
        scratch.train(&format!("data.parquet --formula {flags}")).exits(2).says(cause);
    }
}

#[test]
fn zeros_that_two_effects_separate_together_are_dropped() {
    // Worker c's zero is the only link between firms 1 and 2 and firms 3 and 4.
    let scratch = Scratch::new();
    let rows = "w,f,x,y\na,1,1,2\na,2,2,3\nc,1,4,9\nc,2,1,1\nc,2,3,0\nd,3,0,2\nd,4,5,6\ne,3,1,4\ne,4,2,2\n";
    scratch.put("without.csv", rows);
    scratch.put("with.csv", format!("{rows}c,3,1,0\n"));
    let [without, with] = [("without", 9), ("with", 9)].map(|(name, used)| {
        let report = scratch
            .train(&format!("{name}.csv --formula y~x|w+f --family poisson"))
            .exits(0)
            .json();
        assert_eq!(report["rows_used"], used);
        (scratch.estimates(), scratch.predictions("with.csv"))
    });
    assert_close(with.0[0], without.0[0], 1e-9);
    assert!(with.1.iter().all(|it| (0.1..20.0).contains(it)), "{:?}", with.1);
}

#[test]
fn zeros_that_only_three_effects_separate_fail_the_run() {
    // Raising a, b and c's second levels by 1, 1 and -1 moves no row with an event. It raises both zeros, so its opposite lowers them.
    let scratch = Scratch::new();
    let cells = [
        "0,0,0,1,2",
        "0,0,0,2,3",
        "1,0,1,1,4",
        "1,0,1,3,5",
        "0,1,1,2,1",
        "0,1,1,0,2",
        "1,1,1,1,0",
        "1,0,0,2,0",
    ];
    scratch.put("data.csv", format!("a,b,c,x,y\n{}\n", cells.join("\n")));
    scratch.train("data.csv --formula y~x|a+b+c --family poisson").exits(1).says("separation");
}

#[test]
fn diff_compares_the_absorbed_levels() {
    let scratch = Scratch::new();
    for (name, shift) in [("old", 0), ("new", 5)] {
        scratch.put(
            "data.csv",
            format!("k,x,y\na,0,1\na,1,3\nb,0,{}\nb,2,{}\n", 11 + shift, 15 + shift),
        );
        scratch.run(&format!("train data.csv --formula y~x|k --model {name}.json")).exits(0);
    }
    let diff = scratch.run("diff old.json new.json --json").exits(0).json();
    let moved = diff["coefficients"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| number(&it["change"]).abs() > 1e-9);
    assert_eq!(
        Vec::from_iter(moved.map(|it| (it["name"].clone(), number(&it["change"]).round()))),
        [(json!("k[b]"), 5.0)]
    );
}

#[test]
fn a_level_whose_only_events_were_singletons_has_a_finite_effect() {
    let scratch = Scratch::new();
    scratch.put(
        "data.csv",
        "w,f,x,y\na,1,1,2\na,2,2,3\na,2,0,1\nb,1,4,9\nb,2,1,1\nc,3,1,50\nc,1,2,0\nc,2,1,0\n",
    );
    assert_eq!(
        scratch.train("data.csv --formula y~x|w+f --family poisson").exits(0).json()["rows_used"],
        5
    );
    assert!(scratch.predictions("data.csv").iter().all(|it| it.is_finite()));
}
