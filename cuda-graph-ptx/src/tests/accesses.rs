use super::{HEAD, analyse};
use crate::analysis::{Accesses, Cause, Source};

/// A kernel with `a`, `b` and `n` in registers. Only `g`, from `a`, is known to be an address.
pub(super) fn module(items: &str, body: &str) -> String {
    format!(
        "{HEAD}{items}
        .visible .entry k(.param .u64 pa, .param .u64 pb, .param .u64 pn, .param .align 8 .b8 ps[24]) {{
        .reg .b64 a, b, n, g, x, y; .reg .b32 r<4>; .reg .f32 f<4>; .reg .pred p;
        ld.param.u64 a, [pa]; ld.param.u64 b, [pb]; ld.param.u64 n, [pn]; cvta.to.global.u64 g, a;
        {body}\nret; }}"
    )
}

fn accesses(items: &str, body: &str) -> Accesses {
    analyse(&module(items, body)).accesses("k").unwrap()
}

/// Such as `0rw 3+8a`, for a kernel that is not opaque.
fn summary(items: &str, body: &str) -> Result<String, Cause> {
    let accesses = accesses(items, body);
    let mut words = Vec::new();
    for it in accesses.sources {
        let mut word = match it.source {
            Source::Parameter { index, offset: 0 } => format!("{index}"),
            Source::Parameter { index, offset } => format!("{index}+{offset}"),
            Source::Variable(id) => format!("v{id}"),
        };
        let marks = [
            (it.reads, 'r'),
            (it.writes, 'w'),
            (it.atomics, 'a'),
            (it.stored, 's'),
        ];
        word.extend(marks.iter().filter(|it| it.0).map(|it| it.1));
        words.push(word);
    }
    accesses
        .opaque
        .map_or(Ok(words.join(" ")), |it| Err(it.cause))
}

#[test]
fn an_address_is_followed_through_registers_and_local_memory() {
    for (body, expected) in [
        ("ld.global.u32 r0, [g]; red.add.u32 [b], r0;", "0r 1a"),
        ("selp.b64 x, a, b, p; st.u32 [x], 1;", "0w 1w"),
        (
            "mov.b64 {r0, r1}, b; mov.b64 x, {r0, r1}; add.s64 x, x, n; st.u32 [x], 1;",
            "1w 2w",
        ),
        (
            "shr.u64 x, b, 4; shl.b64 x, x, 4; add.s64 x, x, n; st.u32 [x], 1;",
            "1w 2w",
        ),
        ("sub.s64 x, b, a; add.s64 x, g, x; st.u32 [x], 1;", "0w 1w"),
        (
            "{ .reg .b64 g; mov.b64 g, b; st.u32 [g], 1; } ld.u32 r0, [g];",
            "0r 1w",
        ),
        (
            ".local .b64 l; st.local.u64 [l], b; ld.local.u64 x, [l]; st.u32 [x], 1;",
            "1w",
        ),
        (
            ".local .b64 l[4]; mov.u64 y, l; st.local.u64 [y+8], b; ld.local.u64 x, [l+8]; st.u32 [x], 1;",
            "1w",
        ),
        (
            "ld.param.v2.u64 {x, y}, [ps+8]; ld.u32 r0, [x]; st.u32 [y], r0;",
            "3+8r 3+16w",
        ),
        (
            "mov.b64 y, ps; ld.param.u64 x, [y+16]; st.u32 [x], 1;",
            "3+16w",
        ),
        (
            "mov.b64 y, ps; add.s64 y, y, n; ld.param.u64 x, [y]; st.u32 [x], 1;",
            "3w 3+8w 3+16w",
        ),
        ("cp.async.ca.shared.global [r0], [b], 4;", "1r"),
    ] {
        assert_eq!(summary("", body).as_deref(), Ok(expected), "{body}");
    }
}

#[test]
fn an_index_is_no_pointer() {
    for (body, expected) in [
        ("add.s64 x, g, n; st.u8 [x], 1;", "0w"),
        ("shl.b64 y, n, 2; add.s64 x, b, y; st.u32 [x], 1;", "1w"),
        ("ld.u64 y, [b]; add.s64 x, g, y; st.u8 [x], 1;", "0w 1r"),
        (
            "ld.u32 r0, [g]; mad.wide.u32 x, r0, 4, b; st.u32 [x], 1;",
            "0r 1w",
        ),
        (
            ".reg .b64 q, s; ld.u64 y, [g]; div.u64 q, 9, y; shl.b64 s, q, 2; add.s64 x, b, s; st.u8 [x], 1;",
            "0r 1w",
        ),
        ("add.s64 x, b, n; st.u8 [x], 1;", "1w 2w"),
        ("st.u64 [g], n;", "0w 2s"),
    ] {
        assert_eq!(summary("", body).as_deref(), Ok(expected), "{body}");
    }
}

