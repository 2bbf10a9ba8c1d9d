"""Functions and modules as people write them. Each comes with a maker of inputs, which takes a set of sizes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn, randn

from benchmarks.converted import models as timed


class Model(NamedTuple):
    make: Callable  # gives the function or the module
    inputs: Callable  # from three sizes, which differ from call to call
    lines: int  # the statements that a person would write
    keywords: dict


MODELS = {}


def model(inputs, lines, **keywords):
    def register(each):
        MODELS[each.__name__] = Model(each if isinstance(each, type) else lambda: each, inputs, lines, keywords)
        return each

    return register


def boxes(n):
    corner = torch.rand(n, 2)
    return torch.cat([corner, corner + 0.1 + torch.rand(n, 2)], 1)


# These are also timed against written specs.
model(lambda a, b, c: [randn(a, b, 8)], lines=3)(timed.LlamaMLP)
model(lambda a, b, c: [randn(a, b, 8, dtype=torch.bfloat16)], lines=2)(timed.RMSNorm)
model(lambda a, b, c: [randn(a, 4, b, 2 * c), randn(a, 2, b, 2 * c), randn(a, b, 2 * c), randn(a, b, 2 * c)], lines=2)(
    timed.rotary
)
model(
    lambda a, b, c: [randn(a, 6, b, c), randn(a, 2, b + 2, c), randn(a, 2, b + 2, c), randn(a, 1, b, b + 2)],
    lines=4,
    scaling=0.3,
)(timed.eager_attention)
model(lambda a, b, c: [randn(a, b), torch.rand(a, b)], lines=3, alpha=0.25, gamma=2.0)(timed.focal_loss)
model(lambda a, b, c: [boxes(b), boxes(b)], lines=6, eps=1e-7)(timed.giou_loss)
model(lambda a, b, c: [randn(a, 3, b + 4, c + 4)], lines=3)(timed.ConvBlock)


@model(lambda a, b, c: [randn(a, 2 * a, b, c), randn(a, 2, b, c), randn(a, 2, b, c)], lines=4)
def grouped_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


@model(lambda a, b, c: [randn(a, b, 8)], lines=6)
class CausalSelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(8, 24), nn.Linear(8, 8)
        self.register_buffer("allowed", torch.ones(16, 16).tril().view(1, 1, 16, 16))

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (each.view(B, T, 2, C // 2).transpose(1, 2) for each in self.qkv(x).split(8, dim=2))
        att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        att = att.masked_fill(self.allowed[:, :, :T, :T] == 0, float("-inf")).softmax(dim=-1)
        return self.out((att @ v).transpose(1, 2).contiguous().view(B, T, C))


@model(lambda a, b, c: [randn(a, 4, b, c)], lines=7)
class TrainingResidual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False), nn.BatchNorm2d(4)

    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x
        return F.hardswish(out)


@model(lambda a, b, c: [randn(a, 6, b, c)], lines=4)
class SqueezeExcite(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(6, 2, 1), nn.Conv2d(2, 6, 1)

    def forward(self, x):
        return x * self.up(F.relu(self.down(F.adaptive_avg_pool2d(x, 1)))).sigmoid()


@model(lambda a, b, c: [randn(a, 6, b, c), randn(a, 2, 2 * b, 2 * c)], lines=6)
class UpBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 8)

    def forward(self, x, skip):
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)
        return F.silu(self.norm(torch.cat([x, skip], dim=1)))


@model(lambda a, b, c: [randn(a, 3, 2 * b, 2 * c)], lines=4)
class PatchEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.norm = nn.Conv2d(3, 5, 2, stride=2), nn.LayerNorm(5)

    def forward(self, image):
        return self.norm(self.project(image).flatten(2).transpose(1, 2))


@model(lambda a, b, c: [torch.randint(11, (a, b))], lines=1)
class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 4), nn.Embedding(16, 4)

    def forward(self, ids):
        return self.words(ids) + self.places(torch.arange(ids.size(1), device=ids.device))


@model(lambda a, b, c: [randn(a, b, c), torch.randint(c, (a, b)).index_fill(1, torch.tensor(1), -100)], lines=4)
def next_token_loss(logits, labels):
    logits, labels = logits[:, :-1].contiguous(), labels[:, 1:].contiguous()
    return F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1))


@model(lambda a, b, c: [randn(b, c), randn(b, c)], lines=7, temperature=2.0)
def distillation_loss(student, teacher, temperature):
    guess, goal = F.log_softmax(student / temperature, dim=1), F.softmax(teacher.detach() / temperature, dim=1)
    return F.kl_div(guess, goal, reduction="batchmean") * temperature**2


@model(lambda a, b, c: [randn(b, c), randn(b, c)], lines=6, temperature=0.5)
def contrastive_loss(images, texts, temperature):
    logits = F.normalize(images, dim=-1) @ F.normalize(texts, dim=-1).T / temperature
    return F.cross_entropy(logits, torch.arange(logits.size(0)))


@model(lambda a, b, c: [randn(a, 3, b, c), torch.randint(3, (a, b, c))], lines=5, smooth=1.0)
def dice_loss(logits, labels, smooth):
    probabilities = logits.softmax(1)
    truth = F.one_hot(labels, logits.shape[1]).permute(0, 3, 1, 2).float()
    both = (probabilities * truth).sum(dim=(2, 3))
    either = (probabilities + truth).sum(dim=(2, 3))
    return 1 - ((2 * both + smooth) / (either + smooth)).mean()


@model(lambda a, b, c: [randn(a, b, 2 * c)], lines=1)
def geglu(x):
    value, gate = x.chunk(2, dim=-1)
    return value * F.gelu(gate, approximate="tanh")


@model(lambda a, b, c: [randn(a, b, c), randn(a, c), randn(a, c)], lines=3, eps=1e-6)
def modulated_norm(x, shift, scale, eps):
    return F.layer_norm(x, x.shape[-1:], eps=eps) * (1 + scale[:, None]) + shift[:, None]


@model(lambda a, b, c: [randn(a, b, c), torch.randint(2, (a, b))], lines=2)
def mean_pooling(tokens, mask):
    mask = mask.unsqueeze(-1).expand(tokens.size()).float()
    return (tokens * mask).sum(1) / torch.clamp(mask.sum(1), min=1e-9)


@model(lambda a, b, c: [randn(b, c)], lines=2)
def fake_quantize(weight):
    step = weight.abs().amax(dim=1, keepdim=True).detach() / 100
    return weight + ((weight / step).round().clamp(-90, 90) * step - weight).detach()


@model(lambda a, b, c: [torch.rand(b, 4)], lines=1)
def to_corners(box):
    corners = torch.empty_like(box)
    corners[:, :2] = box[:, :2] - box[:, 2:] / 2
    corners[:, 2:] = box[:, :2] + box[:, 2:] / 2
    return corners


@model(lambda a, b, c: [randn(b, c), randn(b, c), randn(b, c)], lines=2, lr=0.1, momentum=0.9)
def sgd_step(weight, gradient, velocity, lr, momentum):
    with torch.no_grad():
        velocity.mul_(momentum).add_(gradient)
        weight.add_(velocity, alpha=-lr)
