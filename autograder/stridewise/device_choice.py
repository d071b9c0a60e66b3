"""Which device was asked for. Whether it exists is for `checking.devices`, which needs torch."""

import os

DEVICE_VARIABLE = "STRIDEWISE_DEVICE"


def chosen_device(name: object = None) -> str:
    return str(name or os.environ.get(DEVICE_VARIABLE) or "cpu").strip().lower()
