//! The way from a stream into a recording.

use std::ops::Deref;
use std::rc::Rc;

use super::Recorder;
use super::sides::MAIN;
use crate::error::Result;
use crate::op::{Op, OpId};

/// The way into a recording for the ops of one of its streams.
#[derive(Clone)]
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub struct Route {
    pub(crate) recorder: Rc<Recorder>,
    pub(super) side: usize,
}

impl Route {
    /// For the recording's own stream.
    pub(crate) fn main(recorder: &Rc<Recorder>) -> Self {
        Self {
            recorder: Rc::clone(recorder),
            side: MAIN,
        }
    }

    pub(crate) fn is_main(&self) -> bool {
        self.side == MAIN
    }

    /// In a refresh, passes over `op` if it is a kernel call that is just as it was.
    #[inline(always)]
    pub(crate) fn skip(&self, op: &Op) -> Option<OpId> {
        self.recorder.skip(self.side, op)
    }

    /// Moves the recorder to where this stream stands, for as long as the result lives.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        let mut state = self.recorder.state()?;
        let before = state.sides.active();
        if before != self.side {
            state.switch_to(self.side)?;
        }
        Ok(Entered {
            route: self,
            before,
        })
    }
}

/// A recorder that stands at the place of one stream.
pub(crate) struct Entered<'a> {
    route: &'a Route,
    before: usize,
}

impl Deref for Entered<'_> {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        &self.route.recorder
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        // Raw work on the capturing stream has to find the capture where that stream stands.
        if self.before != self.route.side
            && let Ok(mut state) = self.state()
            && let Err(error) = state.switch_to(self.before)
        {
            state.broken.get_or_insert(error);
        }
    }
}
