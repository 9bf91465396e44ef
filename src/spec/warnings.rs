//! `--allow` and `--deny`.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::warning::WarningCode;

/// The names of the warnings that are to be notes, and of those that are to be errors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WarningRules {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

impl WarningRules {
    pub fn new(allow: &[String], deny: &[String]) -> Result<Self> {
        let refuse = |problem: String| Err(Error::new(ErrorKind::Options, problem));
        let names = Vec::from_iter(WarningCode::ALL.iter().map(|it| it.name()));
        if let Some(unknown) = allow.iter().chain(deny).find(|it| !names.contains(&it.as_str())) {
            return refuse(format!(
                "there is no warning {unknown:?}; the codes are {}",
                names.join(", ")
            ));
        }
        if let Some(both) = allow.iter().find(|it| deny.contains(it)) {
            return refuse(format!("{both} is in both --allow and --deny"));
        }
        Ok(Self { allow: allow.to_vec(), deny: deny.to_vec() })
    }
}
