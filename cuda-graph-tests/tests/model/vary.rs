//! Varies a program, as a step does from one call to the next.

use crate::arguments::Special;
use crate::generate::Generator;
use crate::step::{Leaf, Span, Step, Work};

/// How far a variation strays. Each keeps the kinds of the ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Values,
    Ranges,
}

impl Generator {
    /// Changes some ops of `steps`, and all that use memory outside `held`.
    pub fn vary(&mut self, steps: &mut [Step], change: Change, held: &[Span]) {
        for step in steps {
            let (test, bodies) = match step {
                Step::Op(leaf) => {
                    let is_stale = !leaf.work.spans().iter().all(|&span| is_held(held, span));
                    if let Work::Child(steps) = &mut leaf.work {
                        self.vary(steps, change, held);
                    } else if is_stale || (change == Change::Ranges && self.one_in(3)) {
                        leaf.work = self.another_of_its_kind(leaf, held);
                    } else if self.rng.bool() {
                        self.change_values(&mut leaf.work);
                    }
                    continue;
                }
                Step::Staged(spans, room) => {
                    if change == Change::Ranges || !spans.iter().all(|&it| is_held(held, it)) {
                        *spans = self.two_of_one_length(&shared(&room.spans, held));
                    }
                    continue;
                }
                Step::Fork(bodies) => (None, &mut bodies[..]),
                Step::If(test, bodies) | Step::Switch(test, _, bodies) => {
                    (Some(test), &mut bodies[..])
                }
                Step::While(test, _, body) => (Some(test), std::slice::from_mut(body)),
            };
            if let Some(test) =
                test.filter(|test| change == Change::Ranges || !is_held(held, test.word))
            {
                test.word = self.span(&shared(&test.room.spans, held), false).first(1);
            }
            for body in bodies {
                self.vary(body, change, held);
            }
        }
    }

    pub fn change_values(&mut self, work: &mut Work) {
        match work {
            Work::Mix { salt: value, .. }
            | Work::HostMix { salt: value, .. }
            | Work::Special { by: value, .. }
            | Work::Add { by: value, .. }
            | Work::Fill { value, .. }
            | Work::FillPairs {
                pair: [value, _], ..
            }
            | Work::Upload { first: value, .. }
            | Work::Foreign { value, .. } => *value = self.rng.u32(..),
            Work::Host { amount } => *amount += 1,
            _ => {}
        }
    }

    /// Work that may take the place of `leaf`, and uses only memory in `held`.
    pub fn another_of_its_kind(&mut self, leaf: &Leaf, held: &[Span]) -> Work {
        let spans = shared(&leaf.room.spans, held);
        let mut work = leaf.work.clone();
        match &mut work {
            Work::Special {
                kind: Special::Count,
                ..
            } => return self.count(&spans),
            Work::Mix { .. } | Work::Add { .. } | Work::Special { .. } => {
                return self.kernel(&spans);
            }
            Work::HostMix { .. } => return self.host_mix(&spans),
            Work::Copy { .. } | Work::CopyRows { .. } => return self.copy(&spans),
            Work::Fill { .. } | Work::FillPairs { .. } => return self.fill(&spans),
            Work::Upload { .. } => return self.upload(&spans),
            Work::Foreign { .. } => return self.foreign(&spans),
            Work::Child(steps) => self.vary(steps, Change::Ranges, held),
            other => self.change_values(other),
        }
        work
    }
}

fn is_held(held: &[Span], span: Span) -> bool {
    span.len == 0 || held.iter().any(|whole| whole.covers(span))
}

/// The parts of `spans` that lie in one of `held`.
fn shared(spans: &[Span], held: &[Span]) -> Vec<Span> {
    let mut parts = Vec::new();
    for span in spans {
        let handles = held.iter().filter(|whole| whole.memory == span.memory);
        parts.extend(handles.map(|whole| span.within(whole.range())));
    }
    parts
}
