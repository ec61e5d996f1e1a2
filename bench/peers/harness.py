"""Calls the C benchmark, which calls back after each case. Peers read its buffers in place, and it times them."""

import contextlib
import ctypes
import itertools
import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields
from types import SimpleNamespace

import torch
from problem import Call, Problem, break_ties, disagreement
from torch import Tensor

EMULATED = "MOE_EMULATE" in os.environ
TYPES = {
    b"f32": torch.float32,
    b"f16": torch.float16,
    b"bf16": torch.bfloat16,
    b"e4m3": torch.float8_e4m3fn,
    b"int8": torch.int8,
    b"int32": torch.int32,
}

# Does what need not be timed, and returns the call; None if the peer has nothing for this problem.
Prepare = Callable[[Problem], Call | None]


@dataclass
class Peer:
    name: str
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    prepare: Prepare


PEERS: list[Peer] = []


def peer(name: str, *ops: str, dtypes: tuple[str, ...] = ("bf16", "f16", "f32", "fp8")) -> Callable[[Prepare], Prepare]:
    def register(prepare: Prepare) -> Prepare:
        PEERS.append(Peer(name, ops, dtypes, prepare))
        return prepare

    return register


class Buffer(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("rows", ctypes.c_int64),
        ("row_bytes", ctypes.c_int64),
        ("pitch", ctypes.c_int64),
        ("needed", ctypes.c_int64),
        ("data", ctypes.c_void_p),
    )

    def tensor(self, copy: int) -> Tensor:
        address, size = self.data + copy * self.pitch, self.rows * self.row_bytes
        if EMULATED:
            raw = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
        else:
            interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
            raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        return raw.view(TYPES[self.type]).view(self.rows, -1).detach()


def waits_for_device(call: Call) -> bool:
    """Such a call cannot be captured, and a capture that fails leaves PyTorch unusable."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


Replay = ctypes.CFUNCTYPE(None)
Hook = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(Buffer), ctypes.c_int, ctypes.c_int, ctypes.c_int)


class Bench:
    def __init__(self, library: str, peers: list[Peer]) -> None:
        self.c = ctypes.CDLL(library)
        self.c.bench_stream.restype = ctypes.c_void_p
        self.peers = peers
        self.failed = False

    def run(self, arguments: list[str]) -> int:
        # The results go to stdout from C. Whatever a peer prints must not end up among them.
        with contextlib.redirect_stdout(sys.stderr), torch.no_grad():
            if not EMULATED:
                torch.cuda.set_stream(torch.cuda.ExternalStream(self.c.bench_stream()))
            words = (ctypes.c_char_p * len(arguments))(*(word.encode() for word in arguments))
            status: int = self.c.bench_main(len(arguments), words, Hook(self.after_case))
        return status or int(self.failed)

    def after_case(
        self, described: bytes, buffers: "ctypes._Pointer[Buffer]", count: int, copies: int, calls: int
    ) -> None:
        case = json.loads(described)
        if case["tuning"] or case["layout"] != "rows":
            return
        shape = {field.name: case[field.name] for field in fields(Problem) if field.name != "buffers"}
        for each in self.peers:
            if case["op"] not in each.ops or (case["dtype"] or "bf16") not in each.dtypes:
                continue
            # Peers are other people's code in any version, so whatever one raises is only its own result.
            try:
                views = [{b.name.decode(): b.tensor(copy) for b in buffers[:count]} for copy in range(copies)]
                self.measure(each, [Problem(**shape, buffers=view) for view in views], calls // copies)
            except torch.OutOfMemoryError:
                self.report(each, "no room on the device")
            except Exception as error:
                traceback.print_exc()
                self.fail(each, f"{type(error).__name__}: {error}"[:200])
        if not EMULATED:
            torch.cuda.empty_cache()

    def measure(self, each: Peer, problems: list[Problem], rounds: int) -> None:
        torch.compiler.reset()
        break_ties(problems[0])
        first = each.prepare(problems[0])
        if not first:
            return
        if note := disagreement(problems[0], first()):
            self.fail(each, note)
            return
        calls = [first, *filter(None, map(each.prepare, problems[1:]))]
        for call in calls[1:]:
            call()
        # Autograd keeps to the stream of its forward pass, so a graph cannot capture the backward pass alone.
        if EMULATED or problems[0].op == "backward" or waits_for_device(first):
            turns = itertools.cycle(calls)
            self.report(each, "" if EMULATED else "no graph: it cannot be captured", lambda: next(turns)(), 1)
            return
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            # Kept, or every call would write the same cached memory.
            outputs = [call() for call in calls * rounds]
        self.report(each, "", graph.replay, len(outputs))

    def fail(self, each: Peer, note: str) -> None:
        self.failed = True
        self.report(each, f"failed: {note}")

    def report(self, each: Peer, note: str, replay: Callable[[], object] | None = None, calls: int = 0) -> None:
        self.c.report_peer(each.name.encode(), note.encode(), Replay(replay) if replay else None, calls)
