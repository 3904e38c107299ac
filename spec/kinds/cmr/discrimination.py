"""What twins' margins say of a decision: its propensity, and how well the sides are told apart."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

FIGURES = ("common", "differential", "needed", "hallucinated", "auc")


def per_twin(pos: ArrayLike, neg: ArrayLike | None, *, pos_only: bool) -> dict[str, np.ndarray]:
    """Each figure's value for every twin. A margin is a log-odds, so rates are its sigmoid.

    Without negative sides there are only `common` and `needed`.
    """
    pos = np.asarray(pos, dtype=float)
    if neg is None:
        return {"common": pos, "needed": expit(pos)}
    neg = np.asarray(neg, dtype=float)
    return {
        "common": pos if pos_only else pos + neg,
        "differential": pos - neg,
        "needed": expit(pos),
        "hallucinated": expit(neg),
        "auc": auc_terms(pos, neg),
    }


def auc_terms(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """One term for each pair of scores, whose mean is the area under the ROC curve.

    A term adds the placements of its two scores (DeLong, DeLong and Clarke-Pearson, 1988), so the
    terms' sample variance is the AUC's with pairs as clusters (Obuchowski, 1997).
    """

    def share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        ordered = np.sort(others)
        ranks = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
        return ranks / (2 * len(others))

    placements = share_below(positives, negatives)
    return placements + (1 - share_below(negatives, positives)) - placements.mean()
