"""LLVM's part of the work: from IR to a function that Python can call."""

import ctypes
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from nnctl.compiler.options import Target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def machine_for(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=1, jit=True)


@cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM lists none for Apple's processors, whose name says it all
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def parse(source: str, machine: Any) -> Any:
    """The vectors in the source are explicit, so the only pass that it needs puts variables into registers."""
    # In the global context: the garbage collector might free one of its own before the module, and then crash.
    module = llvm.parse_assembly(source)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@lru_cache(maxsize=64)  # the trials of a sweep mostly differ in numbers that are not in the source
def load(source: str, target: Target, name: str, *argument_types: Any) -> Any:
    """A function of the source, which releases the GIL while it runs."""
    machine = machine_for(target)
    engine = llvm.create_mcjit_compiler(parse(source, machine), machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(None, *argument_types)(engine.get_function_address(name))
    function.engine = engine  # which owns the code
    return function
