//! Reading version 1 of the checkpoint format, which was the whole working state of its release.
//!
//! These types have only the fields from which a [`Header`] is made, and they never change.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Header, v2};
use crate::design::{Coding, Floats, Table, WarmStart};
use crate::encode::{self, Feature};
use crate::fit::Learnt;
use crate::solver::Coefficients;
use crate::store::frozen::{Frozen, Thawed};
use crate::store::model::{v1 as model, v2::Model};

/// Version 1 left out the settings that had these values. Any other that it left out was null,
/// but for the tolerance, which depended on the solver.
const DEFAULTS: [(&str, &str); 21] = [
    ("--target", r#""""#),
    ("--family", r#""gaussian""#),
    ("--l1", "0.0"),
    ("--l2", "0.0"),
    ("--std-errors", r#""classical""#),
    ("--exclude", "[]"),
    ("--categorical", "[]"),
    ("--no-intercept", "false"),
    ("--missing", r#""indicator""#),
    ("--max-levels", "1000"),
    ("--hash-bits", "22"),
    ("--text", "[]"),
    ("--solver", r#""sgd""#),
    ("--schedule", r#""constant""#),
    ("--decay", "0.01"),
    ("--no-standardize", "false"),
    ("--seed", "0"),
    ("--no-shuffle", "false"),
    ("--warm-start", "false"),
    ("--cache", "false"),
    ("--quoting", r#""double""#),
];

#[derive(Deserialize)]
pub struct Checkpoint {
    settings: BTreeMap<String, String>,
    #[serde(default)]
    conditions: model::Conditions,
    files: Vec<v2::Identity>,
    #[serde(default)]
    skipped: Vec<String>,
    state: State,
}

#[derive(Deserialize)]
struct State {
    terms: Terms,
    solver: Solver,
    epochs: u64,
    pass: Pass,
    train_loss: Option<f64>,
    best: Option<model::Model>,
    /// A warm start that the solver had yet to take over.
    #[serde(default)]
    guess: Option<v2::WarmStart>,
    #[serde(default)]
    history: Vec<v2::LossPoint>,
}

#[derive(Deserialize)]
struct Pass {
    counts: Counts,
}

#[derive(Deserialize)]
struct Counts {
    used: u64,
}

#[derive(Deserialize)]
struct Terms {
    features: Vec<Variables>,
    intercept: bool,
    zero_gaps: bool,
    centres: Vec<Option<f64>>,
    vocabulary: Vocabulary,
    hashed: Vec<usize>,
    hash_bits: u32,
}

#[derive(Deserialize)]
struct Variables {
    variables: Vec<model::Variable>,
}

#[derive(Deserialize)]
struct Vocabulary {
    features: Vec<Indicators>,
}

#[derive(Deserialize)]
struct Indicators {
    levels: BTreeMap<String, u32>,
    missing: Option<u32>,
}

#[derive(Deserialize)]
enum Solver {
    Sgd {
        stage: Stage,
    },
    Newton {
        stage: Stage,
    },
    Hashed {
        stage: HashedStage,
    },
    Gd {
        settings: GdSettings,
        survey: Option<Survey>,
        coef: Vec<f64>,
        epoch_start: Vec<f64>,
        steps: u64,
    },
}

#[derive(Deserialize)]
enum Stage {
    Starting { phase: Phase, coef: Vec<f64> },
    Descending { descent: Descent },
    Passing { descent: Descent },
}

#[derive(Deserialize)]
enum Phase {
    Sample,
    Survey,
    Epoch,
    Whole,
    Near,
}

#[derive(Deserialize)]
struct Descent {
    coef: Vec<f64>,
    search: Search,
    runaway: Vec<usize>,
}

#[derive(Deserialize)]
struct Search {
    best: Option<Best<Vec<f64>>>,
    is_retrying: bool,
}

#[derive(Deserialize)]
struct Best<V> {
    coef: V,
}

#[derive(Deserialize)]
struct GdSettings {
    batch_rows: Option<u64>,
}

#[derive(Deserialize)]
struct Survey {
    scaling: Scaling,
}

#[derive(Deserialize)]
struct Scaling {
    origins: Vec<f64>,
}

#[derive(Deserialize)]
enum HashedStage {
    Sampling,
    Waiting,
    Online {
        units: Units,
        numbers: Best<Vec<f64>>,
        /// The slots in use, their cells, and the terms' cells. A cell is a weight before the L1
        /// penalty shrinks it, and a curvature.
        cells: (model::Slots, model::Floats, model::Floats),
        /// The penalties on the terms and on the slots.
        pulls: [Pull; 2],
        /// The feature of each term.
        owners: Vec<usize>,
    },
    Refining {
        units: Units,
        slots: model::Slots,
        coef: Joint,
        best: Option<Best<Joint>>,
    },
}

#[derive(Deserialize)]
struct Units {
    scales: Vec<f64>,
}

#[derive(Deserialize)]
struct Pull {
    l1: f64,
    l2: f64,
}

#[derive(Deserialize)]
struct Joint {
    terms: Vec<f64>,
    slots: model::Floats,
}

impl Checkpoint {
    pub fn migrate(self) -> Thawed<Header> {
        let State { mut terms, solver, epochs, pass, train_loss, best, guess, history } =
            self.state;
        let mut settings = self.settings;
        if settings.contains_key("--cache") {
            let tolerance = match settings.contains_key("--family") {
                true => settings.get("--tolerance").map_or("0.05", String::as_str),
                false => "1e-6",
            };
            settings.insert("--tolerance for --cache".to_owned(), tolerance.to_owned());
        }
        let tolerance = if let Solver::Newton { .. } = solver { "1e-6" } else { "0.05" };
        for (flag, value) in DEFAULTS.into_iter().chain([("--tolerance", tolerance)]) {
            settings.entry(flag.to_owned()).or_insert_with(|| value.to_owned());
        }

        let (coefficients, steps) = solver.learnt(epochs, pass.counts.used, &mut terms.centres)?;
        let hashed = terms.hashed.clone();
        let coding = if terms.zero_gaps { Coding::Full } else { Coding::Reference };
        let terms = terms.thaw()?;
        let named = coefficients.map(|it| WarmStart::new(&terms, coding, it));
        let coefficients = guess.thaw()?.or(named);
        let (best, history) = (best.map(Model::from).thaw()?, history.thaw()?);
        Ok(Header {
            moves: 0,
            undated: Default::default(),
            settings,
            conditions: self.conditions.thaw()?,
            files: self.files.thaw()?,
            tables: Vec::new(),
            skipped: self.skipped,
            features: terms.features.into_iter().map(|feature| feature.variables).collect(),
            hashed,
            fits: vec![Learnt { epochs, steps, coefficients, train_loss, best, history }],
        })
    }
}

impl Terms {
    fn thaw(self) -> Thawed<encode::Terms> {
        let feature = |it: Variables| Ok(Feature::new(it.variables.thaw()?, Vec::new()));
        let features = self.features.into_iter().map(feature).collect::<Thawed<_>>()?;
        let mut terms = encode::Terms::new(features, self.intercept, self.hash_bits);
        terms.centres = self.centres;
        self.hashed.into_iter().for_each(|feature| terms.hash(feature));
        let mut numbered = Vec::new();
        for (feature, Indicators { levels, missing }) in self.vocabulary.features.iter().enumerate()
        {
            numbered.extend(levels.iter().map(|(level, &it)| (it, feature, Some(level.as_str()))));
            numbered.extend(missing.map(|term| (term, feature, None)));
        }
        numbered.sort_unstable();
        numbered.into_iter().for_each(|(_, feature, level)| _ = terms.find_or_add(feature, level));
        Ok(terms)
    }
}

impl Solver {
    /// Returns the coefficients to go on from, and the steps that a schedule has taken. `centres`
    /// are changed to those that the coefficients are about.
    fn learnt(
        self,
        epochs: u64,
        rows_into_epoch: u64,
        centres: &mut Vec<Option<f64>>,
    ) -> Thawed<(Option<Coefficients>, u64)> {
        Ok(match self {
            Self::Sgd { stage } | Self::Newton { stage } => {
                (stage.coef(centres.len()).map(Coefficients::of_terms), 0)
            }
            Self::Hashed { stage } => (stage.coefficients()?, 0),
            Self::Gd { survey: None, .. } => (None, 0),
            Self::Gd { survey: Some(survey), settings, coef, epoch_start, steps } => {
                *centres = survey.scaling.origins.into_iter().map(Some).collect();
                let in_epoch = settings.batch_rows.map_or(0, |rows| rows_into_epoch / rows);
                // An epoch that `--max-steps` cut short left `epoch_start` behind.
                let (coef, steps) = if epochs == 0 || rows_into_epoch == 0 {
                    (coef, steps)
                } else {
                    (epoch_start, steps.saturating_sub(in_epoch))
                };
                (Some(Coefficients::of_terms(coef)), steps)
            }
        })
    }
}

impl Stage {
    fn coef(self, numeric_terms: usize) -> Option<Vec<f64>> {
        match self {
            Self::Starting { phase: Phase::Sample | Phase::Survey, .. } => None,
            Self::Starting { coef, .. } => Some(coef).filter(|it| !it.is_empty()),
            Self::Descending { descent } | Self::Passing { descent } => {
                let Descent { coef, search, runaway } = descent;
                let accepted = search.best.filter(|_| search.is_retrying).map(|best| best.coef);
                runaway.iter().all(|&term| term > numeric_terms).then(|| accepted.unwrap_or(coef))
            }
        }
    }
}

impl HashedStage {
    fn coefficients(self) -> Thawed<Option<Coefficients>> {
        let (terms, slots, weights, units) = match self {
            Self::Sampling | Self::Waiting => return Ok(None),
            Self::Refining { units, slots, coef, best } => {
                let Joint { terms, slots: weights } = best.map_or(coef, |best| best.coef);
                (terms, slots, weights.thaw()?, units)
            }
            Self::Online { units, numbers, cells: (slots, of_slots, of_terms), pulls, owners } => {
                let mut terms = numbers.coef;
                let indicators =
                    pulls[0].weights(of_terms)?.into_iter().zip(owners).skip(terms.len());
                terms.extend(indicators.map(|(it, owner)| f64::from(it) * units.scales[owner]));
                (terms, slots, Floats(pulls[1].weights(of_slots)?), units)
            }
        };
        let table = Table { slots: slots.thaw()?.into(), weights: weights.into() };
        let scales = units.scales.into_iter().map(Some).collect();
        Ok(Some(Coefficients { terms, table: Some(table), scales }))
    }
}

impl Pull {
    fn weights(&self, cells: model::Floats) -> Thawed<Vec<f32>> {
        let weight = |&[unshrunk, curvature]: &[f32; 2]| {
            let threshold = (self.l1 / (self.l2 + f64::from(curvature))).max(0.0) as f32;
            (unshrunk.abs() - threshold).max(0.0).copysign(unshrunk)
        };
        Ok(cells.thaw()?.0.as_chunks().0.iter().map(weight).collect())
    }
}
