"""The files of `train` and `classify`: PNG, JPEG, TIFF, HDF5 and Zarr, with axes and sizes."""
