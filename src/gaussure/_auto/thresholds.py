"""Every size and margin by which "auto" decides, with its reason."""

import math
from typing import NamedTuple


class Margin(NamedTuple):
    """What a candidate must gain in log density, by each measure, to replace the best so far."""

    nats: float = 0.0
    per_row: float = 0.0
    standard_errors: float = 0.0
    error_ratio: float = math.inf  # the most that its squared error may be, over the other's
    or_error_ratio: float = 0.0  # With less error than this, it need only not lose `per_row`.
    decisive: float = math.inf  # With this many nats a row, its squared error does not count.


# Rows.
HELD_SHARE = 0.1  # of them, for a gate
MIN_ROWS = 20  # Fewer cannot tell models apart.
WARP_ROWS = 5  # Fewer may all be positive by chance.
LOG_ROWS = 400  # enough to see whether a log scale helps
# Rows of the rarer classes, or counts above zero, times outputs. A network learns fewer by heart.
NETWORK_EVENTS = 2000
BLEND_ROWS = 100  # Fewer cannot weigh a classifier against trees.
STACK_ROWS = 200  # Fewer cannot train a gate.
ROWS_PER_PARAMETER = 20  # With fewer, left-out rows flatter the fit, and would mislead a gate.
TREE_ROWS_PER_PARAMETER = 5  # the same where trees gain so much that it hardly matters
SEARCH_ROWS = 1000  # Kernels are compared on this many, where a factorisation is quick.
VALIDATED = 2000  # enough left-out rows to tell noises or methods apart
UNSTACKED = 2000  # Up to here the best exact GP is as good as a stack with a network.
SMALL = 3000  # Up to here an exact fit takes about as long as a deep one, and is more accurate.
LINEAR_ROWS = 5000  # enough to fit the two variances of a plane
EXACT_MEMBER = 4000  # An exact GP is still worth its time in a stack.
INDUCING_ROWS = 8000  # enough to train the kernel of 256 inducing points
GATE_ROWS = 10_000  # More do not improve a gate.
STATE_SPACE_ROWS = 500  # From here a Kalman filter is quicker than a factorisation.
SERIES_ROWS = 20_000  # On a longer regular series, a kernel of long range takes time N².
ROWS_PER_COLUMN = 20  # With fewer, the columns also try to share one length scale.
ROWS_PER_ANGLE = 15  # what it takes to fit each angle of a kernel's axes
ROWS_PER_SCALE = 50  # For each column, what it takes to tell two length scales apart
PARTNER_ROWS = 600  # that train the length scales of a Laplacian kernel

# Columns.
ROUGHNESS_COLUMNS = 3  # In more dimensions, a Laplacian partner stands for the rough kernels.
WIDE_COLUMNS = 8  # Fewer can always have a length scale each.
SMOOTHNESS_COLUMNS = 32  # In more dimensions, all smoothnesses fit alike.
ARD_COLUMNS = 500  # More length scales take too long to fit.
LINKED_ARD_COLUMNS = 48  # A class or a count says much less than a number does.
TURNED_COLUMNS = 12  # More have too many angles between them.
METRIC_COLUMNS = 32  # With more, neighbours first try a length scale for each.
NEIGHBOR_COLUMNS = 512  # A search for neighbours costs more than it gains.
BINNED_COLUMNS = 256  # Bins would make a network's first layer too wide.

# Work under sites, as outputs times rows³, or times rows and rank².
EXACT_WORK = 1.2e11  # for the final posterior to be that of a full GP
TUNING_WORK = 1e9  # for one step of the hyperparameters

# The length of training.
ITERATIONS = 40  # on a sample; later ones only creep along flat directions
INDUCING_ITERATIONS = 6  # after an exact GP on a sample has given the start
SHORT_RUN = 0.2  # of a network's usual steps, which suits noisy labels

# What a stack's passes over the rows take on one core, in seconds, however little it trains.
PASS_SECONDS = 0.3
ROW_SECONDS = 2.5e-5

# Margins.
ANY = Margin()
CLEAR = Margin(nats=5, per_row=0.01, standard_errors=1)  # for the costlier of two models
STACK = CLEAR._replace(or_error_ratio=0.995)  # for a stack to replace its leader
VERY_CLEAR = CLEAR._replace(per_row=0.03, or_error_ratio=0.98)  # and an exact GP, or a map's
CLASS_STACK = Margin(nats=1, per_row=0.001)
# A t can also gain by giving up rows that are hard to fit.
NOISE = CLEAR._replace(error_ratio=1.08)
# The mean in y's units must not suffer. But where the log gains much, errors differ so widely in
# size that a few rows decide the mean of their squares.
LOG = Margin(nats=5, per_row=0.03, error_ratio=1.05, decisive=0.5)
ERROR_DOUBT = 10  # Over the rows, how far chance moves a ratio of squared errors.
ROBUST = Margin(per_row=-math.log(0.9))  # a tenth less absolute error
CLOSER = Margin(per_row=math.inf, or_error_ratio=1.0)  # less squared error, whatever the density
NEARLY_AS_CLOSE = CLOSER._replace(or_error_ratio=1.15)  # for a plane to join a stack
PARAMETER_NATS = 2.0  # what the evidence pays for each fitted number
ANGLE_NATS = 3.0  # the same for an angle, which is fitted to the same rows
PERIOD_NATS = 5  # the same for periods that were searched for, where the calendar has its own
UNUSED_NATS = 0.25  # the same for a length scale that has grown UNUSED times past the others
UNUSED = 15

