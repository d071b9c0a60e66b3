"""What a trace points out. Each row is code, and the steps that should be blamed for it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from stridewise import trace

CL = torch.channels_last


def blamed(code, findings):
    names = {"torch": torch, "F": F, "CL": CL, "x": torch.ones(4, 6), "kept": []}
    names["image"] = torch.ones(2, 6, 4, 5).contiguous(memory_format=CL)
    names["volume"] = torch.ones(2, 3, 4, 5, 6).contiguous(memory_format=torch.channels_last_3d)
    names["conv"] = nn.Conv2d(6, 6, 1).to(memory_format=CL)
    with trace() as t:
        exec(code, names)
    return [step.name for step in getattr(t, findings)]


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        ("x.t().reshape(-1).zero_()", ["zero_"]),
        ("x[x > 0][0] = 2", ["assignment"]),
        ("x[[0, 2]].add_(1).mul_(2)", ["mul_"]),
        ("x.double()[0] += 1", ["assignment"]),
        ("x.t().flatten().copy_(x.flatten())", ["copy_"]),
        ("torch.add(x, 1, out=x.t().contiguous().t())", ["add"]),
        ("y = x.clone(); y + 1; y.zero_(); torch.ones_like(y); y.shape; del y", ["zero_"]),
        ("x.reshape(-1).zero_()", []),
        ("x[x > 0] += 1", []),
        ("y = x.clone().zero_()", []),
        ("x.clone().zero_()[0].sum()", []),
        ("x.clone().zero_().tolist()", []),
        ("x.clone().zero_()[0, 0].item()", []),
        ("x.clone().zero_().numpy().sum()", []),
        ("repr(x.clone().zero_())", []),
        ("x.add_(x.clone().zero_())", []),
        ("import io; torch.save(x.clone().zero_(), io.BytesIO())", []),
        ("kept.append(x.clone().zero_()[0])", []),
        ("(x + 1).zero_()", []),
    ],
)
def test_lost_writes(code, steps):
    assert blamed(code, "lost_writes") == steps


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        ("image.contiguous().relu()", ["contiguous"]),
        ("conv(image).relu()[:, :3].contiguous()", ["contiguous"]),
        ("image.repeat(1, 2, 1, 1)", ["repeat"]),
        ("volume.contiguous()", ["contiguous"]),
        ("torch.ones(image.shape) + image", ["add"]),
        ("conv(image).contiguous().relu() + image", ["contiguous"]),
        ("torch.ones(2, 3, 4, 5).to(memory_format=CL).contiguous()", ["contiguous"]),
        ("image.reshape(2, -1).view(image.shape)", ["reshape"]),
        ("conv(image).view(2, 2, 3, 4, 5).transpose(1, 2).reshape(image.shape)", ["reshape"]),
        ("image.view(2, 2, 3, 4, 5).transpose(1, 2).contiguous().view(2, 6, 4, 5)", ["contiguous"]),
        ("(image.permute(0, 2, 3, 1) * 2).permute(0, 3, 1, 2).contiguous()", ["contiguous"]),
        ("F.max_pool2d(conv(image).relu() + image, 2)", []),
        ("conv(image).mean((2, 3), keepdim=True), image.sum(1, keepdim=True)", []),
        ("conv(image).flatten(1) * 2", []),
        ("image.permute(0, 2, 3, 1).contiguous() * 2", []),
        ("conv(image).sum().backward()", []),
        ("torch.ones(2, 3, 4, 5) + torch.ones(4, 5, 3).permute(2, 0, 1)[None]", []),
    ],
)
def test_format_changes(code, steps):
    assert blamed(code, "format_changes") == steps


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("x.t().contiguous().clone()", 1),
        ("x.t().contiguous().double()", 1),
        ("torch.cat([x.t().contiguous(), x.t().contiguous()])", 2),
        ("x.t().contiguous().t().contiguous()", 1),
        ("x.t().contiguous().view(2, 3, 4).repeat(2, 1, 1)", 1),
        ("x.t().contiguous().view(-1).clone()", 0),
        ("x.t().contiguous().sin()", 0),
        ("x.t().contiguous().zero_().clone()", 0),
        ("y = x.t().contiguous(); y.clone(); y.sum(); del y", 0),
        ("y = x.t().contiguous(); y.clone()", 0),
        ("x.contiguous().clone()", 0),
    ],
)
def test_needless_copies(code, count):
    assert blamed(code, "needless_copies") == ["contiguous"] * count


def test_contiguous_with_nothing_to_do():
    assert blamed("x.t().contiguous(), x.float(), x[1:].contiguous()", "idle_contiguous") == [
        "contiguous"
    ]


def test_a_finding_names_the_other_line():
    x = torch.ones(4, 6)
    with trace() as t:
        flat = x.t().reshape(-1)
        flat[0] = 2
        del flat
    copy, write = t.copies[0], t.lost_writes[0]
    assert write.line == copy.line + 1
    assert f"lost write: it went into the copy that reshape at {copy.place} made" in repr(t)
