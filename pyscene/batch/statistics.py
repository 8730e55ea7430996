"""An image's class shares and mean confidence, added up a strip at a time."""

from typing import Any

import numpy as np

from pyscene.data.counting import count_labels


class ImageStatistics:
    def __init__(self, classes: int) -> None:
        self._counts, self._confidence = np.zeros(classes, np.int64), 0.0

    def add(self, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Pixels without data, whose label is -1, count nowhere."""
        self._counts += count_labels(labels, len(self._counts))
        rows = confidence.sum(1, where=labels >= 0 if labels.min() < 0 else True)
        self._confidence += float(rows.sum(dtype=np.float64))

    def figures(self) -> dict[str, Any]:
        """As JSON: the mean confidence, and each class that was seen with its count of pixels."""
        total = int(self._counts.sum())
        return {
            "confidence": round(self._confidence / total, 6) if total else None,
            "pixels": [[i, count] for i, count in enumerate(self._counts.tolist()) if count],
        }