# Signs that a candidate is worth its time.
LOG_RANGE = 3  # the least ratio of the extremes of y
LOG_SKEW = 0.4  # and its least skewness
SHARE_REACH = 0.5  # Numbers that stay below it may be in [0, 1] only by their units.
PLAUSIBLE = 4.0  # nats by which a scale may trail and still join the average
PARTNER_SHARE = 0.15  # With less, a partner is not worth the roughness that it adds.
KNEE = 1.5  # times the largest y, past which a log scale grows only linearly
SERIES_KNEE = 10.0  # the same where the only input is a date
SKEWED = 3.0  # standard errors by which the left-out errors' mean shows that a t has lost the mean
SKEWED_WARP = 2.0  # the same under a warp, where a t's tails also inflate the mean
NOISELESS = 1e-5  # of its start. With less noise a GP interpolates, and a blend would spoil that.
NARROW = (96, 96, 96)  # a network of half the work,
NARROW_NOISE = 0.05  # which will do where neighbours leave this share of the variance,
NARROW_ROWS = 2**16  # and the rows are fewer than this
COARSE = 1.25  # the squared error from a small sample over that from all rows, if they add little
TIED_SHARE = 0.5  # of the rows with one and the same y, above which the noise stays normal
NOISE_SHARE = 0.3  # With less noise than this over the latent variance, errors are the function's.
TAIL_GAIN = 0.01  # nats a row by which a t must describe the errors better than a normal
TAIL_NATS = 6  # the same for all the rows together
STACK_TAIL_GAIN = 0.03  # the nats a row that call for a stack with no trees
OUTLIER = 2.5  # Errors past so many stds are outliers
OUTLIER_SHARE = 0.7  # if they hold this share of the squared error.
VARYING_CHANCE = 0.002  # of seeing a pattern in even noise
GRID_FILLED = 0.98  # With more gaps, the evidence on a grid is only an estimate.
GRID_MOVED = 1e-3  # the most that moving rows onto a grid may add to their noise, as a share of it

# Limits at which a target piles up.
PILE_ROWS = 5  # Fewer at one end could be ties by chance, and fewer elsewhere are no amounts.
PILE_SHARE = 0.02  # A smaller pile is within the tail that a 95% interval leaves out.
PILE_RATIO = 4  # over each of the next three values; counts and rounded numbers fall off slower
SCALE_STEPS = 20  # Evenly spaced values with no more steps are ratings or small counts.
SHARE_VALUES = 8  # Fewer values from 0 to 1 are classes, or ratings that were rescaled.
CENSORED_ROWS = 2000  # With more, a network is more accurate, and it cannot learn past a limit.
HURDLE_ROWS = 500  # enough to tell a hurdle from a censored function
FEW_EVENTS = 50  # Fewer zeros, or amounts, show a trend in their chance but no length scales.
AMOUNTS_PER_COLUMN = 10  # With fewer, a length scale for each column fits the noise.
TOTAL_ROWS = 50_000  # enough to compare the total of the amounts with the model's

# Targets that are never negative.
FLOOR_REACH = 2  # If the least is so many stds above zero, no model puts a row below that.
NEGATIVE_ROWS = 3.0  # Where a model expects so many, one table in twenty has none by chance.
NEGATIVE_COUNTS = 0.05  # the same for whole numbers or an exact zero, which seldom come by chance

# Dilution series.
DILUTIONS = 4  # Fewer levels are in steps of a factor by chance.
DILUTION_FACTOR = 1.45  # the least step, which lets a rounded one of 3 to 2 pass
UNLOGGED_NATS = 4.0  # what a kernel on their own scale must gain, as it does on a straight line

# Lifetimes, and other targets with censored rows.
KNEE_SHARES = (0.75, 0.4, 0.05)  # of the measured values, below each knee that is tried
FAR_KNEE = 10.0  # times the largest y. Up to there, the plain log goes on past the follow-up.
LOW_KNEE = Margin(nats=3)  # It changes the tail that no row shows, so chance must not choose it.

# Counts that vary more than a Poisson's.
LEAST_DISPERSION = 0.005  # Below it a gamma and a log-normal factor are the same.
DISPERSION_ERRORS = 2.0  # standard errors by which a dispersion must be above zero
REFITTED_ROWS = 2000  # With more, a dispersion of nearly zero is not worth a second fit.

