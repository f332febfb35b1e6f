"""Has Triton compile one kernel, and prints its bytes of shared memory, its warps and its PTX.

Usage: triton_kernels.py NAME CAPABILITY. It exits with 77 if there is no Triton.
"""

import sys

try:
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget
except ImportError:
    sys.exit(77)


@triton.jit
def swish(x_ptr, w_ptr, y_ptr, n, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * BLOCK + lanes
    inside = offsets < n
    x = tl.load(x_ptr + offsets, mask=inside)
    tl.store(y_ptr + offsets, x * tl.sigmoid(x) + tl.load(w_ptr + lanes), mask=inside)


@triton.jit
def layer_norm(x_ptr, w_ptr, y_ptr, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * BLOCK + columns
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    centred = x - tl.sum(x, axis=0) / BLOCK
    scale = tl.rsqrt(tl.sum(centred * centred, axis=0) / BLOCK + 1e-5)
    tl.store(y_ptr + offsets, centred * scale * tl.load(w_ptr + columns), mask=offsets < n)


def main(name: str, capability: int) -> None:
    source = triton.compiler.ASTSource(
        {"swish": swish, "layer_norm": layer_norm}[name],
        signature={"x_ptr": "*fp32", "w_ptr": "*fp32", "y_ptr": "*fp32", "n": "i32", "BLOCK": "constexpr"},
        constexprs={"BLOCK": 1024},
        # What a launch with aligned tensors tells the compiler.
        attrs={(index,): [["tt.divisibility", 16]] for index in range(4)},
    )
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    print(kernel.metadata.shared, kernel.metadata.num_warps, kernel.asm["ptx"], sep="\n")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
