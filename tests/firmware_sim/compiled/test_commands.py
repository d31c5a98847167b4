"""`init --firmware` and `build`. The manual's own example takes them through to a verdict."""

import compiled  # noqa: F401  (skips these without the extra)


def test_init_overwrites_nothing(fleetdrill, tmp_path):
    (tmp_path / "logger.c").write_text("mine")
    done = fleetdrill("init", "--firmware", ".")
    assert (done.returncode, [path.name for path in tmp_path.iterdir()]) == (2, ["logger.c"])
    assert (tmp_path / "logger.c").read_text() == "mine"


def test_build_takes_headers_and_macros_and_keeps_the_last_good_module(fleetdrill, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "own.h").write_text('_Static_assert(SIZE == 3, "wrong size");')
    (tmp_path / "a.c").write_text('#include "own.h"\nvoid fw_boot(void) {}\nvoid fw_sample() {}')
    command = "build", "a.c", "-I", "my headers", "-o", "a.wasm"
    assert fleetdrill(*command, "-DSIZE=3").returncode == 0
    module = (tmp_path / "a.wasm").read_bytes()
    done = fleetdrill(*command, "-D", "SIZE=4")
    assert (done.returncode, (tmp_path / "a.wasm").read_bytes()) == (2, module)
    assert "wrong size" in done.stderr
