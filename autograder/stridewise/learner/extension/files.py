"""The extension's files, as JupyterLab expects them in a folder of its data path."""

import hashlib
import json
from pathlib import Path

from stridewise import __version__

SERVER_MODULE = f"{__package__}.server"


def extension_files() -> dict[str, bytes]:
    static = {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}
    # A browser keeps what it has fetched from an address, so a new version gets a new one.
    folder = f"static/{hashlib.sha256(b''.join(sorted(static.values()))).hexdigest()[:16]}"
    build = {"load": f"{folder}/entry.js", "extension": "./extension"}
    package = {"name": "stridewise", "version": __version__, "jupyterlab": {"_build": build}}
    files = {f"{folder}/{name}": content for name, content in static.items()}
    files["package.json"] = json.dumps(package).encode()
    return {f"labextensions/stridewise/{name}": content for name, content in files.items()}
