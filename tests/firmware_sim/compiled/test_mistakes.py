"""Firmware that misbehaves, and files that are no firmware."""

import pytest
from compiled import Played, built, source_of
from drilling import fault

from fleetdrill.errors import BadInput
from fleetdrill.firmware_sim.compiled.compiler import compile_firmware

# It makes the mistake that its setting names, at its 100th sample.
CARELESS = r"""
static int samples, table[4];
static volatile int zero;
static int *volatile nowhere;
static int is(const char *mistake) { return !strcmp(fd_setting("mistake"), mistake); }
int recurse(int depth) {
    volatile char room[500] = {depth};
    return recurse(depth + 1) + room[0];
}
void go_wrong(void) {
    uint8_t byte = 0x0f;
    printf("last words");
    if (is("divide")) zero = 7 / zero;
    if (is("null")) *nowhere = 1;
    if (is("index")) table[zero + 4] = 1;
    if (is("wild")) *(volatile int *)0x7ffffff0 = 1;
    if (is("assert")) assert(zero);
    if (is("recurse")) recurse(0);
    if (is("exit")) exit(3);
    if (is("pointer")) fd_flash_program(0, (void *)0x7ffffff0, 16);
    while (is("loop")) {}
    while (is("poll")) fd_flash_erase(0);
    if (is("address")) printf("%d\n", fd_flash_read(fd_flash_size() - 1, table, 2));
    if (is("memory")) printf("%d\n", (nowhere = malloc(20 << 20)) == NULL);
    if (is("topic")) printf("%d %d\n", fd_publish("a/#", "", 0, 1), fd_subscribe("a/#/b"));
    if (is("rewrite")) {
        fd_flash_program(5000, &byte, 1);
        byte = 0x3c;
        fd_flash_program(5000, &byte, 1);
        fd_flash_read(5000, &byte, 1);
        printf("%#x\n", byte);
    }
    if (is("flood")) {
        static char payload[1000];
        int sent = 0;
        while (fd_publish("flood", payload, sizeof payload, 1) >= 0) sent++;
        printf("%d\n", sent);
    }
}
void fw_boot(void) { fd_connect(); if (is("boot")) abort(); }
void fw_sample(const float *values, uint32_t channels) { if (++samples == 100) go_wrong(); }
"""


def careless(mistake, *faults, makes_runs=True, folder=None, lasts="30m"):
    source = source_of(
        built(CARELESS), *faults, fleet__devices=1, firmware__settings={"mistake": mistake},
        at_least=lasts, sla__history_within="1m",
    )  # fmt: skip
    return Played(source, makes_runs=makes_runs, folder=folder)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("divide", "a division by zero"),
        ("null", "a NULL pointer"),
        ("index", "an index out of bounds"),
        ("wild", "a pointer out of range"),
        ("assert", "__assert_fail"),
        ("recurse", "stack overflow, in recurse < recurse"),
        ("exit", "exit(3)"),
        ("pointer", "16 bytes at 0x7ffffff0), in fd_flash_program < go_wrong"),
        ("loop", "the watchdog fired"),
        ("poll", "the watchdog fired, in fd_flash_erase < go_wrong"),
    ],
)
def test_a_crash_reboots_the_device_and_fails_its_own_clause(mistake, said):
    played = careless(mistake)
    clause = played.clauses["no_crash"]
    assert (clause.verdict, clause.measured, clause.worst_device) == ("fail", 1, "dev-000001")
    assert said in clause.detail
    assert clause.detail.endswith(("fw_sample", "recurse"))
    assert clause.detail.startswith(("first at 0:24:", "first at 0:25:"))
    assert played.printed()[0].startswith("last words")
    assert len(played.world.devices[0].boots) == 2


def test_a_crash_in_the_dark_reboots_at_its_own_moment():
    asleep, awake = (
        careless("divide", fault("outage", "1m", "2h"), makes_runs=runs).world.devices[0]
        for runs in (True, False)
    )
    assert len(asleep.crashes) == 4
    assert [boot.sampler.first_s for boot in asleep.boots] == pytest.approx(
        [boot.sampler.first_s for boot in awake.boots]
    )


def test_a_crash_at_every_boot_does_not_stop_the_drill():
    assert 8 < careless("boot").clauses["no_crash"].measured < 15


