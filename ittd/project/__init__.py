"""A project: a catalogue of images, a log of answers, the states of a stream, and the table that follows from them.

`status`, `export` and an idle `predict` must start quickly, so modules here import torch only inside functions. The
exceptions are `streams`, `stream_runner` and the ONNX export, which are themselves imported on demand.
"""
