"""How alike photos look, from their SIFT descriptors alone: VLAD (Jégou et al., 2010), with words from the photos."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.cluster.vq import kmeans2

from splattrain.support.sampling import spaced

_WORDS = 64
_TRAINING_PHOTOS = 100
_TRAINING_DESCRIPTORS = 200  # from each
_KMEANS_ROUNDS = 8
_TINY = 1e-12


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _TINY))


def _vocabulary(samples: np.ndarray) -> np.ndarray:
    first_words = samples[spaced(len(samples), _WORDS)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a word that no descriptor chose
        return np.asarray(kmeans2(samples, first_words, _KMEANS_ROUNDS, minit="matrix")[0])


def _signature(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """For each word, the direction in which the descriptors nearest to it differ from it."""
    nearest = np.argmax(descriptors @ words.T - np.sum(words**2, 1) / 2, axis=1)
    membership = np.eye(len(words), dtype=np.float32)[nearest].T
    return _unit(membership @ descriptors - membership.sum(1, keepdims=True) * words).ravel()


def signatures(count: int, descriptors_of: Callable[[int], np.ndarray]) -> np.ndarray:
    """A unit vector for each photo. The product of two says how alike they are."""
    sampled = (descriptors_of(index) for index in spaced(count, _TRAINING_PHOTOS))
    samples = np.concatenate([each[spaced(len(each), _TRAINING_DESCRIPTORS)] for each in sampled]).astype(np.float32)
    if not len(samples):
        return np.zeros((count, 1), np.float32)
    words = _vocabulary(samples)
    vectors = np.array([_signature(descriptors_of(index).astype(np.float32), words) for index in range(count)])
    return _unit(vectors - vectors.mean(0))
