"""Each shipped op and its gradient in plain NumPy, written from its definition and not from its spec.

A function gives the outputs, and a function from their upstream gradients to the inputs' gradients.
"""

import itertools
import math
from fractions import Fraction

import numpy as np


def sigmoid(x):
    return 0.5 * (1 + np.tanh(x / 2))


def yolo_bce(pred, target):
    each = target * np.logaddexp(0, -pred) + (1 - target) * np.logaddexp(0, pred)
    return {"loss": each.sum(0)}, lambda d_loss: {"pred": (sigmoid(pred) - target) * d_loss, "target": -pred * d_loss}


def soft_margin_loss(x, target, reduction="mean"):
    each = np.logaddexp(0, -target * x)
    scale = 1 / x.size if reduction == "mean" else 1
    loss = each if reduction == "none" else each.sum() * scale
    return {"loss": loss}, lambda d_loss: {"x": -target * sigmoid(-target * x) * scale * d_loss}


def mse_loss(x, target):
    slope = 2 * (x - target) / x.size
    return {"loss": np.square(x - target).mean()}, lambda d_loss: {"x": slope * d_loss, "target": -slope * d_loss}


def softmax(x):
    y = np.exp(x - np.logaddexp.reduce(x, -1, keepdims=True))
    return {"y": y}, lambda d_y: {"x": y * (d_y - (d_y * y).sum(-1, keepdims=True))}


def cross_entropy(logits, label, ignore_index=-100):
    log_p = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    hot = np.arange(logits.shape[-1]) == label[..., None]
    kept = label != ignore_index
    loss = -(log_p * hot).sum(-1) * kept
    return {"loss": loss}, lambda d_loss: {"logits": (np.exp(log_p) - hot) * (d_loss * kept)[..., None]}


def _over_rows(array):
    return array.reshape(-1, array.shape[-1]).sum(0)


def rms_norm(x, weight, eps=1e-6):
    length = np.sqrt(np.square(x).mean(-1, keepdims=True) + eps)
    unit = x / length

    def backward(d_y):
        pull = d_y * weight
        return {"x": (pull - unit * (pull * unit).mean(-1, keepdims=True)) / length, "weight": _over_rows(d_y * unit)}

    return {"y": unit * weight}, backward


def layer_norm(x, weight, bias, eps=1e-5):
    scaled, through_scale = rms_norm(x - x.mean(-1, keepdims=True), weight, eps)

    def backward(d_y):
        found = through_scale(d_y)
        return {**found, "x": found["x"] - found["x"].mean(-1, keepdims=True), "bias": _over_rows(d_y)}

    return {"y": scaled["y"] + bias}, backward


def linear(x, weight, bias, activation="none"):
    z = x @ weight.T + bias
    y, slope = {"none": (z, 1), "relu": (z * (z > 0), z > 0), "sigmoid": (sigmoid(z), sigmoid(z) * sigmoid(-z))}[
        activation
    ]

    def backward(d_y):
        d_z = d_y * slope
        d_weight = d_z.reshape(-1, len(weight)).T @ x.reshape(-1, x.shape[-1])
        return {"x": d_z @ weight, "weight": d_weight, "bias": _over_rows(d_z)}

    return {"y": y}, backward