#[test]
fn each_call_keeps_its_own_arguments() {
    let items = ".global .u32 v; .func (.param .b64 out) next(.param .b64 in) {
        .reg .b64 t; ld.param.b64 t, [in]; add.s64 t, t, 4; st.param.b64 [out], t; ret; }";
    let call = |from: &str, to: &str| {
        format!(
            "{{ .param .b64 i; .param .b64 o; st.param.b64 [i], {from}; call (o), next, (i); ld.param.b64 {to}, [o]; }}"
        )
    };
    let body = format!(
        "mov.u64 y, v; {} {} ld.u32 r0, [y]; st.u32 [x], r0;",
        call("b", "x"),
        call("y", "y")
    );
    assert_eq!(summary(items, &body).as_deref(), Ok("1w v0r"));
}

#[test]
fn what_cannot_be_followed_is_opaque() {
    let items = ".extern .func other(); .func again() { call again; }";
    for (body, cause) in [
        ("ld.u64 x, [g]; ld.u32 r0, [x];", Cause::FollowsPointer),
        (
            "ld.u64 x, [g]; add.s64 x, x, n; ld.u32 r0, [x];",
            Cause::FollowsPointer,
        ),
        (
            "ld.v2.u32 {r0, r1}, [g]; mov.b64 x, {r0, r1}; add.s64 x, x, n; st.u8 [x], 1;",
            Cause::FollowsPointer,
        ),
        (
            "ld.u64 x, [g]; selp.b64 x, x, g, p; st.u32 [x], 1;",
            Cause::FollowsPointer,
        ),
        ("st.global.u32 [4096], 1;", Cause::FollowsPointer),
        (
            "tex.1d.v4.f32.s32 {f0, f1, f2, f3}, [n, {r0}];",
            Cause::FollowsPointer,
        ),
        ("st.u64 [b], a;", Cause::StoresPointer),
        ("call other;", Cause::UnknownCall),
        ("call again;", Cause::TooComplex),
        ("frobnicate a;", Cause::UnknownStatement),
    ] {
        assert_eq!(summary(items, body), Err(cause), "{body}");
    }
    let opaque = accesses("", "\n\nst.u64 [b], a;").opaque.unwrap();
    assert_eq!(
        opaque.to_string(),
        "it stores a pointer to memory, on line 10 of its PTX"
    );
}

#[test]
fn printing_is_a_side_effect_that_reads_its_strings() {
    let items =
        ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 v); .global .b8 $str[2];";
    let body = ".local .b64 l; mov.u64 x, l; st.local.u64 [x], a; cvta.local.u64 x, x; cvta.global.u64 y, $str;
        call (r0), vprintf, (y, x);";
    assert_eq!(summary(items, body).as_deref(), Ok("0r"));
    assert_eq!(
        [accesses(items, body), accesses(items, "")].map(|it| it.has_side_effects),
        [true, false]
    );
}

#[test]
fn a_loop_awaits_a_signal_unless_its_own_launch_must_end_the_wait() {
    for (look, awaits) in [
        ("ld.volatile.u32 r0, [g];", true),
        ("atom.add.u32 r0, [g], 0;", true),
        ("nanosleep.u32 9; ld.u32 r0, [g];", true),
        ("atom.cas.b32 r0, [g], 0, 1;", false),
        ("mov.u32 r0, %clock;", false),
        ("ld.volatile.shared.u32 r0, [r2];", false),
    ] {
        let body = format!("again: {look} setp.eq.u32 p, r0, 0; @p bra again;");
        let found = accesses("", &body);
        assert_eq!((found.polls, found.awaits_signal), (true, awaits), "{look}");
    }
}

#[test]
fn a_loop_polls_if_it_branches_on_what_others_may_change() {
    for (look, polls) in [
        ("ld.volatile.u32 r0, [g];", true),
        ("ld.acquire.gpu.u32 r0, [g];", true),
        ("atom.cas.b32 r0, [g], 0, 1;", true),
        ("mov.u32 r0, %clock;", true),
        ("membar.gl; ld.u32 r0, [g];", true),
        (
            "ld.volatile.u32 r1, [g]; st.shared.u32 [r2], r1; ld.shared.u32 r0, [r2];",
            true,
        ),
        ("ld.u32 r0, [g];", false),
        ("atom.add.u32 r1, [g], 1; add.u32 r0, r0, 1;", false),
    ] {
        let body = format!("again: {look} setp.eq.u32 p, r0, 0; @p bra again;");
        assert_eq!(accesses("", &body).polls, polls, "{look}");
    }
    assert!(!accesses("", "ld.volatile.u32 r0, [g]; setp.eq.u32 p, r0, 0; @p ret;").polls);
}
