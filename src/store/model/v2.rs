//! Version 2 of the model format: version 1, with the effects of unseen levels of nested columns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::v1;

#[derive(Serialize, Deserialize)]
pub struct Model {
    #[serde(flatten)]
    pub base: v1::Model,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nested: Vec<Nesting>,
}

#[derive(Serialize, Deserialize)]
pub struct Nesting {
    pub child: usize,
    pub parent: usize,
    pub mean_effects: BTreeMap<String, f64>,
}
