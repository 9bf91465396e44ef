//! Options from a TOML file.

use std::fs;

use crate::support::*;

fn with_config(text: &str) -> Scratch {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    fs::write(scratch.path("job.toml"), text).unwrap();
    scratch
}

#[test]
fn a_file_gives_the_model_that_the_same_flags_do_and_flags_win() {
    let scratch = with_config(
        r#"
        inputs = ["houses.parquet"]
        target = "price"
        model = "model.json"
        exclude = ["rooms", "district"]
        holdout = 0.25
        seed = 7
        no-intercept = true
        no_shuffle = false
        no-checkpoint = true
        memory_limit = "256MiB"
        json = true
        "#,
    );
    assert_eq!(scratch.run("train --config job.toml --").exits(0).json()["converged"], true);
    let configured = scratch.bytes("model.json");
    let flags = "--exclude rooms,district --holdout 0.25 --seed 7 --no-intercept";
    scratch.train(&format!("houses.parquet --target price {flags}")).exits(0);
    assert_eq!(scratch.bytes("model.json"), configured);

    scratch
        .run("--json train --exclude amenities,district --config=job.toml --max-time 1h")
        .exits(0);
    assert_eq!(scratch.names(), ["area", "rooms", "distance_to_centre"]);
    scratch.run("train other.parquet --config job.toml").exits(1).says("other.parquet");
}

#[test]
fn a_mistake_in_the_file_exits_2_and_is_named() {
    for (text, complaint) in [
        ("holdot = 0.1", "job.toml: there is no option \"holdot\"; did you mean \"holdout\"?"),
        ("seed = ", "line 1"),
        ("no-intercept = \"yes\"", "must be true or false"),
        ("epochs = \"many\"", "job.toml: epochs: invalid value 'many'"),
        ("threads = [1, 2]", "job.toml: threads: "),
    ] {
        with_config(text).train("houses.parquet --config job.toml").exits(2).says(complaint);
    }
    with_config("").train("houses.parquet --config absent.toml").exits(2).says("absent.toml");
}
