"""The constants of the energy analysis, and where each comes from.

Measured: taken from recordings of an H100 and an H200.
Tuned: set by hand against kernels/energy_truth.py on those GPUs. docs/validation.md scores it, also on a workload
that took no part in that.
Chosen: a limit of what kpipe is willing to report, or of what is worth computing.
"""

MS = 1e6  # nanoseconds
Z90 = 1.645  # standard errors to each end of a normal distribution's 90% interval

# The sensor (measured)
SENSOR_UPDATE_NS = 100 * MS  # how often NVML's polled values and its energy counter change
INSTANT_WINDOW_NS = 30 * MS  # the part of each update that an instant reading has seen
AWAKE_NS = 300 * MS  # clocks, and so idle power, can drop when the GPU has had no work for longer
SENSOR_GAIN_ERROR = 0.01  # between the sample buffer and the energy counter, on a steady load

# What a signal must offer (chosen)
HIGHEST_PLAUSIBLE_W = 4000  # where the log has no power limit. The highest limit of any GPU is 1,400 W
# A limit holds only on average: single readings reach 1.5 times the highest limit, and limits can be set to half that.
HIGHEST_OVER_LIMIT = 3
SUSTAINED_OVER_LIMIT, LIMIT_HOLDS_OVER_NS = 1.25, 3000 * MS
HIGHEST_PLAUSIBLE_COUNTER_W = 5000
PERIODS_IN_A_HOLE = 5  # readings further apart than this leave a hole
FEWEST_PERIODS = 8  # a shorter span is mostly edge, and has no energy
MEASURABLE_PERIODS = 25  # from this length the edges are worth about 2% or less
MOST_MISSING = 0.1  # of the span; beyond this its energy is unknown
NEGLIGIBLY_MISSING = 0.01
SENSORS_DISAGREE = 0.03  # a finding
POLLED_SENSORS_DISAGREE = 0.1  # the same, where one of them sees only a part of the time or smears it
SENSORS_HOPELESS = 0.25  # no energy

# The size of the fit (chosen)
MOST_GROUPS = 400  # kernels beyond these, the least in time, share one unknown
MOST_READINGS = 24_000  # beyond this the model's error dominates, not the noise
READINGS_IN_A_BLOCK = 200  # readings are thinned in blocks, which keeps their autocorrelation

# The prior's standard deviations, as shares of the GPU's power limit (tuned)
UNKNOWN_KERNEL = 0.35  # kernels draw from a fifth of the limit to one and a half times it
UNKNOWN_LEVEL = 0.6  # common to all kernels without counters
ERROR_FLOOR = 0.015
FLAT_PRIOR = 2.0  # so wide that the readings alone decide
HIGHEST_KERNEL_POWER = 1.5  # no standard deviation, but a cap on what the counter model may claim

# The prior's relative standard deviations
MODEL_ERROR_CALIBRATED = 0.13  # of one kernel's power above idle by the counter model (measured)
MODEL_ERROR_SCALED = 0.25  # the same on a GPU of another model (chosen)
TRANSFER_ERROR = 0.3  # the same for a transfer (tuned)
COMMON_SCALE = 0.3  # voltage and the individual chip, common to all kernels with counters (tuned)
IDLE_ERROR_SEEN, IDLE_ERROR_UNSEEN, IDLE_OWN_ERROR = 0.03, 0.3, 0.01  # (tuned)
NOT_CONSTANT = 0.045  # a kernel's power moves with clocks, temperature, data and what ran before it (tuned)

REPLAY_ERROR = 0.04  # the same for a kernel whose operator ran alone (measured)
UNMODELLED_ERROR = 0.4  # how far a kernel with no model may be from the others of its operator (chosen)

# A library's kernel, in library_power.py (tuned)
THREADS_THAT_FILL_AN_SM, FILL_EXPONENT = 2048, 0.65
SMALL_KERNEL_ERROR = 0.25  # of the power limit: the standard error of a launch that is far from its full power
BLUR_NS = 20_000  # a launch much shorter than this cannot be told from those just before and after it (chosen)
UNLIKE_KINDS = ("convolution", "plain_product", "normalisation")  # each has algorithms of very different power
UNLIKE_ERROR = 0.18  # what that adds to their relative error
RAMP_NS = 3000  # a launch this short draws half of its kind's power

# How far a replay's parts may be from the measured step (chosen)
POOR_CLOSURE = 0.05
AT_THE_CAP = (
    0.93  # of the limit. A step that draws more while it works runs at lower clocks than its operators did alone
)

# The robust regression
ROBUST_ROUNDS = 3  # (chosen)
HUBER_THRESHOLD = 1.5  # standard deviations beyond which a residual's weight falls (the textbook's is 1.345)
MEAN_ABSOLUTE_TO_SIGMA = 1.25  # √(π/2), for a normal distribution
LEAST_NOISE = 0.005  # relative (tuned)
FIRST_NOISE_GUESS = 0.1  # of the readings' standard deviation (tuned)
LEAST_RESIDUAL_FREEDOM = 0.1  # (chosen)
QUIET_SHARE_OF_IDLE = 0.4  # noise grows with the power above this share of idle (tuned)
AUTOCORRELATION_LAGS = 8  # (chosen)
CORRELATION_MARGIN = 2  # the textbook's inflation of the variance is taken this many times (tuned)
WORKING_BELOW_IDLE_SHARE = 0.98  # a reading with less idle time in it than this is one of work
RESTING_ABOVE_IDLE_SHARE = 0.995  # and with more than this, one of rest

# Which rows the readings decide (tuned)
FITTED_WITHIN = 0.12  # they must pin its power down to this, at 90%
LEAST_REFERENCE_POWER = 0.5  # that share is of the power, or of this much of the limit if that is more
LOOSENESS_IF_FIT_WORKS, LOOSENESS_OTHERWISE = 3, 0.7  # multiples of that tolerance
TIMING_DOUBT_BUFFER, TIMING_DOUBT_POLLED = 0.05, 0.2  # of the sensor's period
MEASURED_SHARE = 0.97  # a row with this much of the span is measured

# Bounds on a result (tuned)
LOWEST_SHARE_OF_IDLE = 0.7  # nothing draws much less than an idle GPU
LOWEST_IDLE_SHARE_OF_GUESS = 0.3
WAITING_SHARE_OF_IDLE = 0.95  # a kernel of which nothing is known may be one that only waits

# Handing the residual back (tuned)
READINGS_IN_A_WINDOW = 5
IDLE_SHARE_OF_SURPRISE = 0.1  # where anything ran, that is the likelier cause
BUSY_SCALE_LIMITS, IDLE_SCALE_LIMITS = (0.1, 5), (0.05, 10)
LEAST_BUSY_SHARE = 0.2  # with less of the energy than this, the activities cannot absorb the total's error alone

# Another tenant's power (tuned). The GPU is busy elsewhere if at rest it draws more than both of these.
BUSY_ELSEWHERE_TIMES_IDLE = 2
BUSY_ELSEWHERE_OF_LIMIT, BUSY_ELSEWHERE_OF_LIMIT_IF_SHARED = 0.55, 0.4
LIMIT_OVER_HIGHEST_READINGS = 1.1  # a guess at the power limit, for a log that lacks it
