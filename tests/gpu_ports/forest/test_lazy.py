import numpy as np
import pytest

import matrixlog as ml

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def test_nothing_runs_until_asked(trained, scene):
    with ml.capture() as run:
        labels = trained.predict(image=da.from_array(scene[0], chunks=32))
    assert not run.dispatches
    assert isinstance(labels, da.Array)
    assert (labels.shape, labels.dtype) == ((61, 75), np.uint8)


@pytest.mark.parametrize(("rows", "chunks"), [(61, (40, 30, 1)), (13, (2, 74, 3)), (3, (1, 40, 2))])
def test_any_chunks_give_the_same_answers(trained, scene, rows, chunks):
    image = scene[0][:rows]
    lazy = da.from_array(image, chunks=chunks)
    for method in (trained.predict, trained.predict_proba):
        np.testing.assert_array_equal(method(image=lazy).compute(), method(image=image))


def test_grey_features_and_tables(trained, scene):
    grey = scene[0][:, :, 0]
    lazy = trained.features(da.from_array(grey, chunks=40))
    np.testing.assert_array_equal(lazy.compute(), trained.features(grey))
    table = trained.features(scene[0]).reshape(-1, 12)
    lazy = trained.predict(da.from_array(table, chunks=(2000, 5)))
    np.testing.assert_array_equal(lazy.compute(), trained.predict(table))


@pytest.mark.sweep
def test_a_stack_on_a_local_cluster(trained, scene):
    stack = np.stack([scene[0], scene[0][::-1], scene[0][:, ::-1]])
    lazy = trained.predict(image=da.from_array(stack, chunks=(2, 32, 40, 3)))
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **loopback,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        labels = client.compute(lazy).result(timeout=120)
    np.testing.assert_array_equal(labels, trained.predict(image=stack))
