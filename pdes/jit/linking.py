"""Compiles inner kernels as fragments, optimised only once, with the kernel that Python calls.

Numba would optimise each function together with all that it calls, and turn the lot into machine
code, at every level of the call tree. That takes several times as long.
"""

from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"


class FragmentCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Fragment(target.codegen(), "fragment"), *rest)


class _Fragment(JITCodeLibrary):
    """It never runs by itself, so it has no address and no environment."""

    codegen: Any = SimpleNamespace(set_env=lambda name, environment: None)
    _linking_libraries: list[Any]
    _final_module: Any

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout  # type: ignore[attr-defined]

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """This function with all that it calls. Those are private, which lets LLVM rework them."""
        module = _own_module(self).clone()
        exported = {function.name for function in module.functions if not function.is_declaration}
        # The linker drops what nothing needs yet, so callers go before their callees.
        for library in reversed(_callees_first(self, {})[:-1]):
            module.link_in(_own_module(library), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = llvm.Linkage.internal
                # LLVM may now change its arguments, so no other library may find it by its name.
                function.name += ".internal"
        for variable in module.global_variables:
            if variable.name.startswith(ENVIRONMENT_PREFIX):
                # LLVM now drops it. Otherwise each start would fill in hundreds, which none reads.
                variable.linkage = llvm.Linkage.internal
        return module


def _own_module(library: Any) -> Any:
    return JITCodeLibrary._get_module_for_linking(library)  # type: ignore[attr-defined]


def _callees_first(library: Any, found: dict[Any, None]) -> list[Any]:
    for callee in library._linking_libraries if isinstance(library, _Fragment) else ():
        if callee not in found:
            _callees_first(callee, found)
    found[library] = None
    return list(found)
