//! A cache of format version 1 stays in use.

use std::fs;

use super::entries::Kind;
use super::keys;
use crate::jobs::train::tests::trainer;
use crate::jobs::train::train;
use crate::spec::{Solver, TrainOptions};

const STORED_KEY: &str = "1ca510377ed898147b5f046f817e670e";

#[test]
fn the_stored_cache_answers_for_its_file_unread() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = TrainOptions::new(["fixtures/houses.parquet"], "price");
    options.solver = Solver::Newton;
    let fresh = train(&options, |_| {}).unwrap().model.summary();
    options.cache = Some(folder.path().to_owned());

    // A file's key holds its times, which no checkout keeps, so the cache is moved to today's key.
    let trainer = trainer(&options);
    let job = format!("streamfit-{:032x}", keys::job(&options, &trainer.data));
    let mut cache = trainer.cache.unwrap();
    let entry = cache.name(0, Kind::Plain) + ".cached";
    for (from, to) in [("ending.cached", "ending.0.cached"), ("entry.cached", &entry)] {
        fs::copy(format!("fixtures/cache-v1/{job}/{from}"), folder.path().join(&job).join(to))
            .unwrap();
    }
    let key = std::mem::replace(&mut cache.files[0].key, STORED_KEY.to_owned());
    let optimum = cache.last_optimum().unwrap();
    cache.files[0].key = key;
    cache.close(Some(optimum)).unwrap();

    let cached = train(&options, |_| {}).unwrap();
    assert_eq!((cached.report.files_read, cached.report.rows_used), (0, 2000));
    for (a, b) in cached.model.summary().coefficients.iter().zip(&fresh.coefficients) {
        assert!((a.estimate / b.estimate - 1.0).abs() < 1e-9);
    }
}
