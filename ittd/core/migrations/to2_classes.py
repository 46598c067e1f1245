"""Format 2 names built-in methods and queries by their `name`, and knows a network by its weights alone."""

from ittd.core.migrations import get_saved_model, get_saved_settings
from ittd.core.types import State

NAMES_BY_CLASS_PATH = {
    "ittd.methods.daa.DAA": "daa",
    "ittd.methods.dpe.DPE": "dpe",
    "ittd.methods.dualprompt.DualPrompt": "dualprompt",
    "ittd.methods.evidence.method.Evidence": "evidence",
    "ittd.methods.gmp.GMP": "gmp",
    "ittd.methods.hashing_memory.HashingMemory": "hashing_memory",
    "ittd.methods.kmeans.KMeans": "kmeans",
    "ittd.methods.l2p.L2P": "l2p",
    "ittd.methods.no_discovery.NoDiscovery": "no_discovery",
    "ittd.methods.phe.PHE": "phe",
    "ittd.methods.tda.TDA": "tda",
    "ittd.methods.threshold.Threshold": "threshold",
    "ittd.methods.zero_shot.ZeroShot": "zero_shot",
    "ittd.queries.evidence.EvidenceQuery": "evidence",
    "ittd.queries.segassist.SegAssist": "segassist",
    "ittd.queries.uncertainty.Entropy": "entropy",
    "ittd.queries.uncertainty.MaxSoftmaxProbability": "msp",
    "ittd.queries.uncertainty.Random": "random",
}


def migrate_payload(kind: str, content: State) -> None:
    if settings := get_saved_settings(kind, content):
        for entry in filter(None, (settings["method"], settings["query"])):
            if entry["class_path"] in NAMES_BY_CLASS_PATH:
                entry["name"] = NAMES_BY_CLASS_PATH[entry.pop("class_path")]
    if (model := get_saved_model(kind, content)) and model["trained"]:
        del model["trained"]["network_class"]
