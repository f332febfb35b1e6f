use fastrand::Rng;

use crate::plan::ptx::{MAX_BYTES, Refusal, Trigger, add_waits};

const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

fn verdict(items: &str, body: &str) -> Result<(), Refusal> {
    let text = format!("{HEAD}{items}\n.visible .entry k(.param .u64 p)\n{{\n{body}\nret;\n}}\n");
    let edited = add_waits(&text, Trigger::None)?;
    assert_eq!(edited.text == text, edited.kernel("k").is_err());
    edited.kernel("k")
}

#[test]
fn the_trigger_goes_where_it_is_asked_for() {
    for (trigger, first, second) in [
        (Trigger::None, "wait", "ret"),
        (Trigger::BeforeWait, "launch_dependents", "wait"),
        (Trigger::AfterWait, "wait", "launch_dependents"),
    ] {
        let edited = add_waits(&format!("{HEAD}.entry k() {{ret;}}"), trigger).unwrap();
        let body = edited.text.split_once('{').unwrap().1;
        let body = body.replace(" griddepcontrol.", "");
        assert!(body.starts_with(&format!("{first};{second};")), "{body}");
        assert_eq!(edited.kernel("other"), Err(Refusal::NoSuchKernel));
    }
}

#[test]
fn version_and_target_are_only_raised() {
    let edit = |text| add_waits(text, Trigger::None).map(|edited| edited.text);
    let raised = edit(".version 7.5 .target sm_75, debug");
    assert_eq!(raised.unwrap(), ".version 7.8 .target sm_90, debug");
    for text in [
        ".version 8.0 .target sm_90a",
        ".version 10.0 .target sm_100f",
    ] {
        assert_eq!(edit(text).unwrap(), text);
    }
    assert_eq!(edit(".version 8.0 .target sm_61"), Err(Refusal::OldTarget));
}

#[test]
fn a_module_past_the_size_limit_is_left_alone() {
    let padded = |size: usize| {
        add_waits(
            &(HEAD.to_owned() + &" ".repeat(size - HEAD.len())),
            Trigger::None,
        )
    };
    assert_eq!(padded(MAX_BYTES).unwrap().text.len(), MAX_BYTES);
    let refusal = padded(MAX_BYTES + 1).unwrap_err();
    assert_eq!(refusal.to_string(), "its PTX is over 8 MiB");
}

#[test]
fn only_the_compilers_own_variables_may_be_copied() {
    let uses = |name: &str, rest: &str| {
        verdict(
            &format!(".global .b8 {name}{rest};"),
            &format!("mov.u64 %a, {name};"),
        )
    };
    for name in [
        "$str",
        "$str$12",
        "_$_str_$_1",
        "__unnamed_3",
        "__cudart_i2opi_f",
    ] {
        assert_eq!(uses(name, "[2] = {1, 2}"), Ok(()), "{name}");
        assert_eq!(uses(name, " = generic(state)"), Err(Refusal::UserGlobals));
    }
    for name in ["state", "$strength", "%state", "first, second"] {
        assert_eq!(uses(name, "[2] = {1, 2}"), Err(Refusal::UserGlobals));
    }
    assert_eq!(uses("state", "<4>"), Err(Refusal::NotUnderstood));
}

#[test]
fn a_kernel_with_fixed_clusters_is_refused() {
    let text = format!("{HEAD}.entry k() .explicitcluster .reqnctapercluster 2, 1, 1 {{ ret; }}");
    let edited = add_waits(&text, Trigger::None).unwrap();
    assert_eq!(edited.kernel("k"), Err(Refusal::Cluster));
}

#[test]
fn text_that_could_be_read_two_ways_is_refused() {
    for items in [
        "#define ld tex",
        "/* never closed",
        "// a comment\r.global .u32 hidden;",
        "// \0",
        ".file 1 \"a\\\" // \"",
        ".target sm_75",
        ".entry k() { ret; }",
        ".entry other() .novel 1 { ret; }",
        ".func f() { mov.b64 {%a, %b; }",
        ".novel x;",
    ] {
        assert_eq!(verdict(items, ""), Err(Refusal::NotUnderstood), "{items}");
    }
}

