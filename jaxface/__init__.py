"""Softmax regression, PCA and multiclass SVMs in JAX, and a face recogniser built on them.

Import the modules that you need, as in ``from jaxface import pca, svm``. This file imports none
of them, so that the command line can answer ``--help`` without loading JAX.

Shapes in docstrings: N rows, D features, K classes, P binary problems, S support vectors.
"""
