"""ReMix, MIXUP-MIL and PseMix in plain PyTorch, at their defaults. A bag is clustered once."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def means(rows: Tensor, clusters: Tensor) -> Tensor:
    members = F.one_hot(clusters.unique(return_inverse=True)[1]).T.float()
    return members @ rows / members.sum(1, keepdim=True)


@cache
def prototypes(bag: Tensor) -> tuple[Tensor, Tensor]:
    unit = F.normalize(bag)
    centres = unit[torch.randperm(len(bag))[:8]]
    for _ in range(20):
        clusters = (unit @ centres.T - centres.square().sum(1) / 2).argmax(1)
        centres = means(unit, clusters)
    return means(bag, clusters), clusters.unique(return_inverse=True)[1]


def remix(bag: Tensor, partner: Tensor, rng: np.random.Generator) -> Tensor:
    (own, _), (others, clusters), lam = prototypes(bag), prototypes(partner), rng.random()
    rows = list(own)
    for place, nearest in enumerate(torch.cdist(own, others).argmin(1).tolist()):
        w, (replace, append, interpolate, cov) = others[nearest], rng.random(4) < 0.2
        if replace:
            rows[place] = w
        if append:
            rows.append(w)
        if interpolate:
            rows.append(rows[place].lerp(w, lam))
        if cov:
            members = partner[clusters == nearest]
            noise = torch.randn(len(members), device=bag.device)
            rows.append(rows[place] + lam * (noise - noise.mean()) @ members / max(1, len(members) - 1) ** 0.5)
    return torch.stack(rows)


def mixup_mil(bag: Tensor) -> Tensor:
    first, second = torch.randint(len(bag), (2, len(bag)), device=bag.device)
    return bag[first].lerp_(bag[second], torch.rand_like(bag))


@cache
def pseudo_bags(bag: Tensor) -> Tensor:
    unit = F.normalize(bag)
    clusters = ((unit @ F.normalize(bag.mean(0), dim=0) + 1) * 4).long().clamp(0, 7)
    for _ in range(8):
        clusters = (unit @ F.normalize(means(bag, clusters)).T).argmax(1)
    dealt = torch.empty_like(clusters)
    for cluster, size in zip(*clusters.unique(return_counts=True)):
        dealt[clusters == cluster] = torch.randperm(30)[torch.randperm(size) % 30].to(bag.device)
    return dealt


def psemix(bag: Tensor, partner: Tensor, rng: np.random.Generator) -> tuple[Tensor, float]:
    """Also gives the weight of the first bag's label."""
    kept = int(rng.random() * 31)
    a, b = (
        (torch.randperm(30, device=x.device) < count)[pseudo_bags(x)] for x, count in ((bag, kept), (partner, 30 - kept))
    )
    if not a.any():
        return (partner[b], 0) if b.any() else (bag, 1)
    return (torch.cat([bag[a], partner[b]]), kept / 30) if b.any() and rng.random() < 0.4 else (bag[a], 1)
