import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from gpu_ports.forest import Forest
from gpu_ports.forest.files import pictures, tiff
from gpu_ports.forest.files.labels import read_labels

imagecodecs = pytest.importorskip("imagecodecs")
iio = pytest.importorskip("imageio.v3")
tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")
SMALL = ("--features", "smoothing", "--scales", "1.6", "--trees", "5")


@pytest.fixture
def run(gpu_ports, tmp_path, monkeypatch, scene, trained):
    """Runs `gpu-ports ARGS` in a folder with image.png, labels.png and model."""
    monkeypatch.chdir(tmp_path)
    iio.imwrite("image.png", scene[0])
    iio.imwrite("labels.png", scene[2])
    trained.save("model")
    return gpu_ports


def write(path, pixels):
    if path.endswith(".tif"):
        photometric = "rgb" if pixels.ndim == 3 else "minisblack"
        tifffile.imwrite(path, pixels, photometric=photometric, compression="lzw")
    elif pixels.dtype == np.uint16:
        Path(path).write_bytes(imagecodecs.png_encode(pixels))
    else:
        iio.imwrite(path, pixels)


@pytest.mark.parametrize("mode", ["grey", "rgb", "rgba"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("a.png", "u1"),
        ("a.png", "u2"),
        ("a.tif", "u1"),
        ("a.tif", "u2"),
        ("a.tif", "f4"),
        ("a.jpg", "u1"),
    ],
)
def test_each_format_trains_and_classifies(run, scene, name, dtype, mode):
    image, truth, _ = scene
    if (name, mode) == ("a.jpg", "rgba"):
        pytest.skip("JPEG has no alpha")
    opaque = np.dstack([image, np.full(truth.shape, 255, np.uint8)])
    # The 16-bit pixels differ in their low byte only.
    pixels = {"grey": image[:, :, 0], "rgb": image, "rgba": opaque}[mode].astype(dtype)
    write(name, pixels / 255 if dtype == "f4" else pixels)
    assert run("train", name, "labels.png", "-o", "new", *SMALL)[::2] == (0, "")
    assert Forest.load("new").channels == (1 if mode == "grey" else 3)
    assert run("classify", "new", name, "-o", "out.png")[::2] == (0, "")
    assert np.mean(iio.imread("out.png") == truth) > 0.9


def test_the_outputs_hold_the_forests_answers(run, scene, trained):
    labels, shares = trained.predict(image=scene[0]), trained.predict_proba(image=scene[0])

    def classify(name, kind):
        status, out, _ = run(
            "classify", "model", "image.png", "-o", name, "--as", kind, "--tile", "40"
        )
        assert status == 0
        assert f"{np.mean(labels == 2):.1%} of the pixels" in out.splitlines()[-1]
        return np.squeeze(pictures.read(name).pixels)

    np.testing.assert_array_equal(classify("l.tif", "labels"), labels)
    np.testing.assert_array_equal(classify("p.tif", "probabilities"), shares)
    np.testing.assert_array_equal(
        classify("p.png", "probabilities")[..., :2], np.rint(255 * shares)
    )
    overlay = classify("o.png", "overlay")
    np.testing.assert_array_equal(overlay[..., 0] > overlay[..., 2], labels == 1)  # Orange, blue.
    np.testing.assert_array_equal(classify("o.tiff", "overlay"), overlay)
    assert np.abs(classify("o.JPG", "overlay").astype(int) - overlay).mean() < 12


def test_painted_colours_become_classes_and_return_in_the_overlay(run, scene):
    _, truth, labels = scene
    iio.imwrite("paint.png", np.uint8([[9, 9, 9, 0], [0, 0, 0, 255], [0, 255, 0, 255]])[labels])
    status, out, _ = run("train", "image.png", "paint.png", "-o", "new", *SMALL)
    assert status == 0
    assert f"class #00ff00: {np.sum(labels == 2)} labelled pixels" in out
    run("classify", "new", "image.png", "-o", "out.png", "--as", "overlay")
    assert np.mean((iio.imread("out.png")[..., 1] > 127) == (truth == 2)) > 0.9


