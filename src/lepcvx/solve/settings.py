"""The solver's tolerances and iteration limits, with their reasons. Objectives are per subject, as in (1)."""

# --- Acceptance of a solution ---

# A larger duality gap leaves probabilities wrong in digits that are printed.
GAP_TOLERANCE = 1e-9
# The absolute accuracy of a sum of numbers near 1.
ROUNDING_ERROR = 1e-13
# The lower limit of a divisor that may have underflowed. Its square is still a normal number.
MIN_DIVISOR = 1e-150

# --- The conic route ---

# Above these sizes Clarabel takes many times as long as the interior-point method, whose blocks are dense.
CONIC_MAX_CLIQUE_SIZE = 256
CONIC_MAX_ENTRIES = 1024
CONIC_MAX_CELLS = 1500
# The complementarity gap at which Newton steps take over: just above Clarabel's tolerance of 1e-8.
CONIC_START_GAP = 1e-7

# --- The interior-point method ---

# A cold start takes 15 to 40 steps. One that takes this many has stalled.
MAX_PATH_STEPS = 120
# The initial complementarity gap, from the uniform distribution and from the optimum of a similar problem.
COLD_START_GAP = 1.0
WARM_START_GAP = 1e-4
# Full tables start with this many sweeps of the iterative method, which leave about SWEPT_START_GAP.
INITIAL_SWEEPS = 40
SWEPT_START_GAP = 1e-6
# Regularises directions of zero curvature, along which a step would be amplified rounding error.
DAMPING = 1e-12
# A step stops this fraction short of the boundary, or the centering parameter if that is smaller.
BOUNDARY_MARGIN = 0.02
# The lower limit of the centering parameter. Below it, the linearisation error dominates the new gap.
MIN_CENTERING = 1e-4
# The complementarity gap stays above this fraction of the Newton decrement, or steps stall at the boundary.
DECREMENT_FRACTION = 0.1
# The change in the logarithm of a tilt over which its linearisation is trusted.
TILT_TRUST_RADIUS = 1.5
# A multiplier of `CountsTerm` stays within this factor of weight / mass.
COUNT_MULTIPLIER_FACTOR = 10.0
# A stall is STALL_STEP_COUNT consecutive steps shorter than STALL_STEP_LENGTH. The method then restarts at a
# complementarity gap of STALL_RESTART_FACTOR times the estimated error.
STALL_STEP_COUNT = 3
STALL_STEP_LENGTH = 0.1
STALL_RESTART_FACTOR = 100.0
# Added to each reduced cost when a start is computed, which moves the entry off the boundary.
MIN_REDUCED_COST = 0.01
# At a start, no primal-dual product exceeds the mean product by more than this factor.
MAX_PRODUCT_RATIO = 100.0

# --- The active set ---

# An entry below this is smaller than the rounding error of its table's sum.
NEGLIGIBLE_MASS = 1e-13
# The predictor's relative change is -1 for a vanishing entry, -1/2 if its slack also vanishes, and 0 for any
# other. These thresholds on its magnitude separate the cases.
VANISHING_INDICATOR = 0.2
CONVERGED_INDICATOR = 0.02
# Below these values an entry and its slack both vanish. At smaller values DAMPING would hide that.
DEGENERATE_ENTRY = 1e-6
DEGENERATE_SLACK = 100 * DAMPING
# Below this complementarity gap the central path identifies nothing more.
MIN_COMPLEMENTARITY_GAP = 1e-28
# Newton's method converges quadratically, so a step below this tolerance is the last significant one.
POLISH_TOLERANCE = 1e-9
MAX_POLISH_STEPS = 6
# The curvature added to relative changes in x, per unit of the largest price. With DAMPING alone, the
# rounding error of a steep tangent would move the entries of a rare group.
POLISH_RELATIVE_DAMPING = 1e-23

# --- Column generation ---

# The approximate initial size of a wide clique's working set.
INITIAL_ENTRY_COUNT = 128
# Each round adds at least one entry, and 30 rounds are usual for 20 linked variables.
MAX_PRICING_ROUNDS = 300
# An outcome whose price is within this of the maximum may belong to some optimum.
TIE_TOLERANCE = 1e-9

# --- The optimal face ---

# For rows of unit length: along a smaller singular value, the objective changes by less than rounding error.
RANK_TOLERANCE = 1e-7
# An equation is enforced by a quadratic penalty with this variance, and its multiplier removes the residual.
PENALTY_VARIANCE = 1e-11
# The tie-break takes 5 to 30 steps.
MAX_TIE_BREAK_STEPS = 200
# After this many steps the equations' residuals are rounding error, and their multipliers are frozen.
MAX_MULTIPLIER_UPDATES = 60

# --- Non-convex terms ---

# The first and the last complementarity gap of the barrier method.
BARRIER_START_GAP = 1e-2
BARRIER_FINAL_GAP = 1e-13
# A vanishing group is held near this expected number of subjects, which changes 2 N f by about as much, and
# at a mass of at least MIN_GROUP_MASS, below which the linear programs of a range cannot resolve it.
MIN_GROUP_SUBJECTS = 1e-4
MIN_GROUP_MASS = 1e-9
# With less curvature than this, relative to that of the terms (14), the masses are not unique.
MIN_RELATIVE_CURVATURE = 1e-8
# The skewed starts multiply the odds of each variable by exp(±START_LOG_SKEW).
START_LOG_SKEW = 2.5
