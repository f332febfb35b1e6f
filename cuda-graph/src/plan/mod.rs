//! Planning that needs no driver: which ops must be ordered, which may race, and what a module's
//! bytes hold.

#![forbid(unsafe_code)]

mod check;
mod dag;
mod footprints;
mod hazards;
pub(crate) mod image;
mod lanes;
pub(crate) mod ptx;
mod reach;
mod schedule;
#[cfg(test)]
mod tests;

pub(crate) use check::{Race, covers, races};
pub(crate) use dag::Dag;
pub(crate) use footprints::{Footprints, Touch};
pub(crate) use hazards::Cause;
pub(crate) use schedule::{Schedule, schedule};
