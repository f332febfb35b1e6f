//! Copies of one kernel.

use cuda_graph_ptx::analysis::Source;
use cuda_graph_ptx::rewrite::edit::{Edit, Fixed, Wait, edit};
use cuda_graph_ptx::rewrite::wait::Trigger;
use cuda_graph_tests::cases;

use crate::rig::{Launch, Rig, assorted};

const INPUT: Source = Source::Parameter {
    index: 1,
    offset: 0,
};

fn fixed(launch: &Launch) -> Fixed {
    Fixed {
        grid: launch.grid,
        block: launch.block,
        dynamic_shared: launch.dynamic_shared(),
        values: vec![(2, launch.count.to_le_bytes().into())],
        tables: Vec::new(),
    }
}

fn compare(rig: &Rig, launch: &Launch, options: &Edit) {
    let edited = edit(&rig.analysis, launch.kernel, options).unwrap();
    let after = rig.edited(launch, &edited.text, &edited.variables);
    assert!(
        after == rig.plainly(&[*launch]),
        "{launch:?}:\n{}",
        edited.text
    );
}

fn specialized_kernels_give_the_same_bits() {
    let rig = Rig::new();
    let mut launches = assorted();
    launches.push(Launch::new("awkward_leaves_early", [2, 1, 1], [64, 1, 1]));
    // Each count gives its loops other lengths.
    let loops = Launch::new("awkward_loops", [1; 3], [48, 1, 1]);
    launches.extend((1..24).map(|count| Launch { count, ..loops }));
    for launch in &launches {
        compare(
            &rig,
            launch,
            &Edit {
                fixed: Some(fixed(launch)),
                ..Edit::default()
            },
        );
    }
}

fn a_baked_table_gives_the_same_bits() {
    let rig = Rig::new();
    let launch = Launch::new("awkward_loops", [2, 1, 1], [32, 1, 1]);
    let input = &rig.plainly(&[launch])[0];
    let tables = vec![(INPUT, bytemuck::cast_slice(input).to_vec())];
    let options = Edit {
        fixed: Some(Fixed {
            tables,
            ..fixed(&launch)
        }),
        ..Edit::default()
    };
    assert_eq!(
        edit(&rig.analysis, launch.kernel, &options)
            .unwrap()
            .baked
            .tables,
        [INPUT]
    );
    compare(&rig, &launch, &options);
}

fn waiting_kernels_give_the_same_bits() {
    let rig = Rig::new();
    for launch in &assorted() {
        for (wait, trigger, fixed) in [
            (Wait::Top, Trigger::BeforeWait, None),
            (
                Wait::Late {
                    steady: vec![INPUT],
                },
                Trigger::AfterWait,
                None,
            ),
            (
                Wait::Late {
                    steady: vec![INPUT],
                },
                Trigger::None,
                Some(fixed(launch)),
            ),
        ] {
            compare(
                &rig,
                launch,
                &Edit {
                    wait,
                    trigger,
                    fixed,
                    any_rounding: false,
                },
            );
        }
    }
}

cases![
    specialized_kernels_give_the_same_bits,
    a_baked_table_gives_the_same_bits,
    waiting_kernels_give_the_same_bits: Capability(9, 0),
];
