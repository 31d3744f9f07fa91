"""The command line. Each command is a module with a `command` function, imported only when asked for."""

import importlib
import io
import sys

import typer

from edgesift.cli.output import complain
from edgesift.errors import EdgesiftError

_MODULES = (
    *(f"labelling.{name}" for name in ("collect", "label")),
    *(f"training.{name}" for name in ("demo", "train", "search", "cascade")),
    *("convert", "predict", "eval", "inspect", "bench", "report", "export"),
    *(f"gateway.{name}" for name in ("serve", "send", "receive", "token")),
)
COMMANDS = {module.rpartition(".")[2]: module for module in _MODULES}
EXTRAS = {
    "torch": "train",
    "timm": "train",
    "torch_pruning": "train",
    **dict.fromkeys(("filelock", "huggingface_hub", "tokenizers"), "train"),
    "amaranth": "fpga",
    "onnx": "onnx",
    "onnxruntime": "bench",
    "openvino": "bench",
    "nncf": "bench",
}
USER_MISTAKE = 2


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def application(arguments: list[str]) -> typer.Typer:
    """With only the command that the arguments name, if they name one."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(help="Train, compile and serve small image classifiers.")(lambda: None)
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        app.command(name)(importlib.import_module(f"edgesift.cli.{COMMANDS[name]}").command)
    return app


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status. A user's mistake becomes one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As standard error does, for a character that the output's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    app = application(arguments)
    try:
        return int(app(arguments or ["--help"], prog_name="edgesift", standalone_mode=False) or 0)
    except typer.TyperException as error:
        complain(error.format_message())
    except EdgesiftError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        complain(f"this command needs {error.name}: install the extra edgesift[{EXTRAS[error.name]}]")
    return USER_MISTAKE
