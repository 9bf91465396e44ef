//! Converting each version of the model format to and from the working types.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::tables::{decode, freeze_fitted};
use super::{v1, v2};

use crate::formula::Expr;
use crate::loss::Loss;
use crate::store::frozen::{Frozen, Thawed, same_fields, same_variants};
use crate::{encode, filter, infer, loss, model, outcome, solver, spec};

same_fields!(
    v2::Conventions = encode::Conventions {
        null,
        zones,
        levels,
        booleans,
        singles,
        dates,
        paths,
        unnormalised,
        bases,
        pools
    }
);
same_variants!(v2::Basis = encode::Basis { Spline { knots, values, roughness }, Polynomial { centres, norms } });
same_fields!(v2::Pool = encode::Pool { min_rows, kept });
same_fields!(v2::Curve = solver::CurveFit { edf, covariance });
same_fields!(v2::PathPoint = solver::PathPoint { l1, l2, loss, std_error, nonzero, approximate });
same_variants!(v2::Naming = encode::Naming { Numbers, Booleans, Text { trims, null_words, text_words } });
same_fields!(
    v2::Profile = crate::stats::ColumnProfile { rows, present, varied, sized, sizes, range }
);
same_variants!(v2::Standout = model::Standout { No, Pattern, Accepted });
same_fields!(v2::Nesting = model::FittedNesting { child, parent, mean_effects });

impl Frozen<model::Fitted> for v2::Model {
    fn freeze(working: &model::Fitted) -> Self {
        let model::Fitted {
            response,
            missing,
            conventions,
            intercept,
            features,
            training,
            validation_rows,
            vetting,
            measures,
            hashed,
            nested,
            posterior,
            members,
            curves,
            path,
            absorbed,
            covariance,
            cluster_by,
        } = working;
        let (hashed, shrunk) = hashed.as_ref().map_or((None, None), freeze_fitted);
        Self {
            response: Frozen::freeze(response),
            missing: Frozen::freeze(missing),
            intercept: Frozen::freeze(intercept),
            features: Frozen::freeze(features),
            training: Frozen::freeze(training),
            measures: Frozen::freeze(measures),
            hashed,
            members: members.as_deref().map(Frozen::freeze),
            curves: Frozen::freeze(curves),
            path: Frozen::freeze(path),
            covariance: Frozen::freeze(covariance),
            cluster_by: cluster_by.clone(),
            absorbed: absorbed.as_ref().map(v2::Absorbed::freeze),
            conventions: Frozen::freeze(conventions),
            validation_rows: *validation_rows,
            warnings: vetting.warnings.clone(),
            is_checked: vetting.is_checked,
            accepted: vetting.accepted.iter().cloned().collect(),
            profiles: Frozen::freeze(&vetting.profiles),
            nested: Frozen::freeze(nested),
            shrunk,
            posterior: posterior.as_deref().map(v2::Posterior::freeze),
        }
    }

    fn thaw(self) -> Thawed<model::Fitted> {
        let Self { response, missing, intercept, features, training, measures, hashed, .. } = self;
        let mut fitted = model::Fitted {
            response: response.thaw()?,
            missing: missing.thaw()?,
            conventions: self.conventions.thaw()?,
            validation_rows: self.validation_rows,
            vetting: model::Vetting {
                warnings: self.warnings,
                is_checked: self.is_checked,
                accepted: self.accepted.into_iter().collect(),
                profiles: self.profiles.thaw()?,
            },
            intercept: intercept.thaw()?,
            features: features.thaw()?,
            training: training.thaw()?,
            measures: measures.thaw()?,
            hashed: hashed
                .map(v1::Hashed::thaw)
                .or(self.shrunk.map(v2::Shrunk::thaw))
                .transpose()?,
            nested: self.nested.thaw()?,
            curves: self.curves.thaw()?,
            path: self.path.thaw()?,
            covariance: self.covariance.thaw()?,
            cluster_by: self.cluster_by,
            absorbed: None,
            posterior: None,
            members: self.members.map(|it| it.thaw().map(Into::into)).transpose()?,
        };
        fitted.absorbed = self.absorbed.map(|it| it.thaw(&fitted.features)).transpose()?;
        fitted.posterior = self.posterior.map(|it| it.thaw(&fitted).map(Into::into)).transpose()?;
        Ok(fitted)
    }
}

