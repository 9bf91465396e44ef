//! Files from other programs, against what `fixtures/generate_lakes.py` worked out.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("expected_lakes.json")).unwrap()).unwrap()
}

#[test]
fn each_writers_table_gives_the_same_fit_flat_or_partitioned() {
    let (scratch, expected) = (Scratch::new(), expected());
    let inputs =
        Vec::from_iter(fixture("writers").read_dir().unwrap().map(|it| it.unwrap().path()));
    assert_eq!(inputs.len(), 15);
    for input in inputs {
        let line = format!("«{}» --target price --solver newton", input.display());
        assert_eq!(scratch.train(&line).exits(0).json()["rows_used"], 60);
        scratch.assert_estimates(&expected["writers"], 1e-9);
    }
}

#[test]
#[ignore = "needs the outside data"]
fn apaches_samples_give_pyarrows_regressions_or_say_why_not() {
    let (scratch, mut fitted) = (Scratch::new(), 0);
    for (name, file) in expected().as_object().unwrap().iter().filter(|it| it.0 != "writers") {
        let (input, target) =
            (outside(name).canonicalize().unwrap(), file["target"].as_str().unwrap());
        let run = scratch.train(&format!("«{}» --target «{target}»", input.display()));
        let reasons = [
            "nothing to fit",
            "no rows",
            "must hold numbers",
            "infinite",
            "lists must all have",
            "empty lists",
        ];
        assert!(
            run.status == 0 || reasons.iter().any(|it| run.stderr.contains(it)),
            "{}",
            run.stderr
        );

        for line in file["lines"].as_array().unwrap() {
            let [target, feature] = ["target", "feature"].map(|it| line[it].as_str().unwrap());
            let flags = format!(
                "--target «{target}» --features «{feature}» --missing drop --solver newton"
            );
            let run = scratch.train(&format!("«{}» {flags}", input.display()));
            let Some(ends) = line["ends"].as_array() else {
                run.exits(1).says(if line["rows"] == 0 { "no rows" } else { "infinite" });
                continue;
            };
            assert_eq!(run.exits(0).json()["rows_used"], line["rows"], "{name}: {flags}");
            let estimates = scratch.estimates();
            for end in ends {
                let error = estimates[0] + estimates[1] * number(&end[0]) - number(&end[1]);
                let scale = number(&line["scale"]) + estimates[0].abs();
                assert!(error.abs() <= 1e-9 * scale, "{name}: {flags}: {error}");
            }
            fitted += 1;
        }
    }
    assert!(fitted > 300, "{fitted}");
}
