import pytest

from edgesift import EdgesiftError
from edgesift.learn import load_recipe


def test_changes_lie_over_the_file_and_the_file_over_the_default(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes("alpha = 0.5\r\nwidth = 64\r\n".encode("utf-8-sig"))
    recipe = load_recipe(path, ["width = 48", "fit=crop", "exits=[]", "mirror=false", "epochs=3"])
    changed = {"alpha": 0.5, "width": 48, "fit": "crop", "exits": [], "mirror": False, "epochs": 3}
    assert recipe.model_dump() == load_recipe().model_dump() | changed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("widht=64", "unknown recipe key 'widht'"),
        ("width=wide", "'width'.*integer, not 'wide'"),
        ("width=true", "'width'"),
        ("alpha=1.5", "'alpha'.*less than or equal to 1"),
        ("epochs=inf", "'epochs'.*finite"),
        ("exits=[0.5, 2]", "'exits'"),
        ("alpha", "key=value"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    with pytest.raises(EdgesiftError, match=message):
        load_recipe(changes=[change])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"[student]\nwidth = 3", "key 'student'"), (b"alpha = ", "not valid TOML"), (b"\xff\xfe", "not UTF-8")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(EdgesiftError, match=message):
        load_recipe(tmp_path / "mine.toml")