/// Statements that change nothing about a verdict. `~` marks where a `.nc` is to be removed.
const HARMLESS: [&str; 14] = [
    "ld.global~.f32 %f , [ %a + 4 ] ;",
    "@ ! %p ld~.global.v2.f32 { %f , %g } , [ %a ] ;",
    "ld.global.ca~.L2::128B.u32 %r , [ %a ] ;",
    "$L1: ld.global~.L1::no_allocate.b64 %b , [ nc ] ;",
    ".loc 1 2 3 ld.global~.u8 %r , [ %a ] ;",
    ".loc 1 2 3 , function_name $L__info+4 , inlined_at 1 5 6",
    "{ .reg .b32 tex ; { mov.b32 tex , %tid.x ; } }",
    ".pragma \"ld.global.nc;}//\" ;",
    ".local .align 8 .b8 depot [ 80 ] ;",
    "griddepcontrol.launch_dependents ; griddepcontrol.wait ;",
    "call.uni ( result ) , vprintf , ( text , values ) ;",
    "call cudaGraphSetConditional , ( handle , value ) ;",
    "mov.u64 %a , $str ; ld.shared.f32 %f , [ dynamic ] ;",
    "mul.f64 %d , 1.5e-3 , 0d3FF0000000000000 ;",
];

const HARMFUL: [(&str, Refusal); 13] = [
    ("ld.global.u32 %r , [ state + 4 ] ;", Refusal::UserGlobals),
    ("call vprintf , ( table ) ;", Refusal::UserGlobals),
    (".global .u32 inner ;", Refusal::UserGlobals),
    ("ld.const.f32 %f , [ %a ] ;", Refusal::HoistedLoads),
    (
        "@ %p tex.1d.v4.f32.s32 { %f } , [ %a , { %r } ] ;",
        Refusal::HoistedLoads,
    ),
    (
        ".loc 1 2 3 suld.b.1d.b32.trap { %r } , [ %a ] ;",
        Refusal::HoistedLoads,
    ),
    (
        "call ( result ) , malloc , ( size ) ;",
        Refusal::UnknownCall,
    ),
    ("call %a , ( x ) , prototype ;", Refusal::UnknownCall),
    ("call vprintf , ( x ) , prototype ;", Refusal::UnknownCall),
    ("mov.u64 %a , f0 ;", Refusal::UnknownCall),
    ("novel.global.f32 %f , [ %a ] ;", Refusal::NotUnderstood),
    ("ld.global.novel.f32 %f , [ %a ] ;", Refusal::NotUnderstood),
    (".novel 1 ;", Refusal::NotUnderstood),
];

const DECLARATIONS: &str = "\
    .version 8.0 .target sm_90 .address_size 64 .file 1 \"C:\\\\{dir}\\\\\" , 17 , 99 \
    .extern .func ( .param .b32 r ) vprintf ( .param .b64 a ) ; .extern .func malloc ( ) ; \
    .global .attribute(.managed) .u32 state ; .const .b8 table [ 2 ] = { 1 , 2 } ; \
    .global .b8 $str [ 1 ] ; .extern .shared .b8 dynamic [ ] ; .func f0 ( ) ; \
    .section .debug_str { $L__info: .b8 1 , 2 .b64 state } ";

const BLANKS: [&str; 6] = [
    " ",
    "\n\t",
    "\r\n",
    " // ld.global.nc } \" /* é\r\n",
    "/* .entry x() { tex; // \n */",
    "/***/",
];

/// A module of functions `f0`, `f1` and so on that call each other at random, cycles included.
struct RandomModule {
    text: String,
    edited: String,
    /// For each kernel, the refusals that it can reach.
    kernels: Vec<(String, Vec<Refusal>)>,
}

