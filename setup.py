from glob import glob

from setuptools import setup

builders = ["lakeml/engine/_build.py", *sorted(glob("lakeml/subsystems/*/_build.py"))]
setup(cffi_modules=[f"{path}:builder" for path in builders])
