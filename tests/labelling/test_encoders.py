"""The command, with tiny networks of random weights."""

import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from edgesift.cli import run
from edgesift.labelling import encoders
from edgesift.labelling.encoders.dino import rarest
from tests.labelling.support import rows_of, write_frames

WIDTH = 96
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "</s>": 1, "fox": 2, "red": 3}, "unk_token": "?"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
        "pair": [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"],
        "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
    },
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A folder in OpenCLIP's layout, with a teacher's weights too."""
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    shapes = {"token_embedding.weight": (4, WIDTH), "positional_embedding": (12, WIDTH)}
    shapes |= {"transformer.resblocks.0.attn.in_proj_weight": (3 * WIDTH, WIDTH)}
    shapes |= {"transformer.resblocks.0.attn.in_proj_bias": (3 * WIDTH,)}
    layer = {"ln_1": (1,), "ln_2": (1,), "attn.out_proj": (1, 1), "mlp.c_fc": (4, 1), "mlp.c_proj": (1, 4)}
    parts = {f"transformer.resblocks.0.{name}": sides for name, sides in layer.items()}
    for name, sides in (parts | {"ln_final": (1,), "text_projection": (1, 1)}).items():
        shapes |= {f"{name}.weight": [WIDTH * side for side in sides], f"{name}.bias": (WIDTH * sides[0],)}
    vision = timm.create_model("test_vit3", num_classes=0, img_size=32).state_dict()
    weights = {f"text.{name}": torch.randn(shape) / 3 for name, shape in shapes.items()}
    save_file(
        weights | {f"visual.trunk.{k}": v for k, v in vision.items()}, folder / "open_clip_model.safetensors"
    )
    save_file(timm.create_model("test_vit", img_size=32).state_dict(), folder / "teacher.safetensors")
    text = {"context_length": 12, "vocab_size": 4, "width": WIDTH, "heads": 2, "layers": 1}
    config = {
        "embed_dim": WIDTH,
        "vision_cfg": {"image_size": 32, "timm_model_name": "test_vit3"},
        "text_cfg": text | {"norm_kwargs": {"eps": 1e-6}},
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return folder


def test_the_command_labels_with_models_given_as_files(model, tmp_path, table, capsys):
    write_frames(tmp_path / "in", 1)
    given = [
        "--model",
        str(model),
        "--teacher",
        "test_vit",
        "--teacher-weights",
        f"{model}/teacher.safetensors",
    ]
    command = ["label", str(tmp_path / "in"), "-o", str(table), "--no-page", *given]
    assert run([*command, "--classes", "fox,empty=an empty trail"]) == 0
    assert "0 checked, and 15 labelled by the model" in capsys.readouterr().out
    rows = rows_of(table)
    assert run([*command, "--json"]) == 0
    assert [each["name"] for each in json.loads(capsys.readouterr().out)["classes"]] == ["fox", "empty"]
    assert rows_of(table) == rows


def test_phrases_differ_by_their_words_alone(model):
    vectors = encoders.Encoders(str(model), "none").phrases(["red fox", "Red_fox!", "fox", "fox " * 50])
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert np.allclose(vectors[0], vectors[1], atol=1e-6) and not np.allclose(
        vectors[0], vectors[2], atol=1e-3
    )


def test_a_few_odd_patches_are_found():
    patches = torch.eye(3)[torch.arange(256) % 2]
    patches[100:106] = torch.eye(3)[2]
    assert rarest(patches[None]).tolist() == [[0, 0, 1]]


def test_a_missing_or_damaged_model_is_named(model, card, table, tmp_path, monkeypatch, capsys):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr(encoders, "hf_hub_download", offline)
    (damaged := model / "damaged.safetensors").write_text("no weights")
    for more, advice in [
        ([], "bring open_clip_model.safetensors, open_clip_config.json, tokenizer.json from https://"),
        (["--model", str(model)], "bring model.safetensors from https://"),
        (["--model", str(tmp_path)], "open_clip_model.safetensors does not exist"),
        (["--model", str(damaged), "--teacher", "none"], "damaged.safetensors as a SigLIP model"),
    ]:
        assert run(["label", str(card[0]), "--classes", "a,b", "-o", str(table), *more]) == 2
        assert advice in capsys.readouterr().err
