//! A load may reach any range that its op declares, and not only the buffer of its own argument.

use cuda_graph::UnmergedReason::{EarlyExit, Polls};
use cuda_graph::{Arg, Dynamic, Launch, Op, OptimizeOptions, Result};
use cuda_graph_tests::cases;

use crate::bench::{Bench, WORDS, in_one_block, merged, waiting_late};
use crate::rig::assert_rebuilt;

/// `out[i] = from[i] + from[i + 1]`, by `.nc` loads. It is also given a buffer that it never uses.
const NEIGHBOURS: &str = "
.version 7.8
.target sm_70
.address_size 64
.visible .entry k(.param .u64 out, .param .u64 from, .param .u64 unused) {
    .reg .b32 %i, %a, %b;
    .reg .b64 %out, %from, %at;
    ld.param.u64 %out, [out];
    ld.param.u64 %from, [from];
    mov.u32 %i, %tid.x;
    mul.wide.u32 %at, %i, 4;
    cvta.to.global.u64 %from, %from;
    add.u64 %from, %from, %at;
    ld.global.nc.u32 %a, [%from];
    ld.global.nc.u32 %b, [%from+4];
    add.u32 %a, %a, %b;
    cvta.to.global.u64 %out, %out;
    add.u64 %out, %out, %at;
    st.global.u32 [%out], %a;
    ret;
}";

/// Makes calls that write buffer 1, and read 65 words.
fn reader(b: &Bench) -> Result<impl Fn(Arg, Arg) -> Op> {
    let kernel = b.ctx.load_module(NEIGHBOURS)?.kernel::<Dynamic>("k")?;
    // SAFETY: each test declares the words that are read, in one way or another.
    Ok(move |from, unused| unsafe {
        kernel.call(Launch::new(1, 64), vec![Arg::write(&b.x[1]), from, unused])
    })
}

/// Writes buffer 0 but for its first word.
fn writer(b: &Bench) -> Result<Op> {
    Ok(b.k.mul(&b.x[0].slice(1..WORDS)?, 3))
}

fn plans() -> [OptimizeOptions; 2] {
    [in_one_block(), waiting_late()]
}

fn a_pointer_may_lead_on_into_a_range_that_is_declared_besides() -> Result<()> {
    let b = Bench::new()?;
    let read = reader(&b)?(Arg::read(&b.x[0].slice(..1)?), Arg::null()).reads(&b.x[0]);
    let ops = [writer(&b)?, read];
    plans()
        .into_iter()
        .try_for_each(|it| b.exec(&ops, it).map(drop))
}

fn a_value_may_point_into_the_buffer_of_another_argument() -> Result<()> {
    let b = Bench::new()?;
    let read = reader(&b)?(Arg::value(b.x[0].as_raw()), Arg::read(&b.x[0]));
    let ops = [writer(&b)?, read];
    plans()
        .into_iter()
        .try_for_each(|it| b.exec(&ops, it).map(drop))
}

fn a_new_value_that_points_there_is_checked() -> Result<()> {
    let b = Bench::new()?;
    let (call, table) = (reader(&b)?, b.ctx.buffer_zeroed::<u32>(WORDS)?);
    let read = |address: u64| call(Arg::value(address), Arg::read(&b.x[0])).reads(&table);
    let reasons = [
        "reads what its merged kernel writes",
        "loads before its wait",
    ];
    for (options, why) in plans().into_iter().zip(reasons) {
        let (mut exec, ids) = b.exec(&[writer(&b)?, read(table.as_raw())], options)?;
        let new = read(b.x[0].as_raw());
        assert_rebuilt(exec.set(ids[1], new.clone())?, why);
        b.check(&exec, &[writer(&b)?, new])?;
    }
    Ok(())
}

/// A kernel that reads a flag through one parameter, and stores through another.
fn flagged(body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_70\n.address_size 64\n\
         .visible .entry k(.param .u64 flag, .param .u64 out) {{\n\
         .reg .b64 %flag, %out;\n.reg .b32 %v, %t;\n.reg .pred %p;\n\
         ld.param.u64 %flag, [flag];\ncvta.to.global.u64 %flag, %flag;\n\
         ld.param.u64 %out, [out];\ncvta.to.global.u64 %out, %out;\n{body}\nret;\n}}\n"
    )
}

/// Nothing is launched, since with one buffer for both these kernels race.
fn threads_that_could_wait_in_vain_through_an_alias_stay_out_of_one_block() -> Result<()> {
    // A warp that sees the flag leaves, while another may be at the barrier.
    let leaves = "ld.global.u32 %v, [%flag];\nsetp.ne.u32 %p, %v, 0;\n@%p ret;\n\
                  st.global.u32 [%out], 1;\nbar.sync 0;";
    // Block 0 waits for block 1.
    let spins = "mov.u32 %t, %ctaid.x;\nsetp.ne.u32 %p, %t, 0;\n@%p st.global.u32 [%out], 1;\n\
                 again:\nld.global.u32 %v, [%flag];\nsetp.eq.u32 %p, %v, 0;\n@%p bra again;";
    for (body, reason) in [(leaves, EarlyExit), (spins, Polls)] {
        let b = Bench::new()?;
        let kernel = b.ctx.load_module(flagged(body))?.kernel::<Dynamic>("k")?;
        // SAFETY: the kernel reads the first word of one buffer, and writes that of another.
        let call =
            |flag| unsafe { kernel.call(Launch::new(2, 64), vec![flag, Arg::write(&b.x[0])]) };
        let (graph, _) = b.graph(&[writer(&b)?, call(Arg::read(&b.x[1]))])?;
        let graph = graph.optimize_with(in_one_block())?;
        assert_eq!(merged(graph.report()), [2, 1]);
        for alias in [Arg::read(&b.x[0]), Arg::value(b.x[0].as_raw())] {
            let op = call(alias);
            let (aliased, _) = b.graph(&[writer(&b)?, op.clone()])?;
            let aliased = aliased.optimize_with(in_one_block())?;
            assert_eq!(aliased.nodes()[1].unmerged_because(), Some(reason));
            let mut exec = graph.try_clone()?.instantiate()?;
            let id = exec.nodes()[1].id();
            assert_rebuilt(exec.set(id, op)?, "its buffers may now overlap");
            assert_eq!(merged(exec.report()), [0, 0]);
        }
    }
    Ok(())
}

cases![
    threads_that_could_wait_in_vain_through_an_alias_stay_out_of_one_block,
    a_pointer_may_lead_on_into_a_range_that_is_declared_besides,
    a_value_may_point_into_the_buffer_of_another_argument,
    a_new_value_that_points_there_is_checked: Capability(9, 0),
];