def test_a_palette_gives_indices_as_labels_and_colours_as_an_image(scene, tmp_path):
    labels, colours = scene[2], np.uint8([[255, 255, 255], [255, 0, 0], [0, 0, 255]])
    painted = Image.fromarray(labels)
    painted.putpalette(colours.tobytes())
    for name in ("labels.png", "labels.tif"):
        painted.save(tmp_path / name)
        np.testing.assert_array_equal(read_labels(tmp_path / name)[0], labels)
        np.testing.assert_array_equal(pictures.read(tmp_path / name).pixels, colours[labels])
    painted.save(tmp_path / "labels.png", transparency=2)
    found, names = read_labels(tmp_path / "labels.png")
    np.testing.assert_array_equal(found, 2 - labels)
    assert names == ["#ff0000", "#ffffff"]


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_with_channels_first_is_mapped(run, scene, trained, monkeypatch, compression):
    monkeypatch.setattr(tiff, "_IN_MEMORY", 0)
    stack = np.stack([scene[0], scene[0][::-1]])
    planes = np.moveaxis(stack, -1, 1)
    tifffile.imwrite(
        "z.tif", planes, imagej=True, metadata={"axes": "ZCYX"}, compression=compression
    )
    assert isinstance(pictures.read("z.tif").stored.cells, np.memmap)
    assert run("classify", "model", "z.tif", "-o", "out.tif", "--as", "probabilities")[0] == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), trained.predict_proba(image=stack))


def test_another_depth_gets_a_plain_warning(run, scene):
    write("deep.tif", scene[0].astype(np.uint16))
    status, _, err = run("classify", "model", "deep.tif", "-o", "out.png")
    assert status == 0
    assert err.startswith("gpu-ports: warning: the forest was trained on uint8")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("classify model absent.png -o old.png", "cannot read absent.png"),
        ("classify model model -o old.png", "not a PNG, JPEG, TIFF, HDF5 or Zarr"),
        ("classify model cut.png -o old.png", "cannot read cut.png"),
        ("classify model cut.tif -o old.png", "cut.tif"),
        ("classify image.png image.png -o old.png", "not a saved forest"),
        ("classify model labels.png -o old.png", "takes 3 channel(s)"),
        ("classify model image.png -o out.jpg", "must end in .png, .tif"),
        ("classify model image.png -o image.png", "is also an input"),
        ("classify model image.png -o nowhere/out.png", "cannot write nowhere/out.png"),
        ("classify model image.png -o old.png --tile 0", "not a positive whole number"),
        ("train image.png image.png -o old.png", "with a hard brush"),
        ("train image.png labels.jpg -o old.png", "JPEG compression"),
        ("train image.png small.png -o old.png", "small.png has 75 x 9 pixels"),
        ("train image.png one.png -o old.png", "they mark 1"),
        ("train image.png none.png -o old.png", "they mark 0"),
        ("train image.png labels.png -o old.png --features sobel", "no feature named 'sobel'"),
        ("train image.png labels.png -o old.png --seed -1", "`seed`"),
    ],
)
def test_bad_input_is_named_and_changes_no_file(run, scene, command, words):
    labels = scene[2]
    odd = {
        "labels.jpg": labels,
        "small.png": labels[:9],
        "one.png": labels & 1,
        "none.png": 0 * labels,
    }
    for name, pixels in {**odd, "cut.tif": scene[0], "old.png": labels}.items():
        write(name, pixels)
    Path("cut.png").write_bytes(Path("image.png").read_bytes()[:500])
    Path("cut.tif").write_bytes(Path("cut.tif").read_bytes()[:500])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(*command.split())
    assert (status, out) == (2, "")
    assert words in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "matrixlog[images]" in run("classify", "model", "image.png", "-o", "out.png")[2]


def test_the_example_finds_the_stained_tissue(run, monkeypatch):
    pytest.importorskip("skimage")
    monkeypatch.setattr(sys, "argv", ["classify_tissue.py", "result.png"])
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/classify_tissue.py"))
    brown = example["image"][..., 0].astype(int) - example["image"][..., 2]
    assert np.mean(example["found"][brown > 60] == 1) > 0.95
    assert np.mean(example["found"][brown < -10] == 1) < 0.15
    assert iio.imread("result.png").shape == (512, 1024, 3)
