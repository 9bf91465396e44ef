//! Telling an accident in a column from the weather, by comparing its profiles in one file after another.
//!
//! A storm stretches one end of a distribution, and a trend leaves no gap between one file and the next. A change of
//! units moves the low, the mean and the high values alike, and sets its files apart from all the others.

use std::collections::BTreeSet;

use super::ColumnProfile;

/// No verdict rests on fewer values than this.
const LEAST_VALUES: u32 = 20;
/// A file that should have this many events has none by chance once in three thousand times.
const LEAST_EXPECTED: f64 = 8.0;
/// A column has gone missing where it has under this share of the usual number of values. The worst blizzard in a year
/// of flights left over twice as many.
const LEAST_PRESENT: f64 = 0.2;
/// The least factor that is taken for a change of units, which is below that from miles to kilometres.
const LEAST_FACTOR: f64 = 1.4;
/// The same if there is only one other file to compare with. With n others it is the n-th root of this.
const LEAST_FACTOR_BESIDE_ONE: f64 = 16.0;
/// A gap must also be this many standard deviations of the files' mean sizes. The worst storms in a year of
/// flights come to about five.
const LEAST_DEVIATIONS: f64 = 6.0;
/// The standard deviation of a normal distribution, in median absolute deviations.
const DEVIATION_PER_MAD: f64 = 1.4826;
/// What has come on this many days is a pattern, such as weekends, and no accident.
const PATTERN_DAYS: usize = 3;
/// Anything but missing values is a pattern once the user has accepted it on this many.
const ACCEPTED_DAYS: usize = 2;
/// If this many files are known, they alone say how much files usually differ.
const ENOUGH_KNOWN: usize = 5;

/// A file, or a few small ones.
#[derive(Clone, Copy)]
pub struct Observed {
    pub profile: ColumnProfile,
    /// A number that rises with the file's date, and is the same for the files of one day.
    pub day: usize,
    pub vetted: Vetted,
}

/// What the live model has to say of a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Vetted {
    /// It was not trained on it.
    Unknown,
    /// It was trained on it, with no checks.
    Unchecked,
    Passed,
    /// It was trained on it in spite of a finding in this column.
    Accepted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accident {
    /// The column has values in only the first share of the rows, where the second is usual.
    Missing(f64, f64),
    /// It has one value throughout, where it usually varies.
    Constant,
    /// Its values are this many times the usual.
    Rescaled(f64),
}

/// Some files that stand out from the others in the same way.
pub struct Odd {
    pub accident: Accident,
    pub places: Vec<usize>,
    /// Whether that has come often enough to be no accident after all.
    pub is_pattern: bool,
}

pub fn odd_ones(all: &[Observed]) -> Vec<Odd> {
    let found = missing(all)
        .into_iter()
        .chain(constant(all))
        .chain(rescaled(all))
        .filter(|it| !it.1.is_empty());
    found
        .map(|(accident, places)| Odd {
            is_pattern: is_pattern(accident, &places, all),
            accident,
            places,
        })
        .collect()
}

fn is_pattern(accident: Accident, places: &[usize], all: &[Observed]) -> bool {
    let own = || places.iter().map(|&at| &all[at]);
    if all.iter().any(|it| matches!(it.vetted, Vetted::Passed | Vetted::Accepted)) {
        let accepted =
            BTreeSet::from_iter(own().filter(|it| it.vetted == Vetted::Accepted).map(|it| it.day));
        let enough =
            if matches!(accident, Accident::Missing(..)) { PATTERN_DAYS } else { ACCEPTED_DAYS };
        return accepted.len() >= enough || own().any(|it| it.vetted == Vetted::Passed);
    }
    // With nothing checked before, a pattern is what keeps coming among the usual files, and does not just follow them.
    let days = Vec::from_iter(BTreeSet::from_iter(own().map(|it| it.day)));
    let is_amid = |at: usize| {
        (days[0] + 1..days[days.len() - 1]).contains(&all[at].day)
            && places.binary_search(&at).is_err()
    };
    days.len() >= PATTERN_DAYS && (0..all.len()).any(is_amid)
}

/// Returns the places of those that have `enough`, and the profiles among them that say what is usual. Those are the
/// known ones if there are at least `least_known`.
fn judged(
    all: &[Observed],
    enough: impl Fn(&ColumnProfile) -> bool,
    least_known: usize,
) -> (Vec<usize>, Vec<ColumnProfile>) {
    let places = Vec::from_iter((0..all.len()).filter(|&at| enough(&all[at].profile)));
    let takes_all =
        places.iter().filter(|&&at| all[at].vetted != Vetted::Unknown).count() < least_known;
    let usual =
        places.iter().map(|&at| all[at]).filter(|it| takes_all || it.vetted != Vetted::Unknown);
    let usual = usual.map(|it| it.profile).collect();
    (places, usual)
}

/// Returns the median. Of two middle values it is the one that comes first, as an older file has the better claim.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut all = Vec::from_iter(values.enumerate());
    all.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (upper, lower) = (*all.get(all.len() / 2)?, all[(all.len() - 1) / 2]);
    Some(if lower.0 <= upper.0 { lower.1 } else { upper.1 })
}

fn share(some: u32, all: u32) -> f64 {
    f64::from(some) / f64::from(all)
}

fn missing(all: &[Observed]) -> Option<(Accident, Vec<usize>)> {
    let (mut places, usual) = judged(all, |it| it.rows > 0, 1);
    let usual = median(usual.iter().map(|it| share(it.present, it.rows)))?;
    places.retain(|&at| {
        let expected = usual * f64::from(all[at].profile.rows);
        expected >= LEAST_VALUES.into()
            && f64::from(all[at].profile.present) < LEAST_PRESENT * expected
    });
    let found =
        median(places.iter().map(|&at| share(all[at].profile.present, all[at].profile.rows)))?;
    Some((Accident::Missing(found, usual), places))
}

