import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edgesift
from edgesift.cli import run
from edgesift.exchange.c_library import export_c, name_for
from edgesift.model import SPEEDS, load_model, save_model
from edgesift.model.interpreter import interpret
from tests.compiler.cross import SYSTEMS, Emulated, tools_for
from tests.graphs import random_int8_model, random_pixels, with_exits

MODELS = Path(__file__).parents[2] / "benchmarks" / "models"
needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


@pytest.mark.parametrize("target", SYSTEMS)
@pytest.mark.parametrize("name", ["lenet5", "arch1-2"])
def test_trained_models_give_the_interpreters_results(name, target):
    model = load_model(MODELS / f"{name}.sift")
    pixels = random_pixels(model)
    replies = Emulated(model, target).replies(pixels, 0)
    np.testing.assert_array_equal(replies["logits"], interpret(model, pixels)[0])


@pytest.mark.parametrize("target", SYSTEMS)
def test_stop_rules_confidence_and_needed_symbols(target, tmp_path):
    model = with_exits()
    pixels, library = random_pixels(model, 24), Emulated(model, target)
    logits, exits = interpret(model, pixels)
    assert len(set(exits)) > 1
    replies = library.replies(pixels, SPEEDS.index("auto"))
    np.testing.assert_array_equal(replies["exit"], exits)
    expected = [model.stages[stage].confidence(row) for stage, row in zip(exits, logits, strict=True)]
    np.testing.assert_array_equal(replies["confidence"], expected)
    for speed in (-1, len(SPEEDS)):
        assert library.replies(pixels[:1], speed)["label"] == -1

    nm = tools_for(target)[0][0].replace("gcc", "nm")
    listed = output_of(nm, library.program.with_name("libsift_test.a"))
    symbols = re.findall(r"^.{8,16} (\w) (\S+)$", listed, re.MULTILINE)
    assert [name for kind, name in symbols if kind not in "Utr"] == [
        "sift_test_classify",
        "sift_test_unfamiliar",
        "sift_test_where",
    ]
    undefined = [name for kind, name in symbols if kind == "U"]
    # The driver was linked with libgcc alone, so any that remain are the compiler's own.
    assert not undefined or target in ("armv7", "cortex-m4", "riscv32")


@pytest.mark.parametrize("target", ["avx512", "avx2-vnni"])
def test_targets_that_qemu_lacks_need_no_symbol_either(target, tmp_path):
    export_c(load_model(MODELS / "cifar10.sift"), tmp_path, "test", target)
    nm = tools_for("avx2")[0][0].replace("gcc", "nm")
    listed = output_of(nm, "--extern-only", tmp_path / "libsift_test.a")
    assert re.findall(r" (\w) (\S+)$", listed, re.MULTILINE) == [
        ("T", "sift_test_classify"),
        ("T", "sift_test_unfamiliar"),
        ("T", "sift_test_where"),
    ]
    assert " U " not in listed


def test_the_pruned_lenet5_fits_a_small_cortex_m4():
    library = Emulated(load_model(MODELS / "lenet5.sift"), "cortex-m4")
    linked = int(output_of("arm-none-eabi-size", library.program).split("\n")[1].split()[0])
    assert library.exported.flash_bytes < linked < library.exported.flash_bytes + 3000 < 64_000
    assert library.exported.ram_bytes < 32_000


def test_a_binary_weight_takes_a_bit_of_a_microcontrollers_flash(tmp_path):
    exported = export_c(load_model(MODELS / "arch2-3.sift"), tmp_path, "bits", "cortex-m4")
    assert exported.flash_bytes < 300_000


@needs_a_compiler
def test_the_example_prints_hostile_class_names_as_they_are(tmp_path, capsys):
    names = ('"}; int x; /* \\', "%s %n ??/ \x01" + "7", "Zaunkönig 鳥", "{{ 1 }} */ #include <a>")
    model = replace(with_exits(), classes=names)
    save_model(model, tmp_path / "2 Birds (*).sift")
    assert run(["export", str(tmp_path / "2 Birds (*).sift"), "--to", "c", "-o", str(tmp_path / "c")]) == 0
    assert re.search(r"flash: [\d,]+ bytes\nRAM: [\d,]+ bytes", capsys.readouterr().out)
    sources = [tmp_path / "c" / name for name in ("sift_2_birds_example.c", "libsift_2_birds.a")]
    output_of("cc", "-std=c99", *STRICT, *sources, "-o", tmp_path / "example")
    pixels = random_pixels(model, 200)
    pixels.tofile(tmp_path / "pixels")
    lines = output_of(tmp_path / "example", tmp_path / "pixels").split("\n")[:-1]
    expected = [names[index] for index in edgesift.load(model).run(pixels).logits.argmax(axis=1)]
    assert [line.rpartition(" ")[0] for line in lines] == expected

    (tmp_path / "names.c").write_text(
        '#include <stdio.h>\n#include "c/sift_2_birds.h"\n'
        "int main(void) { for (int k = -1; k < 5; k++) puts(sift_2_birds_class_name(k)); }"
    )
    output_of("cc", "-std=c99", *STRICT, tmp_path / "names.c", "-o", tmp_path / "names")
    assert output_of(tmp_path / "names").split("\n") == ["", *names, "", ""]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs c++")
def test_two_models_link_into_one_program(tmp_path):
    models = {"one": with_exits(), "two": random_int8_model(3)}
    source, expected = "#include <cstdio>\n", ""
    for name, model in models.items():
        export_c(model, tmp_path, name)
        source += f"""#include "sift_{name}.h"
            void {name}() {{
                static sift_{name}_scratch scratch;
                static uint8_t image[SIFT_{name.upper()}_IMAGE_BYTES];
                sift_{name}_result result;
                sift_{name}_classify(image, SIFT_{name.upper()}_SLOW, &scratch, &result);
                printf("%.9g ", result.logits[1]);
            }}\n"""
        expected += f"{interpret(model, random_pixels(model)[:1], 'slow')[0][0, 1]:.9g} "
    (tmp_path / "both.cc").write_text(source + "int main() { one(); two(); }")
    libraries = [f"-L{tmp_path}", "-lsift_one", "-lsift_two", "-Wl,--fatal-warnings"]
    output_of("c++", *STRICT, tmp_path / "both.cc", *libraries, "-o", tmp_path / "both")
    assert output_of(tmp_path / "both") == expected


@pytest.mark.parametrize(("stem", "name"), [("Birds v2", "birds_v2"), ("鳥", "model"), ("x" * 99, "x" * 64)])
def test_any_file_name_gives_a_name(stem, name):
    assert name_for(Path(f"{stem}.sift")) == name


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--to", "c", "--target", "z80"], "there is no target 'z80'; choose from avx512"),
        (["--to", "c", "--name", "../up"], "the name must be"),
        (["--to", "c", "--speed", "fast"], "--speed is for --to onnx"),
        (["--to", "onnx", "--target", "neon"], "--target is for --to c"),
        (["--to", "c", "-o", str(MODELS / "lenet5.sift")], "it is not a folder"),
    ],
)
def test_mistakes_are_named_and_write_nothing(options, complaint, tmp_path, capsys):
    assert run(["export", str(MODELS / "lenet5.sift"), "-o", str(tmp_path / "out"), *options]) == 2
    assert complaint in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
