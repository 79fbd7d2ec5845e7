"""Estimate the colour cast that the lamp and the camera's white balance leave in an image.

The estimate is the posterior mean over a grid of casts. Chromaticity has two axes, both in logarithms of sRGB values:
warmth is log(R/B), and tint is the excess of green over the Planckian locus, near which real lamps lie.
Each surface is more or less likely under a cast, according to the chromaticity that remains when the cast is removed.
"""

from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array, compute_pairwise_distances, softmax


class Gaussian(NamedTuple):
    """One component of a mixture over chromaticity. Its mean tint is 0."""

    weight: float
    mean_warmth: float
    warmth_sigma: float
    tint_sigma: float


# docs/figures.md says on which images these mixtures were fitted.
# CAST_PRIOR describes the correction, which is the negated cast: warm casts are the more common.
CAST_PRIOR = (
    Gaussian(0.25, 0, 0.07, 0.025),  # the camera's white balance has removed the lamp's colour
    Gaussian(0.6, -0.17, 0.35, 0.06),  # it has not, or it has overcorrected for the table
    Gaussian(0.04, 0, 0.4, 0.12),  # a coloured lamp
)
TABLE_PRIOR = (
    Gaussian(1.15, 0, 0.03, 0.03),  # white, grey or black
    Gaussian(0.25, 0.5, 0.22, 0.06),  # wood
    Gaussian(0.05, -0.7, 0.4, 0.08),  # blue cloth
    Gaussian(0.25, 0, 0.9, 0.4),  # any other colour
)
OBJECT_PRIOR = (
    Gaussian(0.27, 0, 0.05, 0.025),  # white, grey or black
    Gaussian(0.33, 0.7, 0.5, 0.06),  # wood, beige or brown
    Gaussian(0.03, -0.45, 0.18, 0.08),  # pale blue, which a warm lamp makes look grey
    Gaussian(0.7, 0.42, 1.05, 0.7),  # any other colour
)
WHITE_PATCH_PRIOR = (Gaussian(0.025, 0, 0.05, 0.03),)  # an object that is the brightest surface in every channel
HIGHLIGHT_PRIOR = (Gaussian(0.4, 0, 0.09, 0.054),)  # a specular reflection has the lamp's colour
TABLE_OUTLIER_DENSITY, OBJECT_OUTLIER_DENSITY, HIGHLIGHT_OUTLIER_DENSITY = 0.001, 0.05, 1.0
TABLE_NOISE, OBJECT_NOISE = 1.75, 3.0  # of 255; it widens the neutral component for dark surfaces
OBJECT_WEIGHT, HIGHLIGHT_WEIGHT = 1.15, 0.6  # exponents of their likelihoods
MAX_EFFECTIVE_COUNT = 25  # surfaces in one image are not independent, so their total weight saturates
SAME_COLOUR_DISTANCE = 18  # in RGB; objects of one colour count as one
MIN_HIGHLIGHT_CONTRAST = 40  # of 255, in the weakest channel
CLIPPING_LEVEL = 250
HIGHLIGHT_FRACTION = 0.02  # of an object's pixels
GAMMA = 2.2
LOCUS_SLOPE = 0.12  # of log(G) - log(RB)/2 against warmth, from 2700 K to 10000 K

_LOG_RGB_TO_CHROMATICITY = np.array([[1, 0, -1], [-0.5 - LOCUS_SLOPE, 1, -0.5 + LOCUS_SLOPE]])
_CHROMATICITY_TO_LOG_RGB = np.linalg.pinv(_LOG_RGB_TO_CHROMATICITY)
_WARMTHS, _TINTS = np.linspace(-0.8, 1, 46), np.linspace(-0.25, 0.25, 21)


def measure_highlight(pixels: Array) -> Array:
    """Return the mean RGB of an object's whitest `pixels`."""
    count = max(2, int(len(pixels) * HIGHLIGHT_FRACTION))
    return np.asarray(pixels[np.argsort(pixels.min(axis=1))[-count:]].mean(axis=0))


