"""Write a model's graph for people and for other programs to read."""

from lowerpy.tools.dump.pages import dump as dump, pass_dumper as pass_dumper
