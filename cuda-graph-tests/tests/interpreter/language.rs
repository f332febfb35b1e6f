//! Calls, stacks, variables and `printf`.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};

use cuda_graph::{BoxError, Enqueue, InOut, Launch, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::setup;
use kernels::{DEBUG, LANGUAGE};

use crate::launch::{assert_gives, run};

/// Whether nvcc makes a table of a `switch` depends on its version.
const SWITCH: &str = ".version 7.8\n.target sm_70\n.address_size 64
.visible .entry choose(.param .u64 p_out) {
    .reg .b32 %thread, %case, %value;
    .reg .b64 %out;
    ld.param.u64 %out, [p_out];
    mov.u32 %thread, %tid.x;
    mov.u32 %value, 0;
    and.b32 %case, %thread, 3;
$table: .branchtargets $ten, $end, $eleven, $ten;
    brx.idx %case, $table;
$eleven:
    add.u32 %value, %value, 1;
$ten:
    add.u32 %value, %value, 10;
$end:
    mad.wide.u32 %out, %thread, 4, %out;
    st.u32 [%out], %value;
    ret;
}";

fn lanes_recurse_to_different_depths() -> Result<()> {
    let words = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89].repeat(4);
    assert_gives(LANGUAGE, "recurse", Launch::new(1, 48), words)
}

fn lanes_call_different_functions_through_pointers() -> Result<()> {
    let words = (0..40).map(|t| [2 * t, t * t, t + 1][t as usize % 3]);
    assert_gives(LANGUAGE, "call_through_pointers", Launch::new(1, 40), words)
}

fn lanes_take_different_entries_of_a_switch_table() -> Result<()> {
    let words = run(SWITCH, "choose", Launch::new(1, 40), 40)?;
    assert_eq!(words, [10, 0, 11, 10].repeat(10));
    Ok(())
}

fn each_thread_has_its_own_local_array() -> Result<()> {
    let words = (0..40).map(|t| (t..=t + t % 16).sum());
    assert_gives(LANGUAGE, "sum_local_array", Launch::new(1, 40), words)
}

fn struct_parameters_have_addresses() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    for ptx in [LANGUAGE, DEBUG] {
        let (module, out) = (ctx.load_module(ptx)?, ctx.buffer_zeroed(40)?);
        let kernel = module.kernel::<(InOut<u32>, [u32; 4], [u32; 4])>("point_at_parameters")?;
        let arguments = (&out, [100, 200, 300, 400], [1, 2, 3, 4]);
        // SAFETY: each thread writes one of the 40 elements.
        stream.enqueue(unsafe { kernel.call(Launch::new(1, 40), arguments) })?;
        let words = (0..40).map(|t| t + 1100 * (t % 4 + 1));
        assert_eq!(stream.read(&out)?, Vec::from_iter(words));
    }
    Ok(())
}

fn variables_start_with_their_initializers_in_each_module_and_keep_their_values() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let out = ctx.buffer_zeroed(9)?;
    for ptx in [LANGUAGE, LANGUAGE, DEBUG] {
        let module = ctx.load_module(ptx)?;
        let kernel = module.kernel::<(InOut<u32>,)>("read_variables")?;
        for count in [11, 12] {
            // SAFETY: the kernel writes nine elements, and a variable of its module.
            stream.enqueue(unsafe { kernel.call(Launch::new(1, 1), (&out,)) })?;
            assert_eq!(stream.read(&out)?, [2, 3, 5, 7, 0, 0, 5, 'p'.into(), count]);
        }
    }
    Ok(())
}

fn printf_writes_its_text_to_stdout() -> Result<(), BoxError> {
    let (mut reader, writer) = io::pipe()?;
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: the descriptor is open, and the test has this process to itself.
    let redirect = |to: &dyn AsRawFd| unsafe {
        libc::fflush(std::ptr::null_mut());
        assert_eq!(libc::dup2(to.as_raw_fd(), 1), 1);
    };
    redirect(&writer);
    drop(writer);
    let printed = assert_gives(LANGUAGE, "print_line", Launch::new(1, 1), [7]);
    redirect(&stdout);
    printed?;

    let line = "-7| 3.14|graph|x|1099511627776|0x00ff|0  |100%\n";
    let mut text = [0; 256];
    let length = reader.read(&mut text)?;
    assert_eq!(str::from_utf8(&text[..length])?, line.repeat(2));
    Ok(())
}

cases![
    lanes_recurse_to_different_depths,
    lanes_call_different_functions_through_pointers,
    lanes_take_different_entries_of_a_switch_table,
    each_thread_has_its_own_local_array,
    struct_parameters_have_addresses,
    variables_start_with_their_initializers_in_each_module_and_keep_their_values,
    printf_writes_its_text_to_stdout: Isolated,
];
