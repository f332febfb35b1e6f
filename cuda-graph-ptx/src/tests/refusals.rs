//! What editing and merging refuse, beside the nearest thing that they accept.

use super::accesses::module;
use super::analyse;
use crate::analysis::Analysis;
use crate::rewrite::Refusal::{self, *};
use crate::rewrite::edit::{Edit, Fixed, Wait, edit};
use crate::rewrite::merge::{Form, Member, check, in_one_block, side_by_side};
use crate::rewrite::wait::Trigger;

fn member(analysis: &Analysis, threads: u32) -> Member<'_> {
    let (grid, block, changed) = ([2, 1, 1], [threads, 1, 1], Vec::new());
    Member {
        analysis,
        kernel: "k",
        grid,
        block,
        dynamic_shared: 0,
        changed,
    }
}

/// Side by side, and in one block.
fn merging(text: &str, threads: u32) -> [Option<Refusal>; 2] {
    let analysis = analyse(text);
    [Form::SideBySide, Form::InOneBlock].map(|form| check(&member(&analysis, threads), form).err())
}

/// With `n` fixed at 1.
fn specializing(items: &str, body: &str, any_rounding: bool) -> Result<String, Refusal> {
    let values = vec![(2, 1_u64.to_le_bytes().into())];
    let fixed = Some(Fixed {
        grid: [1; 3],
        block: [32, 1, 1],
        values,
        ..Fixed::default()
    });
    let options = Edit {
        fixed,
        any_rounding,
        ..Edit::default()
    };
    edit(&analyse(&module(items, body)), "k", &options).map(|it| it.text)
}

#[test]
fn specializing_keeps_every_rounding_unless_told_otherwise() {
    let skip = "setp.eq.u64 p, n, 0; @p bra on;";
    for (middle, refusal) in [
        (
            format!("mul.f32 f0, f0, f1; {skip} add.f32 f0, f0, f2; on:"),
            Some(Rounding),
        ),
        (
            format!("div.full.f32 f0, f0, f1; {skip} sub.f32 f0, f2, f0; on:"),
            Some(Rounding),
        ),
        (
            format!("{skip} mov.f32 f1, 0f40400000; on: rsqrt.approx.f32 f0, f1;"),
            Some(Rounding),
        ),
        (
            format!("{skip} mov.f32 f1, 0f3F800000; on: mul.f32 f0, f0, f1;"),
            Some(Rounding),
        ),
        (
            format!("mul.rn.f32 f0, f0, f1; {skip} add.f32 f0, f0, f2; on:"),
            None,
        ),
        (
            format!("{skip} mul.f32 f3, f0, f1; add.f32 f0, f3, f2; on:"),
            None,
        ),
    ] {
        let body =
            format!("ld.f32 f0, [g]; ld.f32 f1, [g+4]; ld.f32 f2, [g+8]; {middle} st.f32 [g], f0;");
        assert_eq!(specializing("", &body, false).err(), refusal, "{middle}");
        assert_eq!(specializing("", &body, true).err(), None);
    }

    let body =
        "setp.eq.u64 p, n, 0; @p ret; cvt.rn.f32.u64 f0, n; ex2.approx.f32 f0, f0; st.f32 [g], f0;";
    let loads = |any_rounding| {
        specializing("", body, any_rounding)
            .unwrap()
            .matches("ld.param")
            .count()
    };
    assert_eq!([loads(false), loads(true)], [3, 2]);
}

#[test]
fn specializing_must_not_change_which_of_two_products_is_fused() {
    // Once the second store is gone, the assembler fuses `f0 * f1`, and before that `f2 * f3`.
    let body = |other: &str| {
        format!(
            ".reg .f32 s, t, u, v; ld.v4.f32 {{f0, f1, f2, f3}}, [g];
            mul.f32 s, f0, f1; mul.f32 t, f2, f3; add.f32 u, s, t; add.f32 v, {other}, f3;
            st.f32 [b], u; setp.eq.u64 p, n, 1; @p ret; st.f32 [b+4], v;"
        )
    };
    assert_eq!(specializing("", &body("s"), false).err(), Some(Rounding));
    assert_eq!(specializing("", &body("f0"), false).err(), None);
}

