"""Reads what a kernel sent. Student code can write anything there, so nothing is taken on trust."""

import base64
import json
import re
from pathlib import PureWindowsPath
from typing import Any

from stridewise.execution.kernel.outputs import Output, Outputs
from stridewise.execution.kernel.protocol import Reply, Stop
from stridewise.execution.supervision.watching import garbled
from stridewise.files import Files
from stridewise.verdict import FAULTS

_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_TYPE = re.compile(r"application/(.*\+)?json")
# NaN and Infinity are not JSON, and a browser would refuse the notebook.
_DECODER = json.JSONDecoder(parse_constant=str)
_DEEPEST = 50
_MOST_ABRIDGED = 2000
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)


def _data(value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return {_text(key): _data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_data(item, depth + 1) for item in value]
    return _text(value) if isinstance(value, str) else value


def _output(sent: dict[str, Any]) -> Output:
    kind = sent["output_type"]
    if kind == "stream":
        name = "stdout" if sent["name"] == "stdout" else "stderr"
        return {"output_type": kind, "name": name, "text": _text(sent["text"])}
    if kind == "error":
        return {
            "output_type": kind,
            "ename": _text(sent["ename"]),
            "evalue": _text(sent["evalue"]),
            "traceback": [_text(line) for line in sent["traceback"]],
        }
    if kind not in ("display_data", "execute_result"):
        raise ValueError
    data = {
        mime: content
        for mime, content in _data(sent["data"]).items()
        if isinstance(content, str) or _JSON_TYPE.fullmatch(mime)
    }
    return {"output_type": kind, "data": data, "metadata": dict(_data(sent["metadata"]))}


def _stop(kind: str, text: str, error: str, line: int, missing_name: str) -> Stop:
    kind = kind if kind in FAULTS else "error"
    return Stop(kind, _text(text)[:500], _text(error)[:200], int(line), _text(missing_name)[:200])


def read_reply(frame: bytes) -> Reply:
    try:
        outputs, stop, spoiled, called_check = _DECODER.decode(frame.decode())
        stop = _stop(*stop) if stop else None
        return Reply(list(map(_output, outputs)), stop, bool(spoiled), bool(called_check))
    except _MALFORMED:
        raise garbled() from None


def abridged(outputs: list[Output]) -> list[Output]:
    """Only what a score depends on: any stderr, the result's text and the first error."""
    kept = Outputs()
    for output in outputs[:_MOST_ABRIDGED]:
        if output["output_type"] == "stream":
            kept.write(output["name"], output["text"])
        elif output["output_type"] != "error":
            kept.display(output["output_type"], output["data"], {})
    errors = (output for output in outputs if output["output_type"] == "error")
    if error := next(errors, None):
        kept.error(error["ename"], error["evalue"], [])
    return kept.finish()


def read_files(frame: bytes) -> Files:
    try:
        files = {name: base64.b64decode(content) for name, content in json.loads(frame).items()}
    except _MALFORMED:
        raise garbled() from None
    paths = {name: PureWindowsPath(name) for name in files}
    return {
        name: files[name]
        for name, path in paths.items()
        if path.parts and not path.anchor and ".." not in path.parts
    }
