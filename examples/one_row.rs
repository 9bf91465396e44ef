//! Trains by a formula, saves the model, and scores single rows. The README and the manual show these lines.
//!
//! Run it from a checkout with `cargo run --release --example one_row`. It writes `price.json`.

use streamfit::TrainOptions;

fn main() -> streamfit::Result<()> {
    let options =
        TrainOptions::with_formula(["fixtures/houses.parquet"], "price ~ area + district");
    let trained = streamfit::train(&options, |_event| {})?;
    trained.model.save("price.json")?;

    let scorer = streamfit::Model::load("price.json")?.scorer()?;
    let price = scorer.predict(&[80.0.into(), "west".into()])?;
    println!("{price:?}");
    Ok(())
}
