"""Runs an answer on its cases, and makes an observation of each call."""

import collections
import functools
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from stridewise.checking.define.cases import Case, Input, gradient_weights, instances_in
from stridewise.checking.observe.device_placement import PlacementRecorder
from stridewise.checking.observe.environment import Capture, is_alive, usual_settings
from stridewise.checking.observe.metering import LineWatcher, TooManyLines, peak_of, source_line
from stridewise.checking.observe.observation import (
    MOST_VALUES,
    Line,
    Observation,
    OpaqueResult,
    ResultReader,
    SeenCall,
    SeenError,
    SeenNarrowing,
    flat_values,
    needs_most_of_float32,
    true_layout,
)
from stridewise.recording import internals
from stridewise.recording.allocator import require_profiler
from stridewise.recording.call_sites import is_users_file
from stridewise.recording.calls import COPYING, Call, Modes, recording_modes, require_recorder
from stridewise.recording.internals import TensorBase, ignoring_subclasses, is_about_devices
from stridewise.recording.tensors import (
    first_tensor,
    has_addresses,
    layout_of,
    storage_of,
    tensors_in,
)

_MOST_REPEATS = 200
# In-place operators, such as `&=`, that torch reports under these names. It reports the others as
# methods whose names end in one underscore, such as `add_`.
_IN_PLACE_OPERATORS = ("__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__", "__ipow__")
_ADDRESSING = ("data_ptr", "const_data_ptr", "untyped_storage", "storage")
_NOT_ON_MPS = ("float64", "complex128", "float8", "float4")
# The runs that `prepare` has built, by the identity of their case and by their device.
_prepared: dict[tuple[int, str], "_Run"] = {}
_NOTHING = nullcontext()
_device = functools.cache(torch.device)


def observe(answer: object, cases: Sequence[Case], device: str = "cpu") -> list[Observation]:
    """Return one observation for each case.

    For a prediction, `answer` may be the value itself in place of a function.
    """
    require_torch_support(cases)
    capture = Capture()
    source_line.cache_clear()
    observations: list[Observation] = []
    with capture.capturing(), usual_settings(device), recording_modes() as modes:
        for case in cases:
            run = None
            try:
                run = _prepared.pop((id(case), device), None) or _Run(case, device)
                seen = run.observe(answer, capture, modes)
                if not run.is_on_cpu and _needs_the_cpu(seen, run.error, run.device):
                    run = _Run(case, "cpu")
                    seen = run.observe(answer, capture, modes)
                if case.probe and run.watcher and run.watcher.looped_in_another_file:
                    # The loop may be in a library that we mistook for the learner's code. Such a
                    # library may prepare something once for each new shape, and a second run does
                    # not repeat that work.
                    seen = _Run(case, str(run.device)).observe(answer, capture, modes)
                observations.append(seen)
            except Exception as raised:
                # After an error inside a CUDA kernel, every later call fails, ours too.
                if is_alive(device):
                    raise
                error = (run and run.error) or _describe(raised)
                lost = Observation(error=error._replace(stopped_device=True))
                return observations + [lost] * (len(cases) - len(observations))
    return observations


def require_torch_support(cases: Sequence[Case]) -> None:
    """Raise `UnsupportedTorch` if this version of torch cannot observe these cases.

    This must happen before the answer runs, or the error would count as the answer's own.
    """
    require_recorder()
    internals.DEFAULT_DEVICE.load()
    if any(case.peak for case in cases):
        internals.HIDING.load()
        require_profiler()


def prepare(cases: Sequence[Case]) -> None:
    """Build the inputs for the next check on the CPU in advance.

    The fork server calls this once, and each kernel that it forks inherits its own copy of them.
    """
    _prepared.update(((id(case), "cpu"), _Run(case, "cpu")) for case in cases)


def _needs_the_cpu(seen: Observation, error: SeenError | None, device: torch.device) -> bool:
    """Whether to repeat a case on the CPU, because a limit of the GPU may have made it fail.

    CUDA cannot multiply integer matrices. MPS has no `take`, no `put_`, no float64 and no real
    addresses. An answer that fails on the CPU too then gets the same message on every device.
    """
    if error:
        return not error.is_about_devices and is_alive(str(device))
    return not (has_addresses(device) or seen.called.isdisjoint(_ADDRESSING))


