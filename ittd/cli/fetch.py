"""Download weights and data on a machine with a network, for compute nodes without one."""

import argparse
from pathlib import Path

from ittd.data.benchmarks import download_cifar100
from ittd.encoders import CLIP, DINO, DINOV2, EncoderSpec


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ittd fetch", description=__doc__)
    parser.add_argument("encoders", nargs="*", default=[DINO, DINOV2, CLIP], help="by default DINO, DINOv2 and CLIP")
    parser.add_argument("--cifar100", type=Path, metavar="ROOT", help="also download CIFAR-100 into this directory")
    options = parser.parse_args(arguments)
    for name in options.encoders:
        EncoderSpec(name).load()
        print(f"{name} is in the Hugging Face cache.")
    if options.cifar100:
        download_cifar100(options.cifar100)
        print(f"CIFAR-100 is in {options.cifar100}.")
    print("On the compute nodes, share HF_HOME with this machine and set HF_HUB_OFFLINE=1.")
