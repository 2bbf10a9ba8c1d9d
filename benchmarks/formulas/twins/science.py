"""The specs in specs/science, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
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


def wave_step(u: Tensor, before: Tensor, speed: Tensor) -> Any:
    laplacian = -7.5 * u
    for axis in range(3):
        wide = F.pad(u, (0, 0) * (2 - axis) + (2, 2))
        a, b, c, d = (wide.narrow(axis, start, u.shape[axis]) for start in (0, 1, 3, 4))
        laplacian = laplacian + 4 / 3 * (b + c) - (a + d) / 12
    return 2 * u - before + speed.square() * laplacian


def lattice_boltzmann(f: Tensor) -> Any:
    step = torch.arange(-1, 2, device=f.device, dtype=f.dtype)
    down, right, density = step[:, None, None, None], step[:, None, None], f.sum((0, 1))
    u, v = (down * f).sum((0, 1)) / density, (right * f).sum((0, 1)) / density
    along, weight = down * u + right * v, (4 - 3 * down.abs()) * (4 - 3 * right.abs()) / 36
    after = f.lerp(weight * density * (1 + 3 * along + 4.5 * along.square() - 1.5 * (u * u + v * v)), 1.6)
    return torch.stack([after[i, j].roll((i - 1, j - 1), (0, 1)) for i in range(3) for j in range(3)]).view_as(f)


def spectral_mix(x: Tensor, w: Tensor) -> Any:
    a, b = (torch.view_as_complex(each.to(torch.promote_types(x.dtype, torch.float32))) for each in (x, w))
    return torch.view_as_real(torch.einsum("bcm,com->bom", a, b)).to(x.dtype)


def matern_product(a: Tensor, b: Tensor, v: Tensor) -> Any:
    r = 5**0.5 * torch.cdist(a, b)
    return ((1 + r + r.square() / 3) * (-r).exp()) @ v


def cloud_in_cell(place: Tensor, mass: Tensor, side: int) -> Any:
    cell = place.floor()
    part, ends = place - cell, torch.arange(2, device=place.device)
    a, b, c = torch.stack([1 - part, part], -1).unbind(1)
    d, h, w = ((cell.long()[..., None] + ends) % side).unbind(1)
    at = (d[:, :, None, None] * side + h[:, None, :, None]) * side + w[:, None, None]
    share = (mass[:, None] * a)[:, :, None, None] * b[:, None, :, None] * c[:, None, None]
    return mass.new_zeros(side**3).index_add(0, at.flatten(), share.flatten()).view(side, side, side)


def quantile_loss(x: Tensor, target: Tensor) -> Any:
    level = (torch.arange(x.shape[1], device=x.device, dtype=x.dtype)[:, None] + 0.5) / x.shape[1]
    x, target = x[..., None].expand(-1, -1, target.shape[1]), target[:, None].expand(-1, x.shape[1], -1)
    return (torch.where(target < x, 1 - level, level) * F.huber_loss(x, target, reduction="none")).mean(2).sum(1)


def ewald_energy(place: Tensor, charge: Tensor, wave: Tensor) -> Any:
    phase, square = F.linear(place, wave), wave.square().sum(1)
    re, im = (torch.einsum("bn,bnk->bk", charge, each) for each in (phase.cos(), phase.sin()))
    return (re.square() + im.square()) @ ((-square / 2).exp() / square)


def hash_grid(place: Tensor, table: Tensor) -> Any:
    level, ends = torch.arange(len(table), device=place.device), torch.arange(2, device=place.device)
    scaled = place[:, None] * (16 * 2**level)[:, None]
    cell = scaled.floor()
    part = scaled - cell
    a, b, c = torch.stack([1 - part, part], -1).unbind(2)
    i, j, k = (cell.long()[..., None] + ends).unbind(2)
    row = (i[..., None, None] ^ (j * 2654435761)[..., None, :, None] ^ (k * 805459861)[..., None, None, :]).flatten(2)
    share = (a[..., None, None] * b[..., None, :, None] * c[..., None, None, :]).flatten(2)
    at = row % table.shape[1] + level[:, None] * table.shape[1]
    return (share[..., None] * table.flatten(0, 1).index_select(0, at.flatten()).view(*at.shape, -1)).sum(2)


def frame_aligned_error(
    rotation: Tensor, origin: Tensor, atom: Tensor, true_rotation: Tensor, true_origin: Tensor, true_atom: Tensor
) -> Any:
    seen = (atom[:, None] - origin[:, :, None]) @ rotation
    truth = (true_atom[:, None] - true_origin[:, :, None]) @ true_rotation
    return ((seen - truth).square().sum(-1) + 1e-4).sqrt().clamp(max=10).mean((1, 2)) / 10


def chebyshev_layer(x: Tensor, coef: Tensor, base: Tensor) -> Any:
    angle = (0.999 * x.to(torch.promote_types(x.dtype, torch.float32)).tanh()).acos()
    basis = (angle[..., None] * torch.arange(coef.shape[2], device=x.device)).cos().to(x.dtype)
    return F.linear(basis.flatten(1), coef.flatten(1)) + F.linear(F.silu(x), base)


def tensor_product(x: Tensor, sh: Tensor, radial: Tensor, cg: Tensor, src: Tensor, dst: Tensor) -> Any:
    messages = radial[..., None] * (x[src] @ torch.einsum("ijk,ej->eik", cg, sh))
    return x.new_zeros(len(x), *messages.shape[1:]).index_add(0, dst, messages)