impl From<v1::Model> for v2::Model {
    fn from(base: v1::Model) -> Self {
        let v1::Model { response, missing, intercept, features, training, measures, hashed } = base;
        Self {
            response: response.into(),
            missing,
            intercept,
            features,
            training,
            measures: measures.map(Into::into),
            hashed,
            covariance: None,
            cluster_by: Vec::new(),
            absorbed: None,
            curves: Vec::new(),
            path: Vec::new(),
            members: None,
            conventions: None,
            validation_rows: 0,
            warnings: Default::default(),
            is_checked: false,
            accepted: Vec::new(),
            profiles: Default::default(),
            nested: Vec::new(),
            shrunk: None,
            posterior: None,
        }
    }
}

impl From<v1::Response> for v2::Response {
    fn from(
        v1::Response { family, target, positive, weight, offset, exposure }: v1::Response,
    ) -> Self {
        let family = match family {
            v1::Family::Gaussian => v2::Family::Gaussian,
            v1::Family::Binomial => v2::Family::Binomial,
            v1::Family::Poisson => v2::Family::Poisson,
            v1::Family::Gamma => v2::Family::Gamma,
            v1::Family::Tweedie { power } => v2::Family::Tweedie { power },
            v1::Family::Huber { delta } => v2::Family::Huber { delta },
        };
        Self {
            family,
            link: None,
            estimated_theta: None,
            target,
            positive,
            weight,
            offset,
            exposure,
        }
    }
}

same_variants!(v2::Family = loss::Family {
    Gaussian, Binomial, Poisson, Gamma, Tweedie { power }, Huber { delta }, Quasipoisson,
    NegativeBinomial { theta }, Quantile { quantile }, Multinomial
});
same_variants!(v2::Link = loss::Link { Identity, Logit, Log, Probit, Cloglog, Softmax });
same_fields!(v2::Members = model::Members { by, all });
same_fields!(
    v2::Member = model::Member {
        name,
        rows,
        converged,
        train_loss,
        estimated_theta,
        measures,
        intercept,
        effects,
        weights,
        curves,
        covariance
    }
);
same_fields!(v1::Positive = encode::Positive { label, is_text });
same_variants!(v1::Missing = spec::Missing { Indicator, Drop, Error });
same_fields!(v1::Estimate = model::Estimate { estimate, std_error, weight, aliased, separated });
same_fields!(v1::Feature = model::FittedFeature { name, variables, effect, missing });
same_fields!(v1::Variable = encode::Variable { name, value, kind, item });
same_variants!(
    v1::Kind = encode::Kind { Numeric, TextLevels, NumberLevels, Words, TextTags, NumberTags }
);
same_fields!(v1::Item = encode::Item { index, of });
same_variants!(v1::Effect = model::Effect {
    Numeric { mean, deviation, slope }, Categorical { mean_effect, levels }, Hashed { scale }
});
same_fields!(v1::Level = model::FittedLevel { level, reference, effect });
same_fields!(
    v1::Training = model::Training {
        solver,
        l1,
        l2,
        rows,
        mean_target,
        epochs,
        converged,
        stop_reason,
        train_loss,
        validation_loss,
        rows_from
    }
);
same_variants!(v1::Solver = spec::Solver { Sgd, Gd, Newton });
same_variants!(
    v1::StopReason = outcome::StopReason {
        Converged,
        Epochs,
        MaxSteps,
        Gradient,
        LossChange,
        Patience,
        NotConverged,
        Signal,
        MaxTime,
        Averaged
    }
);
same_fields!(v1::Conditions = filter::Conditions { keep, validate });
same_variants!(v1::Holdout = encode::Holdout { None, Share { fraction, seed }, All });
same_fields!(
    v2::Measures = infer::Measures {
        std_errors,
        rank,
        deviance,
        null_deviance,
        dispersion,
        pearson_dispersion,
        log_likelihood,
        clusters
    }
);
same_variants!(v2::StdErrors = spec::StdErrors { Classical, Hc1, Cluster });