# Groups of rows.
MANY_VALUES = 8  # With fewer a column is discrete, and groups cannot show their spread.
COUNTED_ROWS = 40_000  # The search for groups reads so many,
COUNTED_COLUMNS = 128  # in a table that is no wider than this,
GROUP_SEEDS = 6  # and begins from so many of its columns.
KEPT_PAIRS = 0.25  # Of the pairs of rows in a group, a column that describes groups keeps these.
PILOT_ROWS = 300  # enough to show an effect,
PILOT_ROWS_EACH = 8  # with so many from each group
PILOT_COLUMNS = 16  # With more, a pilot has one length scale, and groups get no slopes.
EFFECT_ROWS = 1500  # of a larger table, for its hyperparameters
SPARE_GROUPS = 100  # With so many, some are held out whole even if no effect of theirs shows.
EFFECT_TERM = Margin(nats=3)  # what a term must add to the pilot's evidence
GROUPS_PER_TRAIT = 4  # With fewer, the effects of columns that describe groups are shrunk too.
HIDDEN_TERM = Margin(nats=1)  # the same where the whole table has shown it already
EFFECT_CLEAR = Margin(per_row=0.05)  # for a category to become a random effect
EFFECT_STRONG = Margin(per_row=0.1)  # for curves, where they mean giving up the stack
LEVELS_GAIN = 0.03  # nats a row, of a rough model's errors, for a category to get levels
LEVELS_NATS = 10  # the least for all the rows together
DESCRIBED_GAIN = 0.005  # the same if other columns describe its levels, whose effects are at stake
WIDE_PANEL = 32  # With more columns a stack beats the exact GP sooner, and an encoding levels,
WIDE_LEVELS_GAIN = 0.1  # unless those gain this.
BETWEEN_UNITS = 600  # enough for a pilot of what the columns that describe units do
NEEDLESS_NOISE = 0.25  # If a pilot's levels added this share to the noise, a second fit pays.
SHARE_BEFORE_LEVELS = 0.8  # of the time

# Runs of neighbouring rows.
RUN_ROWS = 60  # Fewer cannot show them.
FEWEST_RUNS = 8
BREAK_NATS = 2.0  # what a kind of break must gain
RUN_AGREEMENT = 0.15  # the least correlation of neighbouring errors
IDENTIFIED = 0.9  # With this share of the runs distinct in some columns, those name them.

# Dated series.
SERIES_FEWEST, SERIES_MOST = 5, 300_000  # rows of one series; its features are held in memory
SERIES_EFFECTS = 40  # Each other column is a state, and time grows with the square of those.
REPEATED = 0.05  # the largest share of rows that repeat a date of their series
SERIES_PILE = 0.15  # With more rows at its least or greatest value, a hurdle or a limit suits it.
SERIES_PILOTS = 8
SHARP_ROWS = 50_000  # Fewer rows can afford a yearly season with a value for every week.

# Stations.
FIELD_CORRELATION = (
    0.1  # that neighbours' changes have in a field, beyond that of any two stations,
)
FIELD_ERRORS = 4  # and the standard errors by which it must be above zero
STATION_ITERATIONS = 50  # Later ones only creep along flat directions.
STATION_SITE_ROWS = 50_000  # With more, sites take many minutes, and the usual models serve.
STATION_COLUMNS = 48  # With more encoded columns, a table is more about them than about its places.

# Correlated targets. Every row of every target enters one exact GP.
COUPLED_ROWS = 1500
COUPLED_COLUMNS = 30
# To replace separate models. Its further hyperparameters flatter a few left-out rows by some nats.
COUPLED = Margin(nats=3, standard_errors=1, error_ratio=1.0)
COSTLY_SHARE = 0.75  # With fewer rows than this share of another target's, a target is costly.
FIDELITIES = 4  # Each has a kernel of its own, so more would take too long.
FIDELITY_ROWS = 250  # of each, that train the hyperparameters

# Many outputs.
MANY_OUTPUTS = 32  # Fewer are fitted apart in about the time that their components take.
COMPONENT_ROWS = 8  # Fewer show no components.
KNOWN_SHARE = 0.4  # of the rows. With fewer, an output's loadings are too much in doubt.
ROWS_PER_COMPONENT = 4  # Further components are seldom predictable.
COMPONENTS = (16, 64)  # the range of that limit
NEGLIGIBLE_REST = 0.01  # what the components may miss, over the least squared error of a GP
OUTPUTS_APART = CLOSER._replace(or_error_ratio=0.5)  # for a search of every output to be worth it

# Drift.
DRIFT_FEWEST = 60  # rows, with which a pilot can be tested on later ones
DRIFT_ROWS = 10_000  # that the pilot is given at most,
DRIFT_CELLS = 2**19  # and fewer of a wide table
DRIFT_ERRORS = 2  # standard errors by which later rows must be harder
# Of the variance that a function gains by itself beyond its rows, this share is taken to foresee
# the drift. The rest is for its own error in extrapolating, which the pilot does not have.
DRIFT_FORESEEN = 0.5
SHARE_BEFORE_DRIFT = 0.9  # of the time
