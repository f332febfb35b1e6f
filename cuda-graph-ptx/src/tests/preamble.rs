//! What may come before the wait.

use super::{analyse, with_kernel};
use crate::rewrite::wait::{Trigger, add_waits};

const REGISTERS: &str = ".reg .b32 %r<4>; .reg .b64 %a; .reg .f32 %f; .reg .pred %p;";

/// Asserts that the wait goes between `early` and `late`.
#[track_caller]
fn assert_splits(early: &str, late: &str) {
    let module = |wait| with_kernel("", &format!("{REGISTERS} {early} {wait} {late}"));
    let edited = add_waits(&analyse(&module("")), ["k"], Trigger::None).unwrap();
    let expected = analyse(&module("griddepcontrol.wait;"));
    assert_eq!(edited, expected.module().to_string());
}

#[test]
fn arguments_and_indices_are_worked_out_before_the_wait() {
    assert_splits(
        ".shared .u32 tile[4]; .loc 1 2 3
        ld.param.u64 %a, [p]; ld.param.f32 %f, [p+4]; ld.param.v2.u32 {%r0, %r1}, [p];
        cvta.to.global.u64 %a, %a;
        mov.u32 %r0, %tid.x; mov.u32 %r1, %ntid.y; mov.u32 %r2, %ctaid.z; mov.u32 %r3, %nctaid.x;
        mad.lo.s32 %r0, %r1, %r2, %r0; sub.s32 %r0, %r0, 1; shl.b32 %r0, %r0, 2;
        shr.u32 %r0, %r0, 1; and.b32 %r0, %r0, 7; or.b32 %r0, %r0, 8;
        setp.lt.and.s32 %p, %r0, %r1, !%p; @%p cvt.u64.u32 %a, %r0;
        mul.wide.s32 %a, %r0, 4; add.s64 %a, %a, 16;",
        "ld.global.u32 %r0, [%a];",
    );
}

#[test]
fn anything_else_comes_after_the_wait_with_all_that_follows_it() {
    for statement in [
        "st.global.u32 [%a], 1;",
        "ld.u32 %r0, [%a];",
        "ld.u32 %r0, [p];",
        "ld.param.u32 %r0, [%a];",
        "ld.param.u32 %r0, [other];",
        "mul.f32 %f, %f, %f;",
        "mov.f32 %f, 0f3F800000;",
        "cvt.rn.f32.s32 %f, %r0;",
        "cvt.rzi.s32.f32 %r0, %f;",
        "add.bf16x2 %r0, %r0, %r1;",
        "setp.lt.f32 %p, %f, %f;",
        "add.cc.u32 %r0, %r0, 1;",
        "div.u32 %r0, %r0, %r1;",
        "mov.u32 %r0, %clock;",
        "mov.u64 %a, %globaltimer;",
        "cvt.u64.u32 %a, %smid;",
        "mov.u32 %r0, %r4;",
        "mov.u64 %a, p;",
        "cvta.param.u64 %a, p;",
        "@%is_explicit_cluster mov.u32 %r0, 1;",
        "@%p ret;",
        "bar.sync 0;",
        "{ mov.u32 %r0, 1; }",
        ".pragma \"nounroll\";",
    ] {
        assert_splits("mov.u32 %r0, 0;", &format!("{statement} mov.u32 %r1, 0;"));
    }
}

#[test]
fn only_a_label_that_a_branch_can_reach_ends_the_preamble() {
    let step = "add.u32 %r0, %r0, 1;";
    assert_splits(&format!("$L__tmp0: {step}"), "");
    assert_splits(step, &format!("top: {step} {{ @%p bra top; }}"));
    let table = "table: .branchtargets top; brx.idx %r0, table;";
    assert_splits(step, &format!("top: {step} {table}"));
}

#[test]
fn a_label_stays_with_the_directive_that_it_names() {
    assert_splits("", "signature: .callprototype _ ();");
}

#[test]
fn a_declaration_of_a_name_that_is_relied_on_comes_after_the_wait() {
    for name in [
        "%dynamic_smem_size",
        "%wait_size",
        "%wait_again",
        "$L__wait",
        "%tid",
        "p",
    ] {
        assert_splits("", &format!(".reg .b32 {name}; mov.u32 %r0, 0;"));
        assert_splits("", &format!("{name}: mov.u32 %r0, 0;"));
    }
}
