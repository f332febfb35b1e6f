//! The attributes of functions and of kernel nodes, and what updates do to them.

use cuda_graph_tests::raw::Module;

use crate::rig::*;

type Attribute = CUfunction_attribute;

const SIDES: [Attribute; 3] = [
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
];
const CLUSTER: CUlaunchAttributeID = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
const BLOCKS: u32 = 4;

/// Two kernels that report the size of their clusters, from a module that no other test changes.
struct Reporters {
    plain: CUfunction,
    pairs: CUfunction,
    out: Memory,
    _module: Module,
    rig: Rig,
}

impl Reporters {
    fn new() -> Self {
        let rig = Rig::new();
        let module = rig.ctx.load_module(kernels::CLUSTER);
        Self {
            plain: module.function("cluster_size"),
            pairs: module.function("cluster_size_of_pairs"),
            out: rig.ctx.zeroed(12),
            _module: module,
            rig,
        }
    }

    fn launch(&self, function: CUfunction) {
        let (stream, out) = (self.rig.main, self.out.address());
        ok!(raw::launch(function, BLOCKS, 32, stream, &[param(&out)]));
    }

    fn capture(&self, function: CUfunction) -> Graph {
        self.rig.capture(|| self.launch(function))
    }

    fn reported(&self) -> Vec<u32> {
        ok!(cuStreamSynchronize(self.rig.main));
        self.out.read()
    }

    fn reported_by(&self, exec: &Exec) -> Vec<u32> {
        self.rig.replay(exec);
        self.reported()
    }
}

fn get(function: CUfunction, attribute: Attribute) -> i32 {
    output(|value| cu!(cuFuncGetAttribute(value, attribute, function)))
}

fn node_attribute(node: CUgraphNode, id: CUlaunchAttributeID) -> CUlaunchAttributeValue {
    output(|value| cu!(cuGraphKernelNodeGetAttribute(node, id, value)))
}

fn priority(node: CUgraphNode) -> i32 {
    let value = node_attribute(node, CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY);
    // SAFETY: this is the field of that attribute.
    unsafe { value.priority }
}

fn a_function_runs_in_the_clusters_that_are_set_on_it() {
    let kernels = Reporters::new();
    assert_eq!(SIDES.map(|side| get(kernels.plain, side)), [0; 3]);
    assert_eq!(SIDES.map(|side| get(kernels.pairs, side)), [2, 1, 1]);
    for (side, blocks) in SIDES.into_iter().zip([2, 1, 1]) {
        ok!(cuFuncSetAttribute(kernels.plain, side, blocks));
    }
    assert_eq!(SIDES.map(|side| get(kernels.plain, side)), [2, 1, 1]);
    kernels.launch(kernels.plain);
    assert_eq!(kernels.reported(), [2, 1, 1]);
}

fn a_functions_hints_read_back_as_they_were_set() {
    let kernels = Reporters::new();
    let carveout = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    let policy = Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;
    for (hint, default, value) in [(carveout, -1, 50), (policy, 0, 1)] {
        assert_eq!(get(kernels.plain, hint), default);
        ok!(cuFuncSetAttribute(kernels.plain, hint, value));
        assert_eq!(get(kernels.plain, hint), value);
    }
}

fn a_captured_kernel_has_its_streams_priority_and_an_added_one_has_none() {
    let rig = Rig::new();
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
    let urgent = output(|stream| cu!(cuStreamCreateWithPriority(stream, flags, -2)));
    let _owner = cu!(Stream::from_handle(&rig.ctx, urgent));
    ok!(cuStreamBeginCapture_v2(urgent, LOCAL));
    check(rig.try_launch(urgent, Add(1)));
    let graph = rig.end_on(urgent).1.expect("a graph");
    assert_eq!(priority(first_node(&graph)), -2);
    assert_eq!(priority(rig.add_kernel(graph.handle(), &[], Add(1))), 0);
}

fn a_nodes_cluster_size_reads_back_as_it_was_set() {
    let kernels = Reporters::new();
    let graph = kernels.capture(kernels.plain);
    let mut value = CUlaunchAttributeValue::default();
    (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (4, 1, 1);
    ok!(cuGraphKernelNodeSetAttribute(
        first_node(&graph),
        CLUSTER,
        &value
    ));
    // SAFETY: this is the field of that attribute.
    let size = unsafe { node_attribute(first_node(&graph), CLUSTER).clusterDim };
    assert_eq!([size.x, size.y, size.z], [4, 1, 1]);
    assert_eq!(kernels.reported_by(&graph.instantiate()), [4, 1, 1]);
}

fn a_whole_update_adds_clusters_but_does_not_take_them_away() {
    let kernels = Reporters::new();
    for (old, new) in [
        (kernels.pairs, kernels.plain),
        (kernels.plain, kernels.pairs),
    ] {
        let exec = kernels.capture(old).instantiate();
        check(try_update(&exec, &kernels.capture(new)).0);
        assert_eq!(kernels.reported_by(&exec), [2, 1, 1]);
    }
}

fn setting_a_node_adds_clusters_but_does_not_take_them_away() {
    let kernels = Reporters::new();
    let (plain, pairs, out) = (kernels.plain, kernels.pairs, kernels.out.address());
    for (old, new) in [(pairs, plain), (plain, pairs)] {
        let graph = kernels.capture(old);
        let (exec, node, arguments) = (graph.instantiate(), first_node(&graph), [param(&out)]);
        let launch = raw::kernel_node_params(new, BLOCKS, 32, &arguments);
        ok!(cuGraphExecKernelNodeSetParams_v2(
            exec.handle(),
            node,
            &launch
        ));
        assert_eq!(kernels.reported_by(&exec), [2, 1, 1]);
    }
}

cases![
    a_function_runs_in_the_clusters_that_are_set_on_it: Capability(9, 0),
    a_functions_hints_read_back_as_they_were_set: Capability(9, 0),
    a_captured_kernel_has_its_streams_priority_and_an_added_one_has_none,
    a_nodes_cluster_size_reads_back_as_it_was_set: Capability(9, 0),
    a_whole_update_adds_clusters_but_does_not_take_them_away: Capability(9, 0),
    setting_a_node_adds_clusters_but_does_not_take_them_away: Capability(9, 0),
];
