//! The sets of rows that the checks judge as one, and the days that they are of.

use std::collections::BTreeSet;

use crate::exec::{Data, Profiles};

/// A file with fewer rows is judged together with its neighbours of the same folder and date.
const FEW_ROWS: u32 = 100;

/// A file's training or validation rows, or those of a few small files.
pub struct Unit {
    pub files: Vec<usize>,
    pub validates: bool,
    rows: u32,
    /// The rank of its date.
    pub day: usize,
}

pub fn of(data: &Data, profiles: &Profiles) -> Vec<Unit> {
    let found = |file: usize| data.catalog.files[file].found();
    let are_neighbours = |a: usize, b: usize| {
        found(a).path.parent() == found(b).path.parent()
            && date_in(&found(a).name) == date_in(&found(b).name)
    };
    let mut units = Vec::<Unit>::new();
    for (&(file, validates), columns) in profiles {
        let rows = columns.iter().map(|it| it.rows).max().unwrap_or(0);
        match units.last_mut() {
            Some(last)
                if last.rows.max(rows) < FEW_ROWS
                    && last.validates == validates
                    && are_neighbours(last.files[0], file) =>
            {
                last.files.push(file);
                last.rows += rows;
            }
            _ => units.push(Unit { files: vec![file], validates, rows, day: units.len() }),
        }
    }
    let dates = Vec::from_iter(units.iter().map(|it| date_in(&found(it.files[0]).name)));
    let sorted = Vec::from_iter(BTreeSet::from_iter(&dates));
    // With no dates in the paths, each counts as a day of its own.
    for (unit, date) in
        units.iter_mut().zip(&dates).filter(|_| sorted.iter().any(|it| !it.is_empty()))
    {
        unit.day = sorted.partition_point(|it| *it < date);
    }
    units
}

/// Returns the numbers in those parts of a file's name that tell its date, such as `day=7` or `sales-2026-01-31.csv`.
fn date_in(name: &str) -> Vec<u64> {
    const KEYS: [&str; 6] = ["year", "month", "week", "day", "date", "dt"];
    let numbers = |part: &str| {
        Vec::from_iter(
            part.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse::<u64>().ok()),
        )
    };
    let of_part = |part: &str| {
        let (all, key) = (numbers(part), part.split_once('=').map(|it| it.0.to_ascii_lowercase()));
        let spelt = all.windows(3).find(|it| matches!(it, [1900..2200, 1..=12, 1..=31]));
        let packed = all.chunks(1).find(|it| matches!(it, [19_000_101..22_000_000]));
        let is_keyed = key.is_some_and(|key| KEYS.iter().any(|it| key.ends_with(it)));
        spelt.or(packed).or(is_keyed.then_some(&all)).unwrap_or_default().to_vec()
    };
    name.split('/').flat_map(of_part).collect()
}
