"""The numba type of a user's module that is passed to a function."""

from types import ModuleType

from numba import types
from numba.extending import models, register_model

from neurosim.core.compiler.cache_key import DependencyWalker, compute_key


class _VersionedModule(types.Module):
    """The callee treats the module's attributes as constants, so its signature must identify their values."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        names = tuple(sorted(name for name in vars(module) if not name.startswith("__")))
        key = compute_key(DependencyWalker().describe_completely(module, names))
        self.name = f"Module({module.__name__}_{key})"

    @property
    def key(self) -> tuple[ModuleType, str]:
        return self.pymod, self.name


register_model(_VersionedModule)(models.OpaqueModel)


class ModuleArgument:
    """The constant that represents `module`."""

    def __init__(self, module: ModuleType) -> None:
        self._numba_type_ = _VersionedModule(module)
