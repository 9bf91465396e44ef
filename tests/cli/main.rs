//! The command, run as a user runs it.

mod accuracy;
mod config;
mod corruption;
mod errors;
mod failures;
mod features;
mod gd;
mod inputs;
mod least_squares;
mod real_data;
mod repeatability;
mod resuming;
mod scoring;
mod stopping;
mod support;
