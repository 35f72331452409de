"""Train on a few strokes, then classify every pixel of a stained tissue section.

    pip install '.[train,images]' scikit-image
    python examples/classify_tissue.py [OUT.jpg]

The picture is scikit-image's `immunohistochemistry`: colonic glands, from the Center for Microscopy
And Molecular Imaging (CMMI), with no known copyright restrictions. The strokes are model-labelled,
and serve only to show the method.
"""

import sys

import imageio.v3 as iio
import numpy as np
from skimage import data, draw, morphology

from gpu_ports.forest import Features, Forest

# Each from (y, x) to (y, x). The first class gets label 1; 0 is for pixels without a label.
STROKES = {
    "gland": [(30, 40, 230, 190), (60, 400, 260, 400), (340, 290, 470, 340), (350, 70, 480, 130)],
    "stroma": [
        (290, 170, 480, 220),
        (280, 200, 240, 290),
        (40, 480, 330, 480),
        (360, 410, 480, 395),
    ],
    "lumen": [(310, 8, 385, 28), (420, 445, 465, 445), (115, 335, 180, 370), (440, 10, 490, 20)],
}
COLOURS = np.array([[0, 0, 0], [230, 159, 0], [0, 114, 178], [0, 158, 115]], np.uint8)

image = data.immunohistochemistry()
labels = np.zeros(image.shape[:2], np.uint8)
for label, strokes in enumerate(STROKES.values(), start=1):
    for stroke in strokes:
        labels[draw.line(*stroke)] = label

features = Features(["smoothing", "gradient_magnitude"], scales=[1.0, 3.5, 10.0])
forest = Forest.train(image, labels, features, trees=50)
found = forest.predict(image=image)

print(forest)
for label, name in enumerate(STROKES, start=1):
    print(f"{name}: {np.mean(found == label):.0%} of the picture")

thick = morphology.dilation(labels, morphology.disk(3))
painted = np.where(thick[..., None] > 0, COLOURS[thick], image)
overlay = image.mean(axis=-1, keepdims=True) / 2 + COLOURS[found] / 2
path = sys.argv[1] if len(sys.argv) > 1 else "tissue.jpg"
iio.imwrite(path, np.hstack([painted, overlay.astype(np.uint8)]))
print(f"Wrote {path}: the strokes on the left, the classes on the right")
