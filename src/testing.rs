//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Property tests that are quick, and the same on every run.
pub fn seeded() -> Config {
    Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    }
}
