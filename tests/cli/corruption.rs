//! No damage to a file makes the command panic or hang. [`Running::finish`] checks for both.

use std::fs;

use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

/// Damages the file `name` in many ways, and calls `check` after each.
fn damage(scratch: &Scratch, name: &str, check: impl Fn()) {
    let whole = scratch.bytes(name);
    let cases = std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    };
    let flip = prop_oneof![Just(1u8), Just(0x80), Just(0xff), 1u8..];
    let changes = prop::collection::vec((any::<Index>(), flip), 1..4);
    let damages = (changes, prop::option::weighted(0.1, any::<Index>()));
    let outcome = TestRunner::new(config).run(&damages, |(changes, length)| {
        let mut bytes = whole.clone();
        changes.iter().for_each(|(at, flip)| *at.get_mut(&mut bytes) ^= flip);
        bytes.truncate(length.map_or(whole.len(), |length| length.index(whole.len())));
        // A model's last newline is the only byte of any of these files that means nothing.
        prop_assume!(bytes.trim_ascii_end() != whole.trim_ascii_end());
        fs::write(scratch.path(name), bytes).unwrap();
        check();
        Ok(())
    });
    outcome.unwrap();
}

/// Without checksums, damage to a value can't be told from another value.
fn trains_or_fails_by_name(scratch: &Scratch, name: &str) {
    damage(scratch, name, || {
        let run = scratch.train(&format!("{name} --epochs 3"));
        match run.status {
            0 => assert!(scratch.estimates().iter().all(|estimate| estimate.is_finite())),
            _ => drop(run.exits(1).says(name)),
        }
    });
}

#[test]
fn damaged_parquet_trains_or_fails_by_name() {
    for codec in [Compression::UNCOMPRESSED, Compression::SNAPPY] {
        let scratch = Scratch::new();
        let properties = WriterProperties::builder().set_compression(codec).build();
        scratch.write_parquet("data.parquet", &day_of_data(1, 20), properties);
        trains_or_fails_by_name(&scratch, "data.parquet");
    }
}

#[test]
fn damaged_arrow_trains_or_fails_by_name() {
    for codec in [None, Some(CompressionType::LZ4_FRAME)] {
        let scratch = Scratch::new();
        let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
        scratch.write_arrow("data.arrow", &day_of_data(1, 20), options);
        trains_or_fails_by_name(&scratch, "data.arrow");
    }
}

#[test]
fn a_damaged_model_is_always_refused() {
    let scratch = Scratch::with_file(fixture("model-v1.json"));
    damage(&scratch, "model-v1.json", || {
        scratch.run("summary model-v1.json").exits(1).says("model-v1.json: ");
    });
}

#[test]
fn a_damaged_checkpoint_is_always_discarded() {
    let scratch = Scratch::with(&day_of_data(1, 20));
    scratch.train("data.parquet --max-time 0s").exits(75);
    damage(&scratch, "model.json.checkpoint", || {
        assert!(scratch.train("data.parquet").exits(0).json()["checkpoint_discarded"].is_string());
    });
}