def estimate_colour_cast(table_colour: Array, object_colours: Array, specular_colours: Array) -> Array:
    """Return the RGB of a white surface, scaled to a geometric mean of 1. All arguments are RGB from 0 to 255."""
    log_posterior = _compute_log_likelihoods(np.ones((1, 3)), CAST_PRIOR, 0, 0)[0]
    log_posterior += _compute_log_likelihoods(table_colour[None], TABLE_PRIOR, TABLE_OUTLIER_DENSITY, TABLE_NOISE)[0]
    duplicate_counts = np.exp(-np.square(compute_pairwise_distances(object_colours) / SAME_COLOUR_DISTANCE)).sum(axis=1)
    objects = _compute_log_likelihoods(object_colours, OBJECT_PRIOR, OBJECT_OUTLIER_DENSITY, OBJECT_NOISE)
    log_posterior += OBJECT_WEIGHT * _sum_evidence(objects, 1 / duplicate_counts)
    highlights = _compute_log_likelihoods(specular_colours, HIGHLIGHT_PRIOR, HIGHLIGHT_OUTLIER_DENSITY, 0)
    log_posterior += HIGHLIGHT_WEIGHT * _sum_evidence(highlights, np.ones(len(highlights)))
    white_patch = _find_white_patch(table_colour, object_colours)
    log_posterior += _compute_log_likelihoods(white_patch, WHITE_PATCH_PRIOR, 1.0, OBJECT_NOISE).sum(axis=0)
    posterior = softmax(log_posterior.ravel()).reshape(log_posterior.shape)
    chromaticity = [posterior.sum(axis=1) @ _WARMTHS, posterior.sum(axis=0) @ _TINTS]
    return np.asarray(np.exp(_CHROMATICITY_TO_LOG_RGB @ chromaticity))


def extract_specular_colours(highlights: Array, object_colours: Array) -> Array:
    """Return the light that each distinct, unclipped highlight adds to its object's diffuse colour."""
    is_usable = highlights.min(axis=1) > object_colours.min(axis=1) + MIN_HIGHLIGHT_CONTRAST
    is_usable &= (highlights > object_colours).all(axis=1) & (highlights.max(axis=1) < CLIPPING_LEVEL)
    return np.asarray((highlights[is_usable] ** GAMMA - object_colours[is_usable] ** GAMMA) ** (1 / GAMMA))


def _find_white_patch(table_colour: Array, object_colours: Array) -> Array:
    """Return one RGB row if an object outshines the table and about matches all others in each channel, else none."""
    brightest = object_colours[object_colours.mean(axis=1).argmax()]
    is_white_patch = (brightest > table_colour).all() and (brightest >= 0.9 * object_colours.max(axis=0)).all()
    return np.asarray(brightest[None] if is_white_patch else np.zeros((0, 3)))


def _compute_log_likelihoods(
    colours: Array, mixture: tuple[Gaussian, ...], outlier_density: float, noise: float
) -> Array:
    """Return [colour, warmth, tint]: the log density of each colour in `mixture` once that cast is removed.

    `noise` widens the first component.
    """
    colours = colours + 2.0  # keeps the logarithm of a black channel finite
    warmths, tints = (np.log(colours) @ _LOG_RGB_TO_CHROMATICITY.T).T[..., None]
    density = np.full((len(colours), len(_WARMTHS), len(_TINTS)), outlier_density, float)
    for index, component in enumerate(mixture):
        noise_sigma = (0 if index else noise) / colours.mean(axis=1, keepdims=True)
        warmth = _compute_gaussian(
            warmths - _WARMTHS - component.mean_warmth, np.hypot(component.warmth_sigma, noise_sigma)
        )
        tint = _compute_gaussian(tints - _TINTS, np.hypot(component.tint_sigma, noise_sigma))
        density += component.weight * warmth[:, :, None] * tint[:, None]
    return np.asarray(np.log(density))


def _compute_gaussian(offsets: Array, sigma: Array) -> Array:
    """Return the normal density, without its constant factor."""
    return np.asarray(np.exp(-0.5 * np.square(offsets / sigma)) / sigma)


def _sum_evidence(log_likelihoods: Array, weights: Array) -> Array:
    return np.asarray(np.tensordot(weights, log_likelihoods, axes=1) / (1 + weights.sum() / MAX_EFFECTIVE_COUNT))
