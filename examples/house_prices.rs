//! Fits house prices, and prints what each feature is worth.
//!
//! Run it with `cargo run --release --example house_prices`.

use streamfit::{Event, TrainOptions};

fn main() -> streamfit::Result<()> {
    let houses = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/houses.parquet");
    let mut options = TrainOptions::new([houses], "price");
    options.holdout = Some(0.2);
    options.resources.memory_limit = Some(256 << 20);

    let trained = streamfit::train(&options, |event| {
        if let Event::Warning(warning) = event {
            eprintln!("warning: {warning}");
        }
    })?;
    for coefficient in trained.model.summary().coefficients {
        println!("{:20} {:10.0}", coefficient.name, coefficient.estimate);
    }
    if let Some(loss) = trained.report.validation_loss {
        println!("typical error on houses held out: {:.0}", loss.sqrt());
    }
    Ok(())
}
