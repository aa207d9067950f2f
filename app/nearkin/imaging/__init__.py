"""MRI processing: file readers, slice rendering, registration to MNI space and atlas region means.

Import from the submodules. `frame` and `slices` import quickly; the others load nibabel or SciPy.
"""
