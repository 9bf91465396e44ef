//! The jobs that a caller can ask for. Each joins the layers below to files, clocks and a cluster.

mod cache;
pub mod cluster;
pub mod evaluate;
pub mod history;
pub mod inspect;
mod predict;
mod report;
mod scoring;
#[cfg(test)]
mod tests;
pub mod train;
mod warnings;