fn random_module(rng: &mut Rng) -> RandomModule {
    let (helpers, count) = (rng.usize(1..6), rng.usize(6..10));
    let mut faults = vec![Vec::new(); count];
    let mut calls = vec![Vec::new(); count];
    let mut bodies = vec![Vec::new(); count];
    for function in 0..count {
        for _ in 0..rng.usize(..8) {
            bodies[function].push(match rng.u8(..20) {
                0 => {
                    let (statement, refusal) = HARMFUL[rng.usize(..HARMFUL.len())];
                    faults[function].push(refusal);
                    statement.to_owned()
                }
                1..6 => {
                    let callee = rng.usize(..helpers);
                    calls[function].push(callee);
                    format!("call.uni f{callee} , ( ) ;")
                }
                _ => HARMLESS[rng.usize(..HARMLESS.len())].to_owned(),
            });
        }
    }
    for _ in 0..count {
        for (caller, callees) in calls.iter().enumerate() {
            let inherited: Vec<_> = callees.iter().flat_map(|&f| faults[f].clone()).collect();
            for refusal in inherited {
                if !faults[caller].contains(&refusal) {
                    faults[caller].push(refusal);
                }
            }
        }
    }

    // `^` marks where the wait is to go.
    let mut marked = DECLARATIONS.to_owned();
    for (function, body) in bodies.iter().enumerate() {
        let text = if function < helpers {
            format!(".weak .func ( .param .b32 r ) f{function} ( ) {{")
        } else {
            format!(".entry f{function} ( .param .b8 p [ 4 ] ) .maxntid 64 , 1 .pragma \"x\" ; {{^")
        } + &body.join(" ")
            + " } ";
        if faults[function].is_empty() {
            marked += &text;
        } else {
            marked += &text.replace('^', "").replace('~', ".nc");
        }
    }
    let words = marked.split(' ');
    let spaced = words.flat_map(|word| [word, BLANKS[rng.usize(..BLANKS.len())]]);
    let marked: String = spaced.collect();
    let named = (0..).map(|function| format!("f{function}")).zip(faults);
    RandomModule {
        text: marked.replace('^', "").replace('~', ".nc"),
        edited: marked
            .replace('^', " griddepcontrol.wait;")
            .replace('~', ""),
        kernels: named.skip(helpers).collect(),
    }
}

#[test]
fn random_modules_get_exactly_the_expected_edits_and_verdicts() {
    let mut counts = [0; 2];
    for seed in 0..1000 {
        let module = random_module(&mut Rng::with_seed(seed));
        let edited = add_waits(&module.text, Trigger::None).unwrap();
        assert_eq!(edited.text, module.edited, "seed {seed}");
        for (name, faults) in module.kernels {
            match edited.kernel(&name) {
                Ok(()) => assert_eq!(faults, [], "seed {seed}"),
                Err(refusal) => assert!(faults.contains(&refusal), "seed {seed}: {refusal:?}"),
            }
            counts[usize::from(faults.is_empty())] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 1000), "{counts:?}");
}

#[test]
fn damaged_modules_are_refused_or_edited_consistently() {
    let mut edited_count = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let module = random_module(&mut rng);
        let mut chars: Vec<char> = module.text.chars().collect();
        let at = rng.usize(..chars.len());
        let end = chars.len().min(at + rng.usize(..12));
        chars.splice(
            at..end,
            rng.choice("{}();\"/*.:@é\n".chars().collect::<Vec<_>>()),
        );
        let Ok(once) = add_waits(&String::from_iter(chars), Trigger::BeforeWait) else {
            continue;
        };
        let twice = add_waits(&once.text, Trigger::None).unwrap();
        for (name, _) in module.kernels {
            assert_eq!(once.kernel(&name), twice.kernel(&name), "seed {seed}");
        }
        edited_count += 1;
    }
    assert!((200..1800).contains(&edited_count), "{edited_count}");
}
