//! The command, run as a user runs it.

mod accuracy;
mod cache;
mod config;
mod corruption;
mod csv;
mod errors;
mod failures;
mod families;
mod far_values;
mod features;
mod filters;
mod formats;
mod formulas;
mod gd;
mod hashed;
mod inputs;
mod lakes;
mod least_squares;
mod levels;
mod newton;
mod nist;
mod publishing;
mod real_data;
mod references;
mod repeatability;
mod resuming;
#[cfg(feature = "s3")]
mod s3;
mod scoring;
mod shrunk;
mod stopping;
mod support;
mod update;
mod vectors;
mod warm;
mod writers;
