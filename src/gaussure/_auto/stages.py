"""The table of stages: every comparison by which "auto" fills in what the user left open.

A row gives the kinds of table that the stage is for, its candidates, their judge, and any rows that
are held out from them. A stage that has no candidates for a table is passed over.

Two comparisons are not about one target's model, and so stand outside the table. `effects.py` finds
random effects before the rows are encoded, and `outputs.py` chooses how targets share a model. It
then has `floors.py` stop each at zero, if it was never negative.
"""

from gaussure._auto import (
    counts,
    floors,
    large,
    lifetimes,
    limits,
    linked,
    named,
    partner,
    scales,
    series,
    small,
    spatial,
    stations,
)
from gaussure._auto import judges as by
from gaussure._auto.held_out import a_tenth, gaps
from gaussure._auto.kinds import Kind
from gaussure._auto.state import OwnStage, SharedStage, Stage

# How y is observed. The first stage that gives a whole model ends the target's search.
OBSERVATIONS: tuple[OwnStage, ...] = (
    Stage(Kind.SERIES, counts.OVERDISPERSION, counts.BY_DISPERSION),
    Stage(Kind.SERIES, series.STRUCTURAL_MODEL, by.NOTHING),
    Stage(Kind.ANY, limits.LONE_HURDLE, by.NOTHING),
    Stage(Kind.ANY, limits.CENSORING_OR_HURDLE, limits.BY_LEFT_OUT),
    Stage(Kind.LINKED | Kind.STATIONS, counts.OVERDISPERSION, counts.BY_DISPERSION),
    Stage(Kind.SMALL | Kind.LARGE, floors.COUNTS, by.EVIDENCE_OF_OWN_UNITS),
    Stage(Kind.ANY, scales.WARPS, by.EVIDENCE_OF_OWN_UNITS),
    Stage(Kind.ANY, lifetimes.DISTRIBUTIONS, by.INTEGRATED_EVIDENCE),
)

# Leaders that are fitted to all the targets at once, which share any network. The first stage that
# gives a leader ends this part and the next.
SHARED_LEADERS: tuple[SharedStage, ...] = (
    Stage(Kind.NAMED_STACK, named.STACK, by.NOTHING, held_out=named.rows_for_gate),
    Stage(Kind.NAMED_METHOD, named.METHOD, by.NOTHING),
    Stage(Kind.NAMED_KERNEL, named.KERNEL, by.EXACTNESS),
    Stage(Kind.LARGE, large.LONE_NETWORK, by.NOTHING, held_out=a_tenth),
    Stage(Kind.LARGE, large.LONE_NEIGHBOURS, by.NOTHING),
    Stage(Kind.LARGE, large.NEIGHBOURS_MEMBER, by.HELD_OUT, held_out=a_tenth),
    Stage(Kind.LARGE, large.EXACT_MEMBER, by.NOTHING, held_out=a_tenth),
    Stage(Kind.LARGE, large.NETWORKS, by.ABSOLUTE_ERROR, held_out=a_tenth),
)

# Leaders that are chosen for each target by itself.
LEADERS: tuple[OwnStage, ...] = (
    Stage(Kind.STATIONS, stations.ADDITIVE_MODEL, by.NOTHING),
    Stage(Kind.SMALL, small.KERNELS, by.INTEGRATED_EVIDENCE),
    Stage(Kind.LINKED, linked.NETWORKS, by.READOUT),
    Stage(Kind.LINKED, linked.KERNELS, by.INTEGRATED_EVIDENCE),
    Stage(Kind.SPATIAL, spatial.GRID, by.PENALISED_EVIDENCE),
    Stage(Kind.SPATIAL, spatial.SMOOTH_PILOTS, by.INTEGRATED_EVIDENCE),
    Stage(Kind.SPATIAL, spatial.STATE_SPACE, by.PENALISED_EVIDENCE),
    Stage(Kind.SPATIAL, spatial.NEIGHBOURS_OR_INDUCING, by.IN_GAPS, held_out=gaps),
)

# Challengers of the leader: other noises, and then a stack that it leads.
CHALLENGERS: tuple[OwnStage, ...] = (
    Stage(Kind.SMALL, small.NOISES, by.LEFT_OUT),
    Stage(Kind.SPATIAL, spatial.NOISES, by.LEFT_OUT),
    Stage(Kind.STATIONS, stations.NOISES, by.LEFT_OUT),
    Stage(Kind.NAMED_KERNEL, named.NOISES, by.LEFT_OUT),
    Stage(Kind.SMALL | Kind.LINKED, partner.PARTNER, by.NOTHING),
    Stage(Kind.LARGE, large.PLANE_MEMBER, by.SQUARED_ERROR, held_out=a_tenth),
    Stage(Kind.SMALL, small.STACK, by.OUT_OF_FOLD),
    Stage(Kind.SMALL, small.GATE, by.OUT_OF_FOLD),
    Stage(Kind.SPATIAL, spatial.STACK, by.OUT_OF_FOLD),
    Stage(Kind.LARGE, large.STACK, by.OUT_OF_FOLD),
    Stage(Kind.LINKED, linked.STACK, by.OUT_OF_FOLD),
)
