"""A WebAssembly module, and its instances. An instance reaches only what `Host` gives it."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, cast

import wasmtime
from wasmtime import TrapCode

from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.compiled.interface import RUN, SHARED, SHARED_BYTES, TRAP

MEMORY_BYTES = 16 * 2**20
_TABLE_ENTRIES = 100_000
_FUEL_TO_START = 10**8
_FRAMES_SHOWN = 8
_LONGEST_TEXT_BYTES = 1024
_WASI = "wasi_snapshot_preview1"
_WASI_SUCCESS, _WASI_BAD_FILE = 0, 8

# For each import: how many 32-bit arguments it takes, and the result that it gives, if any.
_HOST_CALLS = {
    ("fleetdrill", "flash_read"): (3, None),
    ("fleetdrill", "flash_program"): (3, None),
    ("fleetdrill", "flash_erase"): (1, None),
    ("fleetdrill", "set_will"): (3, None),
    ("fleetdrill", "attach"): (0, None),
    ("fleetdrill", "disconnect"): (0, None),
    ("fleetdrill", "subscribe"): (1, None),
    ("fleetdrill", "publish"): (4, None),
    ("fleetdrill", "request_time"): (0, None),
    (_WASI, "fd_write"): (4, _WASI_SUCCESS),
    (_WASI, "proc_exit"): (1, None),
}
# The C library links these in with printf. Each is told that there is no such file.
_REFUSED_CALLS = {(_WASI, name) for name in ("fd_close", "fd_seek", "fd_fdstat_get")}

WATCHDOG = "the watchdog fired"
_TRAPS = {
    TrapCode.OUT_OF_FUEL: WATCHDOG,
    TrapCode.UNREACHABLE: "a NULL pointer, an index out of bounds, a failed assert or abort()",
    TrapCode.MEMORY_OUT_OF_BOUNDS: "a pointer out of range, or a stack overflow",
    TrapCode.STACK_OVERFLOW: "a stack overflow",
    TrapCode.INTEGER_DIVISION_BY_ZERO: "a division by zero",
    TrapCode.INTEGER_OVERFLOW: "a division that overflows",
    TrapCode.TABLE_OUT_OF_BOUNDS: "a call through a bad function pointer",
    TrapCode.INDIRECT_CALL_TO_NULL: "a call through a NULL function pointer",
    TrapCode.BAD_SIGNATURE: "a call through a function pointer of the wrong type",
}


class Halted(Exception):
    """An instance cannot go on. The text says why, and where."""


@cache
def _engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    config.consume_fuel = True
    config.parallel_compilation = False
    # The same results on every processor.
    config.cranelift_nan_canonicalization = True
    config.wasm_relaxed_simd = False
    config.wasm_threads = False
    config.gc_support = False
    # By default each instance reserves gigabytes. Memory that never moves can be viewed in place.
    config.memory_reservation = MEMORY_BYTES
    config.memory_reservation_for_growth = 0
    config.memory_guard_size = 2**16
    config.memory_may_move = False
    config.memory_init_cow = False
    return wasmtime.Engine(config)


def _host_call(name: str, result: int | None) -> Callable[..., int | None]:
    def call(*arguments: int) -> int | None:
        # A module's start function runs before it has a host.
        if not Instance.host:
            raise Halted(f"it calls {name} before it has booted")
        Instance.host(name, [argument & 0xFFFFFFFF for argument in arguments])
        return result

    return call


@lru_cache(8)
def load_program(binary: bytes) -> wasmtime.InstancePre:
    """Compile a module, once, and check that it fits the board."""
    if not binary.startswith(b"\0asm"):
        raise BadInput("it is not a WebAssembly module; make one with fleetdrill build")
    try:
        module = wasmtime.Module(_engine(), binary)
        _check_exports(module)
        program = _linker(module).instantiate_pre(module)
        Instance(program).close()
    except (wasmtime.WasmtimeError, wasmtime.Trap, Halted) as error:
        raise BadInput(f"the module cannot be loaded: {' '.join(str(error).split())}") from None
    return program


def _check_exports(module: wasmtime.Module) -> None:
    exports = {each.name: each.type for each in module.exports}
    for name, results in ((RUN, []), (SHARED, ["i32"]), (TRAP, []), ("_initialize", [])):
        kind = exports.get(name)
        if not isinstance(kind, wasmtime.FuncType):
            raise BadInput(f"it lacks the function {name}; link it with fleetdrill build")
        if kind.params or list(map(str, kind.results)) != results:
            raise BadInput(f"its function {name} has the wrong type")
    memory = exports.get("memory")
    if not isinstance(memory, wasmtime.MemoryType):
        raise BadInput("it exports no memory")
    if memory.limits.min * 2**16 > MEMORY_BYTES:
        raise BadInput(f"it needs more than the board's {MEMORY_BYTES >> 20} MiB of memory")


def _linker(module: wasmtime.Module) -> wasmtime.Linker:
    linker, i32, unknown = wasmtime.Linker(_engine()), wasmtime.ValType.i32(), []
    linker.allow_shadowing = True
    for wanted in module.imports:
        key, kind = (wanted.module, wanted.name or ""), wanted.type
        if key in _HOST_CALLS:
            arguments, result = _HOST_CALLS[key]
            kind = wasmtime.FuncType([i32] * arguments, [] if result is None else [i32])
            linker.define_func(*key, kind, _host_call(key[1], result))
        elif key in _REFUSED_CALLS and isinstance(kind, wasmtime.FuncType):
            linker.define_func(*key, wasmtime.FuncType(kind.params, [i32]), _refuse)
        else:
            unknown.append(".".join(key))
    if unknown:
        raise BadInput(
            f"it imports {', '.join(unknown)}, which the board does not have. A firmware has no "
            "files, sockets, environment or real time: only fleetdrill.h and printf"
        )
    return linker


def _refuse(*_: int) -> int:
    return _WASI_BAD_FILE


def _place(frames: Sequence[wasmtime.Frame]) -> str:
    names = [frame.func_name or f"function {frame.func_index}" for frame in frames]
    own = [name for name in names if not name.startswith("board_")]
    shown = own if len(own) <= _FRAMES_SHOWN else [*own[: _FRAMES_SHOWN - 2], "...", own[-1]]
    return f", in {' < '.join(shown)}" if own else ""


class Instance:
    """One boot's memory and globals."""

    __slots__ = ("_exports", "_memory", "_run", "_store", "_view", "shared")

    # Who answers the imports of the instance that is running.
    host: ClassVar[Callable[[str, list[int]], None] | None] = None

    def __init__(self, program: wasmtime.InstancePre) -> None:
        self._store = store = wasmtime.Store(_engine())
        store.set_limits(MEMORY_BYTES, _TABLE_ENTRIES, instances=1, tables=1, memories=1)
        store.set_fuel(_FUEL_TO_START)
        self._exports = cast(Any, program.instantiate(store).exports(store))
        self._memory, self._run = self._exports["memory"], self._exports[RUN]
        self._view = memoryview(b"")
        self.shared = self.bytes_at(self._exports[SHARED](store) & 0xFFFFFFFF, SHARED_BYTES)

    def close(self) -> None:
        self.shared.release()
        self._view.release()
        self._store.close()

    def run(
        self, host: Callable[[str, list[int]], None], fuel: int, name: str | None = None
    ) -> None:
        self._store.set_fuel(fuel)
        Instance.host = host
        try:
            (self._exports[name] if name else self._run)(self._store)
        except wasmtime.Trap as trap:
            code = trap.trap_code
            why = _TRAPS.get(code, code.name.lower().replace("_", " ")) if code else "a trap"
            raise Halted(why + _place(trap.frames)) from None
        finally:
            Instance.host = None

    def place(self) -> str:
        """From inside an import: the functions that led to it."""
        try:
            self._exports[TRAP](self._store)
        except wasmtime.Trap as trap:
            return _place(trap.frames)
        return ""

    def bytes_at(self, pointer: int, size: int) -> memoryview:
        if pointer + size > len(self._view):
            self._view = memoryview(self._memory.get_buffer_ptr(self._store)).cast("B")
        if pointer + size > len(self._view) or (size and not pointer):
            raise Halted(f"a pointer out of range ({size:,} bytes at {pointer:#x}){self.place()}")
        return self._view[pointer : pointer + size]

    def text_at(self, pointer: int) -> bytes | None:
        """A C string; None if it is too long."""
        self.bytes_at(pointer, 1)
        text, ends, _ = bytes(self._view[pointer : pointer + _LONGEST_TEXT_BYTES]).partition(b"\0")
        return text if ends else None
