//! A module's kernels and variables.

use cuda_graph_tests::cases;

cases![];
