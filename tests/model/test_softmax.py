import numpy as np
import torch

from edgesift.model.softmax import confidence, softmax


def test_softmax_and_confidence_agree_with_torch_even_where_exp_would_overflow():
    logits = np.random.default_rng(0).normal(0, 3, (6, 5)).astype(np.float32) + np.float32(500)
    temperatures = np.array([[0.5], [1], [1], [2], [4], [8]], np.float32)
    expected = torch.softmax(torch.from_numpy(logits).double() / torch.from_numpy(temperatures), 1).numpy()
    np.testing.assert_allclose(softmax(logits, temperatures), expected, rtol=1e-5)
    np.testing.assert_allclose(confidence(logits, temperatures), expected.max(axis=1), rtol=1e-6)
    np.testing.assert_allclose(confidence(logits[3], 2.0), expected[3].max(), rtol=1e-6)