def attention(q, k, v, lengths=None, causal=False, window=0, scale=None):
    scale = scale or q.shape[-1] ** -0.5
    y, rows = np.zeros((*q.shape[:-1], v.shape[-1])), []
    for b, h, i in np.ndindex(q.shape[:-1]):
        count = k.shape[2] if lengths is None else min(int(lengths[b]), k.shape[2])
        at = count - (q.shape[2] - i)
        seen = [j for j in range(count) if not (causal and j > at) and not 0 < window <= abs(at - j)]
        if seen:
            query, keys = (b, h, i), (b, h * k.shape[1] // q.shape[1], seen)
            weights, through_softmax = softmax(k[keys] @ q[query] * scale)
            y[query] = weights["y"] @ v[keys]
            rows.append((query, keys, weights["y"], through_softmax))

    def backward(d_y):
        d_q, d_k, d_v = map(np.zeros_like, (q, k, v))
        for query, keys, weights, through_softmax in rows:
            d_scores = through_softmax(v[keys] @ d_y[query])["x"] * scale
            d_q[query] = d_scores @ k[keys]
            d_k[keys] += np.outer(d_scores, q[query])
            d_v[keys] += np.outer(weights, d_y[query])
        return {"q": d_q, "k": d_k, "v": d_v}

    return {"y": y}, backward


def adam(weight, grad, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8):
    m = m + (1 - beta1) * (grad - m)
    v = v + (1 - beta2) * (grad * grad - v)
    update = m / (1 - beta1 ** int(step)) / (np.sqrt(v / (1 - beta2 ** int(step))) + eps)
    return {"new_weight": weight - lr * update, "new_m": m, "new_v": v}, None


def _iou(a, b):
    """Of two boxes, with its slope along each coordinate of the first. The slopes are right away from ties."""
    sides, shared_sides, other_sides = [], [], []
    for k in range(2):
        low, high = sorted((a[k], a[k + 2]))
        other_low, other_high = sorted((b[k], b[k + 2]))
        sides.append(high - low)
        other_sides.append(other_high - other_low)
        shared_sides.append(max(min(high, other_high) - max(low, other_low), 0))
    shared = math.prod(shared_sides)
    union = math.prod(sides) + math.prod(other_sides) - shared
    slopes = np.zeros(4)
    if shared == 0:
        return 0.0, slopes
    for corner in range(4):
        k = corner % 2
        outwards = np.sign(a[corner] - a[(corner + 2) % 4])
        d_shared = outwards * shared_sides[1 - k] * (min(b[k], b[k + 2]) < a[corner] < max(b[k], b[k + 2]))
        slopes[corner] = (d_shared * union - shared * (outwards * sides[1 - k] - d_shared)) / union**2
    return shared / union, slopes


def box_iou(a, b):
    iou = np.zeros((*a.shape[:-1], b.shape[-2]))
    for *n, p, g in np.ndindex(iou.shape):
        iou[*n, p, g] = _iou(a[*n, p], b[*n, g])[0]

    def backward(d_iou):
        d_a, d_b = np.zeros_like(a), np.zeros_like(b)
        for *n, p, g in np.ndindex(iou.shape):
            d_a[*n, p] += d_iou[*n, p, g] * _iou(a[*n, p], b[*n, g])[1]
            d_b[*n, g] += d_iou[*n, p, g] * _iou(b[*n, g], a[*n, p])[1]
        return {"a": d_a, "b": d_b}

    return {"iou": iou}, backward


def greedy_match(boxes, truth, mask):
    matched, targets, owners = np.zeros(boxes.shape[:2]), np.zeros(boxes.shape), {}
    for image, g in np.ndindex(mask.shape):
        if mask[image, g] < 0.5:
            continue
        best, claimed = -1, 0
        for p, box in enumerate(boxes[image]):
            overlap = _iou(box, truth[image, g])[0]
            if overlap > best:
                best, claimed = overlap, p
        matched[image, claimed], targets[image, claimed] = 1, truth[image, g]
        owners[image, claimed] = g

    def backward(d_box_targets, **_):
        d_truth = np.zeros(truth.shape)
        for (image, p), g in owners.items():
            d_truth[image, g] += d_box_targets[image, p]
        return {"truth": d_truth}

    return {"obj_targets": matched, "box_targets": targets, "box_weights": matched[..., None] * np.ones(4)}, backward


def detection_loss(boxes, scores, truth, mask, lambda_box=1, lambda_obj=1):
    match, match_backward = greedy_match(boxes, truth, mask)
    matched, targets, weights = match.values()
    p = np.clip(scores, 1e-6, 1 - 1e-6)
    likelihood = np.where(matched == 1, p, 1 - p)
    per_match = lambda_box / max(matched.sum(), 1)
    loss = per_match * (np.abs(boxes - targets) * weights).sum() - lambda_obj * np.log(likelihood).mean()
    d_boxes = per_match * np.sign(boxes - targets) * weights
    d_scores = lambda_obj * (1 - 2 * matched) / likelihood * (p == scores) / scores.size
    slopes = {"boxes": d_boxes, "scores": d_scores, **match_backward(-d_boxes)}
    return {"loss": loss}, lambda d_loss: {name: slope * d_loss for name, slope in slopes.items()}


def resize_taps(size, out, mode):
    """For each output pixel, its two input pixels and the second one's share."""
    taps = []
    for o in range(out):
        if mode == "align_corners":
            at = Fraction(o * (size - 1), out - 1) if out > 1 else Fraction(0)
        elif mode == "half_pixel":
            at = max((o + Fraction(1, 2)) * Fraction(size, out) - Fraction(1, 2), Fraction(0))
        else:
            at = o * Fraction(size, out)
        taps.append((int(at), min(int(at) + 1, size - 1), float(at % 1)))
    return taps


def resize_bilinear(x, out_h, out_w, mode="half_pixel"):
    rows, columns = np.zeros((out_h, x.shape[1])), np.zeros((out_w, x.shape[2]))
    for matrix in (rows, columns):
        for o, (left, right, share) in enumerate(resize_taps(*matrix.shape[::-1], mode)):
            matrix[o, left] += 1 - share
            matrix[o, right] += share
    y = np.einsum("ph,qw,nhwc->npqc", rows, columns, x, optimize=True)
    return {"y": y}, lambda d_y: {"x": np.einsum("ph,qw,npqc->nhwc", rows, columns, d_y, optimize=True)}


def conv2d(x, weight, bias, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in padding)])
    starts = [
        np.arange(0, padded.shape[2 + axis] - dilation[axis] * (weight.shape[2 + axis] - 1), stride[axis])
        for axis in range(2)
    ]
    steps = []
    for o, c, i, j in itertools.product(*map(range, weight.shape)):
        channel = o // (len(weight) // groups) * weight.shape[1] + c
        window = (
            np.arange(len(x))[:, None, None],
            channel,
            starts[0][:, None] + i * dilation[0],
            starts[1] + j * dilation[1],
        )
        steps.append((o, (o, c, i, j), window))
    y = np.zeros((len(x), len(weight), *map(len, starts))) + bias[:, None, None]
    for o, tap, window in steps:
        y[:, o] += weight[tap] * padded[window]

    def backward(d_y):
        d_padded, d_weight = np.zeros_like(padded), np.zeros_like(weight)
        for o, tap, window in steps:
            d_padded[window] += weight[tap] * d_y[:, o]
            d_weight[tap] = (padded[window] * d_y[:, o]).sum()
        d_x = d_padded[:, :, padding[0] : padding[0] + x.shape[2], padding[1] : padding[1] + x.shape[3]]
        return {"x": d_x, "weight": d_weight, "bias": d_y.sum((0, 2, 3))}

    return {"y": y}, backward


def conv2d_scale_silu(x, weight, scale, shift, **params):
    outputs, through_window = conv2d(x, weight, np.zeros(len(weight)), **params)
    z = outputs["y"] * scale[:, None, None] + shift[:, None, None]

    def backward(d_y):
        d_z = d_y * sigmoid(z) * (1 + z * sigmoid(-z))
        found = through_window(d_z * scale[:, None, None])
        d_scale, d_shift = (d_z * outputs["y"]).sum((0, 2, 3)), d_z.sum((0, 2, 3))
        return {"x": found["x"], "weight": found["weight"], "scale": d_scale, "shift": d_shift}

    return {"y": z * sigmoid(z)}, backward
