//! Branches that run side by side.

use std::fmt;

use super::Scope;
use crate::error::Result;
use crate::record::stack::Pushed;
use crate::record::{Enqueue, Position, Recorder};
use crate::util::Attempt;

/// The branches of a [`fork`](crate::EnqueueExt::fork).
pub struct Fork<'a> {
    scope: Scope<'a>,
    /// `None` where the branches run at once.
    open: Option<Open<'a>>,
}

struct Open<'a> {
    recorder: &'a Recorder,
    start: Position,
    /// Where the branches so far have ended.
    ends: Option<Position>,
}

impl Fork<'_> {
    pub(super) fn run<R>(
        queue: &(impl Enqueue + ?Sized),
        body: impl FnOnce(&mut Fork<'_>) -> Result<R>,
    ) -> Result<R> {
        let stream = queue.core();
        let Some(route) = queue.route() else {
            return body(&mut Fork {
                scope: Scope {
                    stream,
                    route: None,
                },
                open: None,
            });
        };
        let recorder = &*route.enter().cannot("fork")?;
        let start = recorder.position().cannot("fork")?;
        recorder.note_fork();
        body(&mut Fork {
            scope: Scope::recording(stream, &route),
            open: Some(Open {
                recorder,
                start,
                ends: None,
            }),
        })
    }

    /// Adds a branch. Its ops run in order, and at the same time as those of other branches.
    ///
    /// If the fork directly follows one of more than 64 branches, the graph gets an empty op between
    /// the two, labelled "join". That saves an edge from each branch of one to each of the other.
    pub fn branch<R>(&mut self, body: impl FnOnce(&mut Scope<'_>) -> Result<R>) -> Result<R> {
        let Some(Open {
            recorder,
            start,
            ends,
        }) = &mut self.open
        else {
            return body(&mut self.scope);
        };
        // The recording stands at the end of the branch before, if there is one.
        let end = recorder.position_beside(start).cannot("begin a branch")?;
        if end != *start {
            *ends = Some(end.join(ends.take()));
        }
        recorder.move_to(start.clone()).cannot("begin a branch")?;
        recorder.note_branch();
        if recorder.narrow(true).cannot("begin a branch")? {
            *start = recorder.position().cannot("begin a branch")?;
        }
        let _current = Pushed::current(self.scope.stream);
        body(&mut self.scope)
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        let Some(Open {
            recorder,
            start,
            ends,
        }) = self.open.take()
        else {
            return;
        };
        recorder.note_join();
        let joined = recorder
            .position_beside(&start)
            .and_then(|end| recorder.move_to(end.join(ends)));
        if let Err(error) = joined {
            recorder.mark_broken(error.cannot("join a fork"));
        }
    }
}

impl fmt::Debug for Fork<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fork").finish_non_exhaustive()
    }
}
