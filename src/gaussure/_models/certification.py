"""The part of a certificate that is worked out only when it is first asked for."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from gaussure._core.data import Rows, each
from gaussure._core.devices import quiet_blas
from gaussure._core.linalg import JITTERED
from gaussure._core.values import Transient
from gaussure.methods._certificate import Certificate

if TYPE_CHECKING:
    from gaussure._models.gp import GP

_PROBES = 256
_OUTPUTS = 4  # Of more latent functions, these stand for all.


class Pending(NamedTuple):
    probes: Tensor  # some rows, for the typical gap
    seed: int
    sites: Rows | None = None  # that the posteriors were conditioned on, if they need a witness
    briefly: bool = False


def deferred(
    gp: "GP",
    rows: Rows,
    seed: int,
    sites: Rows | None = None,
    briefly: bool = False,
    waits: bool = False,
) -> "GP":
    """`sites` are given if its posteriors are not yet certified, which `waits` or is done now."""
    if sites is not None and waits:  # The caller may change its arrays.
        sites = Rows(each(sites.all(), torch.clone))
    pending = Pending(rows.sample(_PROBES, seed).all().X.clone(), seed, sites, briefly)
    gp = gp._with(pending=Transient(pending))
    return gp if waits else witnessed(gp)


def jittered(jitter: float) -> str:
    """The reason why such a model has no certificate."""
    return JITTERED.format(jitter).replace("The", "the", 1)


def given_sites(gp: "GP", certificate: Certificate) -> Certificate:
    """A method's certificate, as one for a model that may have another noise than the normal."""
    if gp.likelihood._traits.normal:
        return certificate
    return certificate._of_predictions(
        f"given the normal sites that stand in for {type(gp.likelihood).__name__}, whose own "
        "error is not bounded"
    )


@torch.no_grad()
@quiet_blas()
def witnessed(gp: "GP") -> "GP":
    """With the part that needs the rows, and so must come before any others join them."""
    if (pending := gp.pending.content) is None or pending.sites is None:
        return gp
    posteriors, certificate = [p._with() for p in gp.posteriors], gp.certificate
    briefly = pending.briefly or not gp.likelihood._traits.normal
    if jitter := max(posterior.jitter for posterior in posteriors):
        certificate = certificate._with(reason=jittered(jitter))
    else:
        pairs = zip(posteriors[:_OUTPUTS], pending.sites.outputs(), strict=False)
        first, *_ = (posterior.certify(rows, pending.seed, briefly) for posterior, rows in pairs)
        certificate = given_sites(gp, first._with(rows=certificate.rows))
    pending = Transient(pending._replace(sites=None))
    return gp._with(posteriors=tuple(posteriors), certificate=certificate, pending=pending)


@quiet_blas()
def settled(gp: "GP") -> "GP":
    """With its whole certificate."""
    (probes, seed, *_), gp = gp.pending.content, witnessed(gp)
    certificate, traits = gp.certificate, gp.likelihood._traits
    if certificate.kind in ("bound", "predictions"):
        noise = float(gp.latent(probes).noise.median()) if traits.additive else 0.0
        gaps = [p.typical_gaps(gp.embed(probes), noise) for p in gp.posteriors[:_OUTPUTS]]
        certificate = certificate._with(mean_gap=float(torch.cat(gaps).median()))
        certificate = gp.posterior.completed(certificate, seed) if traits.normal else certificate
    kept = gp.posteriors  # Only a regression has bounds at new rows.
    if traits.classes:
        kept = tuple(
            p._with(witness=None, reference=None) if p.method._traits.streams else p for p in kept
        )
    return gp._with(posteriors=kept, certificate=certificate, pending=Transient())
