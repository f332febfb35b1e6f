//! Pure algorithms on graphs: which ops must be ordered, which may race, and how to deal them onto
//! lanes.

#![forbid(unsafe_code)]

mod check;
mod dag;
mod footprints;
mod groups;
mod hazards;
mod lanes;
mod outline;
mod placing;
mod reach;
mod schedule;
mod strides;
mod territory;
#[cfg(test)]
mod tests;

pub(crate) use check::{Race, covers, races};
pub(crate) use dag::Dag;
pub(crate) use footprints::{Footprints, Touch};
pub(crate) use groups::{Candidate, Need, Place, group, respects};
pub(crate) use hazards::Cause;
pub(crate) use outline::{Outline, Role, Stretch};
pub(crate) use placing::{Ancestry, Tenant, place};
pub(crate) use schedule::{MAX_LANES, Schedule, schedule};
pub(crate) use territory::Territory;
