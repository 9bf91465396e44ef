//! The command, run as a user runs it.

mod accuracy;
mod errors;
mod features;
mod gd;
mod inputs;
mod least_squares;
mod real_data;
mod repeatability;
mod scoring;
mod stopping;
mod support;