@pytest.mark.parametrize(
    ("mistake", "printed", "noted"),
    [
        ("rewrite", "0xc", "0x3c over 0x0f at 0x1388, in fd_flash_program < go_wrong < fw_sample"),
        ("address", "-1", "0xfffff (size 2) is out of range of 0x100000 bytes of flash, in fd_"),
        ("topic", "-1 -1", "bad topic 'a/#'"),
        ("flood", "60", "full send buffer"),
        ("memory", "1", ""),
    ],
)
def test_a_mistake_is_reported_and_the_drill_goes_on(mistake, printed, noted):
    played = careless(mistake)
    assert played.printed()[-1].removeprefix("last words") == printed
    assert noted in played.notes
    assert played.clauses["no_crash"].verdict == "pass"


def test_a_failure_keeps_the_output_and_the_flash(tmp_path):
    played = careless("rewrite", folder=tmp_path)
    kept = tmp_path / "devices" / "drill" / "dev-000001"
    assert "devices/drill/dev-000001" in played.notes
    image = (kept / "flash.bin").read_bytes()
    assert (len(image), image[4999:5002]) == (2**20, b"\xff\x0c\xff")
    clock, utc, text = (kept / "console.log").read_text().splitlines()[1].split(maxsplit=2)
    assert (clock[:5], utc[:15], text) == ("0:24:", "2026-09-24T08:1", "last words")


def test_only_compiled_firmware_has_the_clause():
    groups = [{"name": "old"}, {"name": "new", "firmware": {"binary": built(CARELESS)}}]
    settings = {"firmware": {"settings": {"mistake": "boot"}}, "sla__history_within": "1m"}
    result = Played(source_of(None, groups=groups, **settings)).result
    names = [[clause.name for clause in group.clauses] for group in result.groups]
    assert ["no_crash" in own for own in names] == [False, True]
    assert "no_crash" not in Played(source_of(None, firmware={})).clauses


BOARD = """
(memory (export "memory") 3) (func (export "_initialize")) (func (export "board_trap") unreachable)
(func (export "board_shared") (result i32) i32.const 1024) (func (export "board_run_v1"))
"""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "not a WebAssembly module"),
        (b"\x7fELF\x02\x01", "not a WebAssembly module"),
        (b"\0asm\x01\0\0\0\x01\x7f", "cannot be loaded"),
        ('(func (export "fw_boot"))', "lacks the function board_run_v1"),
        (f'(import "env" "open_socket" (func)) {BOARD}', "imports env.open_socket"),
        (f'(import "fleetdrill" "publish" (func)) {BOARD}', "fleetdrill::publish"),
        (BOARD.replace('"memory") 3', '"memory") 300'), "more than the board's 16 MiB"),
        (BOARD.replace("const 1024", "const 190000"), "a pointer out of range"),
        (f"{BOARD} (func $spin (loop br 0)) (start $spin)", "cannot be loaded"),
    ],
)
def test_a_file_that_cannot_run_is_named_with_the_cause(content, message, tmp_path):
    from wasmtime import wat2wasm

    path = tmp_path / "logger.wasm"
    if content is not None:
        path.write_bytes(wat2wasm(f"(module {content})") if isinstance(content, str) else content)
    with pytest.raises(BadInput, match=r"logger\.wasm") as caught:
        Played(source_of(str(path)))
    assert message in str(caught.value)


def test_real_time_and_files_are_not_there():
    code = """
    #include <time.h>
    void fw_boot(void) { printf("%lld %p", (long long)time(NULL), fopen("secret", "r")); }
    void fw_sample(const float *values, uint32_t channels) {}
    """
    with pytest.raises(BadInput, match=r"clock_time_get.*path_open"):
        Played(source_of(built(code)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("void fw_boot(void) {}", "neither the firmware nor the board defines fw_sample"),
        ("void hal(void); void fw_boot(void) { hal(); } void fw_sample() {}", "defines hal"),
        ("void fw_boot(void) { oops }", r"logger\.c:1:22: error"),
    ],
)
def test_code_that_does_not_build_is_told_why(code, message, tmp_path):
    (tmp_path / "logger.c").write_text(code)
    with pytest.raises(BadInput, match=message):
        compile_firmware([tmp_path / "logger.c"])