#[test]
fn extern_shared_memory_with_a_size_is_static() {
    let items = ".extern .shared .align 4 .b8 sized[64]; .extern .shared .align 4 .b8 rest[];";
    let body = "st.shared.u32 [sized], 1; st.shared.u32 [rest], 2;";
    let analysis = analyse(&module(items, body));
    let cost = check(&member(&analysis, 32), Form::InOneBlock).unwrap();
    assert_eq!(cost.shared_bytes, 64);
    assert!(specializing(items, body, false).unwrap().contains("[64];"));
}

#[test]
fn inlining_must_not_bring_a_product_to_a_sum() {
    let items = ".func (.reg .f32 s) plus(.reg .f32 t) { add.f32 s, t, t; ret; }";
    let body =
        |mul| format!("ld.f32 f0, [g]; {mul} f1, f0, f0; call (f2), plus, (f1); st.f32 [g], f2;");
    assert_eq!(
        merging(&module(items, &body("mul.f32")), 32),
        [Some(Rounding); 2]
    );
    assert_eq!(merging(&module(items, &body("mul.rn.f32")), 32), [None; 2]);
}

#[test]
fn a_variable_needs_a_name_and_a_whole_address() {
    let options = Edit {
        wait: Wait::Top,
        ..Edit::default()
    };
    for (items, body, refusal) in [
        (".global .u32 v;", "ld.u32 r0, [v];", None),
        (
            ".const .u32 v[2];",
            "mov.u64 x, v; cvta.const.u64 x, x; ld.u32 r0, [x+4];",
            None,
        ),
        ("", ".global .u32 v; ld.u32 r0, [v];", Some(UserGlobals)),
        (
            ".extern .global .u32 v;",
            "ld.u32 r0, [v];",
            Some(UserGlobals),
        ),
        (
            ".const .u32 v;",
            "mov.u32 r0, v; ld.const.u32 r0, [r0];",
            Some(UserGlobals),
        ),
        (
            ".const .u32 v;",
            "mov.u64 x, v; st.u64 [g], x;",
            Some(UserGlobals),
        ),
        ("", "ld.const.u32 r0, [b];", Some(UserGlobals)),
    ] {
        assert_eq!(
            edit(&analyse(&module(items, body)), "k", &options).err(),
            refusal,
            "{items} {body}"
        );
    }
}

#[test]
fn some_kernels_are_merged_in_neither_form() {
    for (items, body, refusal) in [
        (
            "",
            "again: ld.volatile.u32 r0, [g]; setp.eq.u32 p, r0, 0; @p bra again;",
            Polls,
        ),
        ("", "mov.u32 r0, %envreg1;", OwnLaunch),
        ("", "barrier.cluster.arrive;", Cluster),
        (
            "",
            "tex.1d.v4.f32.s32 {f0, f1, f2, f3}, [n, {r0}];",
            HoistedLoads,
        ),
        ("", "alloca.u64 x, 8;", NotUnderstood),
        ("", "twice: { twice: bra twice; }", NotUnderstood),
        (".func again() { call again; }", "call again;", TooComplex),
        (".extern .func other();", "call other;", UnknownCall),
    ] {
        assert_eq!(
            merging(&module(items, body), 32),
            [Some(refusal); 2],
            "{body}"
        );
    }
    let plain = module("", "");
    assert_eq!(
        merging(&plain.replace("sm_90", "sm_90, debug"), 32),
        [Some(DebugTarget); 2]
    );
    assert_eq!(
        merging(&plain.replace("sm_90", "sm_61"), 32),
        [Some(OldTarget); 2]
    );
    assert_eq!(
        [merging(&plain, 0), merging(&plain, 1025)],
        [[Some(Geometry); 2]; 2]
    );
}

