import numpy as np
import pytest
from scipy import ndimage

from gpu_ports.forest import Features, Forest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def scene():
    """An RGB image of reddish blobs on grey, its true classes 1 and 2, and 3% of them as labels."""
    rng = np.random.default_rng(1)
    truth = 1 + (ndimage.gaussian_filter(rng.normal(size=(61, 75)), 5) > 0).astype(np.uint8)
    colours = np.array([[0, 0, 0], [110, 110, 110], [170, 90, 90]])
    image = (colours[truth] + rng.normal(0, 20, (*truth.shape, 3))).clip(0, 255).astype(np.uint8)
    return image, truth, truth * (rng.random(truth.shape) < 0.03)


@pytest.fixture(scope="session")
def trained(scene):
    image, _, labels = scene
    features = Features({"smoothing": [0.7, 1.6], "structure_tensor": [1.0]})
    return Forest.train(image, labels, features, trees=10)
