"""A picture in which any scramble shows, and a way to look at it."""

from collections.abc import Mapping

import torch

from stridewise.props.figures import new_figure, show_figure

_LARGEST_LABELLED = 100


def sample_image(height: int = 96, width: int = 128) -> torch.Tensor:
    """A house, a tree and the sun: contiguous float32 of shape (3, height, width), in [0, 1]."""
    y = ((torch.arange(height) + 0.5) / height)[:, None]
    x = ((torch.arange(width) + 0.5) / width)[None, :]

    def box(top: float, bottom: float, left: float, right: float) -> torch.Tensor:
        return (top <= y) & (y < bottom) & (left <= x) & (x < right)

    def disc(row: float, column: float, radius: float) -> torch.Tensor:
        return (y - row) ** 2 + ((x - column) * width / height) ** 2 < radius**2

    image = torch.empty(3, height, width)
    for where, colour in (
        (box(0, 1, 0, 1), (0.5, 0.75, 1.0)),
        (box(0.78, 1, 0, 1), (0.375, 0.6875, 0.3125)),
        (disc(0.18, 0.85, 0.11), (1.0, 0.875, 0.125)),
        (box(0.55, 0.84, 0.12, 0.16), (0.4375, 0.25, 0.125)),
        (disc(0.48, 0.14, 0.13), (0.0625, 0.4375, 0.1875)),
        (box(0.48, 0.86, 0.34, 0.7), (1.0, 0.9375, 0.8125)),
        (box(0, 0.48, 0, 1) & ((x - 0.52).abs() < (y - 0.2) * 0.82), (0.8125, 0.1875, 0.125)),
        (box(0.62, 0.86, 0.39, 0.48), (0.4375, 0.25, 0.125)),
        (box(0.57, 0.71, 0.54, 0.65), (0.125, 0.3125, 0.6875)),
    ):
        image[:, where] = torch.tensor(colour)[:, None]
    return image


def show_images(images: Mapping[str, torch.Tensor]) -> None:
    """Side by side under their titles: (3, H, W) in colour, and (H, W) as a heat map."""
    figure = new_figure(min(2.6 * len(images), 9), 2.4)
    all_axes = figure.subplots(1, len(images), squeeze=False)[0]
    for axes, (title, image) in zip(all_axes, images.items(), strict=True):
        pixels = image.detach().cpu().float()
        if pixels.ndim == 3:
            axes.imshow(pixels.permute(1, 2, 0).clamp(0, 1), interpolation="nearest")
        else:
            heat = axes.imshow(pixels, cmap="cividis", interpolation="nearest")
            if pixels.numel() > _LARGEST_LABELLED:
                figure.colorbar(heat, ax=axes, shrink=0.7).ax.tick_params(labelsize=8)
            else:
                for (row, column), value in zip(
                    torch.ones_like(pixels).nonzero().tolist(),
                    pixels.flatten().tolist(),
                    strict=True,
                ):
                    ink = "white" if heat.norm(value) < 0.5 else "black"
                    axes.text(column, row, f"{value:.3g}", ha="center", va="center", c=ink, size=7)
        axes.set_title(title, fontsize=9, wrap=True)
        axes.set(xticks=[], yticks=[])
    shapes = (f"{title} {tuple(image.shape)}" for title, image in images.items())
    show_figure(figure, f"[images: {'; '.join(shapes)}]")
