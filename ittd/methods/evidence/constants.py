"""Parameters that several modules of the evidence method share. They are the same for every data set and encoder."""

DEFAULT_MEMORY_SIZE = 6000
UPDATES_PER_MEMORY = 8  # structure updates per `len(memory)` samples, which makes the cost per sample constant
MIN_UPDATE_INTERVAL = 16  # samples between structure updates
SEED_COUNT = 64  # candidate clusters per structure update
NEIGHBOR_COUNT = 4
ITERATION_COUNT = 3  # of each fixed-point iteration

MIN_CLUSTER_SIZE = 4
LABEL_WEIGHT = 4  # of a labelled sample in a component without training samples; an unlabelled one has at most 1
PRIOR_COUNT = 4  # pseudo-samples in an estimate from few samples
PRIOR_CLASS_COUNT = 10  # pseudo-classes in an estimate from few known classes
MAX_ARCHIVE_WEIGHT = 32  # of the evicted members of a component that still receives samples

MAX_INTRA_CLASS_SIMILARITY = 0.7  # above it, all cosine distances are scaled up
CONCENTRATION = 30.0  # converts cosine similarities to logits
DUPLICATE_RATIO = 0.15  # the distance between near-duplicates, relative to the mean intra-class distance
BALANCED_LOG_SIZE_STD = 0.55  # the standard deviation of log class sizes that is expected in a balanced stream
