from setuptools import setup

setup(cffi_modules=["lakeml/engine/_build.py:builder"])
