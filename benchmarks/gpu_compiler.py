"""XLA's compiler for an H100, which needs no card, and counts read off the programs it makes."""

import collections
import functools
import math
import re
from typing import Any

import jax
from jax.experimental import topologies

_H100 = """
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    runtime_version { major: 13 }
    dnn_version_info { major: 9 minor: 12 }
    gpu_device_info {
        cuda_compute_capability { major: 9 }
        core_count: 132
        fpus_per_core: 128
        clock_rate_ghz: 1.98
        device_memory_size: 84825604096
        memory_bandwidth: 3350000000000
        l2_cache_size: 52428800
        threads_per_warp: 32
        threads_per_block_limit: 1024
        threads_per_core_limit: 2048
        registers_per_block_limit: 65536
        registers_per_core_limit: 65536
        shared_memory_per_block: 49152
        shared_memory_per_block_optin: 232448
        shared_memory_per_core: 233472
        block_dim_limit_x: 2147483647
        block_dim_limit_y: 65535
        block_dim_limit_z: 65535
    }
"""
_FREE = ("bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)$", re.MULTILINE)
_SOLVER = re.compile(r'custom_call_target="[^"]*(?:solver|cholesky|triangularSolve)')

Counts = collections.Counter[str]


@functools.cache
def h100() -> Any:
    """A device to compile for. Nothing can run on it."""
    jax.devices()  # which loads the CUDA plugin
    topology = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1")
    return topology.devices[0]


def counts(program: str) -> Counts:
    """What one call of an optimised HLO program does.

    The keys are "launches" (kernels and copies), "bytes" (which they write, leaving out updates in
    place), "sorts", "solver_calls" and "unknown_loops". That last is for a loop or branch whose
    condition is computed on the device. Such a loop counts as one turn, and such a branch as its
    side with the most launches.
    """
    found = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in found}

    def of_computation(name: str) -> Counts:
        parts = (of_instruction(*each) for each in _INSTRUCTION.findall(bodies[name]))
        return sum(parts, Counts())

    def of_instruction(name: str, shape: str, opcode: str, rest: str) -> Counts:
        if opcode == "while":
            turn = of_computation(_callees("body", rest)[0])
            if known := re.search(r'known_trip_count":\{"n":"(\d+)"', rest):
                return Counts({key: int(known[1]) * count for key, count in turn.items()})
            return turn + Counts(unknown_loops=1)
        if opcode == "conditional":
            sides = _callees("branch_computations|true_computation|false_computation", rest)
            longest = max(map(of_computation, sides), key=lambda side: side["launches"])
            return longest + Counts(unknown_loops=1)
        if opcode == "call":
            return of_computation(_callees("to_apply", rest)[0])
        if opcode in _FREE:
            return Counts()
        in_place = re.search("dynamic.update.slice|scatter", name)
        fused = "".join(bodies[each] for each in _callees("calls", rest))
        return Counts(
            # An asynchronous operation is two instructions, and its start's shape holds its inputs.
            launches=int(not opcode.endswith("-done")),
            bytes=0 if in_place or opcode.endswith("-start") else _bytes(shape),
            sorts=int(opcode == "sort" or " sort(" in fused or "RadixSort" in rest),
            solver_calls=int(bool(_SOLVER.search(rest))),
        )

    return of_computation(next(name for is_entry, name, _ in found if is_entry))


def _callees(attribute: str, instruction: str) -> list[str]:
    values = re.findall(rf"\b(?:{attribute})=(\{{[^}}]*|[^,\s]+)", instruction)
    return re.findall(r"%([^,\s]+)", " ".join(values))


def _bytes(shape: str) -> int:
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", shape)
    return sum(
        math.prod(int(length) for length in re.findall(r"\d+", lengths)) * int(bits or 8) // 8
        for bits, lengths in arrays
    )
