"""numba's compiler pipeline, with this package's passes in it."""

from typing import Any, ClassVar

from numba.core import compiler, errors, typed_passes, untyped_passes

from neurosim.core.compiler.arithmetic.lowering import hide_argument_variants, type_arithmetic
from neurosim.core.compiler.diagnostics import locate_error
from neurosim.core.compiler.dispatchers import DispatcherFactory
from neurosim.core.compiler.overloads import (
    InlineClosures,
    NestedComprehensionError,
    begin_library_typing,
    redirect_library_calls,
    remove_error_states,
)
from neurosim.core.compiler.passes.assignment_checks import check_assignments
from neurosim.core.compiler.passes.bytecode import TranslateBytecode
from neurosim.core.compiler.passes.fusion import fuse_array_expressions
from neurosim.core.compiler.passes.specialisation import specialise_function
from neurosim.core.compiler.passes.unbound_locals import check_unbound_locals

_REPLACED_PASSES = {
    untyped_passes.TranslateByteCode: TranslateBytecode,
    untyped_passes.InlineClosureLikes: InlineClosures,
    typed_passes.NopythonTypeInference: type_arithmetic,
}


class Pipeline(compiler.CompilerBase):
    dispatcher_factory: ClassVar[DispatcherFactory]

    def define_pipelines(self) -> list[Any]:
        self.state.dispatcher_factory = self.dispatcher_factory
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [(_REPLACED_PASSES.get(original, original), text) for original, text in passes.passes]
        passes.add_pass_after(hide_argument_variants, untyped_passes.WithLifting)
        passes.add_pass_after(specialise_function, InlineClosures)
        passes.add_pass_after(check_unbound_locals, specialise_function)
        passes.add_pass_after(check_assignments, type_arithmetic)
        passes.add_pass_after(fuse_array_expressions, typed_passes.PreLowerStripPhis)
        passes.add_pass_after(remove_error_states, untyped_passes.IRProcessing)
        passes.add_pass_after(begin_library_typing, specialise_function)
        passes.add_pass_after(redirect_library_calls, check_assignments)
        passes.finalize()
        return [passes]

    def compile_extra(self, func: Any) -> Any:
        try:
            return super().compile_extra(func)
        except NestedComprehensionError:
            self.state.func_ir, self.state.has_nested_comprehension = None, True
            return self.compile_extra(func)
        except errors.ForceLiteralArg:
            raise
        except Exception as error:
            raise locate_error(error, func) from error


Pipeline.dispatcher_factory = DispatcherFactory(Pipeline)
