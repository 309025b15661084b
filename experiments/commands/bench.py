"""Measure speed and memory beside other libraries."""


def add_arguments(parser):
    pass


def run(a):
    pass
