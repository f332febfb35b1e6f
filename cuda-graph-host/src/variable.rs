//! The memory of a module's variables.

use std::ffi::CStr;
use std::sync::Arc;

use crate::driver::Driver;
use crate::handle::Handle;
use crate::memory::Kind;
use crate::status::{NOT_SUPPORTED, Outcome, explain};
use crate::types::CUresult;

impl Driver {
    /// The address and size of a variable.
    pub fn find_variable(&mut self, module: Handle, name: &CStr) -> Outcome<(usize, usize)> {
        let found = self.modules.get(module)?;
        self.check_fault(found.device)?;
        let index = found.library.variable(None, &name.to_string_lossy().into());
        let index = index.ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
        let address = self.variables(module)?[index] as usize;
        Ok((address, self.memory.known(address, 1)?.size))
    }

    /// The address of each variable of a module. They get their memory when this is first asked.
    pub fn variables(&mut self, module: Handle) -> Outcome<Arc<[u64]>> {
        let found = self.modules.get(module)?;
        if let Some(addresses) = &found.variables {
            return Ok(Arc::clone(addresses));
        }
        let (library, device) = (Arc::clone(&found.library), found.device);
        let first_bytes = |variable, addresses: &[u64]| {
            library.first_bytes(variable, addresses).ok_or_else(|| {
                let cause =
                    format_args!("the initializer of `{}` is not understood", variable.name);
                explain(NOT_SUPPORTED, cause)
            })
        };
        let mut reservations = Vec::new();
        for variable in &library.variables {
            let size = first_bytes(variable, &[])?
                .len()
                .max(variable.size() as usize);
            reservations.push(self.memory.reserve(size.max(1), device, Kind::Variable)?);
        }
        let addresses: Arc<[u64]> = reservations.iter().map(|it| it.address as u64).collect();
        for (variable, reservation) in library.variables.iter().zip(&reservations) {
            let first = first_bytes(variable, &addresses)?;
            self.memory.claim(reservation);
            self.memory.map(reservation);
            let start = reservation.address as *mut u8;
            // SAFETY: the block is new, and has no fewer bytes than `first`.
            unsafe {
                start.write_bytes(0, reservation.size);
                start.copy_from(first.as_ptr(), first.len());
            }
        }
        self.modules.get_mut(module)?.variables = Some(Arc::clone(&addresses));
        Ok(addresses)
    }
}
