"""The state folder: the outbox, the token, and the address that the token is for."""

import re
import secrets
import socket
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from edgesift.errors import EdgesiftError
from edgesift.files import replacing, sync_folder
from edgesift.gateway.net.addresses import local_urls, parse_url

DATABASE, TOKEN, ADDRESS, HOST = "outbox.sqlite", "token", "address", "host"


def default_state() -> Path:
    return platformdirs.user_state_path("edgesift")


def make_private_folder(folder: Path) -> None:
    check_private_folder(folder)
    make_folder(folder, 0o700)
    if _is_ours(folder):
        folder.chmod(0o700)


def check_private_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise EdgesiftError(f"the state folder {folder} is a file")
    # A folder that holds other things, such as /tmp, is not ours to close.
    if folder.exists() and not _is_ours(folder) and folder.stat().st_mode & stat.S_IWOTH:
        raise EdgesiftError(f"any user can write in {folder}: give the gateway a --state folder of its own")


def _is_ours(folder: Path) -> bool:
    ours = DATABASE, TOKEN, ADDRESS, HOST, "folders", "damaged"
    return all(entry.name.startswith(ours) for entry in folder.iterdir())


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make a folder and its parents so that they outlast a power cut."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(mode, parents=True, exist_ok=True)
    for path in new:
        sync_folder(path.parent)


def ensure_token(folder: Path) -> str:
    path = folder / TOKEN
    if not path.exists():
        _write(path, secrets.token_hex(32))
    if path.stat().st_mode & 0o077:
        path.chmod(0o600)
    token = read_token(path)
    if len(token) < 16:
        raise EdgesiftError(f"the token in {path} is under 16 characters: delete the file to get a new one")
    return token


def record_address(folder: Path, url: str) -> None:
    # No write when nothing changed, so that a gateway can start, and be drained, on a full disk.
    if recorded_address(folder) != url:
        _write(folder / ADDRESS, url)


def first_host_name(folder: Path) -> str:
    """The host's name when it was first asked for. A container gets a new one each time it is made."""
    if (path := folder / HOST).exists():
        return path.read_text("utf-8", "replace").strip()
    # A gateway must start, and be drained, on a full disk.
    with suppress(OSError, EdgesiftError):
        _write(path, socket.gethostname())
    return socket.gethostname()


def read_token(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        token = file.read(4096).strip()
    if not re.fullmatch(r"[!-~]{1,1024}", token):
        raise EdgesiftError(f"{path} does not hold a token, which is one word of plain ASCII")
    return token


def recorded_address(folder: Path) -> str | None:
    path = folder / ADDRESS
    return path.read_text(errors="replace").strip() if path.exists() else None


def find_gateway(url: str, token_file: Path | None) -> tuple[str, str]:
    """The URL to call and the token to show there. The local token goes only to its recorded address."""
    asked = parse_url(url)
    if token_file:
        return str(asked), read_token(token_file)
    folder = default_state()
    recorded = recorded_address(folder)
    if not recorded:
        raise EdgesiftError(
            f"no gateway has run from {folder}: give --token-file, the 'token' in its state folder"
        )
    for local in local_urls(recorded):
        # "localhost" names two addresses, and someone else may be listening on the other.
        is_localhost = asked.host == "localhost" and local.host in ("::1", "127.0.0.1")
        if (asked.scheme, asked.port) == (local.scheme, local.port) and (
            is_localhost or asked.host == local.host
        ):
            return str(asked.with_host(local.host or "")), read_token(folder / TOKEN)
    raise EdgesiftError(f"the local token is for {recorded}, not {asked}: give --token-file")


def _write(path: Path, line: str) -> None:
    with replacing(path, mode=0o600) as file:
        file.write(f"{line}\n".encode())