#[test]
fn in_one_block_every_thread_that_is_waited_for_must_come() {
    let (barrier, shuffle) = ("bar.sync 0;", "shfl.sync.bfly.b32 r3, r0, 1, 31, -1;");
    let thread = "mov.u32 r0, %tid.x; setp.ge.u32 p, r0, 20;";
    let warp = "mov.u32 r0, %tid.x; shr.u32 r1, r0, 5; ld.u32 r2, [g]; setp.ge.u32 p, r1, r2;";
    let block = "mov.u32 r0, %ctaid.x; setp.ge.u32 p, r0, 1;";
    let flag = "ld.u32 r0, [g]; setp.ne.u32 p, r0, 0;";
    let marked = "mov.u32 r0, %tid.x; setp.ge.u32 p, r0, 20; mov.u32 r2, 0; @p bra on; mov.u32 r2, 1; on: setp.eq.u32 p, r2, 0;";
    for (test, then, threads, refusal) in [
        (thread, "", 50, None),
        (thread, barrier, 64, Some(EarlyExit)),
        (thread, shuffle, 64, Some(EarlyExit)),
        (marked, shuffle, 64, Some(EarlyExit)),
        (warp, barrier, 64, Some(EarlyExit)),
        (warp, shuffle, 64, None),
        (block, barrier, 64, None),
        (flag, barrier, 64, None),
        (flag, "bar.sync 0; st.u32 [g], 1;", 64, Some(EarlyExit)),
        (block, barrier, 50, Some(EarlyExit)),
        (block, "bar.sync 1, 32;", 64, Some(OwnBlock)),
        (block, "mov.u32 r0, %warpid;", 64, Some(OwnLaunch)),
        (
            block,
            ".shared .b8 s[50000]; st.shared.u8 [s], 1;",
            64,
            Some(NoRoom),
        ),
    ] {
        let text = module("", &format!("{test} @p exit; {then}"));
        assert_eq!(merging(&text, threads), [None, refusal], "{test} {then}");
    }
}

#[test]
fn in_one_block_no_warp_may_leave_on_a_shared_flag_that_another_is_setting() {
    let items = ".shared .u32 found; .shared .u32 sums[64];";
    let leave = "ld.shared.u32 r0, [found]; setp.ne.u32 p, r0, 0; @p exit;";
    let (set, sync) = ("st.shared.u32 [found], 1;", "bar.sync 0;");
    let other = "mov.u32 r1, sums; st.shared.u32 [r1], 1;";
    let generic = "cvta.shared.u64 x, found; st.u32 [x], 1;";
    for (body, refusal) in [
        (format!("{leave} {set} {sync}"), Some(EarlyExit)),
        (format!("{set} {leave} {sync}"), Some(EarlyExit)),
        (format!("{leave} {generic} {sync}"), Some(EarlyExit)),
        (format!("{set} {sync} {leave} {other} {sync}"), None),
        (format!("{leave} {sync} {set} {sync}"), None),
    ] {
        let text = module(items, &body);
        assert_eq!(merging(&text, 64), [None, refusal], "{body}");
    }
}

#[test]
fn members_must_suit_each_other() {
    let text = module("", "");
    let [plain, hopper, blackwell] =
        ["sm_90", "sm_90a", "sm_100"].map(|it| analyse(&text.replace("sm_90", it)));
    let merge =
        |members: &[Member<'_>]| side_by_side(members, false, Trigger::None).map(|it| it.text);
    assert_eq!(merge(&[]), Err(Geometry));
    assert_eq!(
        merge(&[member(&plain, 32), member(&plain, 64)]),
        Err(Geometry)
    );
    assert_eq!(
        merge(&[member(&hopper, 32), member(&blackwell, 32)]),
        Err(MixedTargets)
    );
    assert!(
        merge(&[member(&plain, 32), member(&hopper, 32)])
            .unwrap()
            .contains(".target sm_90a\n")
    );

    let many = |count| vec![member(&plain, 32); count];
    assert!(merge(&many(60)).unwrap().starts_with(".version 8.0"));
    assert!(merge(&many(61)).unwrap().starts_with(".version 8.1"));
    assert_eq!(merge(&many(500)), Err(NoRoom));
    assert_eq!(
        in_one_block(&[vec![many(700)]], false, Trigger::None),
        Err(NoRoom)
    );
}
