"""`train` and `classify` on files as microscopes, ImageJ and image editors write them."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from gpu_ports.common.errors import InputError
from gpu_ports.forest import Features, Forest
from gpu_ports.forest.files import pictures
from gpu_ports.forest.files.labels import read_labels

SMALL = ("--features", "smoothing", "--scales", "1", "--trees", "3")
RNG = np.random.default_rng(0)
VOLUME = RNG.integers(0, 256, (5, 7, 9, 2), np.uint8)
LABELS = ((1 + (VOLUME[..., 0] > 128)) * (RNG.random((5, 7, 9)) < 0.3)).astype(np.uint8)
SIZES = {"z": 2.0, "y": 0.5, "x": 0.5}


@pytest.fixture
def run(gpu_ports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found, out, err = gpu_ports(*line.split(), *SMALL * line.startswith("train"))
        assert found == status, err
        return out + err

    return run


@pytest.fixture(scope="module")
def in_3d():
    return Forest.train(
        VOLUME, LABELS, Features("smoothing", 1, axes="zyx", voxel_size=(4, 1, 1)), trees=3
    )


def ordered(axes):
    return VOLUME.transpose(["zyxc".index(axis) for axis in axes])


def imagej(path):
    metadata = {"axes": "ZCYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(path, ordered("zcyx"), imagej=True, resolution=(2, 2), metadata=metadata)


def ome_tiff(path):
    sizes = {"PhysicalSizeZ": 2.0, "PhysicalSizeY": 500, "PhysicalSizeX": 500}
    metadata = {"axes": "CZYX", **sizes, "PhysicalSizeYUnit": "nm", "PhysicalSizeXUnit": "nm"}
    tifffile.imwrite(path, ordered("czyx"), ome=True, metadata=metadata)


def ilastik_hdf5(path):
    tags = [{"key": axis, "resolution": SIZES.get(axis, 0)} for axis in "xyzc"]
    with h5py.File(path, "w") as file:
        file["volume/data"] = ordered("xyzc")
        file["volume/data"].attrs.update(axistags=json.dumps({"axes": tags}), unit="um")


def ome_zarr(path):
    scale = {"type": "scale", "scale": [1, 2.0, 0.5, 0.5]}
    axes = [{"name": "c"}, *({"name": axis, "unit": "micrometer"} for axis in "zyx")]
    levels = [{"path": name, "coordinateTransformations": [scale]} for name in "01"]
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.attrs["multiscales"] = [{"axes": axes, "datasets": levels}]
    group.create_array("0", data=ordered("czyx"), chunks=(1, 2, 4, 4))
    group.create_array("1", data=ordered("czyx")[..., ::2, ::2])


WRITERS = {"a.tif": imagej, "a.ome.tif": ome_tiff, "a.h5": ilastik_hdf5, "a.zarr": ome_zarr}


@pytest.mark.parametrize("name", WRITERS)
def test_axes_and_voxel_size_come_from_the_file(run, in_3d, name):
    WRITERS[name](name)
    tifffile.imwrite("labels.tif", LABELS, imagej=True, metadata={"axes": "ZYX"})
    assert "in 3D, with voxels of 4 : 1 : 1" in run(f"train {name} labels.tif -o model")
    in_3d.save("expected")
    assert Path("model").read_bytes() == Path("expected").read_bytes()
    run(f"train {name} labels.tif -o flat --axes yx")
    assert Forest.load("flat").features == Features("smoothing", 1)


@pytest.mark.parametrize("kind", ["labels", "probabilities", "overlay"])
@pytest.mark.parametrize("output", ["out.tif", "out.h5", "out.zarr"])
def test_the_output_keeps_them(run, in_3d, kind, output):
    ilastik_hdf5("a.h5")
    in_3d.save("model")
    for _ in range(2):  # The second run replaces the first one's file.
        run(f"classify model a.h5 -o {output} --as {kind} --tile 5")
    result = pictures.read(output)
    assert result.axes == "zyx" and result.stored.spacing.sizes == pytest.approx(SIZES)
    assert result.stored.axes.startswith("zyx" if output == "out.tif" else "xyz")
    if kind != "overlay":
        expected = (in_3d.predict if kind == "labels" else in_3d.predict_proba)(image=VOLUME)
        np.testing.assert_array_equal(np.squeeze(result.pixels), expected)
    assert sorted(os.listdir()) == ["a.h5", "model", output]


def test_a_pictures_resolution_is_kept(run, scene, trained):
    trained.save("model")
    tifffile.imwrite("a.tif", scene[0], resolution=(300, 150), resolutionunit="INCH")
    run("classify model a.tif -o out.tif")
    run("classify model a.tif -o out.png")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages[0].resolution, file.pages[0].resolutionunit) == ((300, 150), 2)
    assert Image.open("out.png").info["dpi"] == pytest.approx((300, 150), abs=0.1)


def test_unnamed_axes_must_be_named(run, in_3d):
    in_3d.save("model")
    with h5py.File("a.h5", "w") as file:
        file["raw"], file["marks"] = ordered("cxzy"), LABELS.transpose(2, 0, 1)
    assert "holds 2 images: marks, raw. Name one" in run("classify model a.h5 -o out.h5", 2)
    assert "Name all 4 with --axes" in run("classify model a.h5/raw -o out.h5", 2)
    assert "also an input" in run("classify model a.h5/raw -o a.h5 --axes cxzy", 2)
    run("train a.h5/raw a.h5/marks -o new --axes cxzy --voxel-size 8,2,2")
    assert Path("new").read_bytes() == Path("model").read_bytes()
    imagej("b.tif")
    assert "several datasets" in run("classify model b.tif -o a.h5", 2)


def test_time_is_never_taken_for_z_and_other_voxels_are_noticed(run, in_3d):
    in_3d.save("model")
    tifffile.imwrite("a.tif", ordered("zcyx"), imagej=True, metadata={"axes": "TCYX"})
    assert "need a z axis, and a.tif has the axes TCYX" in run("classify model a.tif -o o.tif", 2)
    metadata = {"axes": "ZCYX", "spacing": 1.0, "unit": "um"}
    tifffile.imwrite("a.tif", ordered("zcyx"), imagej=True, resolution=(1, 1), metadata=metadata)
    assert "proportions 1 : 1 : 1" in run("classify model a.tif -o o.tif")


def test_every_appended_page_is_classified_and_unlike_series_are_refused(run, scene, trained):
    trained.save("model")
    pages = np.stack([scene[0], scene[0][::-1], 255 - scene[0]])
    for page in pages:
        tifffile.imwrite("a.tif", page, append=True)
    run("classify model a.tif -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), trained.predict(image=pages))
    tifffile.imwrite("a.tif", pages[0, :20], append=True)
    assert "4 images of different kinds" in run("classify model a.tif -o out.tif", 2)
    run("classify model a.tif/3 -o out.tif")
    assert tifffile.imread("out.tif").shape == (20, 75)


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 16), ("u2", 12)])
def test_white_is_zero_reads_as_it_looks(tmp_path, dtype, bits):
    pixels, path = RNG.integers(0, 2**bits, (4, 6), dtype), tmp_path / "a.tif"
    tifffile.imwrite(path, 2**bits - 1 - pixels, photometric="miniswhite", bitspersample=bits)
    np.testing.assert_array_equal(pictures.read(path).pixels[..., 0], pixels)


@pytest.mark.parametrize("stored", [LABELS[0], 255 - LABELS[0]], ids=["ImageJ's", "converted"])
def test_labels_under_white_is_zero(tmp_path, stored):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.tif")[0], LABELS[0])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("colours", [[(255, 0, 0), (0, 255, 0)], [(3, 3, 3), (7, 7, 7)]])
@pytest.mark.parametrize("labels", [LABELS[0], (LABELS[0] + 1) % 3], ids=["sparse", "dense"])
def test_an_adaptive_palette_gives_the_labels_of_its_colours(tmp_path, suffix, colours, labels):
    image = Image.fromarray(np.array([(0, 0, 0), *colours], np.uint8)[labels])
    image.save(tmp_path / "plain.png")
    image.convert("P", palette=Image.Palette.ADAPTIVE).save(tmp_path / f"a.{suffix}")
    np.testing.assert_equal(
        read_labels(tmp_path / f"a.{suffix}"), read_labels(tmp_path / "plain.png")
    )


def test_a_colour_is_one_class_in_all_images_and_many_are_classified(run, scene):
    image, truth, labels = scene
    paint = np.array([(0, 0, 0), (0, 0, 255), (255, 0, 0)], np.uint8)
    for name, kept in (("a", 1), ("b", 2)):
        Image.fromarray(image).save(f"{name}.png")
        Image.fromarray(paint[labels * (labels == kept)]).save(f"{name}_labels.png")
    run("train a.png a_labels.png b.png b_labels.png -o model")
    assert Forest.load("model").classes.tolist() == ["#0000ff", "#ff0000"]
    assert "b.png has no labels" in run("train a.png a_labels.png b.png -o model", 2)
    assert "would both go to" in run("classify model a.png b.png -o out.png", 2)
    os.mkdir("out")
    assert "cannot read absent.png" in run("classify model a.png absent.png b.png -o out", 2)
    run("classify model a.png b.png -o out/{name}.png")
    assert sorted(os.listdir("out")) == ["a.png", "a.tif", "b.png", "b.tif"]
    assert np.mean(tifffile.imread("out/b.tif") == truth) > 0.9


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of mappings")
def test_the_output_is_not_mapped_when_it_is_renamed(run, in_3d, monkeypatch):
    imagej("a.tif")
    in_3d.save("model")
    rename, mapped = Path.replace, []

    def watched(path, target):
        mapped.append(str(path) in Path("/proc/self/maps").read_text())
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", watched)
    run("classify model a.tif -o out.tif")
    assert mapped == [False]


def test_a_damaged_chunk_is_named_and_nothing_is_written(run, in_3d):
    ome_zarr("a.zarr")
    in_3d.save("model")
    Path("a.zarr/0/1.1.1.1").write_bytes(b"damaged" * 9)
    assert "cannot read a.zarr" in run("classify model a.zarr -o out.zarr", 2)
    assert sorted(os.listdir()) == ["a.zarr", "model"]


def project(path, z=9, workflow="Pixel Classification"):
    """An ilastik project with one tree, which gives label 1 below 100 in its first feature."""
    with h5py.File(path, "w") as file:
        file["workflowName"] = workflow
        lane = file.create_group("Input Data/infos/lane0000/Raw Data")
        lane["axistags"] = json.dumps({"axes": [{"key": key} for key in "zyxc"]})
        lane["shape"] = [z, 8, 8, 1]
        chosen = file.create_group("FeatureSelections")
        chosen["FeatureIds"] = [b"GaussianSmoothing", b"StructureTensorEigenvalues"]
        chosen["Scales"], chosen["ComputeIn2d"] = [0.3, 1.6, 5.0], [True, False, True]
        chosen["SelectionMatrix"] = [[True, False, False], [False, True, False]]
        file["PixelClassification/LabelNames"] = [b"wall", b"never painted", b"cell"]
        forest = file.create_group("PixelClassification/ClassifierForests/Forest0000")
        forest["_ext_param/labels"], forest["_ext_param/column_count_"] = [1, 3], [4.0]
        forest["_options/predict_weighted_"] = [0.0]
        forest["Tree_0/topology"] = [4, 2, 0, 0, 9, 7, 0, 1 << 30, 2, 1 << 30, 5]
        forest["Tree_0/parameters"] = [1, 100.0, 9, 0.25, 0.75, 4, 1, 0]


def test_an_ilastik_project_opens_as_a_forest(run):
    project("a.ilp")
    forest = Forest.from_ilastik("a.ilp")
    kinds = {"smoothing": [0.3], "structure_tensor": [1.6]}
    settings = {"two_step": True, "axes": "zyx", "in_2d": [0.3], "swap_tensor_scales": True}
    assert forest.features == Features(kinds, **settings)
    table = np.float32([[np.nextafter(np.float32(100), 0), 0, 0, 0], [100, 0, 0, 0]])
    assert forest.predict_proba(table).tolist() == [[1, 0, 0], [0.25, 0, 0.75]]
    tifffile.imwrite("a.tif", np.uint8([20, 200]).repeat(36).reshape(2, 6, 6))
    run("classify a.ilp a.tif -o out.tif")
    assert tifffile.imread("out.tif")[:, 0, 0].tolist() == [1, 3]

    for changes, words in (({"z": 1}, "not the ones"), ({"workflow": "Carving"}, "'Carving'")):
        project("b.ilp", **changes)
        assert words in run("classify b.ilp a.tif -o out.tif", 2)


def test_fastfilters_takes_the_gradient_at_half_the_scale():
    image = RNG.random((20, 20), np.float32)
    tensor = Features("structure_tensor", 2, swap_tensor_scales=True)(image)
    squares = Features("gradient_magnitude", 1)(image) ** 2
    np.testing.assert_allclose(tensor.sum(-1), Features("smoothing", 2)(squares)[..., 0], atol=1e-6)


def test_a_folder_of_trees_named_txt(tmp_path):
    from sklearn.tree import DecisionTreeClassifier, export_graphviz

    table = RNG.integers(0, 9, (30, 2))
    tree = DecisionTreeClassifier().fit(table, table[:, 0] > 4)
    for name, encoding in (("a.txt", "utf-8"), ("b.TXT", "utf-16")):
        (tmp_path / name).write_text(export_graphviz(tree, precision=17), encoding)
    (tmp_path / "notes.txt").write_text("Two trees.")
    with pytest.warns(UserWarning) as warned:
        forest = Forest.from_graphviz(tmp_path)
    assert "notes.txt" in str(warned[0].message) and "2 trees" in repr(forest)
    assert forest.predict(table).tolist() == tree.predict(table).tolist()


def pillow_pages(path):
    first, *rest = map(Image.fromarray, VOLUME[..., 0])
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


def plain_pages(path):
    tifffile.imwrite(path, ordered("zcyx"), photometric="minisblack")


@pytest.mark.parametrize("write", [imagej, ome_tiff, pillow_pages, plain_pages])
def test_a_stack_that_is_cut_short_never_passes_for_a_smaller_one(write, tmp_path):
    write(whole := tmp_path / "whole.tif")
    expected, data, cut = np.asarray(pictures.read(whole).pixels), whole.read_bytes(), []
    for length in range(16, len(data), 37):
        (path := tmp_path / "cut.tif").write_bytes(data[:length])
        try:
            pixels = np.asarray(pictures.read(path).pixels)
        except InputError as error:
            cut.append(str(error))
        else:
            assert np.array_equal(pixels, expected), length
    assert any("cut.tif is truncated" in each for each in cut)


def test_an_animated_png_is_refused_and_not_read_as_its_first_frame(tmp_path):
    pillow_pages(tmp_path / "film.png")
    with pytest.raises(InputError, match="animation of 5 frames"):
        pictures.read(tmp_path / "film.png")


def test_a_lookup_table_of_imagej_tints_only_for_a_forest_of_colours(run):
    grey, green = VOLUME[0, ..., 0], np.outer([0, 257, 0], range(256)).astype(np.uint16)
    tifffile.imwrite("green.tif", grey, imagej=True, colormap=green)
    tifffile.imwrite("indexed.tif", grey, imagej=True, colormap=RNG.permuted(green, axis=1))
    tifffile.imwrite("labels.tif", LABELS[0])
    assert np.array_equal(pictures.read("green.tif").pixels, grey[..., None])
    assert pictures.read("indexed.tif").pixels.shape[-1] == 3
    run("train green.tif labels.tif -o grey.forest")
    assert Forest.load("grey.forest").channels == 1
    colours = np.uint8([0, 1, 0]) * grey[..., None]
    forest = Forest.train(colours, LABELS[0], Features("smoothing", 1), trees=3)
    forest.save("colours.forest")
    run("classify colours.forest green.tif -o out.tif")
    assert np.array_equal(tifffile.imread("out.tif"), forest.predict(image=colours))


@pytest.mark.parametrize("header", [512, 4096])
def test_hdf5_may_begin_with_a_header_of_its_writer(header, tmp_path):
    with h5py.File(path := tmp_path / "cells.mat", "w", userblock_size=header) as file:
        file["raw"] = VOLUME
    assert np.array_equal(pictures.read(path, "zyxc").pixels, VOLUME)


def test_nan_among_labels_is_named(tmp_path):
    tifffile.imwrite(path := tmp_path / "labels.tif", np.where(LABELS[0], LABELS[0], np.nan))
    with pytest.raises(InputError, match="holds NaN"):
        read_labels(path)
