"""Statistical comparison of groups of visitors with repeated measures.

One visitor's rounds are correlated, and the condition is randomised per visitor. So each visitor's rounds are averaged
first, and the visitor is the sampling unit. That is valid for any intraclass correlation, and gives no extra weight to
visitors who play more rounds. Unlike a mixed model, it cannot fail to converge on a small study.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint, test_proportions_2indep
from statsmodels.stats.weightstats import CompareMeans, DescrStatsW

from appliance.core.arrays import Array

ALPHA = 0.05
MIN_VISITOR_COUNT = 10  # per condition, for a significance test

Group = Sequence[Sequence[float]]  # for each visitor, a value for each of their rounds


@dataclass(frozen=True)
class Estimate:
    """A mean over visitors, with its confidence interval and sample size."""

    value: float
    interval: tuple[float, float] | None  # 95%
    visitors: int


@dataclass(frozen=True)
class Difference:
    """The mean of condition `first` minus that of `second`."""

    first: str
    second: str
    value: float
    interval: tuple[float, float]  # 95%, not corrected for multiple comparisons
    p: float  # corrected for multiple comparisons

    @property
    def significant(self) -> bool:
        """Whether the corrected p-value is below ALPHA."""
        return self.p < ALPHA


def estimate_mean(group: Group, is_proportion: bool) -> Estimate:
    """Return the mean over the visitors in `group`, with Wilson's interval if `is_proportion`, else Student's."""
    means = _compute_visitor_means(group)
    value, has_variance = float(means.mean()), not np.allclose(means, means[0])
    if is_proportion:
        # Wilson's interval on the effective sample size (Korn and Graubard).
        effective_count = value * (1 - value) * len(means) / means.var(ddof=1) if has_variance else len(means)
        sample_size = min(effective_count, sum(map(len, group)))
        low, high = proportion_confint(value * sample_size, sample_size, ALPHA, method="wilson")
    elif has_variance:
        low, high = DescrStatsW(means).tconfint_mean(ALPHA)
    else:
        return Estimate(value, None, len(means))
    return Estimate(value, (max(0.0, float(low)), float(high)), len(means))


def compute_differences(groups: Mapping[str, Group], is_proportion: bool) -> list[Difference]:
    """Test each pair of `groups` that has MIN_VISITOR_COUNT visitors a side, with the Holm-Sidak correction."""
    means = {name: _compute_visitor_means(group) for name, group in groups.items() if len(group) >= MIN_VISITOR_COUNT}
    tested = [_compute_difference(first, second, means, is_proportion) for first, second in combinations(means, 2)]
    differences = [difference for difference in tested if difference]
    if len(differences) < 2:
        return differences
    with np.errstate(divide="ignore"):  # statsmodels computes log(1 - p), and p may be 1
        corrected = multipletests([difference.p for difference in differences], method="holm-sidak")[1]
    return [replace(difference, p=float(p)) for difference, p in zip(differences, corrected, strict=True)]


def _compute_difference(first: str, second: str, means: Mapping[str, Array], is_proportion: bool) -> Difference | None:
    first_means, second_means = means[first], means[second]
    if is_proportion and np.isin([*first_means, *second_means], (0, 1)).all():
        # One binary outcome per visitor. A t-test understates the variance near 0 and 1.
        counts = first_means.sum(), len(first_means), second_means.sum(), len(second_means)
        # statsmodels also computes ratios, whose denominator may be 0
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = test_proportions_2indep(*counts, method="agresti-caffo").pvalue
        low, high = np.clip(confint_proportions_2indep(*counts, method="agresti-caffo", alpha=ALPHA), -1, 1)
    elif np.allclose(first_means, first_means[0]) and np.allclose(second_means, second_means[0]):
        return None  # both variances are 0, so the t statistic is undefined
    else:
        welch = CompareMeans(DescrStatsW(first_means), DescrStatsW(second_means))
        p_value = welch.ttest_ind(usevar="unequal")[1]
        low, high = welch.tconfint_diff(ALPHA, usevar="unequal")
    return Difference(
        first, second, float(first_means.mean() - second_means.mean()), (float(low), float(high)), float(p_value)
    )


def _compute_visitor_means(group: Group) -> Array:
    return np.array([sum(values) / len(values) for values in group])
