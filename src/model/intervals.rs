//! Confidence and prediction intervals. They are symmetric on the scale of the link.

use std::collections::HashMap;

use super::{Effect, Estimate, Fitted, Scorer};
use crate::design::{Row, Rows};
use crate::encode::{Binder, Encoded, Terms};
use crate::error::{Error, ErrorKind, Result};
use crate::infer::Covariance;
use crate::spec::Interval;

pub struct Intervals {
    pooled: Spread,
    /// A group that has too many coefficients has no covariance.
    groups: HashMap<String, Option<Spread>>,
}

/// The uncertainty of one fit.
struct Spread {
    covariance: Covariance,
    /// For each of the scorer's terms that is known, its place in the covariance, or none if it is 0 by definition.
    places: HashMap<usize, Option<usize>>,
    /// The variance that a row's own noise adds.
    noise: f64,
    critical: f64,
}

impl Spread {
    fn new(fit: &Fitted, terms: &Terms, kind: Interval, level: f64) -> Result<Self> {
        let covariance = fit.require_covariance()?.clone();
        let (mut places, mut next, mut numeric) = (HashMap::new(), 0.., 1..);
        let mut add = |term: Option<usize>, it: Estimate, is_reference: bool| {
            let place = it.std_error.and_then(|_| next.next());
            places.extend(
                term.filter(|_| place.is_some() || it.aliased || is_reference)
                    .map(|term| (term, place)),
            );
        };
        let none = Estimate {
            estimate: 0.0,
            std_error: None,
            weight: 0.0,
            aliased: true,
            separated: false,
        };
        add(Some(0), fit.intercept.unwrap_or(none), false);
        for (at, feature) in fit.features.iter().enumerate() {
            if let Effect::Numeric { slope, .. } = feature.effect {
                add(numeric.next(), slope, false);
            }
            feature
                .levels()
                .iter()
                .for_each(|it| add(terms.find(at, &it.level), it.effect, it.reference));
            feature.missing.into_iter().for_each(|it| add(terms.missing(at), it, false));
        }
        let noise = fit
            .measures
            .as_ref()
            .and_then(|it| it.dispersion)
            .filter(|_| kind == Interval::Prediction);
        Ok(Self {
            covariance,
            places,
            noise: noise.unwrap_or(0.0),
            critical: fit.null_distribution().critical(level),
        })
    }

    /// Returns half the width of a row's interval, unless it has a term whose uncertainty is not known.
    fn reach(&self, row: Row, dense: usize, parts: &mut Vec<(usize, f64)>) -> Option<f64> {
        parts.clear();
        for (term, x) in row.dense[..dense].iter().copied().enumerate().chain(row.indicators()) {
            match self.places.get(&term) {
                Some(place) => parts.extend(place.map(|it| (it, x - self.covariance.centres[it]))),
                None if x == 0.0 => {}
                None => return None,
            }
        }
        let line = |(end, &(a, x)): (usize, &(usize, f64))| {
            x * (x * self.covariance.get(a, a)
                + 2.0
                    * parts[..end].iter().map(|&(b, y)| y * self.covariance.get(a, b)).sum::<f64>())
        };
        Some(
            self.critical
                * (parts.iter().enumerate().map(line).sum::<f64>().max(0.0) + self.noise).sqrt(),
        )
    }
}

impl Intervals {
    /// `scorer` must be that of `fit`.
    pub fn new(fit: &Fitted, scorer: &Scorer, kind: Interval, level: f64) -> Result<Self> {
        let (loss, refuse) =
            (fit.response.loss, |problem: &str| Err(Error::new(ErrorKind::Options, problem)));
        match kind {
            _ if !(level > 0.0 && level < 1.0) => {
                return refuse("--level must be above 0 and below 1, such as 0.95");
            }
            _ if loss.has_classes() => return refuse("--interval does not go with a multinomial"),
            _ if fit.absorbed.is_some() || fit.hashed.is_some() => {
                return refuse(
                    "--interval does not go with absorbed or shrunk effects, whose own uncertainty the model does not hold",
                );
            }
            Interval::Prediction if !loss.is_least_squares() => {
                return refuse(
                    "--interval prediction needs a gaussian model; give --interval confidence",
                );
            }
            Interval::Confidence | Interval::Prediction => {}
        }
        let groups = fit.groups().into_iter().flat_map(|it| it.1);
        let groups = groups.map(|it| {
            (it.name.clone(), Spread::new(&fit.of_member(it), &scorer.terms, kind, level).ok())
        });
        Ok(Self { pooled: Spread::new(fit, &scorer.terms, kind, level)?, groups: groups.collect() })
    }

    /// Returns half the width of each row's interval, on the scale of the link.
    pub fn reaches(&self, scorer: &Scorer, encoded: &Encoded) -> Vec<Option<f64>> {
        let (batch, mut rows, mut parts) =
            (Binder::new(&scorer.terms).bind(encoded).0, Rows::default(), Vec::new());
        rows.fill(&batch, &Vec::from_iter(0..batch.rows as u32));
        let mut spreads = vec![Some(&self.pooled); batch.rows];
        for (own, members) in
            encoded.groups().filter_map(|(name, rows)| Some((self.groups.get(name?)?, rows)))
        {
            members.into_iter().for_each(|row| spreads[row as usize] = own.as_ref());
        }
        spreads
            .into_iter()
            .enumerate()
            .map(|(row, it)| it?.reach(rows.get(row), 1 + batch.dense.len(), &mut parts))
            .collect()
    }
}
