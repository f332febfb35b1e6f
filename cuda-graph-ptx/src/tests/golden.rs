//! Each rewrite's text for one input. Run with `BLESS=1` to write the texts anew.

use super::analyse;
use crate::analysis::{Analysis, Source};
use crate::rewrite::edit::{Baked, Edit, Edited, Field, Fixed, Wait, edit, verdict, worth_baking};
use crate::rewrite::merge::{Cost, Form, Member, check, in_one_block, side_by_side};
use crate::rewrite::wait::Trigger;

const KERNELS: &str = include_str!("texts/kernels.ptx");

#[track_caller]
fn compare(name: &str, text: &str) {
    let path = format!(
        "{}/src/tests/texts/kernels.{name}.ptx",
        env!("CARGO_MANIFEST_DIR")
    );
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert_eq!(text, std::fs::read_to_string(path).unwrap());
}

fn parameter(index: usize) -> Source {
    Source::Parameter { index, offset: 0 }
}

fn edited(kernel: &str, options: &Edit) -> Edited {
    edit(&analyse(KERNELS), kernel, options).unwrap()
}

fn member<'a>(analysis: &'a Analysis, kernel: &'a str, blocks: u32) -> Member<'a> {
    let (grid, block, changed) = ([blocks, 1, 1], [64, 1, 1], vec![parameter(1)]);
    Member {
        analysis,
        kernel,
        grid,
        block,
        dynamic_shared: 0,
        changed,
    }
}

#[test]
fn variables_are_reached_through_added_parameters() {
    let copy = edited(
        "scale",
        &Edit {
            wait: Wait::Top,
            ..Edit::default()
        },
    );
    assert_eq!(copy.variables, ["factor".into(), "calls".into()]);
    compare("variables", &copy.text);
    let verdict = verdict(&analyse(KERNELS), "scale").unwrap();
    assert_eq!(
        [
            verdict.has_nc_loads,
            verdict.reads_constants,
            verdict.constants_in_loop
        ],
        [true, true, false]
    );
}

#[test]
fn a_late_wait_goes_in_the_first_turn_of_a_loop() {
    let wait = Wait::Late {
        steady: vec![parameter(2)],
    };
    compare(
        "late",
        &edited(
            "dot",
            &Edit {
                wait,
                trigger: Trigger::AfterWait,
                ..Edit::default()
            },
        )
        .text,
    );
}

#[test]
fn a_count_and_a_table_are_baked_and_a_salt_is_not() {
    let options = |salt: u32| Edit {
        fixed: Some(Fixed {
            grid: [1; 3],
            block: [32, 1, 1],
            dynamic_shared: 0,
            values: vec![
                (3, 2_u32.to_le_bytes().into()),
                (4, salt.to_le_bytes().into()),
            ],
            tables: vec![(parameter(2), [7_u32, 9].map(u32::to_le_bytes).concat())],
        }),
        ..Edit::default()
    };
    let copy = edited("dot", &options(1));
    let values = vec![Field {
        index: 3,
        offset: 0,
        size: 4,
    }];
    assert_eq!(worth_baking(&analyse(KERNELS), "dot").as_ref(), Ok(&values));
    assert_eq!(
        copy.baked,
        Baked {
            values,
            tables: vec![parameter(2)],
            geometry: false
        }
    );
    assert_eq!(copy, edited("dot", &options(2)));
    compare("specialized", &copy.text);
}

#[test]
fn launches_go_side_by_side_whatever_their_grids() {
    let analysis = analyse(KERNELS);
    let merge = |blocks| {
        let members =
            [("swap", blocks), ("scale", 3), ("swap", 4)].map(|it| member(&analysis, it.0, it.1));
        side_by_side(&members, false, Trigger::None).unwrap()
    };
    let merged = merge(2);
    assert_eq!(
        (&*merged.name, merged.grid, merged.dynamic_shared),
        ("merged_swap_scale_x3", [9, 1, 1], 256)
    );
    assert_eq!(
        merged.parameters[16..28],
        [0_u32, 2, 6].map(u32::to_le_bytes).concat()
    );
    let arguments = Vec::from_iter(merged.slots.iter().map(|it| &it.arguments[..]));
    assert_eq!(arguments, [&[48, 56][..], &[112], &[80, 88]]);
    assert_eq!(
        merged.slots[1].variables,
        [("factor".into(), 120), ("calls".into(), 128)]
    );
    assert_eq!(merged.text, merge(500).text);
    compare("side_by_side", &merged.text);
}

#[test]
fn merged_members_keep_the_lines_of_their_own_files() {
    let modules = [("a.cu", 7), ("b.cu", 9)].map(|(file, line)| {
        analyse(&format!(
            ".version 8.0 .target sm_90 .address_size 64\n.entry k() {{\n.loc 1 {line} 2\n\
             trap; }}\n.file 1 \"{file}\"\n"
        ))
    });
    let members = modules.each_ref().map(|it| member(it, "k", 1));
    let text = side_by_side(&members, false, Trigger::None).unwrap().text;
    let lines = text.lines().map(str::trim);
    let lines = lines.filter(|it| it.starts_with(".loc ") || it.starts_with(".file"));
    assert_eq!(
        Vec::from_iter(lines).join("; "),
        r#".file 1 "a.cu"; .file 2 "b.cu"; .loc 1 7 2; .loc 1 0 0; .loc 2 9 2; .loc 2 0 0"#
    );
}

#[test]
fn stages_go_in_one_block() {
    let analysis = analyse(KERNELS);
    let run = vec![
        vec![member(&analysis, "swap", 20)],
        vec![member(&analysis, "scale", 1)],
    ];
    let cost = Cost {
        instructions: 18,
        shared_bytes: 256,
        parameter_bytes: 16,
        if_aliased: None,
    };
    assert_eq!(check(&run[0][0], Form::InOneBlock), Ok(cost));
    let merged = in_one_block(&[run.clone(), run], true, Trigger::BeforeWait).unwrap();
    assert_eq!(
        (merged.grid, merged.block, merged.dynamic_shared),
        ([2, 1, 1], [960, 1, 1], 15 * 256)
    );
    compare("in_one_block", &merged.text);
}
