//! A module's variables.

use std::ffi::CStr;

use cuda_graph_tests::raw::Module;

use crate::rig::*;

const TABLES: &str = ".version 7.0\n.target sm_75\n.address_size 64
.visible .global .align 4 .u32 counts[3] = {7, 8};
.visible .const .align 4 .f32 scale = 0f3F800000;
.visible .entry no_args() { ret; }";

fn find(module: &Module, name: &CStr) -> Result<(CUdeviceptr, usize), CUresult> {
    let (mut address, mut size) = (0, 0);
    let (module, name) = (module.handle(), name.as_ptr());
    match cu!(cuModuleGetGlobal_v2(&mut address, &mut size, module, name)) {
        SUCCESS => Ok((address, size)),
        error => Err(error),
    }
}

fn read(module: &Module, name: &CStr) -> Vec<u32> {
    let (address, size) = find(module, name).unwrap();
    let mut words = vec![0; size / 4];
    ok!(cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), address, size));
    words
}

fn each_load_of_a_module_has_its_own_variables() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.ctx.load_module(TABLES));
    let (address, size) = find(&first, c"counts").unwrap();
    ok!(cuMemsetD32Async(address, 5, size / 4, rig.main));
    ok!(cuStreamSynchronize(rig.main));
    assert_eq!(find(&first, c"counts"), Ok((address, 12)));
    assert_eq!(read(&first, c"counts"), [5; 3]);
    assert_eq!(read(&second, c"counts"), [7, 8, 0]);
    assert_eq!(read(&second, c"scale"), [1f32.to_bits()]);
}

fn a_name_that_is_no_variable_is_not_found() {
    let module = Context::new(0).load_module(TABLES);
    assert_eq!(find(&module, c"other"), Err(CUresult::CUDA_ERROR_NOT_FOUND));
    assert_eq!(find(&module, c""), Err(CUresult::CUDA_ERROR_INVALID_VALUE));
}

fn a_variable_is_freed_with_its_module() {
    let ctx = Context::new(0);
    let module = ctx.load_module(TABLES);
    let (address, _) = find(&module, c"counts").unwrap();
    let look_up = || cu!(cuMemGetAddressRange_v2(&mut 0, &mut 0, address));
    assert_eq!(look_up(), SUCCESS);
    drop(module);
    assert_ne!(look_up(), SUCCESS);
}

cases![
    each_load_of_a_module_has_its_own_variables,
    a_name_that_is_no_variable_is_not_found,
    a_variable_is_freed_with_its_module: HostDriver + Isolated,
];
