from pathlib import Path

from setuptools import setup

framework = [f"{path}:builder" for path in Path("lakeml").glob("*/_build.py")]
subsystems = [
    f"lakeml/subsystems/_builders.py:{native.parent.name}"
    for native in Path("lakeml/subsystems").glob("*/native")
]
setup(cffi_modules=sorted(framework + subsystems))
