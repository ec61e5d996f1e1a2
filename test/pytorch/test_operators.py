"""What makes them real operators: opcheck, torch.compile, and graphs."""

import os
import subprocess
import sys
from pathlib import Path

import moe_torch
import pytest
import torch
from moe_torch import Router, Routing, fakes, library
from reference import leaves, random_experts, random_shared
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils import cpp_extension
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.usefixtures("on_device")
ROUTING = Routing(2, renormalize=True)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments, options=None):
        if operator.namespace == "moe":
            self.calls.setdefault(operator._opname, arguments)
        return operator(*arguments, **options or {})


def use_every_operator():
    (x, router, experts), _ = leaves([torch.randn(3, 64).bfloat16(), Router(torch.randn(3, 64)), random_experts(3)])
    logits = moe_torch.router_logits(x, router)
    ids, weights = moe_torch.gate(logits, ROUTING)
    plan, counts = moe_torch.plan(ids, 3), moe_torch.expert_counts(ids, 3)
    rows, row_map = moe_torch.reorder_chunks(moe_torch.permute(x, plan), torch.tensor([2, 4]), torch.tensor([1, 0]))
    rows = moe_torch.project(moe_torch.restore_chunks(rows, row_map), experts, plan.offsets)
    out = moe_torch.gather(rows, plan, weights) + moe_torch.run_experts(x, ids, weights, experts)
    (out.sum() + sum(moe_torch.router_losses(logits, counts))).backward()
    with torch.no_grad():
        moe_torch.layer(x, router, ROUTING, experts)
        moe_torch.run_experts(x, moe_torch.drop_over_capacity(ids, weights, 3, 1), weights, experts)
        moe_torch.dequant(*moe_torch.quant(x, torch.int8))
        moe_torch.dequantize(moe_torch.quantize(experts, "mxfp4"))
        moe_torch.update_bias(torch.zeros(3), counts, 0.1)


@pytest.fixture(scope="module")
def calls():
    with moe_torch.device(), Recorder() as recorder:
        use_every_operator()
    return recorder.calls


@pytest.mark.parametrize("name", fakes.FAKES)
def test_opcheck(name, calls):
    differentiable = torch._C._dispatch_has_kernel_for_dispatch_key(f"moe::{name}", "Autograd")
    arguments = [
        value.detach().clone().requires_grad_(differentiable and value.is_floating_point())
        if isinstance(value, torch.Tensor)
        else value
        for value in calls[name]
    ]
    torch.library.opcheck(getattr(torch.ops.moe, name).default, arguments)


@pytest.mark.parametrize("format", [None, "fp8_block"])
@pytest.mark.parametrize("trains", [False, True])
def test_one_graph_serves_any_number_of_tokens(trains, format):
    experts, router = random_experts(3, shared=random_shared()), Router(torch.randn(3, 64).bfloat16())
    experts = moe_torch.quantize(experts, format) if format else experts
    (experts, router), learned = leaves([experts, router]) if trains else ([experts, router], [])

    def block(x):
        return moe_torch.layer(x, router, ROUTING, experts, residual=x)

    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, fullgraph=True, backend=backend)
    for tokens in 2, 13:
        x = torch.randn(tokens, 64).bfloat16()
        torch._dynamo.mark_dynamic(x, 0)
        got, want = compiled(x), block(x)
        assert torch.equal(got, want)
        if trains:
            torch.testing.assert_close(
                *(torch.autograd.grad(out.sum(), learned) for out in (got, want)), rtol=0, atol=0
            )
    assert backend.frame_count == 1


def test_the_declared_abi_is_that_of_pytorchs_headers():
    source = """
        #include <torch/csrc/stable/c/shim.h>
        #include "stable_abi.h"
        #define SAME(name, ...) static_assert(std::is_same_v<decltype(&name), decltype(stable_abi::name)>);
        TORCH_STABLE_FUNCTIONS(SAME) SAME(aoti_torch_dtype_element_size) SAME(aoti_torch_get_current_cuda_stream)
        static_assert(torch_abi_version == TORCH_VERSION_2_10_0);
    """
    # conda keeps the headers beside its other packages'.
    folders = [
        Path(__file__).parents[2] / "python/operators",
        *cpp_extension.include_paths(),
        f"{sys.base_prefix}/include",
    ]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-DUSE_CUDA", *(f"-I{folder}" for folder in folders), "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_cuda_library_loads_and_refuses_cpu_tensors():
    path = library.PATH.with_name("libmoe_cuda.so")
    if not path.exists():
        pytest.skip("only pip builds both libraries")
    command = [sys.executable, "-c", "import moe_torch, torch; moe_torch.plan(torch.zeros(1, 1).long(), 2)"]
    run = subprocess.run(command, env=os.environ | {"MOE_TORCH_LIBRARY": str(path)}, capture_output=True, text=True)
    assert run.stderr.endswith("ValueError: ids is not on a CUDA device\n")


def test_meta_tensors_give_shapes():
    with torch.device("meta"):
        out = moe_torch.layer(torch.empty(2, 5, 64).bfloat16(), torch.empty(2, 5, 6), ROUTING, random_experts())
    assert (out.shape, out.dtype, out.is_meta) == ((2, 5, 64), torch.bfloat16, True)


@pytest.mark.skipif(moe_torch.device().type != "cuda", reason="PyTorch's graphs need a GPU")
@pytest.mark.parametrize("tokens", [1, 40])
def test_a_cuda_graph_follows_new_tokens(tokens):
    x, router, experts = torch.randn(tokens, 64).bfloat16(), Router(torch.randn(6, 64)), random_experts()
    moe_torch.layer(x, router, ROUTING, experts)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = moe_torch.layer(x, router, ROUTING, experts)
    x.normal_()
    graph.replay()
    assert torch.equal(out, moe_torch.layer(x, router, ROUTING, experts))
