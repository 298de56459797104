"""Group unlabelled images by likeness, so that one label serves many.

No single distance parts all classes: some are tight and close together, others loose. So two
images go together if they have the same neighbours, which adapts to each class's own scale.
"""

import numpy as np

from srda.stats.rows import Array, groups

# Chosen for groups that are about 95 % pure, on Grocery and NEU. `python -m benchmarks inbox`
# shows what a change does. The cosines are taken from the model's centre.
NEIGHBOURS, MIN_NEIGHBOURS = 0.65, 4  # an image has NEIGHBOURS × √images of them
NEVER = 0.5  # below this cosine, two images are not neighbours
# So that a burst of like frames stays whole, they always are above a cosine of ALWAYS, if also
# within CLOSE: a squared distance for each dimension, in the known classes' variances.
ALWAYS, CLOSE = 0.75, 0.6
SHARED = 0.2  # groups join while their images' neighbourhoods have this mean cosine


def grouped(centred: Array, whitened: Array) -> list[Array]:
    """Each group's rows, the most typical first.

    Both are the images' embeddings (n, d) from the model's centre. The `whitened` ones discount
    what varies within classes, such as the light, and so choose the neighbours.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    count = len(centred)
    if count < 2:
        return [np.arange(1)] * count
    plain, white = _cosines(centred), _cosines(whitened)
    size = min(count, max(MIN_NEIGHBOURS, round(NEIGHBOURS * count**0.5)))
    near = white >= np.partition(white, -size, axis=1)[:, -size, None]
    lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
    close = lengths**2 + lengths.T**2 - 2 * lengths * lengths.T * white < CLOSE * whitened.shape[1]
    linked = (near & near.T & (plain > NEVER)) | (close & (plain > ALWAYS))
    np.fill_diagonal(linked, True)
    links = linked.astype(np.float32)
    distances = squareform((1 - _cosines(links @ links)).clip(0), checks=False)
    which = fcluster(linkage(distances, "average"), 1 - SHARED, "distance") - 1
    return [
        rows[np.argsort(-white[np.ix_(rows, rows)].sum(axis=1), kind="stable")]
        for rows in groups(which, which.max() + 1)
    ]


def _cosines(rows: Array) -> Array:
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
    return unit @ unit.T
