"""Decides which results in a store are still valid for a job, and stores new ones."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping

from neurosim.lab.sweeps.dependency_hooks import add_dependencies
from neurosim.lab.sweeps.fingerprint import compute_digest, compute_fingerprint, get_library_versions
from neurosim.lab.sweeps.points import Job, Result, TrackingOptions
from neurosim.lab.sweeps.store import Store


def _select_data_files(strings: Iterable[str]) -> list[str]:
    """Select the paths of existing files. Source files are omitted, since the fingerprint covers their code."""
    return sorted(text for text in strings if not text.endswith(".py") and os.path.isfile(text))  # noqa: PTH113


class ResultCache:
    """The results of one job in a store. The job's points must be recorded with the options `tracking`."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store = store
        self._point_keys = list(map(job.grid.compute_key, range(job.grid.size)))
        function_fingerprint = compute_fingerprint(job.function)
        self._code_digest = compute_digest((function_fingerprint.digest, get_library_versions(), job.thread_count))
        fingerprints_by_axis = {
            name: [None if type(value) in (int, float) else compute_fingerprint(value) for value in values]
            for name, values in job.grid.axes.items()
        }
        fingerprints = [
            function_fingerprint,
            *(item for axis in fingerprints_by_axis.values() for item in axis if item),
        ]
        self._opaque_types = sorted({name for fingerprint in fingerprints for name in fingerprint.opaque_types})
        self.tracking = TrackingOptions([], {}, any(fingerprint.has_dynamic_imports for fingerprint in fingerprints))
        if any(fingerprint.has_native_access for fingerprint in fingerprints):
            self.tracking.shared_files = _select_data_files(function_fingerprint.strings)
            self.tracking.files_by_value = {
                name: [_select_data_files(fingerprint.strings) if fingerprint else [] for fingerprint in axis]
                for name, axis in fingerprints_by_axis.items()
            }

    def read_valid_results(self, read_states: Callable[[list[str]], Mapping[str, str]]) -> dict[int, Result]:
        """Return by index the results whose recorded dependencies equal the current states from `read_states`."""
        if self._opaque_types:
            warnings.warn(
                f"stored points are not reused, since the function or the grid holds a {self._opaque_types[0]}, whose "
                "changes can't be detected. Create that object inside the function.",
                RuntimeWarning,
                stacklevel=3,
            )
            return {}
        index_by_key = {key: index for index, key in enumerate(self._point_keys)}
        stored_results = self._store.read_results(self._code_digest, index_by_key)
        dependency_keys = sorted({key for result in stored_results.values() for key in result.dependencies or ()})
        current_states = read_states(dependency_keys) if dependency_keys else {}
        valid_results = {}
        for key, result in stored_results.items():
            if result.dependencies is not None and result.dependencies.items() <= current_states.items():
                valid_results[index_by_key[key]] = result
                add_dependencies(result.dependencies)  # This sweep may run inside a point of another sweep.
        return valid_results

    def write_results(self, results: Mapping[int, Result]) -> None:
        results_by_key = {self._point_keys[index]: result for index, result in results.items()}
        self._store.write_results(self._code_digest, results_by_key)
