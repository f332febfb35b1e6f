//! Arguments, host ops and copies.

use cuda_graph_tests::cases;

cases![];
