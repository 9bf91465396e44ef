//! The header of version 2 of the checkpoint format. Once it is released, these types never change.
//!
//! Version 1 stored files, coefficients by name and the loss curve in the same forms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::store::frozen::{Frozen, Thawed, same_fields};
use crate::store::model::tables::freeze_table;
use crate::store::model::v1::{Conditions, Table, Variable};
use crate::store::model::v2::{Model, Table as KeyedTable};
use crate::{design, fit, source};

#[derive(Serialize, Deserialize)]
pub struct Header {
    settings: BTreeMap<String, String>,
    conditions: Conditions,
    #[serde(default)]
    undated: Conditions,
    files: Vec<Identity>,
    #[serde(default)]
    tables: Vec<Pin>,
    skipped: Vec<String>,
    features: Vec<Vec<Variable>>,
    hashed: Vec<usize>,
    fits: Vec<Learnt>,
    #[serde(default)]
    moves: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Identity {
    name: String,
    validates: bool,
    fingerprint: Fingerprint,
}

#[derive(Serialize, Deserialize)]
struct Pin {
    table: u64,
    version: i64,
    schema: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Fingerprint {
    stamp: Stamp,
    tail: u64,
}

#[derive(Serialize, Deserialize)]
struct Stamp {
    bytes: u64,
    modified: (i64, i64),
}

#[derive(Serialize, Deserialize)]
struct Learnt {
    epochs: u64,
    steps: u64,
    coefficients: Option<WarmStart>,
    train_loss: Option<f64>,
    best: Option<Model>,
    history: Vec<LossPoint>,
}

#[derive(Serialize, Deserialize)]
pub struct WarmStart {
    intercept: f64,
    features: Vec<FeatureStart>,
    table: Option<Table>,
    #[serde(default)]
    keyed: Option<KeyedTable>,
}

#[derive(Serialize, Deserialize)]
struct FeatureStart {
    slope: f64,
    levels: BTreeMap<String, f64>,
    unseen: f64,
    missing: f64,
    scale: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct LossPoint {
    epochs: f64,
    train: f64,
    validation: Option<f64>,
}

same_fields!(
    Header = super::Header {
        settings,
        conditions,
        undated,
        files,
        tables,
        skipped,
        features,
        hashed,
        fits,
        moves
    }
);
same_fields!(Identity = source::Identity { name, validates, fingerprint });
same_fields!(Fingerprint = source::Fingerprint { stamp, tail });
same_fields!(Pin = source::Pin { table, version, schema });
same_fields!(Stamp = source::Stamp { bytes, modified });
same_fields!(Learnt = fit::Learnt { epochs, steps, coefficients, train_loss, best, history });

same_fields!(FeatureStart = design::FeatureStart { slope, levels, unseen, missing, scale });
same_fields!(LossPoint = fit::LossPoint { epochs, train, validation });

impl Frozen<design::WarmStart> for WarmStart {
    fn freeze(design::WarmStart { intercept, features, table }: &design::WarmStart) -> Self {
        let (table, keyed) = table.as_ref().map_or((None, None), freeze_table);
        Self { intercept: *intercept, features: Frozen::freeze(features), table, keyed }
    }

    fn thaw(self) -> Thawed<design::WarmStart> {
        let table = self.table.map(Table::thaw).or(self.keyed.map(KeyedTable::thaw)).transpose()?;
        Ok(design::WarmStart { intercept: self.intercept, features: self.features.thaw()?, table })
    }
}
