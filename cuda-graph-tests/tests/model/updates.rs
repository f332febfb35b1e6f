//! The lifecycle programs' changes to a live exec.

use cuda_graph::{ErrorKind, Result, Update};

use crate::step::{Step, Work, leaves, records_in_place};
use crate::vary::Change;
use crate::world::{Known, World};

const SET: [&str; 2] = ["set in place", "set by a rebuild"];
const TOGGLE: [&str; 2] = ["toggled in place", "toggled by a rebuild"];
const UPDATE: [&str; 2] = ["update taken", "update refused"];
const EITHER: [&str; 2] = [
    "update_or_rebuild in place",
    "update_or_rebuild by a rebuild",
];
const REFRESH: [&str; 2] = ["refreshed in place", "refreshed by a rebuild"];

/// The ways in which each kind of update can end.
pub const OUTCOMES: [[&str; 2]; 5] = [SET, TOGGLE, UPDATE, EITHER, REFRESH];

/// Changes exec `at` in some way, often between two launches that are both still queued.
pub fn update(world: &mut World<'_>, at: usize) -> Result<()> {
    if world.random.rng.bool() {
        world.launch(at)?;
    }
    match world.random.rng.u32(..7) {
        0 | 1 => set(world, at),
        2 => toggle(world, at),
        3 => update_whole(world, at),
        4 => update_or_rebuild(world, at),
        _ => refresh(world, at),
    }?;
    if world.random.rng.bool() {
        world.launch(at)?;
    }
    Ok(())
}

/// `None` for a refusal, which is in order only if the exec cannot be lowered again.
fn unless_refused(outcome: Result<Update>, in_place: bool) -> Result<Option<Update>> {
    match outcome {
        Err(error) if in_place && error.kind() == ErrorKind::UpdateRefused => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn set(world: &mut World<'_>, at: usize) -> Result<()> {
    let exec = &mut world.execs[at];
    let mut leaves = leaves(&mut exec.steps);
    leaves.retain(|leaf| !matches!(leaf.work, Work::Foreign { .. }));
    let Some(leaf) = world.random.rng.choice(leaves) else {
        return Ok(());
    };
    let mut work = world.random.another_of_its_kind(leaf, &world.device.held());
    world.log.note(
        format!("in exec {at}, set {:?} to {work:?}", leaf.work),
        &[],
    );
    let outcome = exec
        .value
        .set(leaf.id.unwrap(), world.device.op(&mut work)?);
    if let Some(update) = unless_refused(outcome, exec.in_place)? {
        world.log.outcome(&update, SET);
        leaf.work = work;
    }
    Ok(())
}

fn toggle(world: &mut World<'_>, at: usize) -> Result<()> {
    let exec = &mut world.execs[at];
    let mut leaves = leaves(&mut exec.steps);
    leaves.retain(|leaf| leaf.work.can_be_disabled());
    if world.random.rng.bool() && leaves.iter().any(|leaf| !leaf.enabled) {
        leaves.retain(|leaf| !leaf.enabled);
    }
    let Some(leaf) = world.random.rng.choice(leaves) else {
        return Ok(());
    };
    world.log.note(
        format!(
            "in exec {at}, set enabled to {} for {:?}",
            !leaf.enabled, leaf.work
        ),
        &[],
    );
    let outcome = exec.value.set_enabled(leaf.id.unwrap(), !leaf.enabled);
    if let Some(update) = unless_refused(outcome, exec.in_place)? {
        world.log.outcome(&update, TOGGLE);
        leaf.enabled = !leaf.enabled;
    }
    Ok(())
}

/// A variation of the exec's steps or, now and then, steps that have nothing to do with them.
fn next_steps(world: &mut World<'_>, at: usize) -> Vec<Step> {
    let mut steps = world.execs[at].steps.clone();
    // New steps may have the old shape by chance, and would then inherit the disabled ops.
    if world.random.one_in(4) && leaves(&mut steps).iter().all(|leaf| leaf.enabled) {
        return world.new_steps();
    }
    let change = world.random.pick(&[Change::Values, Change::Ranges]);
    world.random.vary(&mut steps, change, &world.device.held());
    steps
}

fn adopt<T, U>(exec: &mut Known<T>, new: Known<U>) {
    (exec.steps, exec.captured, exec.in_place) = (new.steps, new.captured, new.in_place);
}

fn update_whole(world: &mut World<'_>, at: usize) -> Result<()> {
    let steps = next_steps(world, at);
    let graph = world.graph_of(steps, world.execs[at].captured)?;
    world.log.note(format!("update exec {at} from that"), &[]);
    match world.execs[at].value.update(&graph.value) {
        Ok(()) => {
            world.log.count(UPDATE[0]);
            adopt(&mut world.execs[at], graph);
        }
        Err(error) if error.kind() == ErrorKind::UpdateRefused => {
            world.log.count(UPDATE[1]);
            world.log.note(format!("-> {error}"), &[]);
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn update_or_rebuild(world: &mut World<'_>, at: usize) -> Result<()> {
    let steps = next_steps(world, at);
    let graph = world.graph_of(steps, world.execs[at].captured)?;
    world
        .log
        .note(format!("update or rebuild exec {at} from that"), &[]);
    let (exec, mut new) = (&mut world.execs[at], graph.with(()));
    let update = exec.value.update_or_rebuild(graph.value)?;
    world.log.outcome(&update, EITHER);
    if matches!(update, Update::Rebuilt { .. }) {
        leaves(&mut new.steps)
            .into_iter()
            .for_each(|leaf| leaf.enabled = true);
    }
    adopt(exec, new);
    Ok(())
}

fn refresh(world: &mut World<'_>, at: usize) -> Result<()> {
    let mut steps = next_steps(world, at);
    world.log.note(format!("refresh exec {at}"), &steps);
    let exec = &mut world.execs[at];
    let update = match exec.value.refresh(|q| world.device.enqueue(q, &mut steps)) {
        // Foreign work of no length looks like work that went to another stream.
        Err(error) if exec.in_place && error.kind() == ErrorKind::UpdateRefused => {
            let is_idle = |it: &Work| matches!(it, Work::Foreign { .. }) && it.spans().is_empty();
            assert!(
                leaves(&mut steps).iter().any(|leaf| is_idle(&leaf.work)),
                "{error}"
            );
            world.log.note(format!("-> {error}"), &[]);
            return Ok(());
        }
        outcome => outcome?,
    };
    world.log.outcome(&update, REFRESH);
    if matches!(update, Update::Rebuilt { .. }) {
        // Whether disabled ops outlast a rebuild depends on its cause, so say it again.
        for leaf in leaves(&mut steps).into_iter().filter(|leaf| !leaf.enabled) {
            let outcome = exec.value.set_enabled(leaf.id.unwrap(), false);
            leaf.enabled = unless_refused(outcome, exec.in_place)?.is_none();
        }
    }
    exec.in_place &= records_in_place(&mut steps);
    (exec.steps, exec.captured) = (steps, true);
    Ok(())
}
