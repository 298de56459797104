"""Every fitted number of the default rule. docs/accuracy.md describes its parts.

`python -m benchmarks fit` fits them again, on validation images of all the benchmark's data sets.
In the comments d is the number of features, n a class's size, and m the typical class size.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    # The shared covariance gets a ridge of (ridge + ridge_when_few / m) × its mean variance.
    ridge: float = 0.25
    ridge_when_few: float = 16.0
    # A mean of n rows is uncertain, so distances to it are divided by (1 + 1/n) ** allowance.
    allowance: float = 0.92
    # The least-squares score weighs linear × d / m ** linear_decay.
    linear: float = 5.0
    linear_decay: float = 0.61
    # A class of half_trust × d rows trusts its own covariance as much as the shared one.
    half_trust: float = 3.5
    # What its own covariance changes in its score counts own × √(1 + d/n) times.
    own: float = 0.75
    # The nearest examples weigh up to examples × d, and half of that if classes have half_examples.
    examples: float = 1.5
    half_examples: float = 33.0
    # The more examples, the nearer some are by chance, so the distance to them is multiplied by
    # n ** crowding. Like a mean, a few are uncertain, and have an allowance of their own.
    crowding: float = 0.07
    examples_allowance: float = 0.55
    # Scores are divided by this power of the best one's lead over its rivals.
    flatten: float = 0.3
    # With little to hold out, the temperature is temperature × d × (1 + temperature_when_few / m).
    temperature: float = 0.036
    temperature_when_few: float = 4.2
    # A class of two or three is much worse with a row held out, as 1 + shrinking / n².
    shrinking: float = 0.19
    # The share of the nearest examples in familiarity. The rest is the distance to the mean.
    # It is kept below the fitted 0.85, at which more unrelated photographs pass for known.
    familiar_examples: float = 0.7
    # Their allowance there. It is kept above the fitted 0.56, at which the images of a small class
    # among large ones are too often called unknown.
    familiar_allowance: float = 0.9
    # Look-alikes are within a multiple of the squared distance between neighbours by chance:
    # `plain_cut` where images were taken one by one, and `burst_cut` where in bursts.
    plain_cut: float = 0.92
    burst_cut: float = 1.3


FITTED = Constants()

# By a preset's architecture and width: the median squared distance between the embeddings of two
# images of one class. It gives "unknown" a meaning before any image can be held out.
USUAL_DISTANCES = {
    ("mobilenetv3_large_100", 960): 0.08,
    ("resnet18", 512): 0.19,
    ("vit_small_patch14_dinov2", 384): 0.7,  # above its median of 0.5, since it varies widely
}
