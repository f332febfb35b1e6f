//! The memory of a module's variables.

use std::ffi::CStr;

use cuda_graph_ptx::ir::{self, Datum, Number, Type};

use crate::driver::Driver;
use crate::handle::Handle;
use crate::memory::Kind;
use crate::status::{NOT_SUPPORTED, Outcome, explain};
use crate::types::CUresult;

pub struct Variable {
    declaration: ir::Variable,
    /// It gets memory when it is first asked for, since no twin can see that memory.
    pub address: Option<usize>,
}

impl Variable {
    pub fn new(declaration: ir::Variable) -> Self {
        Self {
            declaration,
            address: None,
        }
    }
}

impl Driver {
    /// The address and size of a variable.
    pub fn find_variable(&mut self, module: Handle, name: &CStr) -> Outcome<(usize, usize)> {
        let device = self.modules.get(module)?.device;
        self.check_fault(device)?;
        let mut variables = self.modules.get_mut(module)?.variables.iter_mut();
        let variable = variables.find(|it| it.declaration.name.as_bytes() == name.to_bytes());
        let variable = variable.ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
        let first = first_bytes(&variable.declaration).ok_or_else(|| {
            let cause = format_args!("the initializer of {name:?} is not a list of plain numbers");
            explain(NOT_SUPPORTED, cause)
        })?;
        let size = first.len().max(variable.declaration.size() as usize);
        if let Some(address) = variable.address {
            return Ok((address, size));
        }

        let reservation = self.memory.reserve(size, device, Kind::Variable)?;
        self.memory.claim(&reservation);
        self.memory.map(&reservation);
        let start = reservation.address as *mut u8;
        // SAFETY: the block is new and has `size` bytes, which is no fewer than `first` has.
        unsafe {
            start.write_bytes(0, size);
            start.copy_from(first.as_ptr(), first.len());
        }
        variable.address = Some(reservation.address);
        Ok((reservation.address, size))
    }
}

/// The bytes that its initializer gives, in the flat form that compilers write. The rest are zero.
fn first_bytes(variable: &ir::Variable) -> Option<Vec<u8>> {
    let data = match &variable.initializer[..] {
        [Datum::Open, list @ .., Datum::Close] => list,
        single => single,
    };
    let mut bytes = Vec::new();
    for datum in data {
        let bits: i128 = match (datum, variable.ty) {
            (Datum::Number(Number::F32(bits)), Type::F32) => (*bits).into(),
            (Datum::Number(Number::F64(bits)), Type::F64) => (*bits).into(),
            (_, Type::F32 | Type::F64) => return None,
            (Datum::Number(Number::Signed(value)), _) => (*value).into(),
            (Datum::Number(Number::Unsigned(value)), _) => (*value).into(),
            _ => return None,
        };
        bytes.extend(&bits.to_le_bytes()[..variable.ty.size() as usize]);
    }
    Some(bytes)
}
