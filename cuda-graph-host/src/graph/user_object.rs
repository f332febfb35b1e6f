//! User objects: destructors that run once no caller, graph, exec or launch refers to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::driver::Driver;
use crate::handle::{Handle, Object};
use crate::status::{INVALID_VALUE, Outcome, require, violation};
use crate::work::Callback;

static LIVE: AtomicUsize = AtomicUsize::new(0);

/// How many objects have a destructor that has not yet run.
pub fn live() -> usize {
    LIVE.load(Ordering::Acquire)
}

pub struct UserObject(Callback);

impl Drop for UserObject {
    fn drop(&mut self) {
        self.0.spawn(|| _ = LIVE.fetch_sub(1, Ordering::Release));
    }
}

/// The references that callers hold. The handle is stale once there are none.
pub struct UserReferences {
    object: Arc<UserObject>,
    count: u32,
}

impl Object for UserReferences {
    const KIND: &'static str = "user object";
}

impl Driver {
    pub fn create_user_object(&mut self, destructor: Callback, count: u32) -> Outcome<Handle> {
        require(count > 0, INVALID_VALUE)?;
        LIVE.fetch_add(1, Ordering::Relaxed);
        let object = Arc::new(UserObject(destructor));
        Ok(self.user_objects.insert(UserReferences { object, count }))
    }

    pub fn release_user_object(&mut self, handle: Handle, count: u32) -> Outcome {
        require(count > 0, INVALID_VALUE)?;
        let references = self.user_objects.get_mut(handle)?;
        references.count = references.count.checked_sub(count).ok_or_else(|| {
            violation(
                INVALID_VALUE,
                format_args!("user object {handle} has too few references"),
            )
        })?;
        if references.count == 0 {
            self.user_objects.remove(handle)?;
        }
        Ok(())
    }

    /// With `moved`, the graph takes over `count` of the caller's references.
    pub fn retain_user_object(
        &mut self,
        graph: Handle,
        handle: Handle,
        count: u32,
        moved: bool,
    ) -> Outcome {
        require(count > 0, INVALID_VALUE)?;
        self.graph(graph)?;
        let object = Arc::clone(&self.user_objects.get(handle)?.object);
        if moved {
            self.release_user_object(handle, count)?;
        }
        self.graphs.get_mut(graph)?.user_objects.push(object);
        Ok(())
    }
}
