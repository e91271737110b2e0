"""A faster numba compiler pipeline for kernels that consist of many small functions.

numba optimises a function and generates its machine code once by itself, and again in every caller up the
call chain. Here a callee stops at LLVM IR, and only the entry point, which Python calls, is optimised and
turned into machine code. This relies on numba's internals, so its version is pinned. Use it through the
decorators of `jit`.
"""

import gc
from collections import Counter
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher

_SIGNATURES: dict[Any, Any] = {}
# For closures, comprehensions and arithmetic on whole arrays, which these kernels do not use.
_SKIPPED_PASSES = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites)


class _CachingTypingContext:
    """A typing context that caches signatures. numba's tries every overload at each `+`, in each pass."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        """Return the attribute `name` of the wrapped context."""
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """Return the signature of `function` for the types of `arguments` and `keywords`, or None."""
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if _SIGNATURES.get(key) is None:
            _SIGNATURES[key] = self._context.resolve_function_type(function, arguments, keywords)
        return _SIGNATURES[key]


class _DirectIndexLowering(Lower):
    """Lowers array indexing to a few instructions, without wraparound for a negative index."""

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        """Emit the load of `value[index]`, and return it as an LLVM value of the numba type `resty`.

        `expr` and `signature` are its numba IR expression and typing, for the cases that numba handles.
        """
        if (address := self._emit_element_address(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        dtype = self.typeof(value.name).dtype
        return self.context.cast(
            self.builder, self.context.unpack_value(self.builder, dtype, address), dtype, resty
        )

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        """Emit the store `target_var[index_var] = value_var` of numba variables, typed by `signature`."""
        if (address := self._emit_element_address(target_var, index_var)) is None:
            return super().lower_setitem(target_var, index_var, value_var, signature)
        dtype = self.typeof(target_var.name).dtype
        return self.context.pack_value(self.builder, dtype, self._cast_var(value_var, dtype), address)

    def _emit_element_address(self, array: Any, index: Any) -> Any:
        """Emit and return an LLVM pointer to `array[index]`, where both are numba IR variables.

        Return None for a slice, a row, a negative constant, or an array that is not aligned and C-contiguous.
        """
        array_type, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        index_types = getattr(index_type, "types", [index_type])
        if not (
            isinstance(array_type, types.Array)
            and array_type.is_c_contig
            and array_type.aligned
            and array_type.ndim == len(index_types)
        ):
            return None
        if not all(
            isinstance(axis_type, types.Integer) and getattr(axis_type, "literal_value", 0) >= 0
            for axis_type in index_types
        ):
            return None
        data_model, array_value, index_value = (
            self.context.data_model_manager[array_type],
            self.loadvar(array.name),
            self.loadvar(index.name),
        )
        indices = (
            cgutils.unpack_tuple(builder, index_value)
            if isinstance(index_type, types.BaseTuple)
            else [index_value]
        )
        offset = None
        for axis, axis_type in enumerate(index_types):
            axis_index = self.context.cast(builder, indices[axis], axis_type, types.intp)
            if axis:
                length = builder.extract_value(data_model.get(builder, array_value, "shape"), axis)
                axis_index = builder.add(builder.mul(offset, length), axis_index)
            offset = axis_index
        return builder.gep(data_model.get(builder, array_value, "data"), [offset], inbounds=True)


class _FoldingBuilder(llvm_ir.IRBuilder):
    """An IR builder that skips the unpacking of tuples, which numba rebuilds at every call."""

    def extract_value(self, agg: Any, idx: Any, name: str = "") -> Any:
        """Return field `idx` of the LLVM aggregate `agg`: the inserted value itself, where that is known.

        Otherwise an instruction is emitted, and its result has the IR name `name`.
        """
        source = agg
        while isinstance(source, llvm_ir.InsertValue) and isinstance(idx, int) and len(source.indices) == 1:
            if source.indices[0] == idx:
                return source.value
            source = source.aggregate
        return super().extract_value(agg, idx, name)


class _BorrowedArgumentLowering(_DirectIndexLowering):
    """Lowers an argument that is never reassigned without a copy, because the caller keeps it alive."""

    def setup_function(self, fndesc: Any) -> None:
        """Start the LLVM function that `fndesc` describes, with a `_FoldingBuilder`."""
        super().setup_function(fndesc)
        self.builder = _FoldingBuilder(self.entry_block)

    def pre_lower(self) -> None:
        """Find the arguments that are never reassigned."""
        super().pre_lower()
        assignments = [
            assignment for block in self.blocks.values() for assignment in block.find_insts(ir.Assign)
        ]
        assignment_counts = Counter(assignment.target.name for assignment in assignments)
        self._borrowed_arguments = {
            assignment.target.name: self.fnargs[assignment.value.index]
            for assignment in assignments
            if isinstance(assignment.value, ir.Arg)
            and assignment_counts[assignment.target.name] == 1
            and self.typeof(assignment.target.name) == self.typeof(f"arg.{assignment.value.name}")
        }

    def lower_inst(self, inst: Any) -> None:
        """Emit the numba IR instruction `inst`, unless it only binds a borrowed argument."""
        if not (isinstance(inst, ir.Assign) and inst.target.name in self._borrowed_arguments):
            super().lower_inst(inst)

    def _alloca_var(self, name: str, fetype: Any) -> None:
        """Emit a stack slot of the numba type `fetype` for the variable `name`, unless it is borrowed."""
        if name not in self._borrowed_arguments:
            super()._alloca_var(name, fetype)

    def loadvar(self, name: str) -> Any:
        """Return the LLVM value of the variable `name`."""
        return self._borrowed_arguments[name] if name in self._borrowed_arguments else super().loadvar(name)

    def delvar(self, name: str) -> None:
        """Release the variable `name`, unless it is borrowed."""
        if name not in self._borrowed_arguments:
            super().delvar(name)

    def post_lower(self) -> None:
        """Delete the tuples that nothing reads, which would be most of the IR that LLVM has to parse."""
        super().post_lower()
        instructions = (item for block in self.function.blocks for item in block.instructions)
        pending = [item for item in instructions if not isinstance(item, llvm_ir.InsertValue)]
        live_ids = set(map(id, pending))
        while pending:
            instruction = pending.pop()
            for value in [
                *instruction.operands,
                *(value for value, _ in getattr(instruction, "incomings", ())),
            ]:
                if isinstance(value, llvm_ir.InsertValue) and id(value) not in live_ids:
                    live_ids.add(id(value))
                    pending.append(value)
        for block in self.function.blocks:
            block.instructions[:] = [item for item in block.instructions if id(item) in live_ids]


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "evobatch_lowering"
    lowering_class = _BorrowedArgumentLowering


class _CalleeLibrary(JITCodeLibrary):
    """A code library that stops at LLVM IR, which is all that a caller takes from its callee."""

    def _optimize_functions(self, module: Any) -> None:
        """Run on the LLVM `module` only the passes that shrink what every caller copies."""
        module.data_layout = self._codegen._data_layout
        builder = llvm.create_pass_builder(
            self._codegen._tm, llvm.create_pipeline_tuning_options(speed_level=1)
        )
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, builder)

    def _optimize_final_module(self) -> None:
        """Do nothing, because the entry point is optimised with its callees."""

    def _finalize_final_module(self) -> None:
        """Mark the library as complete without generating machine code."""
        self._finalized = True


class _EntryPointLibrary(_CalleeLibrary):
    """A code library that optimises an entry point with its callees, and generates machine code."""

    _finalize_final_module = JITCodeLibrary._finalize_final_module
    is_vectorised = False

    def _optimize_final_module(self) -> None:
        """Optimise the linked module in place, with loop vectorisation only if `is_vectorised`."""
        # LLVM drops the arguments that a private function does not use, which are most of a tuple's.
        # `internal` would not do: it leaves a symbol, which another kernel could call with all of them.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_ZN8evobatch"):
                function.linkage = llvm.Linkage.private
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = False
        tuning.loop_vectorization = tuning.loop_interleaving = self.is_vectorised
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _PipelineCompiler(Compiler):
    """numba's compiler, with the cached typing and the lowering of this module."""

    def define_pipelines(self) -> Any:
        """Return a list of one pass manager: numba's own without `_SKIPPED_PASSES`."""
        self.state.typingctx = _CachingTypingContext(self.state.typingctx)
        [pipeline] = super().define_pipelines()
        pipeline.passes = [
            (_LoweringPass if compiler_pass is typed_passes.NativeLowering else compiler_pass, description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass not in _SKIPPED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class EntryPointCompiler(_PipelineCompiler):
    """The `pipeline_class` of a kernel that Python calls."""

    def compile_extra(self, func: Any) -> Any:
        """Compile the Python function `func` to machine code, and return numba's `CompileResult`."""
        self.state.library = _EntryPointLibrary(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.is_vectorised = bool(self.state.flags.fastmath)
        self.state.library.enable_object_caching()
        was_gc_enabled = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and little garbage
        try:
            return super().compile_extra(func)
        finally:
            if was_gc_enabled:
                gc.enable()


class _CalleeCompiler(_PipelineCompiler):
    """The `pipeline_class` of a kernel that another kernel calls."""

    def compile_extra(self, func: Any) -> Any:
        """Compile the Python function `func` to LLVM IR, and return numba's `CompileResult`."""
        state = self.state
        state.library = _CalleeLibrary(state.targetctx.codegen(), func.__qualname__)
        state.flags.no_compile = True
        result = super().compile_extra(func)
        if not state.flags.forceinline:
            state.library.get_function(result.fndesc.mangled_name).add_function_attribute("noinline")
        entry_point = partial(func)  # numba keys each signature's code by a distinct object
        state.targetctx.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class CalleeDispatcher(CPUDispatcher):
    """The dispatcher by which kernels call `function`, compiled with `options`. Python cannot call it."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        options = options | {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_CalleeCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Return numba's call template for the argument types `args` and `kws`, with literals widened.

        One compiled copy then serves every constant argument. LLVM still specialises what it inlines.
        """
        return super().get_call_template([types.unliteral(argument_type) for argument_type in args], kws)

    def add_overload(self, cres: Any) -> None:
        """Register the `CompileResult` `cres` under its signature, with no entry point for Python."""
        self.overloads[tuple(cres.signature.args)] = cres
