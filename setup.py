from glob import glob

from setuptools import setup

builders = sorted([*glob("lakeml/*/_build.py"), *glob("lakeml/subsystems/*/_build.py")])
setup(cffi_modules=[f"{path}:builder" for path in builders])
