"""An image's class shares and mean confidence, added up a strip at a time."""

from typing import Any

import numpy as np

_PIECE = 1 << 20  # counting widens labels to 8 bytes each


class ImageStatistics:
    def __init__(self, classes: int) -> None:
        self._counts, self._confidence = np.zeros(classes, np.int64), 0.0

    def add(self, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Pixels without data, whose label is -1, count nowhere."""
        if labels.min() < 0:
            labels, confidence = labels[labels >= 0], confidence[labels >= 0]
        flat = labels.ravel()
        for start in range(0, len(flat), _PIECE):
            self._counts += np.bincount(flat[start : start + _PIECE], minlength=len(self._counts))
        self._confidence += float(confidence.sum(dtype=np.float64))

    def figures(self) -> dict[str, Any]:
        """As JSON: the mean confidence, and each class that was seen with its count of pixels."""
        total = int(self._counts.sum())
        return {
            "confidence": round(self._confidence / total, 6) if total else None,
            "pixels": [[i, count] for i, count in enumerate(self._counts.tolist()) if count],
        }