fn constant(all: &[Observed]) -> Option<(Accident, Vec<usize>)> {
    let (mut places, usual) = judged(all, |it| it.present > 0, 1);
    // Rare events come in bursts, so the file is compared with the quietest of the others that vary, if most do.
    median(usual.iter().map(|it| f64::from(it.varied))).filter(|&it| it > 0.0)?;
    let varying = usual.iter().filter(|it| !it.is_constant());
    let least = varying.map(|it| share(it.varied, it.present)).reduce(f64::min)?;
    places.retain(|&at| {
        let own = &all[at].profile;
        own.is_constant() && least * f64::from(own.present) >= LEAST_EXPECTED
    });
    Some((Accident::Constant, places))
}

fn rescaled(all: &[Observed]) -> Vec<(Accident, Vec<usize>)> {
    // A column with one value in a file, such as the month, is a label of that file.
    let has_sizes = |it: &ColumnProfile| it.sized >= LEAST_VALUES && !it.is_constant();
    let ((places, usual), (_, many)) =
        (judged(all, has_sizes, 1), judged(all, has_sizes, ENOUGH_KNOWN));
    let middle = |among: &[ColumnProfile], of: &dyn Fn([f64; 3]) -> f64| {
        median(among.iter().map(|it| of(it.mean_sizes()))).unwrap_or(0.0)
    };
    let (centre, of_many) =
        ([0, 1, 2].map(|at| middle(&usual, &|it| it[at])), middle(&many, &|it| it[1]));
    let deviation = DEVIATION_PER_MAD * middle(&many, &|it| (it[1] - of_many).abs());
    let others = many.len().saturating_sub(1).max(1) as f64;
    let least_gap = (LEAST_DEVIATIONS * deviation)
        .max(LEAST_FACTOR.ln())
        .max(LEAST_FACTOR_BESIDE_ONE.ln() / others);

    let mut found = Vec::new();
    for sign in [1.0, -1.0] {
        // This is how far all three sizes have moved that way, less about two standard errors of the mean one.
        let shift = |&at: &usize| {
            let (own, sizes) = (&all[at].profile, all[at].profile.mean_sizes());
            let least =
                (0..3).map(|it| sign * (sizes[it] - centre[it])).fold(f64::INFINITY, f64::min);
            (
                (least - 0.5 * (centre[2] - centre[0]) / f64::from(own.sized).sqrt()).max(0.0),
                Some(at),
            )
        };
        let mut shifts = Vec::from_iter([(0.0, None)].into_iter().chain(places.iter().map(shift)));
        shifts.sort_by(|a, b| a.0.total_cmp(&b.0));
        for group in shifts.chunk_by(|a, b| b.0 - a.0 <= least_gap).skip(1) {
            let mut places = Vec::from_iter(group.iter().filter_map(|it| it.1));
            places.sort_unstable();
            let by = median(places.iter().map(|&at| all[at].profile.mean_sizes()[1] - centre[1]));
            found.extend(by.map(|by| (Accident::Rescaled(by.exp()), places)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns 30 days of 200 values, of which the first `known` are known. The values are at even steps from 1 to 20
    /// before `change` is applied to them.
    fn days(
        known: usize,
        change: impl Fn(usize, f64) -> Option<f64>,
    ) -> Vec<(Accident, Vec<usize>)> {
        let day = |day| {
            let values = (0..200).filter_map(|at| change(day, 1.0 + 0.095 * f64::from(at)));
            Observed {
                profile: ColumnProfile::of(200, values.collect(), true),
                day,
                vetted: if day < known { Vetted::Passed } else { Vetted::Unknown },
            }
        };
        let odd =
            odd_ones(&Vec::from_iter((0..30).map(day))).into_iter().filter(|it| !it.is_pattern);
        odd.map(|it| (it.accident, it.places)).collect()
    }

    #[test]
    fn a_change_of_units_is_found_with_its_factor_however_long_it_has_lasted() {
        for (factor, from) in [(1.609, 29), (60.0, 29), (0.001, 10), (60.0, 3)] {
            let found = days(from, |day, x| Some(if day < from { x } else { factor * x }));
            let [(Accident::Rescaled(by), places)] = found.as_slice() else { panic!("{found:?}") };
            assert!((by / factor - 1.0).abs() < 1e-3);
            assert_eq!(*places, Vec::from_iter(from..30));
        }
    }

    #[test]
    fn a_column_that_is_lost_or_filled_in_is_found() {
        assert_eq!(
            days(0, |day, x| (day != 7).then_some(x)),
            [(Accident::Missing(0.0, 1.0), vec![7])]
        );
        assert_eq!(
            days(0, |day, x| Some(if day == 7 { 0.0 } else { x })),
            [(Accident::Constant, vec![7])]
        );
    }

    #[test]
    fn storms_weekends_trends_and_a_new_month_are_no_accidents() {
        for known in [0, 29] {
            let changes: [&dyn Fn(usize, f64) -> Option<f64>; 6] = [
                &|day, x| Some(if day == 29 && x > 5.0 { 30.0 * x } else { x }),
                &|day, x| (day < 29 || x < 8.0).then_some(x),
                &|day, x| Some(if day % 7 < 2 { 5.0 * x } else { x }),
                &|day, x| Some(x * 1.3f64.powi(day as i32)),
                &|day, x| Some(x + 20.0 * day as f64),
                &|day, _| Some(if day < 29 { 12.0 } else { 1.0 }),
            ];
            changes.iter().for_each(|change| assert_eq!(days(known, change), []));
        }
    }
}
