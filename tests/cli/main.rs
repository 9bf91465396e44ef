//! The command, run as a user runs it.

mod accuracy;
mod config;
mod corruption;
mod errors;
mod failures;
mod families;
mod features;
mod formulas;
mod gd;
mod hashed;
mod inputs;
mod least_squares;
mod newton;
mod nist;
mod real_data;
mod references;
mod repeatability;
mod resuming;
mod scoring;
mod stopping;
mod support;
mod vectors;
