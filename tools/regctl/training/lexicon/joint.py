"""Train all word and relation classifiers jointly, by maximising the likelihood of the target.

An object's score is the sum over an episode's clauses: the target's words, each negated phrase, and each spatial
relation with its landmark marginalised out. The gradient is analytic, so no autodiff library is needed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from appliance.core.arrays import Array, sigmoid, softmax
from appliance.language.parse import BETWEEN, Phrase, SpatialRelation
from appliance.lexicon.classifiers import WORD_ERROR_FLOOR
from appliance.resolve.scoring import NEGATION_STRENGTH, RELATION_ERROR_FLOOR

# The likelihood determines only how a word ranks objects. This weight on the target's own truth value also
# determines the scale, so that Guide can use a classifier's output as a truth value.
TRUTH_LOSS_WEIGHT = 0.05
MIN_BATCH_SIZE = 400


@dataclass(frozen=True)
class Example:
    """A parsed episode with the feature arrays of its scene."""

    phrase: Phrase
    object_features: Array  # [object, feature]
    pair_features: Array | None  # [object, landmark, feature], if the phrase has relations
    target: int
    landmark: int | None = None
    weight: float = 1.0


def list_trainable_relations(phrase: Phrase) -> list[tuple[SpatialRelation, Phrase]]:
    """Return each relation of `phrase` with its landmark. "Between" gives two pairs, and a superlative none."""
    return [
        (relation, landmark)
        for relation in phrase.links
        if not relation.order
        for landmark in relation.landmarks[: 2 if relation.relation == (BETWEEN,) else 1]
    ]


def create_incidence_matrix(rows: Sequence[Sequence[int]], column_count: int) -> sparse.csr_matrix:
    """Return a sparse matrix [row, column] with a 1 at each column index listed in `rows`."""
    row_offsets = np.cumsum([0, *map(len, rows)])
    columns = np.fromiter((column for row in rows for column in row), np.int32)
    return sparse.csr_matrix((np.ones(len(columns), np.float32), columns, row_offsets), shape=(len(rows), column_count))


class Batch:
    """Examples with the same object count, as arrays."""

    def __init__(
        self, examples: Sequence[Example], word_indices: dict[str, int], relation_indices: dict[str, int]
    ) -> None:
        self.object_features = np.stack([example.object_features for example in examples])
        self.targets = np.array([example.target for example in examples])
        self.weights = np.array([example.weight for example in examples], np.float32)
        clauses: list[tuple[int, Phrase]] = [(row, example.phrase) for row, example in enumerate(examples)]
        clauses += [
            (row, negated)
            for row, example in enumerate(examples)
            for negated in example.phrase.negated
            if not negated.links
        ]
        self.negated_clauses = slice(len(examples), len(clauses))
        relations = [
            (row, *pair) for row, example in enumerate(examples) for pair in list_trainable_relations(example.phrase)
        ]
        self.landmark_clauses = slice(len(clauses), len(clauses) + len(relations))
        clauses += [(row, landmark) for row, _, landmark in relations]
        self.example_indices = np.array([row for row, _ in clauses])
        self.to_examples = create_incidence_matrix(
            [[row] for row in self.example_indices.tolist()], len(examples)
        ).T.tocsr()
        self._index_words(clauses, word_indices)
        self.relation_units = create_incidence_matrix(
            [
                [relation_indices[unit] for unit in relation.relation if unit in relation_indices]
                for _, relation, _ in relations
            ],
            len(relation_indices),
        )
        pair_features = [np.asarray(examples[row].pair_features) for row, _, _ in relations]
        self.pair_features = np.array(
            [
                features.transpose(1, 0, 2) if relation.reverse else features
                for features, (_, relation, _) in zip(pair_features, relations, strict=True)
            ]
        )
        self.labelled_landmarks = np.array(
            [
                (index, examples[row].landmark)
                for index, (row, _, _) in enumerate(relations)
                if examples[row].landmark is not None and len(examples[row].phrase.links) == 1
            ],
            int,
        ).reshape(-1, 2)

    def _index_words(self, clauses: list[tuple[int, Phrase]], word_indices: dict[str, int]) -> None:
        """Give each example a row of slots, one for each known word in it."""
        slots: list[list[tuple[int, int]]] = [[] for _ in self.targets]
        for clause, (row, phrase) in enumerate(clauses):
            slots[row] += [(clause, word_indices[word]) for word in phrase.words if word in word_indices]
        slot_count = max(1, *map(len, slots))
        padded = [slot for row in slots for slot in [*row, *[None] * (slot_count - len(row))]]
        self.to_slots = create_incidence_matrix([slot[1:] if slot else () for slot in padded], len(word_indices))
        self.from_clauses = create_incidence_matrix([slot[:1] if slot else () for slot in padded], len(clauses))

    def compute_loss(self, word_weights: Array, relation_weights: Array) -> tuple[float, Array, Array]:
        """Return the negative log-likelihood and its gradients by both weight matrices, each [classifier, feature]."""
        example_count, object_count, feature_count = self.object_features.shape
        rows = np.arange(example_count)
        slot_weights = (self.to_slots @ word_weights).reshape(example_count, -1, feature_count)
        logits = slot_weights @ self.object_features.transpose(0, 2, 1)
        truth = sigmoid(logits.reshape(-1, object_count))
        smoothed_truth = WORD_ERROR_FLOOR + (1 - WORD_ERROR_FLOOR) * truth
        clause_scores = self.from_clauses.T @ np.log(smoothed_truth)

        scores = clause_scores.copy()
        negated_truth = NEGATION_STRENGTH * np.exp(clause_scores[self.negated_clauses])
        scores[self.negated_clauses] = np.log1p(-negated_truth)
        landmark_posterior = softmax(clause_scores[self.landmark_clauses])
        relation_truth = self._compute_relation_truths(relation_weights)
        support = RELATION_ERROR_FLOOR + (relation_truth @ landmark_posterior[..., None])[..., 0]
        scores[self.landmark_clauses] = np.log(support)

        total_scores = self.to_examples @ scores
        posterior = softmax(total_scores)
        loss = -self.weights @ (
            np.log(posterior[rows, self.targets] + 1e-30) + TRUTH_LOSS_WEIGHT * total_scores[rows, self.targets]
        )
        posterior[rows, self.targets] -= 1 + TRUTH_LOSS_WEIGHT
        score_gradient = (posterior * self.weights[:, None])[self.example_indices]

        clause_gradient = score_gradient.copy()
        clause_gradient[self.negated_clauses] *= -negated_truth / (1 - negated_truth)
        support_gradient = score_gradient[self.landmark_clauses] / support
        landmark_gradient = (support_gradient[:, None] @ relation_truth)[:, 0]
        landmark_clause_gradient = landmark_posterior * (
            landmark_gradient - (landmark_gradient * landmark_posterior).sum(axis=1, keepdims=True)
        )
        # Where the landmark is labelled, its words are learned from it as a target's are.
        relation_index, landmark_index = self.labelled_landmarks.T
        loss -= np.log(landmark_posterior[relation_index, landmark_index] + 1e-30).sum()
        landmark_clause_gradient[relation_index] += landmark_posterior[relation_index]
        landmark_clause_gradient[relation_index, landmark_index] -= 1
        clause_gradient[self.landmark_clauses] = landmark_clause_gradient

        logit_gradient = (self.from_clauses @ clause_gradient) * (
            (1 - WORD_ERROR_FLOOR) * truth * (1 - truth) / smoothed_truth
        )
        slot_gradient = logit_gradient.reshape(example_count, -1, object_count) @ self.object_features
        word_gradient = self.to_slots.T @ slot_gradient.reshape(-1, feature_count)
        if not len(self.pair_features):
            return float(loss), word_gradient, np.zeros_like(relation_weights)
        pair_gradient = (
            support_gradient[..., None] * landmark_posterior[:, None] * relation_truth * (1 - relation_truth)
        )
        flat_pair_features = self.pair_features.reshape(len(pair_gradient), object_count**2, -1)
        relation_gradient = pair_gradient.reshape(len(pair_gradient), 1, -1) @ flat_pair_features
        return float(loss), word_gradient, self.relation_units.T @ relation_gradient[:, 0]

    def _compute_relation_truths(self, relation_weights: Array) -> Array:
        object_count = self.object_features.shape[1]
        if not len(self.pair_features):
            return np.zeros((0, object_count, object_count), np.float32)
        logits = (
            self.pair_features.reshape(len(self.pair_features), object_count**2, -1)
            @ (self.relation_units @ relation_weights)[..., None]
        )
        return np.asarray(
            sigmoid(logits.reshape(-1, object_count, object_count)) * (1 - np.eye(object_count, dtype=np.float32))
        )


def create_batches(
    examples: Sequence[Example], word_indices: dict[str, int], relation_indices: dict[str, int]
) -> Iterator[Batch]:
    """Yield `examples` in batches, grouped by object count and sorted by word count to limit padding."""
    by_object_count: dict[int, list[Example]] = defaultdict(list)
    for example in sorted(examples, key=lambda example: len(example.phrase.get_lexicon_words())):
        by_object_count[len(example.object_features)].append(example)
    for group in by_object_count.values():
        batch_size = max(MIN_BATCH_SIZE, 6000 // len(group[0].object_features))
        for start in range(0, len(group), batch_size):
            yield Batch(group[start : start + batch_size], word_indices, relation_indices)


@dataclass(frozen=True)
class Prior:
    """The weights are `mean + sharing @ free`, with ridge and group-lasso penalties on `free`."""

    mean: Array  # [word, feature]
    sharing: sparse.csr_matrix  # [word, unit]
    families: Array  # [feature, family], the groups of the group lasso
    ridge: float
    sparsity: float
    trainable_mask: Array  # [unit, feature], or one value for all

    def compute_penalty(self, free: Array) -> tuple[float, Array]:
        """Return the penalty of the free parameters `free` [unit, feature], and its gradient."""
        group_norms = np.sqrt(np.square(free) @ self.families + 0.003)
        gradient_factor = self.ridge + self.sparsity * ((1 / group_norms) @ self.families.T)
        penalty = 0.5 * self.ridge * np.square(free).sum(dtype=float) + self.sparsity * group_norms.sum(dtype=float)
        return float(penalty), free * gradient_factor


@dataclass(frozen=True)
class Distillation:
    """Penalises a change of the words' truth values on reference objects, which stand for the base's training data."""

    features: Array  # [object, feature]
    truths: Array  # [word, object], under the base
    weights: Array  # [word], the weight of each object's cross-entropy

    def compute_loss(self, words: Array) -> tuple[float, Array]:
        """Return the weighted cross-entropy and its gradient by `words`."""
        logits = words @ self.features.T
        losses = (np.logaddexp(0, logits) - self.truths * logits).sum(axis=1, dtype=float)
        return float(self.weights @ losses), self.weights[:, None] * ((sigmoid(logits) - self.truths) @ self.features)


def optimize_weights(
    batches: Sequence[Batch],
    priors: tuple[Prior, Prior],
    max_iterations: int,
    on_step: Callable[[], object],
    distillation: Distillation | None = None,
) -> list[Array]:
    """Run L-BFGS and return the free parameters of the words and of the relations. `priors` has that order too."""
    shapes = [(prior.sharing.shape[1], prior.mean.shape[1]) for prior in priors]
    # Frequent words have far larger curvature than rare ones, so the parameters are preconditioned for L-BFGS.
    use_counts = [
        sum(batch.to_slots.sum(axis=0) for batch in batches),
        sum(batch.relation_units.sum(axis=0) for batch in batches),
    ]
    scales = [
        ((1 + 0.05 * (prior.sharing.T @ np.asarray(use_count).ravel())) ** -0.5).astype(np.float32)[:, None]
        * prior.trainable_mask
        for prior, use_count in zip(priors, use_counts, strict=True)
    ]

    def unflatten(parameters: Array) -> list[Array]:
        parts = np.split(parameters.astype(np.float32), [shapes[0][0] * shapes[0][1]])
        return [part.reshape(shape) * scale for part, shape, scale in zip(parts, shapes, scales, strict=True)]

    def compute_objective(parameters: Array) -> tuple[float, Array]:
        free = unflatten(parameters)
        weights = [prior.mean + prior.sharing @ part for prior, part in zip(priors, free, strict=True)]
        total_loss, gradients = 0.0, [np.zeros_like(part) for part in weights]
        for batch in batches:
            loss, word_gradient, relation_gradient = batch.compute_loss(*weights)
            total_loss += loss
            gradients[0] += word_gradient
            gradients[1] += relation_gradient
        if distillation:
            loss, word_gradient = distillation.compute_loss(weights[0])
            total_loss += loss
            gradients[0] += word_gradient
        for index, prior in enumerate(priors):
            penalty, gradient = prior.compute_penalty(free[index])
            total_loss += penalty
            gradients[index] = ((prior.sharing.T @ gradients[index] + gradient) * scales[index]).ravel()
        return total_loss, np.concatenate(gradients, dtype=float)

    initial_parameters = np.zeros(sum(rows * columns for rows, columns in shapes))
    options = {"maxiter": max_iterations, "maxcor": 6, "ftol": 1e-6}
    return unflatten(
        minimize(
            compute_objective,
            initial_parameters,
            jac=True,
            method="L-BFGS-B",
            options=options,
            callback=lambda _: on_step(),
        ).x
    )
