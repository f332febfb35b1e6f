//! Optimizing a graph.

use super::Graph;
use crate::error::Rejected;
use crate::optimize::{OptimizeOptions, optimize};
use crate::raw;
use crate::util::{span, unlocked};

impl Graph {
    /// Makes the graph replay faster, with the results that its ops give in recorded order.
    ///
    /// Ops that share no bytes are dealt onto parallel lanes, where that pays. On compute capability
    /// 9.0 and up, a kernel that was loaded as PTX also starts up while the one before it is still
    /// running. The first time, that compiles an edited copy of it, which may wait for the kernels
    /// that are running. [`report`](Self::report) says what was done.
    ///
    /// On those devices, a graph of kernels alone that then begins or ends with four or more side by
    /// side is instantiated in a *frame*: a kernel that does nothing at each end that has several.
    /// That saves about a microsecond of host time a launch for each lane. The manual's page on the
    /// optimizer lists the exceptions.
    ///
    /// # Errors
    ///
    /// Work was recorded in place. The error hands the graph back, and it can still be instantiated.
    pub fn optimize(self) -> Result<Self, Rejected<Self>> {
        self.optimize_with(OptimizeOptions::new())
    }

    /// Like [`Self::optimize`], with options.
    pub fn optimize_with(mut self, options: OptimizeOptions) -> Result<Self, Rejected<Self>> {
        span!("optimize", graph = %self.id, ops = self.program.len());
        let plan = options
            .check()
            .and_then(|()| raw::refuse_in_callback())
            .and_then(|()| self.program.check_lowerable())
            .and_then(|()| optimize(&self.context, &self.program, options.into()));
        match plan {
            Ok(plan) => {
                (*unlocked(&mut self.lowered), self.plan) = (None, plan);
                self.tuning = None;
                Ok(self)
            }
            Err(error) => Err(Rejected::new(error.cannot("optimize the graph"), self)),
        }
    }
}
