"""The specs in specs/science, in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor


def chamfer(a: Tensor, b: Tensor) -> Any:
    far = (a[:, :, None] - b[:, None]).square().sum(-1)
    return far.amin(2).mean(1) + far.amin(1).mean(1)


def gravity(x: Tensor, mass: Tensor) -> Any:
    step = x[None] - x[:, None]
    return (step * (mass * (step.square().sum(-1) + 0.01) ** -1.5)[..., None]).sum(1)


def heat_step(u: Tensor) -> Any:
    return 0.4 * u + 0.1 * sum(u.roll(step, axis) for axis in range(3) for step in (1, -1))


def triangle_update(a: Tensor, b: Tensor) -> Any:
    return torch.einsum("ikc,jkc->ijc", a, b)


def outer_product_mean(a: Tensor, b: Tensor) -> Any:
    return torch.einsum("sic,sjd->ijcd", a, b) / len(a)


def radial_basis(r: Tensor, centre: Tensor) -> Any:
    return (-10 * (r[:, None] - centre).square()).exp() * (((torch.pi * r / 5).cos() + 1) / 2)[:, None]


def gaussian_mixture(x: Tensor, mu: Tensor, log_sigma: Tensor) -> Any:
    return (-(((x[:, None] - mu) * (-log_sigma).exp()).square() / 2 + log_sigma).sum(-1)).logsumexp(1)


def sinkhorn_step(cost: Tensor, g: Tensor) -> Any:
    f = -(g - cost).logsumexp(1)
    return f, -(f[:, None] - cost).logsumexp(0)


def volume_rendering(density: Tensor, colour: Tensor) -> Any:
    return (((density - density.cumsum(1)).exp() * (1 - (-density).exp()))[..., None] * colour).sum(1)


def rigid_transform(turn: Tensor, move: Tensor, x: Tensor) -> Any:
    return x @ turn.mT + move[:, None]


def covariance(x: Tensor) -> Any:
    centred = x - x.mean(0)
    return centred.T @ centred / (len(x) - 1)


def normal_equations(a: Tensor, x: Tensor, b: Tensor) -> Any:
    return a.T @ (a @ x - b)


def lennard_jones(place: Tensor, near: Tensor) -> Any:
    r2 = 1 + (place[:, None] - place[near]).square().sum(-1)
    return 4 * (r2**-6 - r2**-3).sum(1)


def triangular_product(a: Tensor, b: Tensor) -> Any:
    return a.tril() @ b
