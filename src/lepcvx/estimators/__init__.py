"""Conventional meta-analysis estimators on plain arrays. They depend on nothing in lepcvx but `errors`.

Modules import `scipy` itself, which loads `scipy.special` and `scipy.optimize` at their first use.
"""