class _StepRecorder(PlacementRecorder):
    """A recorder that also keeps what is needed to explain why a call copied or raised."""

    _made_new_values: Call | None = None
    # If this is not None, it collects the calls that give float32 values, by their name, file and
    # line. Each maps to whether those values look rounded.
    narrowings: dict[tuple[str, str, int], bool] | None = None
    # The last RuntimeError of a torch call, and the tensor that the call was to write into, if any.
    refusal: tuple[BaseException, torch.Tensor | None] | None = None

    def run_call(
        self, call: Call, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        try:
            result = PlacementRecorder.run_call(self, call, function, args, kwargs)
        except RuntimeError as error:
            self.refusal = error, _written_by(call, args, kwargs)
            raise
        if call.allocated and self._made_new_values is not call and (made := layout_of(result)):
            call.regrouped = layout_of(args), made.shape
        return result

    def run_operation(
        self, call: Call, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        before = call.allocated, call.scalar_bytes
        result = super().run_operation(call, operation, args, kwargs)
        if call.allocated > before[0]:
            # Two allocations are not counted. A meta tensor has no memory. The tensor that torch
            # makes from a list of indices is not part of the copy.
            is_index = call.name == "indexing" and call.operations[-1] == "lift_fresh"
            if is_index or any(tensor.is_meta for tensor in tensors_in(result)):
                call.allocated, call.scalar_bytes = before
            elif call.operations[-1] not in COPYING:
                self._made_new_values = call
        if self.narrowings is not None and getattr(result, "dtype", None) is torch.float32:
            site = call.name, call.file, call.line
            self.narrowings[site] = self.narrowings.get(site) or _looks_rounded(call, result)
        return result

    def steps(self) -> list[SeenCall]:
        """Return the recorded calls.

        Repeats of a call on one line become one step, with their sum.
        """
        steps: dict[tuple[Any, ...], SeenCall] = {}
        for call in self.calls:
            if not call.operations:
                continue
            allocated = call.allocated - call.scalar_bytes
            key = call.name, call.line, *call.operations
            if key in steps:
                steps[key] = steps[key]._replace(allocated=steps[key].allocated + allocated)
                continue
            line = source_line(call.file, call.line)
            operations = call.operations
            if len(operations) > 1:
                operations = list(dict.fromkeys(operations))
            source, shape = call.regrouped or (None, None)
            steps[key] = SeenCall(call.name, line, operations, allocated, source, source and shape)
        return list(steps.values())


def _looks_rounded(call: Call, tensor: torch.Tensor) -> bool:
    """Whether an operation's float32 result has a value that seems to have been rounded."""
    is_plain = type(tensor) is torch.Tensor and layout_of(tensor) and not tensor.is_meta
    if not is_plain or "empty" in call.operations[-1]:
        return False
    # A larger value is more likely a constant for masking, such as -1e9.
    values = flat_values(tensor) if tensor.numel() <= MOST_VALUES else ()
    return any(abs(value) < 2**24 and needs_most_of_float32(value) for value in values)


def _written_by(call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Tensor | None:
    """Return the tensor that a call writes into, or None if it does not work in place."""
    name = call.name
    in_place = name.endswith("_") and (not name.endswith("__") or name in _IN_PLACE_OPERATORS)
    if in_place or name == "assignment" or kwargs.get("inplace"):
        return first_tensor(args)
    return first_tensor(kwargs.get("out"))


class _Run:
    """One call of the answer, on tensors that are built for this call only."""

    def __init__(self, case: Case, device: str) -> None:
        self.case = case
        # Peak memory is always measured on the CPU, so that it is the same on every machine.
        if case.peak or (_device(device).type == "mps" and not _fits_mps(case)):
            device = "cpu"
        self.device = _device(device)
        self.is_on_cpu = device == "cpu"
        self.templates = [buffer.template for buffer in case.buffers]
        copy = TensorBase.clone if self.is_on_cpu else lambda each: TensorBase.to(each, self.device)
        self.bases: list[torch.Tensor] = list(map(copy, self.templates))
        self.storages: list[Any] = list(map(TensorBase.untyped_storage, self.bases))
        self.tensors: list[torch.Tensor] = []
        self.args = case.arguments(self._build, self.device)
        self.has_device = bool(self.bases) or case.names_device
        simulate = self.has_device and self.is_on_cpu and not case.probe
        self.recorder = _StepRecorder(
            simulate=simulate, on_gpu=not self.is_on_cpu, told_device=case.names_device
        )
        self.recorder.wants_view_operations = case.operations
        if case.is_wide and not case.probe:
            self.recorder.narrowings = {}
        self.watcher = None
        if case.probe or case.pure:
            self.watcher, self.recorder.ignored = LineWatcher(case), ()
        self.error: SeenError | None = None

    def _build(self, spec: Input) -> torch.Tensor:
        base = spec.slots_of(self.bases[self.case.buffer_numbers[len(self.tensors)]])
        # Detaching clears `_base`. It is often None in real code, so an answer must not rely on it.
        tensor: torch.Tensor = TensorBase.detach(TensorBase.as_strided(base, *spec.layout))
        if spec.is_borrowed:
            tensor = torch.utils.dlpack.from_dlpack(tensor)
        if len(self.tensors) in self.case.tracked:
            tensor.requires_grad_()
        self.tensors.append(tensor)
        return tensor

    def observe(self, answer: object, capture: Capture, modes: Modes) -> Observation:
        if self.case.peak:
            peak = peak_of(answer, self.case, self.args)
            capture.take()
            return Observation(peak=peak)
        result, self.error = self._call(answer, modes)
        if self.watcher and self.case.probe:
            capture.take()
            return Observation(repeats=self._repeats(self.watcher))
        gradients: list[list[float] | None] = []
        if self.case.gradients and self.error is None:
            try:
                gradients = self._gradients(result)
            except Exception as raised:
                self.error = _describe(raised)._replace(in_backward=True)
        off_device = None
        if self.recorder.violation:
            call, reason = self.recorder.violation
            off_device = source_line(call.file, call.line), reason
        with ignoring_subclasses():
            plain_result = self._read(result)
            written, reshaped = self._changes()
            return Observation(
                result=plain_result,
                error=self.error,
                steps=self.recorder.steps(),
                written=written,
                reshaped=reshaped,
                off_device=off_device,
                impure=self._impure(self.watcher) if self.watcher else None,
                gradients=gradients,
                output=capture.take(),
                edited=self._edited() if self.case.mutable_arguments else (),
                with_grad=self._with_grad(),
                toggled=self._toggled(),
                handed_back=self._handed_back(result) if self.case.mutable_arguments else (),
                called=frozenset([call.name for call in self.recorder.calls]),
                narrowings=self._narrowings() if self.recorder.narrowings else (),
            )

    def _call(self, answer: Any, modes: Modes) -> tuple[Any, SeenError | None]:
        """Call the answer under the recorder, and return its result and its error."""
        if not callable(answer):
            if not self.case.args:
                return answer, None
            remedy = "check needs the function itself, without calling it"
            return None, SeenError(
                ["TypeError"], f"{remedy}; it got {type(answer).__name__}", Line()
            )
        try:
            with internals.uncompiled() or _NOTHING:
                modes.start(self.recorder)
                try:
                    with self.watcher.watching() if self.watcher else _NOTHING:
                        return answer(*self.args), None
                finally:
                    modes.stop()
        except KeyboardInterrupt:
            raise
        except TooManyLines:
            return None, None
        except BaseException as raised:
            return None, _describe(raised)._replace(refused_write=self._refused_write(raised))

    def _refused_write(self, raised: BaseException) -> int | None:
        """If `raised` is torch refusing a write into an argument, return that buffer's number."""
        refusal, target = self.recorder.refusal or (None, None)
        if refusal is not raised or target is None:
            return None
        storage = storage_of(target)
        return next((n for n, base in enumerate(self.storages) if base is storage), None)

    def _read(self, result: object) -> Any:
        try:
            return ResultReader(self.bases, self.storages, self._misplaced).read(result)
        except Exception:
            return OpaqueResult(f"an object of type {type(result).__name__} that cannot be read")

    def _misplaced(self, tensor: torch.Tensor) -> str:
        on_cpu = self.is_on_cpu or not self.has_device
        is_there = tensor.is_cpu if on_cpu else tensor.device.type == self.device.type
        return "" if is_there and not self.recorder.is_stray(tensor) else tensor.device.type

    def _changes(self) -> tuple[list[tuple[int, list[Any]]], list[int]]:
        """Return the values for `Observation.written` and `Observation.reshaped`."""
        written, reshaped = [], []
        storages = self.storages.copy()
        for number, template in enumerate(self.templates):
            base = self.bases[number]
            if storages[number].nbytes() < template.nbytes:
                storages[number] = None
            elif not _same_bits(base if self.is_on_cpu else TensorBase.cpu(base), template):
                written.append((number, flat_values(base)))
        for number, tensor in enumerate(self.tensors):
            if self.case.inputs[number].is_borrowed:
                continue  # Its storage and its offset were never those of the buffer.
            has_same_storage = (
                TensorBase.untyped_storage(tensor) is storages[self.case.buffer_numbers[number]]
            )
            if not has_same_storage or true_layout(tensor) != self.case.inputs[number].layout:
                reshaped.append(number)
        return written, reshaped

    def _with_grad(self) -> list[int]:
        tensors, tracked = enumerate(self.tensors), self.case.tracked
        return [n for n, t in tensors if n not in tracked and t.is_leaf and t.grad is not None]

    def _toggled(self) -> list[int]:
        tracked = self.case.tracked
        return [n for n, t in enumerate(self.tensors) if t.requires_grad != (n in tracked)]

    def _edited(self) -> list[int]:
        tensors = iter(self.tensors)
        given = self.case.arguments(lambda _: next(tensors), self.device)
        return [n for n in self.case.mutable_arguments if not _unchanged(given[n], self.args[n])]

    def _handed_back(self, result: object) -> list[int]:
        parts = {id(result), *map(id, result if isinstance(result, tuple | list) else ())}
        return [
            number
            for number in self.case.mutable_arguments
            if any(id(given) in parts for given in instances_in(self.args[number], list))
        ]

    def _narrowings(self) -> list[SeenNarrowing]:
        return [
            SeenNarrowing(name, source_line(file, line), looks_rounded)
            for (name, file, line), looks_rounded in (self.recorder.narrowings or {}).items()
        ]

    def _impure(self, watcher: LineWatcher) -> Line | None:
        calls = [c for c in self.recorder.calls if not (self.case.literal and c.name == "tensor")]
        return source_line(calls[0].file, calls[0].line) if calls else watcher.impure

    def _repeats(self, watcher: LineWatcher) -> list[tuple[Line, int]]:
        # Torch calls are counted too, because `sum(x)` loops over rows without running a line
        # twice.
        calls = collections.Counter([(c.file, c.line, c.instruction) for c in self.recorder.calls])
        counts: dict[tuple[str, int], int] = {}
        for (file, line, _), count in (*watcher.counts.items(), *calls.items()):
            counts[file, line] = max(counts.get((file, line), 0), count)
        most = sorted(counts.items(), key=lambda entry: -entry[1])[:_MOST_REPEATS]
        return [(source_line(*place), count) for place, count in most]

    def _gradients(self, result: object) -> list[list[float] | None]:
        """Run the backward pass, and return the gradient of each input that requires one."""
        leaves = [self.tensors[number] for number in self.case.tracked]
        outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
        if not outputs:
            return [None] * len(leaves)
        weights = [t.new_tensor(gradient_weights(t.numel())).view(t.shape) for t in outputs]
        for leaf in leaves:
            leaf.grad = None
        # `autograd.grad` is not used, because it does not work with a reentrant checkpoint.
        torch.autograd.backward(outputs, weights)
        return [None if leaf.grad is None else flat_values(leaf.grad.to_dense()) for leaf in leaves]


def _fits_mps(case: Case) -> bool:
    dtypes = {name for spec in case.inputs for name in (spec.dtype, spec.buffer.dtype)}
    borrows = any(spec.is_borrowed for spec in case.inputs)
    return not borrows and not any(name.startswith(_NOT_ON_MPS) for name in dtypes)


def _unchanged(before: Any, after: Any) -> bool:
    """Whether a list, a dict or another Python argument still has its original value.

    Tensors inside it are compared by identity, because their contents are compared elsewhere.
    """
    if before is after:
        return True
    if isinstance(before, torch.Tensor) or not isinstance(after, type(before)):
        return False
    if isinstance(before, dict):
        return before.keys() == after.keys() and all(_unchanged(before[k], after[k]) for k in after)
    if isinstance(before, tuple | list):
        return len(before) == len(after) and all(map(_unchanged, before, after))
    return bool(before == after)


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    # Comparing the bytes is needed for NaN, which is not equal to itself.
    same: bool = TensorBase.equal(a, b) or TensorBase.equal(
        TensorBase.view(a, torch.uint8), TensorBase.view(b, torch.uint8)
    )
    return same


def _describe(error: BaseException) -> SeenError:
    """Convert an exception to plain data, with the innermost line of the learner's code."""
    places = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if is_users_file(frame.f_code.co_filename)
    ]
    try:
        message = str(error)[:400]
    except Exception:
        message = "(its message cannot be printed)"
    line = source_line(*places[-1]) if places else Line()
    return SeenError(
        [kind.__name__ for kind in type(error).__mro__],
        message,
        line,
        # Torch raises NotImplementedError too. But its errors always have a message, and the
        # learner's line is then a call and not a `raise` statement.
        is_stub=type(error) is NotImplementedError
        and (not message or line.text.startswith("raise")),
        is_about_devices=is_about_devices(message),
        missing_name=str(error.name or "") if isinstance(error, NameError) else "",
    )
