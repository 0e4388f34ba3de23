"""Optimising a kernel once, together with all that it calls.

numba optimises every function and turns it into machine code, and does so again inside each caller, at every
level of calls. Here a function stays LLVM code until Python calls it. This uses private parts of numba, so
pyproject.toml bounds its version.
"""

import contextlib
import copy
import gc
import secrets
from collections.abc import Iterator
from typing import Any

import llvmlite.binding
from numba.core.bytecode import FunctionIdentity
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult, Flags
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher

# Compiling makes millions of objects that live on, so looking for garbage as often as usual is wasted.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000

# Closures of one function differ only by a number in their names. Counted from 1 in each process, one name
# could mean two things in cached code, and linking would keep just one of them.
FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(63), None)


class Kernel(CPUDispatcher):
    """What Python calls. Other kernels see `body`, a dispatcher with no wrapper for Python."""

    def __init__(self, body: CPUDispatcher) -> None:
        self.body = body
        super().__init__(body.py_func, targetoptions=body.targetoptions)
        self._compiler.compile = self._wrap

    @property
    def _numba_type_(self) -> Any:
        return self.body._numba_type_

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    def _wrap(self, arguments: tuple[Any, ...], _: Any) -> CompileResult:
        self.targetctx.refresh()  # the first time, this compiles numba's own runtime
        with _deferring(self.targetctx.codegen()):
            self.body.compile(tuple(arguments))
            body = self.body.overloads[tuple(arguments)]
            # The wrapper keeps constants in its environment, which a cached body would not have.
            function = copy.copy(body.fndesc)
            function.env_name += "wrapper"
            environment = Environment.from_fndesc(function)
            context = self.targetctx.subtarget(environment=environment, fndesc=function, enable_nrt=True)
            library = context.codegen().create_library(function.qualname)
            library.enable_object_caching()
            library.add_linking_library(body.library)
            with context.push_code_library(library):
                context.create_cpython_wrapper(library, function, environment, None, release_gil=True)
            entry = context.get_executable(library, function, environment)
        context.insert_user_function(entry, function, [library])
        return body._replace(
            library=library, entry_point=entry, fndesc=function, environment=environment, metadata=None
        )


@contextlib.contextmanager
def _deferring(codegen: Any) -> Iterator[None]:
    """numba's compiler lock is held, so no one else's functions are compiled meanwhile."""
    library, values, thresholds = codegen._library_class, Flags.values, gc.get_threshold()
    codegen._library_class = _DeferredLibrary
    # The same dictionary, made faster. numba compares flags for each overload that it tries.
    defaults = Flags().values()
    Flags.values = lambda flags: defaults | flags._values
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        codegen._library_class, Flags.values = library, values
        gc.set_threshold(*thresholds)


class _DeferredLibrary(JITCodeLibrary):
    """Without a wrapper for Python, it only keeps its code for callers to link."""

    _has_wrapper = False

    def add_ir_module(self, module: Any) -> None:
        self._has_wrapper |= module.name == "wrapper"
        if self._has_wrapper or module.name != "cfunc_wrapper":
            super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        super()._optimize_functions(_Definitions(module))

    def _optimize_final_module(self) -> None:
        if self._has_wrapper:
            super()._optimize_final_module()
            return
        self._finalize_dynamic_globals()
        self._finalized = True
        code = self._get_module_for_linking()
        # numba stores each function's environment in a variable, which must exist at once.
        names = [each.name for each in code.global_variables if each.name.startswith("_ZN08NumbaEnv")]
        variables = "".join(f'\n@"{name}" = common global i8* null' for name in names)
        empty = self._codegen._create_empty_module(self.name)
        self._final_module = llvmlite.binding.parse_assembly(f"{empty}{variables}")


class _Definitions:
    """A module that lists no mere declarations, for each of which numba would build all its passes."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.functions = [function for function in module.functions if not function.is_declaration]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)