impl From<v1::Measures> for v2::Measures {
    fn from(
        v1::Measures {
            std_errors,
            rank,
            deviance,
            null_deviance,
            dispersion,
            pearson_dispersion,
            log_likelihood,
        }: v1::Measures,
    ) -> Self {
        let std_errors = match std_errors {
            v1::StdErrors::Classical => v2::StdErrors::Classical,
            v1::StdErrors::Hc1 => v2::StdErrors::Hc1,
        };
        Self {
            std_errors,
            rank,
            deviance,
            null_deviance,
            dispersion,
            pearson_dispersion,
            log_likelihood,
            clusters: Vec::new(),
        }
    }
}

impl Frozen<infer::Covariance> for v2::Covariance {
    fn freeze(infer::Covariance { lower, centres }: &infer::Covariance) -> Self {
        Self {
            lower: v2::Packed::new(lower, f64::to_le_bytes),
            centres: v2::Packed::new(centres, f64::to_le_bytes),
        }
    }

    fn thaw(self) -> Thawed<infer::Covariance> {
        Ok(infer::Covariance {
            lower: self.lower.unpack(f64::from_le_bytes)?,
            centres: self.centres.unpack(f64::from_le_bytes)?,
        })
    }
}

impl Frozen<encode::Response> for v2::Response {
    fn freeze(working: &encode::Response) -> Self {
        let encode::Response { loss, target, positive, weight, offset, exposure } = working.clone();
        let (link, estimated_theta) =
            (Frozen::freeze(&loss.unusual_link()), loss.estimated_theta());
        let (family, target) = (Frozen::freeze(&loss.family()), Frozen::freeze(&target));
        Self {
            family,
            link,
            estimated_theta,
            target,
            positive: Frozen::freeze(&positive),
            weight,
            offset,
            exposure,
        }
    }

    fn thaw(self) -> Thawed<encode::Response> {
        let Self { family, link, estimated_theta, target, positive, weight, offset, exposure } =
            self;
        let family: loss::Family = family.thaw()?;
        let loss = Loss::with_link(family, link.thaw()?.unwrap_or(family.links()[0]))
            .ok_or("its link is not its family's")?;
        let (loss, target, positive) =
            (loss.with_estimated_theta(estimated_theta), target.thaw()?, positive.thaw()?);
        Ok(encode::Response { loss, target, positive, weight, offset, exposure })
    }
}

impl Frozen<Expr> for v1::Expression {
    fn freeze(working: &Expr) -> Self {
        Self(working.to_string())
    }

    fn thaw(self) -> Thawed<Expr> {
        Expr::try_from(self.0)
    }
}

impl Frozen<model::Provenance> for v1::Provenance {
    fn freeze(model::Provenance { marks, conditions, holdout }: &model::Provenance) -> Self {
        Self {
            files: STANDARD.encode(Vec::from_iter(marks.iter().flat_map(|it| it.to_le_bytes()))),
            conditions: Frozen::freeze(conditions),
            holdout: Frozen::freeze(holdout),
        }
    }

    fn thaw(self) -> Thawed<model::Provenance> {
        let bytes = decode(self.files)?;
        Ok(model::Provenance {
            marks: bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(),
            conditions: self.conditions.thaw()?,
            holdout: self.holdout.thaw()?,
        })
    }
}
